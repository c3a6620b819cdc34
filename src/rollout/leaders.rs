//! Asks a set's pods which of them lead, and whether they have caught up.

use super::restarts::{Due, RestartCause};
use crate::model::{Age, Command, End, Procedure, Ran, Setting, prelude::*, selector_text};

/// The pods that lead, or why that is not known.
pub type Leaders<'a> = Result<Vec<&'a Pod>, Wait>;

/// A pod that is not ready and gives no clear answer serves nobody, so it counts as a follower.
pub fn find<'a>(
    seen: &'a Observed,
    set: &Workload,
    procedure: &Procedure,
    age: Age,
) -> Reading<Leaders<'a>> {
    if let Some(text) = procedure.get(Setting::LeaderSelector) {
        let invalid = || Reason::InvalidAnnotation.finding("its leader-selector is not valid");
        let mut selector = selector_text::parse(text).ok_or_else(invalid)?;
        selector.extend(set.selector());
        // A list of its own is younger than the answers of the other gates.
        let pods = seen.select_pods(set.namespace(), selector)?.iter();
        return Ok(Ok(pods
            .filter(|pod| set.runs(pod) && pod.is_active())
            .collect()));
    }
    let mut leaders = Vec::new();
    for (pod, command, ran) in ask(
        seen,
        running(seen, set)?,
        procedure,
        Setting::LeaderCommand,
        age,
    )? {
        match ran.end {
            End::Exit(0) => leaders.push(pod),
            End::Exit(1) => {}
            _ if !pod.is_ready() => {}
            _ => {
                let finding = ran.finding(seen, &command, Reason::LeaderUnknown)?;
                let remedy = "it has to exit with 0 in a leader, and with 1 in a follower";
                return Ok(Err(finding.remedy(remedy).on(set.id()).into()));
            }
        }
    }
    Ok(Ok(leaders))
}

/// The same restarts with the leaders last, as far as those are known. A failing pod stays first.
pub fn last<'a>(
    seen: &Observed,
    set: &Workload,
    procedure: &Procedure,
    due: &[Due<'a>],
    age: Age,
) -> Reading<Vec<Due<'a>>> {
    let mut due = due.to_vec();
    let is_failing = |due: &Due| due.cause == RestartCause::Failing;
    if procedure.has_leader() && !due.first().is_none_or(is_failing) {
        let leaders = find(seen, set, procedure, age)?.unwrap_or_default();
        due.sort_by_key(|due| leaders.iter().any(|leader| leader.uid() == due.pod.uid()));
    }
    Ok(due)
}

/// Whether a failing pod leads all the same, as where only a sidecar fails.
pub fn still_leads(seen: &Observed, pod: &Pod, procedure: &Procedure) -> Reading<bool> {
    let handover = Command::of(procedure, Setting::HandoverCommand, pod);
    if !handover.is_some_and(|command| pod.is_running(&command.container)) {
        return Ok(false);
    }
    if let Some(command) = Command::of(procedure, Setting::LeaderCommand, pod) {
        return Ok(seen.run(command)?.end == End::Exit(0));
    }
    let selector = procedure
        .get(Setting::LeaderSelector)
        .and_then(selector_text::parse);
    Ok(selector.is_some_and(|selector| selector.matches(&pod.labels())))
}

/// The wait for a pod that has not caught up.
pub fn lag(seen: &Observed, set: &Workload, procedure: &Procedure) -> Reading<Option<Wait>> {
    if !procedure.has(Setting::ReadyCommand) {
        return Ok(None);
    }
    let pods = running(seen, set)?;
    let mut answers = ask(seen, pods, procedure, Setting::ReadyCommand, Age::Fresh)?.into_iter();
    let Some((_, command, ran)) = answers.find(|(.., ran)| ran.end != End::Exit(0)) else {
        return Ok(None);
    };
    let finding = ran.finding(seen, &command, Reason::NotCaughtUp)?;
    Ok(Some(finding.on(set.id()).into()))
}

fn running<'a>(seen: &'a Observed, set: &Workload) -> Reading<Vec<&'a Pod>> {
    let mut pods = set.pods(seen)?;
    pods.retain(|pod| pod.is_active() && pod.phase() == "Running");
    Ok(pods)
}

fn ask<'a>(
    seen: &'a Observed,
    pods: Vec<&'a Pod>,
    procedure: &Procedure,
    setting: Setting,
    age: Age,
) -> Reading<Vec<(&'a Pod, Command, &'a Ran)>> {
    let commands = pods.into_iter().filter_map(|pod| {
        Some((
            pod,
            Command {
                age,
                ..Command::of(procedure, setting, pod)?
            },
        ))
    });
    all(commands.map(|(pod, command)| Ok((pod, command.clone(), seen.run(command)?))))
}
