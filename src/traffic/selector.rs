//! Finds the selector that a Service can hold while its pods change.

use super::{
    PodChange,
    forms::{Bridge, WAIVER},
    pod_change::{IDENTITY, MARK, impasse},
};
use crate::model::{
    labels::{demanding, includes, show},
    prelude::*,
};

/// A Service's old and new selector, among the pods of its namespace.
///
/// Labels that pods get at run time, such as `role: master`, can pass to any pod of a workload at
/// any moment. So they are set aside: every pod that the rest selects counts as served.
pub struct Choice<'a> {
    old: Labels,
    /// `None` where the new Service has no selector.
    new: Option<Labels>,
    kept: Labels,
    is_changed: bool,
    pod_changes: &'a [PodChange],
}

impl<'a> Choice<'a> {
    pub fn new(old: &Labels, new: &Labels, pod_changes: &'a [PodChange]) -> Self {
        let split = |selector: &Labels| -> (Labels, Labels) {
            let is_selected = |pod: &&PodChange| {
                let shapes = pod.before.iter().chain([&pod.after]);
                shapes
                    .into_iter()
                    .any(|shape| includes(&shape.labels, selector))
            };
            let meant: Vec<_> = pod_changes.iter().filter(is_selected).collect();
            let pairs = selector.clone().into_iter();
            pairs.partition(|(key, _)| meant.iter().any(|pod| pod.run_time.contains(key)))
        };
        let (mut kept, fixed) = split(old);
        kept.extend(
            old.clone()
                .into_iter()
                .filter(|(key, _)| IDENTITY.contains(&key.as_str())),
        );
        let pod_changes = if old.is_empty() { &[] } else { pod_changes };
        Self {
            old: fixed,
            new: (!new.is_empty()).then(|| split(new).1),
            kept,
            is_changed: old != new,
            pod_changes,
        }
    }

    pub fn serves(&self, pod: &PodChange) -> bool {
        pod.before
            .as_ref()
            .is_some_and(|shape| includes(&shape.labels, &self.old))
    }

    pub fn wants(&self, pod: &PodChange) -> bool {
        self.new
            .as_ref()
            .is_some_and(|new| includes(&pod.after.labels, new))
    }

    pub fn serves_a_pod(&self) -> bool {
        self.served().any(|pod| pod.name.is_some())
    }

    pub fn served(&self) -> impl Iterator<Item = &'a PodChange> {
        self.pod_changes.iter().filter(|pod| self.serves(pod))
    }

    /// The pods that either selector touches at any time.
    pub fn related(&self) -> impl Iterator<Item = &'a PodChange> {
        self.pod_changes.iter().filter(|pod| {
            let mut selectors = [&self.old].into_iter().chain(&self.new);
            selectors.any(|selector| touches(selector, pod))
        })
    }

    /// The selector for the time before the rollout, and the bridge that follows it, if one must.
    pub fn decide(&self) -> Result<(Labels, Option<Bridge>), Finding> {
        let whole = |selector: &Labels| {
            selector
                .clone()
                .into_iter()
                .chain(self.kept.clone())
                .collect()
        };

        // Labels that a relabelling overwrites identified the workload. What is left without them
        // may be safe among today's pods, but not among those that appear during a long roll.
        let overwrites = self
            .served()
            .any(|pod| match (&pod.before, &pod.relabelled) {
                (Some(before), Some(relabelled)) => !includes(relabelled, &before.labels),
                _ => false,
            });
        let shared = (!overwrites).then(|| self.shared(Span::Throughout));
        let mut steady = [Some(self.old.clone()), self.new.clone(), shared]
            .into_iter()
            .flatten();
        let held = steady
            .find(|selector| self.is_safe(selector, Span::Throughout))
            .filter(|held| self.is_changed || *held == self.old);

        let mut onward = [self.new.clone(), Some(self.shared(Span::Onward))]
            .into_iter()
            .flatten();
        let to = onward.find(|selector| self.is_changed && self.is_safe(selector, Span::Onward));
        // A Service that a lost journal has left on a bridge goes on over it, which clears it away.
        let is_on_a_bridge = self.old.keys().any(|key| key.starts_with(MARK));
        match (to.filter(|_| held.is_none() || is_on_a_bridge), held) {
            (Some(to), _) => {
                let bridge = Bridge {
                    from: self.old.clone(),
                    to,
                    kept: self.kept.clone(),
                    is_crossed: true,
                };
                Ok((whole(&self.old), Some(bridge)))
            }
            (None, Some(held)) => Ok((whole(&held), None)),
            (None, None) => Err(self.impasse()),
        }
    }

    fn impasse(&self) -> Finding {
        let shared = self.shared(Span::Throughout);
        let candidates = [&self.old, &shared].into_iter().chain(&self.new);
        let taken = candidates
            .filter(|selector| !selector.is_empty())
            .find_map(|selector| {
                let pods = self.pod_changes.iter();
                let mut strangers = pods.filter(|pod| !self.serves(pod) && !self.wants(pod));
                Some((selector, strangers.find(|pod| touches(selector, pod))?))
            });
        impasse(taken.map(|(selector, pod)| (demanding(selector), pod)))
    }

    /// The selectors that take the served pods after the rollout, and no others: by the keys of the
    /// old one, and by all the labels that those pods share.
    pub fn successors(&self) -> Vec<Labels> {
        let is_fixed =
            |key: &String| !IDENTITY.contains(&key.as_str()) || self.old.contains_key(key);
        let first = self.served().next().map(|pod| pod.after.labels.clone());
        let mut shared = first.unwrap_or_default();
        shared.retain(|key, value| {
            let has_it =
                |pod: &PodChange| pod.after.labels.get(key) == Some(value) && pod.keeps(key);
            is_fixed(key) && self.served().all(has_it)
        });
        let same_keys: Option<Labels> = self
            .old
            .keys()
            .map(|key| Some((key.clone(), shared.get(key)?.clone())))
            .collect();
        let takes_a_stranger = |selector: &Labels| {
            let pods = self.pod_changes.iter();
            let mut others = pods.filter(|pod| !self.serves(pod) && !self.wants(pod));
            others.any(|pod| includes(&pod.after.labels, selector))
        };
        same_keys
            .into_iter()
            .chain([shared])
            .filter(|selector| !selector.is_empty() && !takes_a_stranger(selector))
            .map(|selector| selector.into_iter().chain(self.kept.clone()).collect())
            .collect()
    }

    /// Refuses a revision after which the Service would have lost pods by accident: any, if its
    /// selector stays, or all, if it changes.
    pub fn check_the_end(&self) -> Result<(), Finding> {
        let Some(new) = &self.new else { return Ok(()) };
        let lost = self.served().find(|pod| !self.wants(pod));
        match lost
            .filter(|_| !self.is_changed || !self.pod_changes.iter().any(|pod| self.wants(pod)))
        {
            Some(pod) => {
                let cause = format!("its selector {} would lose {}", show(new), pod.describe());
                Err(Reason::SelectorMissesPods.finding(cause).remedy(format!(
                    "make its selector match the new pods' labels, in the same revision; {WAIVER}"
                )))
            }
            None => Ok(()),
        }
    }

    /// The labels that the served pods have in every state of a span.
    fn shared(&self, span: Span) -> Labels {
        let mut shared: Option<Labels> = None;
        for pod in self.served() {
            for labels in span
                .early(pod)
                .chain(self.wants(pod).then_some(&pod.after.labels))
            {
                let common = shared.get_or_insert_with(|| labels.clone());
                common.retain(|key, value| labels.get(key) == Some(value) && pod.keeps(key));
            }
        }
        shared.unwrap_or_default()
    }

    fn is_safe(&self, selector: &Labels, span: Span) -> bool {
        let selects = |labels: &Labels| includes(labels, selector);
        let is_meant = |labels: &Labels| self.new.as_ref().is_some_and(|new| includes(labels, new));
        let keeps_the_promise = |pod: &PodChange| {
            let wanted = self.wants(pod);
            let mut early = span.early(pod);
            let after = &pod.after.labels;
            if self.serves(pod) {
                return early.all(selects) && (!wanted || selects(after));
            }
            early.all(|labels| !selects(labels) || (wanted && is_meant(labels)))
                && (wanted || !selects(after))
        };
        !(selector.is_empty() && self.kept.is_empty())
            && self.pod_changes.iter().all(keeps_the_promise)
    }
}

/// Whether a selector takes the pod or its successor at any time.
fn touches(selector: &Labels, pod: &PodChange) -> bool {
    let mut states = Span::Throughout.early(pod).chain([&pod.after.labels]);
    states.any(|labels| includes(labels, selector))
}

/// The time for which a selector must hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Span {
    Throughout,
    /// From the relabelling to the end.
    Onward,
}

impl Span {
    /// The labels that the running pod has in this span.
    fn early(self, pod: &PodChange) -> impl Iterator<Item = &Labels> {
        let before = pod.before.iter().filter(move |_| self == Self::Throughout);
        before.map(|shape| &shape.labels).chain(&pod.relabelled)
    }
}
