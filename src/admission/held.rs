//! The part of a spec that the guard keeps back for a rollout: a Service's target ports, or the
//! selectors and rules of a budget or a policy.

use serde_json::{Value, json};

use super::agenda::workloads;
use crate::model::{
    NoticeKind,
    guard::{self, CAPTURE, HELD_SPEC},
    prelude::*,
};

/// How many seconds a rollout may take to follow, where the change may also be meant without one.
const PATIENCE: i64 = 30;

pub struct Held {
    /// In seconds since 1970.
    since: i64,
    pub spec: Value,
}

impl Held {
    pub fn of(object: &Object) -> Option<Self> {
        let stored: Value = object.annotation(HELD_SPEC)?.parse().ok()?;
        stored["spec"].is_object().then(|| Self {
            since: stored["since"].number(),
            spec: stored["spec"].clone(),
        })
    }

    /// `admitted` with this spec in its annotation. A writer that repeats itself does not renew the hold.
    pub fn note(seen: &Observed, old: &Object, admitted: &Object, spec: &Value) -> Reading<Object> {
        let earlier = Self::of(old).filter(|held| held.spec == *spec);
        let since = earlier.map_or(seen.now()?.as_second(), |held| held.since);
        let stored = json!({"since": since, "spec": spec}).to_string();
        Ok(admitted.annotated(HELD_SPEC, Some(&stored)))
    }

    /// Whether no rollout of these pods has come in time, and none has been tried.
    pub fn has_lapsed(&self, seen: &Observed, pods: &[&Pod]) -> Reading<bool> {
        let Some(namespace) = pods.first().map(|pod| pod.namespace()) else {
            return Ok(true);
        };
        let notices = guard::notices(seen.get(&guard::board(namespace))?);
        let is_tried = |live: &&Workload| {
            let mut refusals = notices
                .values()
                .filter(|notice| notice.kind == NoticeKind::Refused);
            (live.annotation(CAPTURE).is_some() || refusals.any(|notice| notice.uid == live.uid()))
                && pods.iter().any(|pod| live.runs(pod))
        };
        let is_late = seen.now()?.as_second() - self.since >= PATIENCE;
        Ok(is_late && !workloads(seen, namespace)?.iter().any(is_tried))
    }

    pub fn explain(object: &Object) -> Finding {
        let part = if object.is(&Kind::SERVICE) {
            "target ports"
        } else {
            "selectors"
        };
        Reason::ServiceHeld
            .finding(format!(
                "it keeps its old {part} until its pods have rolled"
            ))
            .remedy("to apply the new ones now, annotate it with repot.dev/services=immediate")
    }
}
