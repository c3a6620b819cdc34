//! Keeps a `GitSync`'s status in line with how the sync stands, and writes only what has changed.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;

use super::gitsync::{self, Condition, RECONCILE, Status};
use crate::{
    cluster::{Cluster, Queue},
    model::{Health, Phase, prelude::*},
    report::{Recorder, SyncStatus, cut},
};

const MANAGER: &str = "repot/controller";
/// The least time between two writes.
const PACE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);
/// The server's limit on a condition's message.
const MESSAGE: usize = 32_768;

/// How a sync stands, and the version of the `GitSync` that it is about.
#[derive(Clone)]
pub struct Board {
    pub sync: Object,
    pub sync_status: SyncStatus,
    /// What holds for the whole sync, whatever its revisions do.
    pub overriding: Option<Health>,
}

/// Runs until the board is dropped.
pub async fn keep(cluster: Cluster, mut board: watch::Receiver<Board>, recorder: Recorder) {
    let mut written = Status::of(&board.borrow().sync);
    while board.changed().await.is_ok() {
        let now = board.borrow_and_update().clone();
        let Some((status, health)) = now
            .status(&written)
            .filter(|(status, _)| *status != written)
        else {
            continue;
        };
        let turn = cluster.turn(Queue::Errand).await;
        let reply = cluster.set_status(&now.sync, MANAGER, &json!(status)).await;
        drop(turn);
        let problem = match reply {
            Ok(Err(refusal)) if refusal.is_stale() => continue,
            Ok(answer) => answer.err().map(|metadata| metadata.finding()),
            Err(trouble) => Some(Finding::from(trouble)),
        };
        if let Some(problem) = problem {
            tracing::warn!(
                sync = gitsync::id(&now.sync).to_string(),
                "cannot write the status: {problem}"
            );
            board.mark_changed();
            tokio::time::sleep(RETRY).await;
            continue;
        }
        let gist = |status: &Status| {
            let ready = status.conditions.first();
            let words = ready.map(|ready| (ready.reason.clone(), ready.message.clone()));
            (status.attempted_revision.clone(), words)
        };
        if health.reason != PROGRESSING && gist(&status) != gist(&written) {
            recorder.record(&health);
        }
        written = status;
        tokio::time::sleep(PACE).await;
    }
}

const PROGRESSING: &str = "Progressing";

impl Board {
    /// `None` while the written status is of this spec and this commit, and nothing newer is known.
    /// So a restart of the controller shows in no condition.
    fn status(&self, written: &Status) -> Option<(Status, Health)> {
        let sync_status = &self.sync_status;
        let id = |revision: &Option<Revision>| {
            revision.as_ref().map(|revision| revision.id().to_owned())
        };
        let mut status = Status {
            observed_generation: self.sync["metadata"]["generation"].as_i64(),
            applied_revision: id(&sync_status.applied).or(written.applied_revision.clone()),
            attempted_revision: id(&sync_status.attempted).or(written.attempted_revision.clone()),
            reconcile_request: self.sync.annotation(RECONCILE).map(str::to_owned),
            migrations: sync_status
                .migrations
                .clone()
                .unwrap_or_else(|| written.migrations.clone()),
            charts: (sync_status.charts.as_ref().unwrap_or(&written.charts)).clone(),
            conditions: written.conditions.clone(),
        };
        let health = match self.overriding.clone().or_else(|| sync_status.health()) {
            Some(health) => health,
            None if status == *written
                && written
                    .conditions
                    .first()
                    .is_some_and(|condition| condition.reason != "Paused") =>
            {
                return None;
            }
            None => Health::new(
                Phase::Reconciling,
                PROGRESSING,
                sync_status
                    .attempted
                    .as_ref()
                    .map_or("fetching".to_owned(), |revision| {
                        format!("applying {revision}")
                    }),
            ),
        };
        status.conditions = self.conditions(&health, written);
        Some((status, health))
    }

    fn conditions(&self, health: &Health, written: &Status) -> Vec<Condition> {
        let condition = |name: &str, is_true: bool, reason: &str, message: &str| {
            let value = if is_true { "True" } else { "False" };
            let same = written
                .conditions
                .iter()
                .find(|condition| condition.name == name && condition.status == value);
            Condition {
                name: name.to_owned(),
                status: value.to_owned(),
                reason: reason.to_owned(),
                message: cut(message, MESSAGE),
                observed_generation: Some(self.sync.generation()),
                last_transition_time: same.map_or_else(
                    || format!("{:.0}", Timestamp::now()),
                    |condition| condition.last_transition_time.clone(),
                ),
            }
        };
        let (phase, reason, message) = (&health.phase, &health.reason, &health.message);
        let mut conditions = vec![condition("Ready", *phase == Phase::Ready, reason, message)];
        // kstatus wants these absent unless they are true.
        if matches!(phase, Phase::Reconciling | Phase::Stalled) {
            conditions.push(condition(&phase.to_string(), true, reason, message));
        }
        let problems: Vec<_> = self
            .sync_status
            .side_problems()
            .map(Finding::brief)
            .collect();
        if !problems.is_empty() {
            conditions.push(condition("Degraded", true, "Problem", &problems.join("\n")));
        }
        conditions
    }
}
