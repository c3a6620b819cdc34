//! What may keep repot from taking a pod down. Only `recreate`, which stops all pods at once, passes no gate.

use super::{
    leaders,
    restarts::{Due, RestartCause, RestartRules},
};
use crate::{
    health::{pods, rollout::Rollout},
    model::{Age, Command, Restart, Setting, policy, prelude::*},
};

/// A pod that is next, among all that are due.
#[derive(Clone, Copy)]
pub struct Takedown<'a> {
    /// The workload as it runs.
    pub workload: &'a Workload,
    /// The form whose settings count: the same, or in a plan, the one that it is going to have.
    pub wanted: &'a Workload,
    pub rules: RestartRules<'a>,
    /// The pod that is next.
    pub first: Due<'a>,
    pub due: &'a [Due<'a>],
}

/// A gate gives its reason while it is closed. It only reads, so a plan can ask it too.
type Gate = fn(&Observed, Takedown) -> Reading<Option<Wait>>;

/// Those that run commands come last, so that a roll which waits for days runs none.
const GATES: &[Gate] = &[paused, peers, grown, permitted, caught_up];

/// The reason of each gate that is closed. A gate is asked only when the iterator comes to it.
pub fn closed<'a>(
    seen: &'a Observed,
    takedown: Takedown<'a>,
) -> impl Iterator<Item = Reading<Wait>> {
    GATES
        .iter()
        .filter_map(move |gate| gate(seen, takedown).transpose())
}

/// The gate after those. The pod does not lead, or it is the last and nothing can have it hand over.
pub fn leader(seen: &Observed, takedown: Takedown) -> Reading<Next> {
    let (set, procedure, pod) = (
        takedown.workload,
        takedown.rules.procedure,
        takedown.first.pod,
    );
    let is_alone = set.ordinals().count() < 2;
    if !procedure.has_leader() || is_alone {
        return Ok(Next::Done);
    }
    let wait = |reason: Reason, cause: String, remedy: &str| {
        Wait::from(reason.finding(cause).remedy(remedy).on(set.id()))
    };
    let mut remedy = "if it stays so, hand over yourself";
    let leads = if takedown.first.cause == RestartCause::Failing {
        leaders::still_leads(seen, pod, procedure)?
    } else {
        match leaders::find(seen, set, procedure, Age::Fresh)? {
            Err(doubt) => return Ok(Next::Wait(doubt)),
            // The restart of a pod that is down may be what brings a leader back.
            Ok(leaders) if leaders.is_empty() && pod.is_ready() => {
                let remedy =
                    "see to it that one does, or correct the leader-selector or leader-command";
                return Ok(Next::Wait(wait(
                    Reason::LeaderUnknown,
                    "no pod leads".to_owned(),
                    remedy,
                )));
            }
            Ok(leaders) => {
                if leaders.len() == set.ordinals().count() {
                    remedy = "every pod says that it leads, so check the leader-selector or leader-command";
                }
                leaders.iter().any(|leader| leader.uid() == pod.uid())
            }
        }
    };
    let handover = Command::of(procedure, Setting::HandoverCommand, pod).filter(|_| leads);
    Ok(handover.map_or(Next::Done, |command| {
        let cause = format!("{} still leads after its handover-command", pod.name());
        Next::Handover(
            Box::new(command),
            wait(Reason::HandoverFailed, cause, remedy),
        )
    }))
}

/// What the budget would say of this pod now. A run does not ask: it evicts.
pub fn budget(seen: &Observed, set: &Workload, due: Due) -> Reading<Option<Finding>> {
    if !due.is_eviction() || due.skips_the_budget() {
        return Ok(None);
    }
    let refusal = seen.dry_run(Write::evict(due.pod))?.err();
    let explanation = refusal.and_then(Refusal::budget);
    Ok(explanation.map(|cause| Reason::BudgetExhausted.finding(cause).on(set.id())))
}

/// The last gate is the budget. The server checks it together with the eviction, and a refusal
/// becomes the reason to wait.
pub fn take_down(due: Due) -> Next {
    if due.skips_the_budget() {
        let words = format!("delete the outdated, failing {}", pods::explain(due.pod));
        return Next::write(Write::delete(due.pod), words);
    }
    Next::write(Write::evict(due.pod), format!("evict {}", due.pod.name()))
}

#[expect(clippy::unnecessary_wraps, reason = "it has the type of a gate")]
fn paused(_: &Observed, takedown: Takedown) -> Reading<Option<Wait>> {
    Ok(policy::pause(takedown.wanted, None, ""))
}

/// Every other pod is available. A failing pod serves nobody, and waits for none.
fn peers(seen: &Observed, takedown: Takedown) -> Reading<Option<Wait>> {
    if takedown.first.cause == RestartCause::Failing {
        return Ok(None);
    }
    if !takedown.workload.is_set() {
        return shortfall(seen, takedown.workload, takedown.due.len());
    }
    let (set, pod) = (takedown.workload, takedown.first.pod);
    let (rollout, now) = (Rollout::read(seen, set)?, seen.now()?);
    // Two outdated pods that are not ready would wait for each other.
    let is_down_too = |other: &Pod| {
        let is_due = || takedown.due.iter().any(|due| due.pod.uid() == other.uid());
        !other.is_ready() && !pod.is_ready() && is_due()
    };
    let awaited: Vec<_> = rollout
        .wanted()
        .map(|(_, other)| other)
        .filter(|other| other.uid() != pod.uid() && !is_down_too(other))
        .filter(|other| !pods::is_available(other, set, now))
        .collect();
    // An ordered set creates no pod above one that is not ready.
    let waits_for_it = |missing: &i64| {
        let is_above = Some(*missing) > set.ordinal_of(pod);
        is_above && set.is_ordered() && !pod.is_ready()
    };
    let missing = rollout.missing().find(|missing| !waits_for_it(missing));
    if awaited.is_empty() && missing.is_none() {
        return Ok(None);
    }
    // The leader has not been asked yet.
    let cause = if takedown.rules.procedure.has_leader() {
        "the next restart waits for a pod that is not available".to_owned()
    } else {
        format!(
            "{} is next to restart, once the other pods are available",
            pod.name()
        )
    };
    let missing = missing.map(|ordinal| format!("pod {}-{ordinal} does not exist", set.name()));
    let why = missing.or_else(|| pods::explain_worst(awaited));
    let wait = Wait::new(set.id(), cause).with_reason(Reason::PeersUnavailable);
    Ok(Some(wait.because(why)))
}

/// Under `restart: all` a restart lets a file system follow its volume, so that has to grow first.
fn grown(seen: &Observed, takedown: Takedown) -> Reading<Option<Wait>> {
    let Takedown {
        workload,
        first,
        rules,
        ..
    } = takedown;
    if rules.restart != Restart::All || !first.is_eviction() || !workload.is_set() {
        return Ok(None);
    }
    let is_resizing = Rollout::read(seen, workload)?.growing().any(|growing| {
        let pending = growing.claim.true_condition("FileSystemResizePending");
        pending.is_none() && growing.claim.is_bound()
    });
    let cause = format!(
        "{} is next to restart, once the volumes have grown",
        first.pod.name()
    );
    Ok(is_resizing.then(|| Wait::new(workload.id(), cause).with_reason(Reason::VolumeGrowing)))
}

/// The window is open, or the change is approved.
fn permitted(seen: &Observed, takedown: Takedown) -> Reading<Option<Wait>> {
    let permit = takedown
        .rules
        .permit
        .filter(|_| takedown.first.is_eviction());
    permit.map_or(Ok(None), |permit| permit.wait(seen))
}

/// The ready-command succeeds everywhere. It may never do so before a pod that is down has restarted.
fn caught_up(seen: &Observed, takedown: Takedown) -> Reading<Option<Wait>> {
    if !takedown.first.pod.is_ready() {
        return Ok(None);
    }
    leaders::lag(seen, takedown.workload, takedown.rules.procedure)
}

/// The wait of a Deployment or a DaemonSet that lacks a pod. Its status does not show an eviction at once.
pub fn shortfall(seen: &Observed, live: &Workload, left: usize) -> Reading<Option<Wait>> {
    let own = live.pods(seen)?;
    let now = seen.now()?;
    let serving = own.iter().filter(|pod| pods::is_available(pod, live, now));
    let available = serving.count();
    let is_short = usize::try_from(live.counts().wanted).is_ok_and(|wanted| available < wanted);
    let cause = format!("{left} pods are left to restart, and one is not back yet");
    let wait = Wait::new(live.id(), cause).with_reason(Reason::PeersUnavailable);
    Ok(is_short.then(|| wait.because(pods::explain_worst(own))))
}
