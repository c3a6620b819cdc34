//! Applies and migrations that are held against their plans.

use lab::Record;
use serde_json::Value;

use super::{Output, Repot, SETS, Site, documents, redis::Redis};

impl Site<'_> {
    /// Applies, and checks that the steps which it takes are those that a plan has printed.
    #[track_caller]
    pub fn apply(&self, objects: &[&Value]) -> Output {
        let has_workload = objects.iter().any(|it| it["spec"]["template"].is_object());
        if !has_workload || self.ns.get("secrets", "repot.app").is_none() {
            return self.applying(objects).run().succeeded();
        }
        let (plan, mut output) = (
            self.plan(objects),
            self.applying(objects).args(&["--verbose"]).run(),
        );
        let taken: Vec<_> = output
            .stderr
            .lines()
            .filter_map(|it| Some(it.split_once("step done: ")?.1.to_owned()))
            .collect();
        output.stderr = output
            .stderr
            .lines()
            .filter(|it| !it.contains(" DEBUG "))
            .flat_map(|it| [it, "\n"])
            .collect();
        let output = output.succeeded();
        let steps = plan["migrations"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["steps"].as_array().unwrap());
        let text = |it: &Value| it.as_str().unwrap().to_owned();
        let mut planned: Vec<_> = steps
            .map(|it| {
                format!(
                    "{} {}/{}: {}",
                    text(&it["object"]["kind"]),
                    self.ns.name(),
                    text(&it["object"]["name"]),
                    text(&it["action"])
                )
            })
            .collect();
        // An open rollout has steps behind it, and those ahead may be planned anew.
        if !plan["notes"]
            .to_string()
            .contains("a rollout is still open")
        {
            let mut taken = taken;
            if plan["migrations"].as_array().unwrap().len() > 1 {
                planned.sort();
                taken.sort();
            }
            assert_eq!(taken, planned, "the steps are not the plan's");
        }
        output
    }

    pub fn planning(&self, objects: &[&Value]) -> Repot {
        self.repot(&["plan", ".", "--name", "app"])
            .file("app.yaml", documents(objects))
    }

    #[track_caller]
    pub fn plan(&self, objects: &[&Value]) -> Value {
        serde_json::from_str(&self.planning(objects).args(&["-o", "json"]).run().stdout).unwrap()
    }

    /// Replaces the set under a witness.
    #[track_caller]
    pub fn migrate(&self, to: &Redis) -> Record {
        self.migrate_saying(to, "redis replaced")
    }

    #[track_caller]
    pub fn migrate_saying(&self, to: &Redis, words: &str) -> Record {
        let (witness, sets) = (self.ns.witness(), self.uids(SETS));
        let plan = self.plan(&to.objects());
        self.apply(&to.objects()).says(words);
        assert_ne!(self.uids(SETS), sets, "the set was not replaced");
        self.assert_is(to);
        let record = witness.finish();
        assert_eq!(record.marks(), [""; 0]);
        if !plan["notes"]
            .to_string()
            .contains("a rollout is still open")
        {
            let restarts = plan["migrations"][0]["workloads"][0]["restarts"]
                .as_array()
                .unwrap();
            let mut restarted = record.restarted_pods();
            restarted.sort();
            assert_eq!(
                restarts
                    .iter()
                    .map(|it| it["pod"].as_str().unwrap())
                    .collect::<Vec<_>>(),
                restarted,
                "the restarts are not the plan's"
            );
        }
        record
    }
}
