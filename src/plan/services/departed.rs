//! A Service, a budget or a policy that has left Git, and still selects the pods of a rollout.
//!
//! No commit can mend its selector any more. So a Service follows its pods, which also keeps their
//! old DNS names until the roll ends. A budget does not: beside a successor it would stop every eviction.

use super::Surroundings;
use crate::{
    model::{
        fields,
        labels::{self, show},
        prelude::*,
    },
    plan::prune,
    traffic::{self, Subject, TrafficChanges},
};

impl Surroundings<'_> {
    pub fn has_departed(&self, live: &Object) -> bool {
        let manager = &self.input.settings.manager();
        !self.by_id.contains_key(&live.id())
            && fields::has_manager(live, manager)
            && fields::other_syncs(live, manager).is_empty()
    }

    /// Its changes, and a note where it does not simply keep its pods.
    pub fn see_off(&self, subject: &Subject) -> Result<(TrafficChanges, Option<Finding>), Finding> {
        let live = subject.live;
        let loss = match traffic::changes(subject, &self.pod_changes) {
            Ok(change) => return Ok((change, None)),
            Err(loss) => loss,
        };
        let note = |words: String| Some(Reason::SelectorMissesPods.finding(words).on(live.id()));
        if let Some((change, form)) = self.follow(subject) {
            let selector = show(&form.as_service().selector());
            let words = format!("it has left the manifests, and follows its pods to {selector}");
            return Ok((change, note(words)));
        }
        if prune::is_due(self.input, live) || self.has_successor(live) {
            let words = format!(
                "it has left the manifests, and is not kept on its pods: {}",
                loss.cause
            );
            return Ok((Vec::new(), note(words)));
        }
        Err(loss.remedy(
            "it has left the manifests: delete it, or put it back with a selector for the new pods",
        ))
    }

    fn follow(&self, subject: &Subject) -> Option<(TrafficChanges, Object)> {
        if !subject.live.is(&Kind::SERVICE) {
            return None;
        }
        let forms = traffic::following(
            subject.live,
            &self.pod_changes,
            &self.input.settings.manager(),
        );
        forms.into_iter().find_map(|form| {
            let moved = Subject {
                change: Some((&form, &form)),
                ..*subject
            };
            Some((traffic::changes(&moved, &self.pod_changes).ok()?, form))
        })
    }

    /// Whether the revision has another of its kind for each pod that it selects.
    fn has_successor(&self, live: &Object) -> bool {
        let parsed = |object: &Object| -> Vec<_> {
            let selectors = traffic::selectors(object);
            selectors.iter().map(labels::selector).collect()
        };
        let old = parsed(live);
        let bodies = self.by_id.values().map(|entry| &entry.body);
        let of_kind = bodies.filter(|body| body.is(&live.kind()));
        let new: Vec<_> = of_kind.flat_map(|body| parsed(&body.opened())).collect();
        self.pod_changes.iter().all(|pod| {
            let mut before = pod.before.iter().map(|shape| &shape.labels);
            !before.any(|labels| old.iter().any(|selector| selector.matches(labels)))
                || new
                    .iter()
                    .chain(&old)
                    .any(|selector| selector.matches(&pod.after.labels))
        })
    }
}
