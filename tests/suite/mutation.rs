//! Changes each field of ordinary manifests as people and templates do, and checks only what must
//! hold whatever comes of it. `REPOT_SEED` chooses the sample, the strategy and the earlier edits.

mod cases;
mod invariants;

use std::{collections::BTreeMap, panic, sync::Mutex, thread};

use serde_json::Value;

use crate::support::{Site, documents};
use cases::{App, Case, Earlier};
use invariants::Cluster;

/// An application as it was deployed, and as someone has left it since.
struct Stage {
    site: Site<'static>,
    before: Cluster,
}

impl Stage {
    fn new(app: App, earlier: Earlier) -> Self {
        let site = Site::new("mutation");
        let text = documents(&app.manifests(earlier).iter().collect::<Vec<_>>());
        let deployed = site.applying_text(&text).run();
        assert_eq!(deployed.code, Some(0), "{deployed}");
        earlier.happen(&site, app);
        let before = Cluster::read(&site);
        Self { site, before }
    }

    fn run(&self, command: &str, manifests: &[Value], flags: &[&str]) -> crate::support::Output {
        let text = documents(&manifests.iter().collect::<Vec<_>>());
        let repot = self.site.repot(&[command, ".", "--name", "app", "--prune"]);
        repot.args(flags).file("app.yaml", text).run()
    }

    fn plan(&self, manifests: &[Value], strategy: &str) -> Value {
        let plan = self.run("plan", manifests, &["--strategy", strategy, "-o", "json"]);
        serde_json::from_str(&plan.stdout).unwrap_or_else(|_| panic!("no plan: {plan}"))
    }

    /// Gives a word for the outcome.
    fn try_case(&self, case: &Case) -> &'static str {
        let manifests = &case.manifests(&self.before);
        let plan = self.plan(manifests, case.strategy);
        // Only pods without an account, and restarts that are left to a person, may keep it from ending.
        let account = manifests[0]["spec"]["template"]["spec"]["serviceAccountName"].as_str();
        let cannot_end = account.is_some_and(|name| !["", "db"].contains(&name))
            || plan["migrations"].to_string().contains(r#""by":"you""#);
        let timeout = if cannot_end { "3s" } else { "60s" };
        let run = self.run(
            "apply",
            manifests,
            &["--strategy", case.strategy, "--timeout", timeout],
        );
        let after = Cluster::read(&self.site);
        let is_blocked = plan["blocked"][0].is_object();
        let mut broken = self.before.storage_left_behind(&after, manifests);
        let outcome = match (run.code, is_blocked) {
            (Some(1), true) => {
                broken.extend(self.before.changes(&after));
                "refused"
            }
            (Some(0), false) => {
                broken.extend(after.differences(&case.app.manifests(case.earlier), manifests));
                broken.extend(self.before.unplanned_restarts(&after, &plan));
                let next = self.plan(manifests, case.strategy);
                let work = ["changes", "migrations", "blocked"].map(|key| &next[key][0]);
                let work = work.iter().filter(|first| !first.is_null());
                broken.extend(work.map(|first| format!("the next plan has {first}")));
                "green"
            }
            (Some(1), false) if cannot_end => "unhealthy",
            _ => panic!("the run is not the plan's: {plan:#}\n{run}"),
        };
        assert!(broken.is_empty(), "{}\n{run}", broken.join("\n"));
        outcome
    }
}

fn try_cases(mut cases: Vec<Case>, threads: usize) {
    cases.sort_by_key(|case| (case.app, case.earlier));
    let (total, queue) = (cases.len(), Mutex::new(cases));
    let outcomes = Mutex::new(BTreeMap::<&str, Vec<String>>::new());
    let work = || {
        // A refusal changes nothing, so the next case can have the same stage.
        let mut kept = None;
        while let Some(case) = { queue.lock().unwrap().pop() } {
            let key = (case.app, case.earlier);
            let earlier = kept.take().filter(|(other, _)| *other == key);
            let tried = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                let stage = earlier.map_or_else(|| Stage::new(key.0, key.1), |(_, stage)| stage);
                (stage.try_case(&case), stage)
            }));
            let outcome = tried.as_ref().map_or("broken", |(outcome, _)| outcome);
            println!("{outcome}: {case}");
            outcomes
                .lock()
                .unwrap()
                .entry(outcome)
                .or_default()
                .push(case.to_string());
            kept = tried
                .ok()
                .filter(|_| outcome == "refused")
                .map(|(_, stage)| (key, stage));
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let outcomes = outcomes.into_inner().unwrap();
    for (outcome, cases) in &outcomes {
        println!("{} of {total} are {outcome}", cases.len());
    }
    assert_eq!(outcomes.get("broken"), None);
    assert!(outcomes.contains_key("green") && outcomes.contains_key("refused"));
}

fn seed() -> u64 {
    std::env::var("REPOT_SEED").map_or(0, |seed| seed.parse().unwrap())
}

#[test]
fn a_sample_of_mutations_keeps_the_promises() {
    let mut rng = fastrand::Rng::with_seed(seed());
    try_cases(rng.choose_multiple(cases::all(seed()), 16), 2);
}

/// `REPOT_MUTATIONS` narrows it to the cases whose description has that text.
#[test]
#[ignore = "it takes a quarter of an hour"]
fn every_mutation_keeps_the_promises() {
    let text = std::env::var("REPOT_MUTATIONS").unwrap_or_default();
    let mut cases = cases::all(seed());
    cases.retain(|case| case.to_string().contains(&text));
    try_cases(cases, 5);
}
