//! Replaces the pods of a StatefulSet that Kubernetes would leave outdated, or choke on.

use serde_json::{Value, json};

use super::{claims, restart};
use crate::{
    health::{pods, rollout::Rollout},
    model::{
        annotations::Restart,
        fields::PODS,
        finding::list,
        next::{Next, Wait},
        object::{Json, Kind, Object},
        observed::{Observed, Reading},
        request::Write,
        workload::{self, claim_templates, is_ready, ordinals, template},
    },
};

/// What repot may do to a set's pods.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub restart: Restart,
    /// Whether the set is under `orphan`. Otherwise repot takes no ready pod down.
    pub evicts: bool,
    /// The UIDs of pods to replace in any case.
    pub stale_pods: &'a [String],
}

struct Roll<'a> {
    rollout: Rollout<'a>,
    policy: Policy<'a>,
}

/// The next write or wait, or `Done` once an object is healthy, with every pod and claim as it
/// describes them.
pub fn next(seen: &Observed, set: &Object, policy: Policy) -> Reading<Next> {
    if !set.is(&Kind::STATEFUL_SET) || set.is_terminating() {
        return restart::next(seen, set, policy.stale_pods);
    }
    let roll = Roll {
        rollout: Rollout::read(seen, set)?,
        policy,
    };
    if !set.is_observed() {
        return Ok(roll.rollout.wait().into());
    }
    if roll.is_ours()
        && let Some(pod) = roll.stuck()
    {
        // A disruption budget refuses to evict from a set that is down, however little the pod does.
        return Ok(Next::write(
            Write::delete(pod),
            format!("delete the outdated, failing {}", pods::explain(pod)),
        ));
    }

    if policy.evicts
        && let Some(next) = roll.fill_gap(seen)?
    {
        return Ok(next);
    }
    let queue = roll.queue();
    let may_evict = roll.is_ours() && policy.evicts;
    if !queue.is_empty() && !may_evict {
        let names = queue
            .iter()
            .map(|pod| pod.name())
            .collect::<Vec<_>>()
            .join(", ");
        if roll.is_on_delete() && set.controller().is_some() {
            return Ok(Next::wait(
                set.id(),
                format!("its operator has yet to restart {names}"),
            ));
        }
        let wait = Wait::new(
            set.id(),
            format!("pods need a restart that is left to you: {names}"),
        );
        return Ok(Next::Wait(wait.by_person(
            "delete them in that order, each once the last one is ready",
        )));
    }
    // One that is down already costs nothing, and would hold up the others.
    if let Some(pod) = queue.iter().min_by_key(|pod| is_ready(pod)) {
        return roll.evict(seen, pod);
    }
    Ok(roll.resize_wait().or_else(|| roll.rollout.wait()).into())
}

impl<'a> Roll<'a> {
    fn set(&self) -> &'a Object {
        self.rollout.set
    }

    fn is_on_delete(&self) -> bool {
        self.set()["spec"]["updateStrategy"]["type"] == "OnDelete"
    }

    /// Under `OnDelete` and `restart: manual`, the pods belong to their operator or user.
    fn is_ours(&self) -> bool {
        !self.is_on_delete() && self.policy.restart != Restart::Manual
    }

    /// An outdated pod that is failing. The controller waits for it to be ready before it replaces
    /// anything, so a commit that mends it would never reach it.
    fn stuck(&self) -> Option<&'a Object> {
        let (set, rollout) = (self.set(), &self.rollout);
        let mut failing = rollout
            .wanted()
            .filter(|(n, pod)| pods::is_failing(pod) && rollout.is_outdated(*n, pod));
        if set["spec"]["updateStrategy"]["rollingUpdate"].is_null() {
            // Without that field the controller recreates as many low ordinals from the old
            // template as it still has pods of it.
            let is_old = |pod: &Object| set["status"]["currentRevision"] == workload::revision(pod);
            let is_settled = set["status"]["currentRevision"] == set["status"]["updateRevision"];
            let comes_back_new = |(n, pod): &(i64, &Object)| {
                is_settled
                    || !is_old(pod)
                    || !rollout
                        .wanted()
                        .any(|(m, other)| m > *n && is_old(other) && !other.is_terminating())
            };
            return failing.rfind(comes_back_new).map(|(_, pod)| pod);
        }
        // An ordered set recreates a pod only while all those below it are ready.
        let comes_back = |n: i64| {
            set["spec"]["podManagementPolicy"] == "Parallel"
                || (ordinals(set).start..n)
                    .all(|below| rollout.pods.get(&below).is_some_and(|pod| is_ready(pod)))
        };
        failing.find(|(n, _)| comes_back(*n)).map(|(_, pod)| pod)
    }

    /// The pods that need a restart which Kubernetes will not give them, in the order to do it.
    fn queue(&self) -> Vec<&'a Object> {
        let rollout = &self.rollout;
        let present = || rollout.wanted().filter(|(_, pod)| !pod.is_terminating());
        // The controller stops at the lowest pod that lacks a volume, and recreates none above it.
        let lacking: Vec<_> = present()
            .filter(|(n, pod)| rollout.lacks_volume(*n, pod))
            .map(|(_, pod)| pod)
            .collect();
        if !lacking.is_empty() {
            return lacking;
        }
        if !self.is_on_delete()
            && rollout
                .wanted()
                .any(|(n, pod)| rollout.has_old_template(n, pod))
        {
            return Vec::new();
        }
        let is_due = |(n, pod): &(i64, &Object)| {
            rollout.is_outdated(*n, pod)
                || self.policy.stale_pods.iter().any(|uid| uid == pod.uid())
                || (self.policy.restart == Restart::All && self.awaits_restart(*n, pod))
        };
        present().rev().filter(is_due).map(|(_, pod)| pod).collect()
    }

    /// Whether one of a pod's volumes has grown since it started, and its file system has not.
    fn awaits_restart(&self, ordinal: i64, pod: &Object) -> bool {
        let growing = self.rollout.growing().filter(|it| it.ordinal == ordinal);
        growing
            .filter_map(|it| it.claim.true_condition("FileSystemResizePending"))
            .any(|pending| {
                pods::time(&pod["metadata"]["creationTimestamp"])
                    < pods::time(&pending["lastTransitionTime"])
            })
    }

    /// Creates a missing pod that the controller cannot reach, because a lower one lacks a volume.
    fn fill_gap(&self, seen: &Observed) -> Reading<Option<Next>> {
        let (set, rollout) = (self.set(), &self.rollout);
        let choke = rollout
            .wanted()
            .find(|(n, pod)| !pod.is_terminating() && rollout.lacks_volume(*n, pod));
        let Some(gap) = choke.and_then(|(choke, _)| rollout.missing().find(|n| *n > choke)) else {
            return Ok(None);
        };
        if let creation @ Next::Write(..) = claims::provide(seen, set, gap)? {
            return Ok(Some(creation));
        }
        let pod = pod(set, gap, set["status"]["updateRevision"].text()).edit(|body| {
            body["metadata"]["ownerReferences"] = json!([{
                "apiVersion": "apps/v1", "kind": "StatefulSet", "name": set.name(), "uid": set.uid(), "controller": true,
            }]);
        });
        Ok(Some(Next::write(
            Write::create(&pod, PODS),
            format!("create the missing pod {}", pod.name()),
        )))
    }

    /// Evicts a pod once every other is available, so that at most one is down.
    fn evict(&self, seen: &Observed, pod: &Object) -> Reading<Next> {
        let (set, rollout, now) = (self.set(), &self.rollout, seen.now()?);
        let others: Vec<_> = rollout
            .wanted()
            .map(|(_, it)| it)
            .filter(|it| it.uid() != pod.uid())
            .collect();
        let wait = |reason: &str| {
            Wait::new(
                set.id(),
                format!("{} is next to restart, {reason}", pod.name()),
            )
        };
        if rollout.missing().next().is_some()
            || !others.iter().all(|it| pods::is_available(it, set, now))
        {
            return Ok(Next::Wait(
                wait("once the other pods are available").because(
                    rollout
                        .explain_missing()
                        .or_else(|| pods::explain_worst(others)),
                ),
            ));
        }
        let is_resizing = rollout.growing().any(|it| {
            it.claim.true_condition("FileSystemResizePending").is_none()
                && it.claim["status"]["phase"] == "Bound"
        });
        if is_resizing && self.policy.restart == Restart::All {
            return Ok(Next::Wait(wait("once the volumes have grown")));
        }
        let lacking = rollout
            .wanted()
            .find(|(n, it)| it.uid() == pod.uid() && rollout.lacks_volume(*n, it));
        if let Some(next) = lacking
            .map(|(n, _)| claims::provide(seen, set, n))
            .transpose()?
            .filter(|it| !matches!(it, Next::Done))
        {
            return Ok(next);
        }
        Ok(Next::write(
            Write::evict(pod),
            format!("evict {}", pod.name()),
        ))
    }

    /// An online resize passes through `FileSystemResizePending` too, so that alone evicts nothing.
    fn resize_wait(&self) -> Option<Wait> {
        let rollout = &self.rollout;
        let pending = rollout
            .growing()
            .filter(|it| it.claim.true_condition("FileSystemResizePending").is_some());
        let names: Vec<_> = pending.map(|it| it.claim.name()).collect();
        let is_rolled = rollout.missing().next().is_none()
            && rollout
                .wanted()
                .all(|(n, pod)| is_ready(pod) && !rollout.is_outdated(n, pod));
        (is_rolled && !names.is_empty()).then(|| {
            Wait::new(
                self.set().id(),
                format!("file systems have yet to grow: {}", list(names)),
            )
            .by_person(
                "if they stay so, delete their pods one at a time, or set repot.dev/restart: all",
            )
        })
    }
}

/// The pod that a set's controller would create for an ordinal, without its owner.
pub fn pod(set: &Object, ordinal: i64, revision: &str) -> Object {
    let name = format!("{}-{ordinal}", set.name());
    let mut pod = template(set).clone();
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["metadata"]["name"] = name.as_str().into();
    pod["metadata"]["namespace"] = set.namespace().into();
    let labels = &mut pod["metadata"]["labels"];
    labels["statefulset.kubernetes.io/pod-name"] = name.as_str().into();
    labels["apps.kubernetes.io/pod-index"] = ordinal.to_string().into();
    labels["controller-revision-hash"] = revision.into();

    let from_claim = |it: &Value| {
        let claim = claims::instance(set, it, ordinal);
        json!({"name": it["metadata"]["name"], "persistentVolumeClaim": {"claimName": claim.name()}})
    };
    let is_shadowed = |volume: &Value| {
        claim_templates(set)
            .iter()
            .any(|it| it["metadata"]["name"] == volume["name"])
    };
    let others = template(set)["spec"]["volumes"]
        .items()
        .iter()
        .filter(|it| !is_shadowed(it))
        .cloned();
    pod["spec"]["volumes"] = claim_templates(set)
        .iter()
        .map(from_claim)
        .chain(others)
        .collect();
    pod["spec"]["hostname"] = name.into();
    pod["spec"]["subdomain"] = set["spec"]["serviceName"].clone();
    Object::new(pod)
}
