//! Kubernetes Events on a `GitSync`. kube's own recorder would merge those whose notes differ.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;

use super::{UNHEALTHY, printable};
use crate::{
    cluster::{Cluster, Queue},
    model::{Change, Health, Phase, prelude::*},
};

/// The server's limit on a note, in bytes.
const NOTE: usize = 1024;
const REASON: &str = "event.repot.dev/reason";
/// Past this many unsent Events, those about single objects are left to the log.
const BACKLOG: usize = 50;

struct Note {
    reason: String,
    text: String,
    is_warning: bool,
    /// The reason of the finding that it tells of.
    finding: Option<Reason>,
}

/// The notes are in boxes, since an idle channel keeps room for dozens.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Box<Note>>);

impl Recorder {
    /// `instance` names this process.
    pub fn start(cluster: Cluster, subject: &Object, instance: &str) -> Self {
        let (sender, mut notes) = mpsc::channel::<Box<Note>>(2 * BACKLOG);
        let subject = subject.clone();
        let instance = instance[..instance.floor_char_boundary(128)].to_owned();
        tokio::spawn(async move {
            while let Some(note) = notes.recv().await {
                let now = Timestamp::now();
                let _turn = cluster.turn(Queue::Errand).await;
                let target = Kind::of("events.k8s.io/v1", "Event").at(
                    subject.namespace(),
                    &format!("{}.{:x}", subject.name(), now.as_nanosecond()),
                );
                let mut event = json!({
                    "regarding": {"apiVersion": subject["apiVersion"], "kind": subject["kind"], "namespace": subject.namespace(), "name": subject.name(), "uid": subject.uid()},
                    "eventTime": format!("{now:.6}"),
                    "reportingController": "repot.dev/controller",
                    "reportingInstance": instance,
                    "action": "Sync",
                    "type": if note.is_warning { "Warning" } else { "Normal" },
                    "reason": note.reason,
                    "note": note.text[..note.text.floor_char_boundary(NOTE)],
                });
                if let Some(reason) = note.finding {
                    event["metadata"]["annotations"][REASON] = json!(reason);
                }
                // The log and the status say the same, so one that is lost hides nothing.
                if let Ok(Err(refusal)) = cluster
                    .write(&Write::put(&target, None, "repot/events", event))
                    .await
                {
                    tracing::warn!("cannot record an Event: {}", refusal.message);
                }
            }
        });
        Self(sender)
    }

    pub fn show(&self, event: &Event) {
        let (reason, text, finding) = match event {
            Event::Acted(object, words) => ("Step", format!("{object}: {words}"), None),
            Event::Changed(object, Change::Replaced) => ("Replaced", object.to_string(), None),
            Event::Changed(object, Change::Pruned) => ("Pruned", object.to_string(), None),
            Event::Drifted(drift) => ("DriftRepaired", drift.brief(), Some(drift.reason)),
            _ => return,
        };
        if self.0.capacity() > BACKLOG {
            let _ = self.0.try_send(Box::new(Note {
                reason: reason.to_owned(),
                text: printable(&text),
                is_warning: finding.is_some(),
                finding,
            }));
        }
    }

    pub fn record(&self, health: &Health) {
        let _ = self.0.try_send(Box::new(Note {
            reason: health.reason.clone(),
            text: health.message.clone(),
            is_warning: health.phase == Phase::Stalled || health.reason == UNHEALTHY,
            finding: health.finding,
        }));
    }
}
