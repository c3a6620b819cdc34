//! Which pods of a workload must restart, why, and in what order. The plan prints this answer, and
//! the run follows it.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{
    journal::{Member, PodWork},
    moves::{self, Moves},
    permit::Permit,
};
use crate::{
    health::{
        pods,
        rollout::{Rollout, has_old_subdomain, lacks_volume},
    },
    model::{Policy, Procedure, Restart, Strategy, prelude::*},
};

/// What repot may do to a workload's pods.
#[derive(Clone, Copy)]
pub struct RestartRules<'a> {
    pub restart: Restart,
    /// Whether the set is under `orphan`, or its roll is left to repot. Otherwise repot takes down only a pod that is failing.
    pub evicts: bool,
    /// The UIDs of pods to replace in any case.
    pub stale_pods: &'a [String],
    pub procedure: &'a Procedure,
    pub permit: Option<&'a Permit>,
    pub moves: Option<&'a Moves>,
    /// Who restarts the pods under the `OnDelete` of a set that has no owner.
    pub left_to: By,
}

impl<'a> RestartRules<'a> {
    pub fn of_member(member: &'a Member) -> Self {
        Self {
            restart: member.restart,
            evicts: member.evicts(),
            stale_pods: &member.stale_pods,
            procedure: &member.terms.procedure,
            permit: member.terms.permit.as_ref(),
            moves: member.moves.as_ref(),
            left_to: By::You,
        }
    }

    pub fn of(policy: &'a Policy) -> Self {
        let rolls = policy.restart == Restart::Auto
            || (policy.drives() && policy.restart != Restart::Manual);
        Self {
            restart: policy.restart,
            evicts: rolls || policy.strategy() == Strategy::Orphan,
            stale_pods: &[],
            procedure: &policy.procedure,
            permit: None,
            moves: None,
            left_to: By::You,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Due<'a> {
    pub pod: &'a Pod,
    pub cause: RestartCause,
    pub by: By,
    /// It may have beside another cause.
    pub has_old_template: bool,
    /// Whether its claims are copied while it is down, whatever the cause.
    pub is_moving: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestartCause {
    Recreate,
    /// The controller waits for an outdated pod to be ready, so a commit that mends it would never reach it.
    Failing,
    Renamed,
    Volume,
    Move,
    Template,
    Subdomain,
    Asked,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Kubernetes,
    Repot,
    Operator,
    You,
}

impl RestartCause {
    pub fn words(self) -> &'static str {
        match self {
            Self::Recreate => "recreate deletes them all at once",
            Self::Failing => "a failure that the change may mend",
            Self::Renamed => "a new name",
            Self::Volume => "a new volume",
            Self::Move => "a move of its data",
            Self::Template => "a changed template",
            Self::Subdomain => "a new serviceName",
            Self::Asked => "repot.dev/restart: all",
        }
    }
}

impl By {
    pub fn words(self) -> &'static str {
        match self {
            Self::Kubernetes => "Kubernetes",
            Self::Repot => "repot",
            Self::Operator => "its operator",
            Self::You => "you",
        }
    }
}

impl Due<'_> {
    /// Whether it is deleted. A budget refuses to evict from a set that is down, however little the pod does.
    pub fn skips_the_budget(&self) -> bool {
        self.cause == RestartCause::Failing || (self.is_moving && pods::is_failing(self.pod))
    }

    pub fn is_eviction(&self) -> bool {
        self.by == By::Repot
            && !matches!(self.cause, RestartCause::Failing | RestartCause::Recreate)
    }
}

/// What a journal has to do for these restarts, if they need one.
pub fn pod_work(due: &[Due], rules: RestartRules) -> Option<PodWork> {
    // While a pod lacks a volume, repot creates the pods that the controller cannot reach.
    let needs_repot =
        |due: &Due| due.is_eviction() || (rules.evicts && due.cause == RestartCause::Volume);
    if due.iter().any(needs_repot) {
        return Some(PodWork::Restart);
    }
    let is_failing = |due: &Due| due.cause == RestartCause::Failing;
    due.iter().any(is_failing).then_some(PodWork::Mend)
}

/// The restarts of a journal's workload. `predicted` is what an ordinary apply makes of it.
pub fn of_member<'a>(
    seen: &'a Observed,
    member: &Member,
    predicted: Option<&Workload>,
) -> Reading<Vec<Due<'a>>> {
    let (swap, live) = (member.swap.as_ref(), member.live(seen)?);
    let Some(current) = live.or(swap.map(|swap| &swap.old)).or(predicted) else {
        return Ok(Vec::new());
    };
    let next = swap.map(|swap| &swap.new).or(predicted).unwrap_or(current);
    if swap.is_some_and(|swap| !swap.keeps_pods) {
        let recreated = |pod| Due {
            pod,
            cause: RestartCause::Recreate,
            by: By::Repot,
            has_old_template: false,
            is_moving: false,
        };
        let pods = running(seen, current, next)?;
        return Ok(pods.into_iter().map(recreated).collect());
    }
    // A Deployment's ReplicaSets are relabelled with their pods, so new labels alone roll nothing.
    let current = current.edit(|body| {
        if let Some(swap) = swap.filter(|_| current.is(&Kind::DEPLOYMENT)) {
            let labels = swap.relabel.applied_to(&current.template_labels());
            body["spec"]["template"]["metadata"]["labels"] = serde_json::json!(labels);
        }
    });
    let driven = member.terms.drives.as_ref().map(|own| next.driven(own));
    let (next, member) = (driven.as_ref().unwrap_or(next), member.after_swap());
    due(seen, &current, next, RestartRules::of_member(&member))
}

/// The pods of `current` that have to restart to become those of `next`, first one first.
pub fn due<'a>(
    seen: &'a Observed,
    current: &Workload,
    next: &Workload,
    rules: RestartRules,
) -> Reading<Vec<Due<'a>>> {
    let pods = running(seen, current, next)?;
    let judge = Judge {
        current,
        next,
        rules,
        pods: &pods,
        asked: asked(seen, current, next, rules, &pods)?,
        moving: moves::replicas::moving(seen, next, rules.moves)?,
    };
    let due = all(pods.iter().map(|pod| judge.due(seen, pod)))?;
    let mut due: Vec<_> = due.into_iter().flatten().collect();
    due.sort_by_key(|due| judge.rank(due));
    Ok(due)
}

/// The pods that run now, apart from those that a scale-down removes.
fn running<'a>(seen: &'a Observed, current: &Workload, next: &Workload) -> Reading<Vec<&'a Pod>> {
    let stays = |pod: &&Pod| {
        let ordinal = next.ordinal_of(pod);
        !(current.is_set() && next.is_set())
            || ordinal.is_some_and(|n| next.ordinals().contains(&n))
            || is_former(current, next, pod)
    };
    let own = current.pods(seen)?.into_iter();
    Ok(own.filter(|pod| pod.is_active()).filter(stays).collect())
}

fn ordinal(current: &Workload, next: &Workload, pod: &Pod) -> i64 {
    let ordinal = next.ordinal_of(pod).or_else(|| current.ordinal_of(pod));
    ordinal.unwrap_or_default()
}

/// The UIDs of the stale pods, and of those with a volume that has grown since they started, while its file system has not.
fn asked<'a>(
    seen: &Observed,
    current: &Workload,
    next: &Workload,
    rules: RestartRules<'a>,
    pods: &[&'a Pod],
) -> Reading<HashSet<&'a str>> {
    let mut asked: HashSet<_> = rules.stale_pods.iter().map(String::as_str).collect();
    if rules.restart != Restart::All || !next.is_set() || pods.is_empty() {
        return Ok(asked);
    }
    let mut pending_since = HashMap::new();
    for used in Rollout::read(seen, current)?.growing() {
        let pending = used.claim.true_condition("FileSystemResizePending");
        let since = pending.and_then(|condition| condition["lastTransitionTime"].time());
        let latest = pending_since.entry(used.ordinal).or_default();
        *latest = since.max(*latest);
    }
    let awaits_resize = |pod: &&&Pod| {
        let since = pending_since.get(&ordinal(current, next, pod));
        since.is_some_and(|since| pod["metadata"]["creationTimestamp"].time() < *since)
    };
    asked.extend(pods.iter().filter(awaits_resize).map(|pod| pod.uid()));
    Ok(asked)
}

/// Whether a pod has the name from before a rename. No controller removes such a one.
fn is_former(current: &Workload, next: &Workload, pod: &Pod) -> bool {
    let is_renamed = current.name() != next.name() && pod.is_controlled_by(current);
    is_renamed || next.former_ordinal_of(pod).is_some()
}

/// The template that a set's pod was made from, if its ControllerRevision can be read.
pub fn template_of(seen: &Observed, pod: &Pod) -> Reading<Option<Value>> {
    let revision = Kind::REVISION.at(pod.namespace(), pod.revision());
    Ok(seen.get_if_permitted(&revision)?.map(|revision| {
        let mut template = revision["data"]["spec"]["template"].clone();
        template.forget("$patch");
        comparable(&template)
    }))
}

/// Servers before 1.34 write an empty time into every template.
pub fn comparable(template: &Value) -> Value {
    let mut template = template.clone();
    template["metadata"].forget("creationTimestamp");
    template
}

struct Judge<'a> {
    current: &'a Workload,
    next: &'a Workload,
    rules: RestartRules<'a>,
    pods: &'a [&'a Pod],
    /// The UIDs of the pods that `restart: all` is for.
    asked: HashSet<&'a str>,
    /// The ordinals whose claims are to be copied.
    moving: Vec<i64>,
}

impl Judge<'_> {
    fn due<'p>(&self, seen: &Observed, pod: &'p Pod) -> Reading<Option<Due<'p>>> {
        let (is_set, ordinal) = (self.next.is_set(), self.ordinal(pod));
        let has_old_template = self.has_old_template(seen, pod)?;
        let is_renamed = is_former(self.current, self.next, pod);
        let is_moving = !is_renamed && self.moving.contains(&ordinal);
        let cause = if is_renamed {
            RestartCause::Renamed
        } else if is_set && lacks_volume(self.next, ordinal, pod) {
            RestartCause::Volume
        } else if is_moving {
            RestartCause::Move
        } else if has_old_template {
            RestartCause::Template
        } else if is_set && has_old_subdomain(self.next, pod) {
            RestartCause::Subdomain
        } else if self.asked.contains(pod.uid()) {
            RestartCause::Asked
        } else {
            return Ok(None);
        };
        let is_on_delete = self.next.is_on_delete();
        let is_left = self.next.own_strategy()["type"] == "OnDelete"
            && !(is_set && self.rules.restart == Restart::Auto);
        let is_ours = !is_left && self.rules.restart != Restart::Manual;
        let may_evict = is_ours && (self.rules.evicts || !is_set);
        let is_stuck = is_set && is_ours && cause != RestartCause::Asked && pods::is_failing(pod);
        let is_moved = is_renamed
            || is_moving
            || (cause == RestartCause::Volume && self.rules.moves.is_some());
        let (cause, by) = match cause {
            // A pod that fails for want of space would only fail again.
            _ if is_stuck && !is_moving && self.comes_back(pod) => {
                (RestartCause::Failing, By::Repot)
            }
            _ if is_moved && self.rules.evicts => (cause, By::Repot),
            RestartCause::Template if may_evict && self.halts_the_controller(pod) => {
                (cause, By::Repot)
            }
            RestartCause::Template if !is_on_delete => (cause, By::Kubernetes),
            _ if may_evict => (cause, By::Repot),
            // No operator restarts a pod because repot was asked to.
            RestartCause::Asked => (cause, By::You),
            _ if is_left && self.next.controller().is_some() => (cause, By::Operator),
            _ if is_left => (cause, self.rules.left_to),
            _ => (cause, By::You),
        };
        Ok(Some(Due {
            pod,
            cause,
            by,
            has_old_template,
            is_moving: is_moving && by == By::Repot,
        }))
    }

    /// One that is down already costs nothing, and would hold up the others. The controller stops
    /// at the lowest pod that lacks a volume, and rolls a template from the highest.
    fn rank(&self, due: &Due) -> (u8, i64) {
        let ordinal = self.ordinal(due.pod);
        match (due.cause, due.by) {
            (RestartCause::Failing, _) => (0, ordinal),
            (_, By::Kubernetes) => (3, -ordinal),
            _ if !due.pod.is_ready() => (1, ordinal),
            (RestartCause::Renamed | RestartCause::Volume, _) => (2, ordinal),
            _ => (4, -ordinal),
        }
    }

    fn ordinal(&self, pod: &Pod) -> i64 {
        ordinal(self.current, self.next, pod)
    }

    fn has_old_template(&self, seen: &Observed, pod: &Pod) -> Reading<bool> {
        let is_changed = self.current.template() != self.next.template();
        if !self.next.is_set() {
            return Ok(is_changed);
        }
        if self.ordinal(pod) < self.next.first_rolling_ordinal() {
            return Ok(false);
        }
        let newest = self.current.update_revision();
        match newest.filter(|_| self.current.is_observed()) {
            Some(newest) if newest == pod.revision() => Ok(is_changed),
            Some(_) if !is_changed => Ok(true),
            // A revert spares the pods that have not rolled yet.
            _ => Ok(template_of(seen, pod)?
                .map_or(is_changed, |own| own != comparable(self.next.template()))),
        }
    }

    /// An ordered set rolls nothing while one of its pods runs without being ready.
    fn halts_the_controller(&self, pod: &Pod) -> bool {
        self.next.is_set()
            && self.next.is_ordered()
            && pod.phase() == "Running"
            && !pod.is_ready()
            && self.comes_back_new(pod)
    }

    /// Whether the controller would replace the pod at once, and from the newest template.
    fn comes_back(&self, pod: &Pod) -> bool {
        let below = self.next.ordinals().start..self.ordinal(pod);
        let ready_below = self
            .pods
            .iter()
            .filter(|other| other.is_ready() && below.contains(&self.ordinal(other)));
        let has_its_turn = !self.next.is_ordered() || ready_below.count() == below.clone().count();
        has_its_turn && self.comes_back_new(pod)
    }

    /// Without `rollingUpdate`, the controller recreates as many low ordinals from the old template
    /// as it still has pods of it.
    fn comes_back_new(&self, pod: &Pod) -> bool {
        let status = &self.next["status"];
        let is_old = |pod: &Pod| status["currentRevision"] == pod.revision();
        let pods = self.pods.iter();
        let mut above = pods.filter(|other| self.ordinal(other) > self.ordinal(pod));
        self.next.is_on_delete()
            || !self.next["spec"]["updateStrategy"]["rollingUpdate"].is_null()
            || status["currentRevision"] == status["updateRevision"]
            || !is_old(pod)
            || !above.any(|other| is_old(other))
    }
}
