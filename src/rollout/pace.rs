//! How many pods Kubernetes takes down at once when it rolls a StatefulSet or a DaemonSet.
//!
//! A migration changes templates that Git only meant to relabel, so it may roll no faster than one
//! pod at a time. A Deployment rolls only for what an ordinary update would roll it for.

use serde_json::Value;

use super::{
    journal::Swap,
    restarts::{self, By, RestartRules},
};
use crate::model::{
    Policy,
    json::{at, put},
    prelude::*,
};

const STRATEGY: &str = "spec.updateStrategy";
const MAX_UNAVAILABLE: &str = "spec.updateStrategy.rollingUpdate.maxUnavailable";

/// Whether a new template stops all of a workload's pods first.
pub fn recreates(workload: &Workload) -> bool {
    let strategies = [at(workload, STRATEGY), at(workload, "spec.strategy")];
    strategies
        .iter()
        .any(|strategy| strategy["type"] == "Recreate")
}

/// How many pods `next` lets Kubernetes take down together. A DaemonSet's count is in `current`.
pub fn at_once(next: &Workload, current: &Workload) -> i64 {
    let count = if next.is(&Kind::DAEMON_SET) {
        current.counts().wanted
    } else {
        let ordinals = next.ordinals();
        ordinals.end - ordinals.start
    };
    let limit = at(next, MAX_UNAVAILABLE);
    let percent = limit.text().strip_suffix('%');
    // The API's description rounds up, and a set's controller down.
    let share = percent.and_then(|percent| Some((percent.parse::<i64>().ok()? * count + 99) / 100));
    share.or(limit.as_i64()).unwrap_or(1).min(count)
}

/// The workload with a `maxUnavailable` of 1, if it has one that may allow more.
pub fn singly(workload: &Workload) -> Option<Workload> {
    let limit = at(workload, MAX_UNAVAILABLE);
    let may_be_more = limit.number() > 1 || !["", "0%"].contains(&limit.text());
    may_be_more.then(|| workload.edit(|body| put(body, MAX_UNAVAILABLE, &1.into())))
}

/// Whether Kubernetes would restart several of the replacement's pods together.
pub fn is_hasty(seen: &Observed, swap: &Swap) -> Reading<bool> {
    if !swap.keeps_pods || at_once(&swap.new, &swap.old) <= 1 {
        return Ok(false);
    }
    let policy = Policy::default();
    let rules = RestartRules::of(&policy);
    let due = restarts::due(seen, &swap.old, &swap.new, rules)?;
    Ok(due.iter().any(|due| due.by == By::Kubernetes))
}

/// Refuses a replacement whose pods might not restart one at a time.
pub(super) fn check(seen: &Observed, swap: &Swap) -> Reading<()> {
    let finding = match unknown_part(at(&swap.new, STRATEGY)) {
        Some(part) if swap.keeps_pods => {
            let cause =
                format!("repot does not know how the update strategy's {part} restarts pods");
            let remedy = "migrate under a plain RollingUpdate or OnDelete, and change the strategy afterwards";
            Reason::Disruption.finding(cause).remedy(remedy)
        }
        _ if is_hasty(seen, swap)? => {
            let remedy = "set it to 1 for this change";
            Reason::Disruption
                .finding(format!(
                    "{MAX_UNAVAILABLE} would let Kubernetes restart {} pods at once",
                    at_once(&swap.new, &swap.old)
                ))
                .remedy(remedy)
        }
        _ => return Ok(()),
    };
    Err(finding.on(swap.old.id()).into())
}

fn unknown_part(strategy: &Value) -> Option<String> {
    let kind = strategy["type"].text();
    if !["", "RollingUpdate", "OnDelete"].contains(&kind) {
        return Some(format!("type {kind}"));
    }
    let other_key = |map: &Value, known: &[&str]| {
        let mut keys = map.as_object().into_iter().flat_map(|map| map.keys());
        keys.find(|key| !known.contains(&key.as_str())).cloned()
    };
    let limits = ["partition", "maxUnavailable", "maxSurge"];
    other_key(strategy, &["type", "rollingUpdate"])
        .or_else(|| other_key(&strategy["rollingUpdate"], &limits))
        .map(|key| format!("field {key}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Halt, LabelPatch};

    fn set(strategy: &Value) -> Object {
        let spec = json!({"replicas": 3, "updateStrategy": strategy});
        Object::new(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": spec}))
    }

    #[test]
    fn a_limit_counts_pods_and_can_be_lowered_to_one() {
        for (limit, pods) in [
            (json!(null), 1),
            (json!(1), 1),
            (json!(2), 2),
            (json!(9), 3),
            (json!("10%"), 1),
            (json!("50%"), 2),
            (json!("100%"), 3),
        ] {
            let set = set(&json!({"rollingUpdate": {"maxUnavailable": limit}}));
            assert_eq!(
                at_once(set.as_workload(), set.as_workload()),
                pods,
                "{limit}"
            );
            assert_eq!(
                at_once(
                    &singly(set.as_workload()).unwrap_or(Workload(set.clone())),
                    set.as_workload()
                ),
                1
            );
        }
    }

    #[test]
    fn an_update_strategy_that_is_not_known_blocks_a_migration() {
        for (strategy, unknown) in [
            (json!({"type": "OnDelete"}), None),
            (
                json!({"rollingUpdate": {"partition": 1, "maxUnavailable": 1}}),
                None,
            ),
            (json!({"type": "Recreate"}), Some("type Recreate")),
            (json!({"inPlace": {}}), Some("field inPlace")),
            (json!({"rollingUpdate": {"batch": 2}}), Some("field batch")),
        ] {
            let swap = Swap {
                old: Workload(set(&json!({}))),
                new: Workload(set(&strategy)),
                fields: Vec::new(),
                relabel: LabelPatch::default(),
                relabels_revisions: false,
                keeps_pods: true,
                replica_sets: Vec::new(),
                stale_pods: Vec::new(),
            };
            match (check(&Observed::default(), &swap), unknown) {
                (Ok(()), None) => {}
                (Err(Halt::Refuse(findings)), Some(part)) => {
                    assert!(findings[0].cause.contains(part));
                }
                _ => panic!("{strategy}"),
            }
        }
    }
}
