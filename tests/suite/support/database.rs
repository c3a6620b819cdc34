//! A database of three members in simulated pods, as its commands show it.

use std::sync::{Arc, Mutex, MutexGuard};

use lab::{Exec, Reply};
use serde_json::json;

use super::{SETS, Site, managers, redis::Redis};

pub const OWN_STRATEGY: &str = "roll.repot.dev/update-strategy";
/// It opens for a second in every fourth year.
pub const CLOSED: &str = "0 0 29 2 * for 1s";
pub const OPEN: &str = "* * * * * for 1h";

#[derive(Default)]
pub struct Members {
    pub leader: String,
    pub lagging: String,
    /// The pods in which `hand-over` has run.
    pub handovers: Vec<String>,
    /// Every command that has run, as `CONTAINER COMMAND`.
    pub asked: Vec<String>,
}

#[derive(Clone)]
pub struct Database(Arc<Mutex<Members>>);

impl Database {
    /// Answers the commands of the site's pods. A handover goes to the next ordinal.
    pub fn led_by(leader: &str, site: &Site) -> Self {
        let database = Self(Arc::default());
        leader.clone_into(&mut database.members().leader);
        let shared = database.clone();
        site.ns.on_exec(move |exec| shared.answer(exec));
        database
    }

    pub fn members(&self) -> MutexGuard<'_, Members> {
        self.0.lock().unwrap()
    }

    fn answer(&self, exec: &Exec) -> Reply {
        assert_eq!(exec.command[..2], ["sh", "-c"]);
        let (mut members, text) = (self.members(), &exec.command[2]);
        members.asked.push(format!("{} {text}", exec.container));
        let exit = |succeeds: bool| Reply::Exit(i32::from(!succeeds), "some output".to_owned());
        match text.as_str() {
            "is-leader" => exit(members.leader == exec.pod),
            "caught-up" => exit(members.lagging != exec.pod),
            "hand-over" => {
                let (stem, ordinal) = exec.pod.rsplit_once('-').unwrap();
                members.leader = format!("{stem}-{}", (ordinal.parse::<u8>().unwrap() + 1) % 3);
                members.handovers.push(exec.pod.clone());
                exit(true)
            }
            "true" => exit(true),
            "hang" => Reply::Hang,
            "flood" => Reply::Flood,
            _ => Reply::Exit(127, "not found, password hunter2-hunter2".to_owned()),
        }
    }
}

impl Redis {
    /// With the commands that a [`Database`] answers.
    pub fn led(&self) -> Self {
        self.annotate("leader-command", "is-leader")
            .annotate("handover-command", "hand-over")
            .annotate("ready-command", "caught-up")
    }
}

impl Site<'_> {
    /// Checks that a set has Kubernetes' default strategy, and no trace of a driven roll.
    #[track_caller]
    pub fn assert_is_given_back(&self, name: &str) {
        let set = self.get(SETS, name);
        let default = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0}});
        let mut strategy = set["spec"]["updateStrategy"].clone();
        strategy["rollingUpdate"]
            .as_object_mut()
            .map(|limits| limits.remove("maxUnavailable"));
        assert_eq!(strategy, default);
        assert!(
            !set["metadata"].to_string().contains("roll.repot.dev"),
            "{set}"
        );
        assert!(!managers(&set).contains(&"repot/roll"));
    }

    pub fn images(&self) -> Vec<serde_json::Value> {
        self.column("pods", "/spec/containers/0/image")
    }
}
