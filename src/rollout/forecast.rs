//! What a journal is going to do, for people.

use serde::Serialize;

use super::{
    Journal, claims,
    journal::Member,
    moves::{
        forecast::{MoveForecast, Outline},
        hold::Work,
    },
    outlook::{self, Outlook},
    restarts::{self, Due, RestartCause},
    sections::steps,
    steps::Step,
};
use crate::{
    model::{
        labels::{self, show},
        prelude::*,
    },
    traffic::Move,
};

#[derive(Serialize)]
pub struct Forecast {
    pub workloads: Vec<WorkloadForecast>,
    pub services: Vec<ServiceForecast>,
    pub steps: Vec<ListedStep>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadForecast {
    pub object: ObjectId,
    pub forbidden_fields: Vec<String>,
    pub restarts: Vec<PodRestart>,
    pub claims: Vec<ClaimForecast>,
    #[serde(rename = "move", skip_serializing_if = "Option::is_none")]
    pub moves: Option<MoveForecast>,
    #[serde(flatten)]
    pub outlook: Outlook,
}

#[derive(Serialize)]
pub struct PodRestart {
    pub pod: String,
    pub reason: &'static str,
    pub by: &'static str,
}

#[derive(Serialize)]
pub struct ClaimForecast {
    pub name: String,
    /// `None` for a new one.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Serialize)]
pub struct ServiceForecast {
    pub object: ObjectId,
    /// Each selector that it has, from the present one to the last.
    pub selectors: Vec<String>,
}

#[derive(Serialize)]
pub struct ListedStep {
    pub object: ObjectId,
    pub action: String,
}

impl ListedStep {
    fn of(step: &Step) -> Self {
        Self {
            object: step.subject.clone(),
            action: step.words.clone(),
        }
    }
}

/// `predicted` gives what an ordinary apply makes of a workload.
pub fn forecast<'a>(
    seen: &Observed,
    settings: &Settings,
    journal: &Journal,
    predicted: impl Fn(&ObjectId) -> Option<&'a Workload>,
) -> Reading<Forecast> {
    let members = journal.members.iter();
    let workloads =
        all(members.map(|part| member(seen, settings, part, predicted(&part.target.id()))))?;
    let steps = steps(journal);
    let listed = steps.iter().filter(|step| step.is_listed);
    Ok(Forecast {
        workloads,
        services: journal.services.iter().map(service).collect(),
        steps: listed.map(ListedStep::of).collect(),
    })
}

/// The rollout of a StatefulSet that needs no journal before it is applied, if any of its pods restart.
pub fn ordinary(
    seen: &Observed,
    settings: &Settings,
    set: &Member,
    predicted: Option<&Workload>,
) -> Reading<Option<Forecast>> {
    let due = restarts::of_member(seen, set, predicted)?;
    if due.is_empty() {
        return Ok(None);
    }
    let mends = due.iter().any(|due| due.cause == RestartCause::Failing);
    Ok(Some(Forecast {
        workloads: vec![restarting(seen, settings, set, predicted, due)?],
        services: Vec::new(),
        steps: Vec::from_iter(mends.then(|| ListedStep::of(&Step::mend(set)))),
    }))
}

fn member(
    seen: &Observed,
    settings: &Settings,
    member: &Member,
    predicted: Option<&Workload>,
) -> Reading<WorkloadForecast> {
    let (swap, live) = (member.swap.as_ref(), seen.workload(&member.target)?);
    let due = restarts::of_member(seen, member, predicted)?;
    let mut forecast = restarting(seen, settings, member, predicted, due)?;
    let Some(new) = swap.map(|swap| &swap.new).or(predicted).or(live) else {
        return Ok(forecast);
    };
    for used in new.claims(seen)?.iter().filter(|used| member.grows(used)) {
        forecast.claims.push(ClaimForecast {
            name: used.claim.name().to_owned(),
            from: Some(used.claim.requested().to_string()),
            to: used.template.requested().to_string(),
        });
    }
    let mut added = claims::absent(seen, new, new.ordinals())?;
    let manager = settings.manager();
    if let Some(outline) =
        Work::of(member, &manager).map_or(Ok(None), |work| Outline::read(seen, work))?
    {
        added.retain(|claim| !outline.provides(claim.name()));
        forecast.moves = outline.forecast();
    }
    forecast
        .claims
        .extend(added.iter().map(|claim| ClaimForecast {
            name: claim.name().to_owned(),
            from: None,
            to: claim.requested().to_string(),
        }));

    Ok(forecast)
}

/// The forecast of a workload, apart from its claims.
fn restarting(
    seen: &Observed,
    settings: &Settings,
    member: &Member,
    predicted: Option<&Workload>,
    mut due: Vec<Due>,
) -> Reading<WorkloadForecast> {
    let swap = member.swap.as_ref();
    let wanted = swap.map(|swap| &swap.new).or(predicted);
    let outlook = outlook::of(seen, settings, member, wanted, &mut due)?;
    let describe = |due: &Due| PodRestart {
        pod: due.pod.name().to_owned(),
        reason: due.cause.words(),
        by: due.by.words(),
    };
    Ok(WorkloadForecast {
        object: member.target.id(),
        forbidden_fields: swap.map(|swap| swap.fields.clone()).unwrap_or_default(),
        restarts: due.iter().map(describe).collect(),
        claims: Vec::new(),
        moves: None,
        outlook,
    })
}

fn service(service: &Move) -> ServiceForecast {
    let [old, first, last] = [
        &service.old["selector"],
        &service.first["spec"]["selector"],
        &service.last["spec"]["selector"],
    ]
    .map(labels::read);
    let bridge = service.bridge.iter().flat_map(|bridge| {
        [service.mark(), bridge.to.clone()]
            .map(|labels| labels.into_iter().chain(bridge.kept.clone()).collect())
    });
    let so_far = [old, first].into_iter().chain(bridge);
    let mut selectors: Vec<_> = so_far.chain([last]).map(|labels| show(&labels)).collect();
    selectors.dedup();
    ServiceForecast {
        object: service.last.id(),
        selectors,
    }
}
