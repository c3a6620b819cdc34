//! Has one controller run a `GitSync` that several select, and tells of the others.
//!
//! Shards have a Lease each, and may not be allowed to read each other's. So they meet in the status of the
//! `GitSync`: the one that runs it has its name there, and any other asks from time to time whether it still does.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Controller, gitsync, worker::Worker};
use crate::{
    cluster::Cluster,
    model::prelude::*,
    report::{Recorder, log, stalled},
    state::Finalizer,
};

pub const MANAGER: &str = "repot/claim";
/// How long a question may go unanswered. To take over too early is safe: the sync's Lease admits one runner.
const PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_QUESTIONS: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

pub struct Assignment {
    controller: Arc<Controller>,
    cluster: Cluster,
    id: SyncId,
    uid: String,
    log: Sink,
}

#[derive(PartialEq, Eq)]
enum Written {
    Yes,
    /// The `GitSync` has changed since, or the server could not be reached.
    NotYet,
    /// The server refuses it, or has a CRD from before `status.runBy`.
    Never,
}

pub fn run_by(sync: &Object) -> &Value {
    &sync["status"]["runBy"]
}

/// The controller that runs the sync, if it is not the one with this name.
pub fn other_runner<'a>(sync: &'a Object, own_name: &str) -> Option<&'a str> {
    run_by(sync)["controller"]
        .as_str()
        .filter(|name| *name != own_name)
}

impl Assignment {
    pub fn new(controller: Arc<Controller>, cluster: Cluster, sync: &Object) -> Self {
        let id = gitsync::id(sync);
        Self {
            log: log(Some(&id)),
            uid: sync.uid().to_owned(),
            controller,
            cluster,
            id,
        }
    }

    /// Runs the sync once no other controller does, and for as long as none does.
    /// It was `seen` as it is now.
    pub async fn attend(self, sync: Object, seen: Instant) {
        let first = sync.clone();
        let acquired = Box::pin(self.acquire(sync));
        let Some(Some(sync)) = self.controller.stop.run_until_cancelled(acquired).await else {
            return;
        };
        let is_same = first.generation() == sync.generation()
            && first.annotations() == sync.annotations()
            && other_runner(&first, &self.controller.runner()).is_none();
        drop(first);
        let ordered = if is_same { seen } else { Instant::now() };
        let worker = Worker::new(
            self.controller.clone(),
            self.cluster.clone(),
            &sync,
            ordered,
        );
        tokio::select! {
            () = worker.run() => Box::pin(self.release()).await,
            () = self.answer_questions() => {}
        }
    }

    /// `None` if the sync leaves this shard first.
    async fn acquire(&self, mut sync: Object) -> Option<Object> {
        let own_name = self.controller.runner();
        while run_by(&sync)["controller"] != own_name {
            let mut claim =
                json!({"controller": own_name, "alsoSelectedBy": null, "isQuestioned": null});
            if run_by(&sync).is_null() {
                claim["serviceAccountName"] = sync["spec"]["serviceAccountName"].clone();
            }
            if other_runner(&sync, &own_name).is_none() {
                if self.write(&sync, claim).await == Written::Never {
                    break;
                }
            } else if let Some(abandoned) = self.question(&sync).await {
                self.write(&abandoned, claim).await;
            }
            sync = self.newest()?;
        }
        Some(sync)
    }

    /// Gives the sync if its controller does not answer. If it does, this waits until the next question is due.
    async fn question(&self, sync: &Object) -> Option<Object> {
        let (runner, own_name) = (&run_by(sync)["controller"], self.controller.runner());
        let question = json!({"alsoSelectedBy": own_name, "isQuestioned": true});
        if self.write(sync, question).await != Written::Yes {
            return None;
        }
        let has_moved = |sync: &Object| run_by(sync)["controller"] != *runner;
        let is_answered = |sync: &Object| run_by(sync)["isQuestioned"] != true || has_moved(sync);
        let _ = timeout(PATIENCE, self.until(is_answered)).await;
        let newest = self.newest().filter(|sync| !has_moved(sync))?;
        if !is_answered(&newest) {
            return Some(newest);
        }
        (self.log)(Event::Warning(overlap(runner.text(), &own_name)));
        let _ = timeout(BETWEEN_QUESTIONS, self.until(has_moved)).await;
        None
    }

    /// It never ends, and sends nothing while nobody asks.
    async fn answer_questions(&self) {
        let own_name = self.controller.runner();
        let is_own = |sync: &Object| run_by(sync)["controller"] == own_name;
        let is_asked = |sync: &Object| run_by(sync)["isQuestioned"] == true && is_own(sync);
        let mut told = Value::Null;
        while let Some(sync) = self.newest() {
            let rival = run_by(&sync)["alsoSelectedBy"].clone();
            if is_asked(&sync) {
                Box::pin(self.write(&sync, json!({"isQuestioned": null}))).await;
                if std::mem::replace(&mut told, rival.clone()) != rival {
                    self.tell(&sync, overlap(&own_name, rival.text()));
                }
            } else if rival.is_null() || !is_own(&sync) {
                drop(sync);
                self.until(is_asked).await;
            } else if timeout(2 * BETWEEN_QUESTIONS, self.until(is_asked))
                .await
                .is_err()
                && let Some(sync) = self.newest().filter(is_own)
            {
                Box::pin(self.write(&sync, json!({"alsoSelectedBy": null}))).await;
                told = Value::Null;
            }
        }
        std::future::pending::<()>().await;
    }

    /// Spares the next controller its wait, where one is likely. A mere restart writes nothing.
    async fn release(&self) {
        let Some(sync) = self.controller.all.get(&self.id) else {
            return;
        };
        let has_heir = self.newest().is_none() || !run_by(&sync)["alsoSelectedBy"].is_null();
        if has_heir && run_by(&sync)["controller"] == self.controller.runner() {
            let patch = json!({"status": {"runBy": {"controller": null}}});
            // If this fails, the next one's question goes unanswered.
            let _ = self.cluster.patch_status(&sync, MANAGER, patch).await;
        }
    }

    fn tell(&self, sync: &Object, problem: Finding) {
        Recorder::start(self.cluster.clone(), sync, &self.controller.instance)
            .record(&stalled("Overlap", &problem));
        (self.log)(Event::Warning(problem));
    }

    /// Changes `status.runBy` if the sync is still as it was seen, and waits until the watch shows the result.
    async fn write(&self, sync: &Object, fields: Value) -> Written {
        let version = sync.resource_version();
        let mut patch = json!({"metadata": {"resourceVersion": version}});
        patch["status"]["runBy"] = fields;
        let turn = Finalizer::new(&self.cluster, sync)
            .turn(&self.cluster)
            .await;
        let reply = self.cluster.patch_status(sync, MANAGER, patch).await;
        drop(turn);
        let (written, problem) = match reply {
            Ok(Ok(stored)) if run_by(&stored).is_null() => {
                let problem = Reason::CrdOutdated
                    .finding("the CRD is older than this controller, and drops fields");
                let remedy = "apply the output of `repot manifests --crds`";
                (self.log)(Event::Warning(problem.remedy(remedy)));
                return Written::Never;
            }
            Ok(Ok(stored)) if stored.resource_version() == version => return Written::Yes,
            Ok(Ok(_)) => (Written::Yes, None),
            Ok(Err(refusal)) if refusal.is_stale() => (Written::NotYet, None),
            Ok(Err(refusal)) => (Written::Never, Some(refusal.finding())),
            Err(trouble) => (Written::NotYet, Some(trouble.into())),
        };
        match problem {
            Some(problem) => {
                (self.log)(Event::Warning(problem));
                sleep(RETRY).await;
            }
            None => self.until(|sync| sync.resource_version() != version).await,
        }
        written
    }

    fn newest(&self) -> Option<Object> {
        let sync = self.controller.own.get(&self.id);
        sync.filter(|sync| sync.uid() == self.uid)
    }

    /// It also ends if the sync leaves this shard.
    async fn until(&self, holds: impl Fn(&Object) -> bool) {
        let is_over = |sync: &Object| sync.uid() != self.uid || holds(sync);
        let own = &self.controller.own;
        own.find(|all| all.get(&self.id).as_ref().is_none_or(is_over).then_some(()))
            .await;
    }
}

/// A controller is named by its Lease.
fn overlap(runner: &str, other: &str) -> Finding {
    Reason::ControllersOverlap
        .finding(format!(
            "two controllers overlap: {runner} runs this sync, and {other} selects it too"
        ))
        .remedy("give them a --selector or --watch-namespace each, so that no GitSync matches both")
}
