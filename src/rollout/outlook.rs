//! What a workload's gates say now, and which it has, for a plan.

use serde::Serialize;

use super::{
    gates::{self, Takedown},
    journal::Member,
    leaders,
    restarts::{By, Due, RestartCause, RestartRules},
};
use crate::model::{Age, Procedure, Setting, prelude::*};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    /// The pods that lead now.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leaders: Vec<String>,
    /// All that its settings add to the gates of any workload.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<GateForecast>,
    /// What would hold up the first write or the first pod that repot restarts, as the cluster is now.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub closed_gates: Vec<Finding>,
    /// The digest that approves the change, if it may have to wait for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateForecast {
    pub gate: &'static str,
    pub open_when: String,
}

/// Also puts `due` in the order of the run. `wanted` is the form that the workload is going to have.
pub fn of(
    seen: &Observed,
    settings: &Settings,
    member: &Member,
    wanted: Option<&Workload>,
    due: &mut Vec<Due>,
) -> Reading<Outlook> {
    let Some(live) = member.live(seen)? else {
        return Ok(Outlook::default());
    };
    let (terms, wanted) = (&member.terms, &wanted.unwrap_or(live).opened());
    let procedure = &match member.manifest {
        Some(_) => in_force(&terms.procedure, &settings.policy(live).procedure),
        None => terms.procedure.clone(),
    };
    let is_gated = |due: &Due| due.by == By::Repot && due.cause != RestartCause::Recreate;
    let is_ordered = due.iter().any(|due| is_gated(due) || due.by == By::You);
    let mut outlook = Outlook::default();
    if is_ordered && procedure.has_leader() {
        *due = leaders::last(seen, live, procedure, due, Age::Fresh)?;
        let leaders = leaders::find(seen, live, procedure, Age::Fresh)?.unwrap_or_default();
        outlook.leaders = leaders.iter().map(|pod| pod.name().to_owned()).collect();
    }
    let is_held = terms.holds_write || due.iter().any(Due::is_eviction);
    if let Some(permit) = terms.permit.as_ref().filter(|_| is_held) {
        outlook.approval = Some(permit.digest.clone());
        outlook
            .closed_gates
            .extend(permit.wait(seen)?.map(|wait| wait.finding));
    }
    if let Some(&first) = due.iter().find(|due| is_gated(due)) {
        let rules = RestartRules {
            procedure,
            permit: None,
            ..RestartRules::of_member(member)
        };
        let takedown = Takedown {
            workload: live,
            wanted,
            rules,
            first,
            due,
        };
        let closed = gates::closed(seen, takedown).map(|wait| Ok(wait?.finding));
        outlook.closed_gates.extend(all(closed)?);
        if let Next::Wait(wait) = gates::leader(seen, takedown)? {
            outlook.closed_gates.push(wait.finding);
        }
        outlook
            .closed_gates
            .extend(gates::budget(seen, live, first)?);
    }
    outlook.gates = listed(member, procedure, due.iter().any(is_gated), is_held);
    Ok(outlook)
}

/// A plan may be that of anyone's pull request, so it runs no command that comes with the revision.
fn in_force(procedure: &Procedure, present: &Procedure) -> Procedure {
    let is_new = |setting: Setting| procedure.get(setting) != present.get(setting);
    let mut procedure = procedure.clone();
    procedure.settings.retain(|setting, _| {
        !(Setting::COMMANDS.contains(setting)
            && (is_new(*setting) || is_new(Setting::CommandContainer)))
    });
    procedure
}

fn listed(member: &Member, in_force: &Procedure, evicts: bool, is_held: bool) -> Vec<GateForecast> {
    let (terms, mut gates) = (&member.terms, Vec::new());
    let mut add = |gate, open_when: String| gates.push(GateForecast { gate, open_when });
    let caveat = |setting| {
        let is_new = terms.procedure.has(setting) && !in_force.has(setting);
        if is_new {
            "; a plan does not run a command that is new"
        } else {
            ""
        }
    };
    if let Some(permit) = terms.permit.as_ref().filter(|_| is_held) {
        let approved = format!("{} is approved", permit.digest);
        match &permit.window {
            Some(window) if !permit.needs_approval => {
                let lines = window.lines().map(|line| line.trim().trim_end_matches(';'));
                let window = lines.collect::<Vec<_>>().join("; ");
                add("Window", format!("it is {window}, or {approved}"));
            }
            _ => add("Approval", approved),
        }
    }
    if let Some(snapshots) = &terms.snapshots {
        let names = list(snapshots.names.values());
        add(
            "Snapshot",
            format!("these are ready, of the class {}: {names}", snapshots.class),
        );
    }
    if evicts && terms.procedure.has(Setting::ReadyCommand) {
        add(
            "Ready",
            format!(
                "the ready-command succeeds in every pod{}",
                caveat(Setting::ReadyCommand)
            ),
        );
    }
    if evicts && terms.procedure.has_leader() {
        let handover = if terms.procedure.has(Setting::HandoverCommand) {
            " and has handed over"
        } else {
            ""
        };
        add(
            "Leader",
            format!(
                "the pod does not lead, or is the last{handover}{}",
                caveat(Setting::LeaderCommand)
            ),
        );
    }
    gates
}
