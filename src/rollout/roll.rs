//! Carries out a workload's restarts, and follows it until it is healthy.

use serde_json::{Value, json};

use super::{
    claims,
    gates::{self, Takedown},
    leaders,
    moves::{rebind, replicas},
    restarts::{self, By, Due, RestartCause, RestartRules},
};
use crate::{
    health::{
        self,
        rollout::{Rollout, lacks_volume},
    },
    model::{Age, ClaimTemplate, Policy, fields::PODS, prelude::*},
};

/// The next write or wait, or `Done` once an object is healthy, with every pod and claim as it
/// describes them.
pub(super) fn next(seen: &Observed, live: &Workload, rules: RestartRules) -> Reading<Next> {
    if !live.is(&Kind::STATEFUL_SET) || live.is_terminating() {
        return after_kubernetes(seen, live, rules);
    }
    let rollout = Rollout::read(seen, live)?;
    if !live.is_observed() {
        return Ok(rollout.wait().into());
    }
    let due = restarts::due(seen, live, live, rules)?;
    let Some(first) = due.first() else {
        return Ok(resize_wait(&rollout).or_else(|| rollout.wait()).into());
    };
    if rules.evicts
        && first.cause != RestartCause::Failing
        && let Some(next) = fill_gap(seen, &rollout)?
    {
        return Ok(next);
    }
    let names = |due: &[Due]| {
        let theirs = due.iter().filter(|due| due.by == first.by);
        theirs
            .map(|due| due.pod.name())
            .collect::<Vec<_>>()
            .join(", ")
    };
    Ok(match first.by {
        By::Repot => restart(seen, live, &due, rules)?,
        By::Kubernetes => rollout.wait().into(),
        By::Operator => Next::wait(
            live.id(),
            format!("its operator has yet to restart {}", names(&due)),
        ),
        By::You => {
            let ordered = leaders::last(seen, live, rules.procedure, &due, Age::Recent)?;
            let cause = format!(
                "pods need a restart that is left to you: {}",
                names(&ordered)
            );
            let mut remedy =
                "delete them in that order, each once the last one is ready".to_owned();
            if rules.procedure.has_leader() {
                remedy += ", and have the leader hand over before it goes";
            }
            Next::Wait(Wait::new(live.id(), cause).by_person(Reason::RestartLeftToYou, remedy))
        }
    })
}

/// As `next`, for an object that is in no journal. Only a journal may touch a pod, so that takes a new plan.
pub fn follow(seen: &Observed, live: &Object, policy: &Policy, left_to: By) -> Reading<Next> {
    if !live.is(&Kind::STATEFUL_SET) {
        return Ok(health::check(seen, live)?.into());
    }
    let live = live.as_workload();
    let rules = RestartRules {
        left_to,
        ..RestartRules::of(policy)
    };
    if live.is_observed() && !live.is_terminating() {
        // Someone else, as with `kubectl rollout restart`, may have begun a roll that is repot's to drive.
        let takes_over = policy.drives() && live.owners().is_empty();
        match restarts::due(seen, live, live, rules)?
            .first()
            .map(|first| first.by)
        {
            Some(By::Repot) => return Ok(Next::Replan),
            Some(By::Kubernetes) if takes_over => return Ok(Next::Replan),
            _ => {}
        }
    }
    Ok(match next(seen, live, rules)? {
        Next::Write(..) => Next::Replan,
        other => other,
    })
}

/// Deletes the failing pods that keep a change from reaching a set, and waits for nothing.
pub(super) fn mend(seen: &Observed, live: &Workload, rules: RestartRules) -> Reading<Next> {
    if !live.is_observed() {
        return Ok(Rollout::read(seen, live)?.wait().into());
    }
    let due = restarts::due(seen, live, live, rules)?;
    match due.first() {
        Some(first) if first.cause == RestartCause::Failing => restart(seen, live, &due, rules),
        _ => Ok(Next::Done),
    }
}

/// Any other kind rolls by itself. Under `restart: all`, repot then evicts the pods that are left.
fn after_kubernetes(seen: &Observed, live: &Workload, rules: RestartRules) -> Reading<Next> {
    let wait = health::check(seen, live)?;
    if wait.is_some() || rules.stale_pods.is_empty() {
        return Ok(wait.into());
    }
    let due = restarts::due(seen, live, live, rules)?;
    if due.first().is_none_or(|first| first.by != By::Repot) {
        return Ok(gates::shortfall(seen, live, 0)?.into());
    }
    restart(seen, live, &due, rules)
}

/// Takes down the first pod that is due, once the gates are open and its volumes are there.
fn restart(
    seen: &Observed,
    workload: &Workload,
    due: &[Due],
    rules: RestartRules,
) -> Reading<Next> {
    let takedown = Takedown {
        workload,
        wanted: workload,
        rules,
        first: due[0],
        due,
    };
    if let Some(wait) = gates::closed(seen, takedown).next() {
        return wait.map(Next::Wait);
    }
    // The leader is asked last, so that its answer is the youngest. It may put another pod first.
    let first = leaders::last(seen, workload, rules.procedure, due, Age::Fresh)?[0];
    let takedown = Takedown { first, ..takedown };
    if let Some(wait) = gates::closed(seen, takedown).next() {
        let (mut wait, leader) = (wait?, due[0].pod.name());
        let remedy =
            format!("{leader} leads, so it goes last: if it stays unready, hand over or delete it");
        wait.finding.remedy.get_or_insert(remedy);
        return Ok(Next::Wait(wait));
    }
    let moves = rules.moves.filter(|_| first.is_moving);
    if let Some(moves) = moves {
        finish!(replicas::prepare(seen, workload, moves, first.pod)?);
    }
    let gets_claims = matches!(first.cause, RestartCause::Renamed | RestartCause::Volume);
    if gets_claims && rules.moves.is_some() {
        finish!(rebind::prepare(seen, workload, first.pod)?);
    }
    finish!(gates::leader(seen, takedown)?);
    if let Some(ordinal) = workload.ordinal_of(first.pod)
        && first.is_eviction()
        && workload.ordinals().contains(&ordinal)
        && gets_claims
    {
        finish!(claims::provide(seen, workload, ordinal)?);
    }
    if let Some(moves) = moves {
        finish!(replicas::hold_back(seen, workload, moves, first)?);
    }
    Ok(gates::take_down(first))
}

/// Creates a missing pod that the controller cannot reach, because a lower one lacks a volume.
fn fill_gap(seen: &Observed, rollout: &Rollout) -> Reading<Option<Next>> {
    let set = rollout.set;
    let choke = rollout
        .wanted()
        .find(|(n, pod)| !pod.is_terminating() && lacks_volume(set, *n, pod));
    let Some(gap) = choke.and_then(|(choke, _)| rollout.missing().find(|n| *n > choke)) else {
        return Ok(None);
    };
    create_pod(seen, set, gap).map(Some)
}

pub(super) fn create_pod(seen: &Observed, set: &Workload, ordinal: i64) -> Reading<Next> {
    if let creation @ Next::Write(..) = claims::provide(seen, set, ordinal)? {
        return Ok(creation);
    }
    let pod = pod(set, ordinal, set.update_revision().unwrap_or_default()).edit(|body| {
        body["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": "StatefulSet", "name": set.name(), "uid": set.uid(), "controller": true,
        }]);
    });
    let words = format!("create the missing pod {}", pod.name());
    Ok(Next::write(Write::create(&pod, PODS), words))
}

/// An online resize passes through `FileSystemResizePending` too, so that alone evicts nothing.
fn resize_wait(rollout: &Rollout) -> Option<Wait> {
    let pending = rollout.growing().filter(|used| {
        used.claim
            .true_condition("FileSystemResizePending")
            .is_some()
    });
    let names: Vec<_> = pending.map(|used| used.claim.name()).collect();
    let is_rolled =
        rollout.missing().next().is_none() && rollout.wanted().all(|(_, pod)| pod.is_ready());
    (is_rolled && !names.is_empty()).then(|| {
        let cause = format!("file systems have yet to grow: {}", list(names));
        let mut remedy = "if they stay so, delete their pods one at a time".to_owned();
        if rollout.set.own_strategy()["type"] != "OnDelete" {
            remedy += ", or set repot.dev/restart: all";
        }
        Wait::new(rollout.set.id(), cause).by_person(Reason::RestartLeftToYou, remedy)
    })
}

/// The pod that a set's controller would create for an ordinal, without its owner.
pub fn pod(set: &Workload, ordinal: i64, revision: &str) -> Object {
    let name = format!("{}-{ordinal}", set.name());
    let mut pod = set.template().clone();
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["metadata"]["name"] = name.as_str().into();
    pod["metadata"]["namespace"] = set.namespace().into();
    let labels = &mut pod["metadata"]["labels"];
    labels["statefulset.kubernetes.io/pod-name"] = name.as_str().into();
    labels["apps.kubernetes.io/pod-index"] = ordinal.to_string().into();
    labels["controller-revision-hash"] = revision.into();

    let from_claim = |template: &ClaimTemplate| {
        let claim = claims::instance(set, template, ordinal);
        json!({
            "name": template["metadata"]["name"],
            "persistentVolumeClaim": {"claimName": claim.name()},
        })
    };
    let is_shadowed = |volume: &Value| set.claim_template(volume["name"].text()).is_some();
    let declared = set.template()["spec"]["volumes"].items().iter();
    let others = declared.filter(|volume| !is_shadowed(volume)).cloned();
    let templates = set.claim_templates();
    pod["spec"]["volumes"] = templates.iter().map(from_claim).chain(others).collect();
    pod["spec"]["hostname"] = name.into();
    pod["spec"]["subdomain"] = set["spec"]["serviceName"].clone();
    Object::new(pod)
}
