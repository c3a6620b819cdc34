//! Applies and migrations that are held against their plans.

use lab::Record;
use serde_json::Value;

use super::{Output, Repot, SETS, Site, documents, redis::Redis};

const OPEN: &str = "a rollout is still open";
const ANEW: &str = "planning the rest of an open rollout";
const RELEASE: &str = "release the held changes";

/// The steps of each migration of a plan.
pub struct Planned(Vec<Vec<String>>);

impl Planned {
    /// `None` if a rollout is open: it has steps behind it, and those ahead are planned anew.
    pub fn of(plan: &Value) -> Option<Self> {
        let words = |step: &Value| {
            let [kind, namespace, name] =
                ["kind", "namespace", "name"].map(|it| step["object"][it].as_str().unwrap());
            format!(
                "{kind} {namespace}/{name}: {}",
                step["action"].as_str().unwrap()
            )
        };
        let steps = |it: &Value| it["steps"].as_array().unwrap().iter().map(words).collect();
        (!plan["notes"].to_string().contains(OPEN)).then(|| {
            Self(
                plan["migrations"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(steps)
                    .collect(),
            )
        })
    }

    /// A run that succeeded has taken every step, and any other the first of them. After a fault it tells some again.
    #[track_caller]
    pub fn assert_is_followed(&self, log: &str, has_succeeded: bool) {
        let mut taken = Vec::new();
        for (_, step) in log.lines().filter_map(|it| it.split_once("step done: ")) {
            assert!(
                self.0.iter().flatten().any(|it| it == step),
                "the plan lacks the step {step}"
            );
            if !taken.contains(&step) {
                taken.push(step);
            }
        }
        for steps in &self.0 {
            let own: Vec<_> = taken
                .iter()
                .filter(|it| steps.iter().any(|step| step == *it))
                .copied()
                .collect();
            let (due, rest) = steps.split_at(own.len());
            assert_eq!(own, due, "the steps are not the plan's");
            // The plan that follows a fault applies a Service as any other object, once that is safe.
            let is_excused = |step: &&String| log.contains(ANEW) && step.ends_with(RELEASE);
            let missed = rest.iter().find(|it| has_succeeded && !is_excused(it));
            assert_eq!(missed, None, "a step of the plan was not taken");
        }
    }
}

impl Site<'_> {
    #[track_caller]
    pub fn apply(&self, objects: &[&Value]) -> Output {
        self.applying(objects).run().succeeded()
    }

    /// If it may change a workload, it is held against its plan.
    pub fn applying(&self, objects: &[&Value]) -> Repot {
        let has_workload = objects.iter().any(|it| it["spec"]["template"].is_object());
        let repot = self.applying_text(&documents(objects));
        if has_workload && self.ns.get("secrets", "repot.app").is_some() {
            repot.planned(self.lab.kubeconfig())
        } else {
            repot
        }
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
        if !plan["notes"].to_string().contains(OPEN) {
            let inside = |it: &'_ Value, key: &str| it[key].as_array().unwrap().clone();
            let restarts = inside(&plan, "migrations")
                .into_iter()
                .flat_map(|it| inside(&it, "workloads"))
                .flat_map(|it| inside(&it, "restarts"));
            let (mut planned, mut restarted) = (
                restarts
                    .map(|it| it["pod"].as_str().unwrap().to_owned())
                    .collect::<Vec<_>>(),
                record.restarted_pods(),
            );
            planned.sort();
            restarted.sort();
            assert_eq!(planned, restarted, "the restarts are not the plan's");
        }
        record
    }
}
