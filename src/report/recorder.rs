//! Kubernetes Events on a `GitSync`. kube's own recorder would merge those whose notes differ.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;

use super::{UNHEALTHY, brief, printable};
use crate::{
    cluster::{Cluster, Queue, Turn},
    model::{Change, Event, Health, Kind, Object, Phase, Write},
};

/// The server's limit on a note, in bytes.
const NOTE: usize = 1024;
/// Past this many unsent Events, those about single objects are left to the log.
const BACKLOG: usize = 50;

struct Note {
    reason: String,
    text: String,
    is_warning: bool,
}

#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Note>);

impl Recorder {
    /// `instance` names this process.
    pub fn start(cluster: Cluster, subject: &Object, instance: &str) -> Self {
        let (sender, mut notes) = mpsc::channel::<Note>(2 * BACKLOG);
        let (subject, instance) = (
            subject.clone(),
            instance[..instance.floor_char_boundary(128)].to_owned(),
        );
        tokio::spawn(async move {
            while let Some(Note {
                reason,
                text,
                is_warning,
            }) = notes.recv().await
            {
                let now = Timestamp::now();
                let _turn = Turn::take(Queue::Errand).await;
                let target = Kind::of("events.k8s.io/v1", "Event").at(
                    subject.namespace(),
                    &format!("{}.{:x}", subject.name(), now.as_nanosecond()),
                );
                let event = json!({
                    "regarding": {"apiVersion": subject["apiVersion"], "kind": subject["kind"], "namespace": subject.namespace(), "name": subject.name(), "uid": subject.uid()},
                    "eventTime": format!("{now:.6}"),
                    "reportingController": "repot.dev/controller",
                    "reportingInstance": instance,
                    "action": "Sync",
                    "type": if is_warning { "Warning" } else { "Normal" },
                    "reason": reason,
                    "note": text[..text.floor_char_boundary(NOTE)],
                });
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
        let (reason, text, is_warning) = match event {
            Event::Acted(object, words) => ("Step", format!("{object}: {words}"), false),
            Event::Changed(object, Change::Replaced) => ("Replaced", object.to_string(), false),
            Event::Changed(object, Change::Pruned) => ("Pruned", object.to_string(), false),
            Event::Drifted(drift) => ("DriftRepaired", brief(drift), true),
            _ => return,
        };
        if self.0.capacity() > BACKLOG {
            self.send(reason, printable(&text), is_warning);
        }
    }

    pub fn record(&self, health: &Health) {
        self.send(
            &health.reason,
            health.message.clone(),
            health.phase == Phase::Stalled || health.reason == UNHEALTHY,
        );
    }

    fn send(&self, reason: &str, text: String, is_warning: bool) {
        let _ = self.0.try_send(Note {
            reason: reason.to_owned(),
            text,
            is_warning,
        });
    }
}
