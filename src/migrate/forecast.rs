//! What a journal is going to do, for people.

use serde::Serialize;

use super::{
    Journal, claims,
    journal::Member,
    restarts::{self, Due, Reason},
    steps::{self, steps},
};
use crate::{
    model::{
        labels::{self, show},
        object::{Object, ObjectId},
        observed::{Observed, Reading, all},
        workload::{self, requested},
    },
    traffic::Move,
};

#[derive(Serialize)]
pub struct Forecast {
    pub workloads: Vec<Workload>,
    pub services: Vec<Service>,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub object: ObjectId,
    pub forbidden_fields: Vec<String>,
    pub restarts: Vec<PodRestart>,
    pub claims: Vec<Claim>,
}

#[derive(Serialize)]
pub struct PodRestart {
    pub pod: String,
    pub reason: &'static str,
    pub by: &'static str,
}

#[derive(Serialize)]
pub struct Claim {
    pub name: String,
    /// `None` for a new one.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Serialize)]
pub struct Service {
    pub object: ObjectId,
    /// Each selector that it has, from the present one to the last.
    pub selectors: Vec<String>,
}

#[derive(Serialize)]
pub struct Step {
    pub object: ObjectId,
    pub action: String,
}

impl Step {
    fn of(step: &steps::Step) -> Self {
        Self {
            object: step.subject(),
            action: step.to_string(),
        }
    }
}

/// `predicted` gives what an ordinary apply makes of a workload.
pub fn forecast<'a>(
    seen: &Observed,
    journal: &Journal,
    predicted: impl Fn(&ObjectId) -> Option<&'a Object>,
) -> Reading<Forecast> {
    let workloads = all(journal
        .members
        .iter()
        .map(|it| member(seen, it, predicted(&it.target.id()))))?;
    let steps = steps(journal);
    let listed = steps.iter().filter(|step| step.is_listed());
    Ok(Forecast {
        workloads,
        services: journal.services.iter().map(service).collect(),
        steps: listed.map(Step::of).collect(),
    })
}

/// The rollout of a StatefulSet that needs no journal before it is applied, if any of its pods restart.
pub fn ordinary(
    seen: &Observed,
    set: &Member,
    predicted: Option<&Object>,
) -> Reading<Option<Forecast>> {
    let due = restarts::of_member(seen, set, predicted)?;
    let mends = due.iter().any(|due| due.reason == Reason::Failing);
    let mend = mends.then(|| Step::of(&steps::Step::Mend(set)));
    Ok((!due.is_empty()).then(|| Forecast {
        workloads: vec![Workload {
            object: set.target.id(),
            forbidden_fields: Vec::new(),
            restarts: described(&due),
            claims: Vec::new(),
        }],
        services: Vec::new(),
        steps: mend.into_iter().collect(),
    }))
}

fn member(seen: &Observed, member: &Member, predicted: Option<&Object>) -> Reading<Workload> {
    let (swap, live) = (member.swap.as_ref(), seen.get(&member.target)?);
    let mut forecast = Workload {
        object: member.target.id(),
        forbidden_fields: swap.map(|it| it.fields.clone()).unwrap_or_default(),
        restarts: described(&restarts::of_member(seen, member, predicted)?),
        claims: Vec::new(),
    };
    let Some(new) = swap.map(|swap| &swap.new).or(predicted).or(live) else {
        return Ok(forecast);
    };
    for it in workload::claims(seen, new)?
        .iter()
        .filter(|it| member.updates_claims && it.can_grow())
    {
        forecast.claims.push(Claim {
            name: it.claim.name().to_owned(),
            from: Some(requested(it.claim).to_string()),
            to: requested(it.template).to_string(),
        });
    }
    let added = claims::absent(seen, new, workload::ordinals(new))?;
    forecast.claims.extend(added.iter().map(|it| Claim {
        name: it.name().to_owned(),
        from: None,
        to: requested(it).to_string(),
    }));

    Ok(forecast)
}

fn described(due: &[Due]) -> Vec<PodRestart> {
    let describe = |due: &Due| PodRestart {
        pod: due.pod.name().to_owned(),
        reason: due.reason.words(),
        by: due.by.words(),
    };
    due.iter().map(describe).collect()
}

fn service(it: &Move) -> Service {
    let [old, first, last] = [
        &it.old["selector"],
        &it.first["spec"]["selector"],
        &it.last["spec"]["selector"],
    ]
    .map(labels::read);
    let bridge = it.bridge.iter().flat_map(|bridge| {
        [it.mark(), bridge.to.clone()]
            .map(|labels| labels.into_iter().chain(bridge.kept.clone()).collect())
    });
    let mut selectors: Vec<_> = [old, first]
        .into_iter()
        .chain(bridge)
        .chain([last])
        .map(|it| show(&it))
        .collect();
    selectors.dedup();
    Service {
        object: it.last.id(),
        selectors,
    }
}
