//! What a journal is going to do, for people.

use serde::Serialize;
use serde_json::Value;

use super::{Journal, claims, journal::Member, steps::steps};
use crate::{
    model::{
        annotations::Restart,
        labels::{self, show},
        object::{Json, Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        workload::{self, claim_templates, requested, template},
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
    let steps = steps(journal)
        .into_iter()
        .filter(super::steps::Step::is_listed)
        .map(|it| Step {
            object: it.subject(),
            action: it.to_string(),
        });
    Ok(Forecast {
        workloads,
        services: journal.services.iter().map(service).collect(),
        steps: steps.collect(),
    })
}

fn member(seen: &Observed, member: &Member, predicted: Option<&Object>) -> Reading<Workload> {
    let (swap, live) = (member.swap.as_ref(), seen.get(&member.target)?);
    let mut forecast = Workload {
        object: member.target.id(),
        forbidden_fields: swap.map(|it| it.fields.clone()).unwrap_or_default(),
        restarts: Vec::new(),
        claims: Vec::new(),
    };
    let Some(old) = live else { return Ok(forecast) };
    let new = swap.map(|it| &it.new).or(predicted).unwrap_or(old);
    forecast.restarts = restarts(seen, member, old, new)?;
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

fn restarts(
    seen: &Observed,
    member: &Member,
    old: &Object,
    new: &Object,
) -> Reading<Vec<PodRestart>> {
    let (swap, stale, mut restarts) = (
        member.swap.as_ref(),
        member.after_swap().stale_pods,
        Vec::new(),
    );
    // A Deployment's ReplicaSets are relabelled with their pods, so new labels alone roll nothing.
    let relabelled = old.edit(|body| {
        if let Some(swap) = swap.filter(|_| old.is(&Kind::DEPLOYMENT)) {
            body["spec"]["template"]["metadata"]["labels"] =
                serde_json::json!(swap.relabel.applied_to(&workload::template_labels(old)));
        }
    });
    let is_on_delete = new["spec"]["updateStrategy"]["type"] == "OnDelete";
    let evictor = if is_on_delete || member.restart == Restart::Manual {
        "you"
    } else {
        "repot"
    };
    for pod in seen
        .list(&Kind::POD, old.namespace())?
        .iter()
        .filter(|it| workload::runs(old, it) && workload::is_active(it))
    {
        let has = |claim: &Value| {
            pod["spec"]["volumes"].items().iter().any(|it| {
                it["name"] == claim["metadata"]["name"] && it["persistentVolumeClaim"].is_object()
            })
        };
        let ordinal =
            workload::ordinal(old.name(), pod.name()).filter(|_| new.is(&Kind::STATEFUL_SET));
        let is_held = ordinal.is_some_and(|it| it < workload::first_rolling_ordinal(new));
        let (reason, by) = match () {
            () if ordinal.is_some_and(|it| !workload::ordinals(new).contains(&it)) => continue,
            () if swap.is_some_and(|it| !it.keeps_pods) => {
                ("recreate deletes them all at once", "repot")
            }
            () if !claim_templates(new).iter().all(has) => ("a new volume", evictor),
            () if template(&relabelled) != template(new) && !is_held => (
                "a changed template",
                if is_on_delete { "you" } else { "Kubernetes" },
            ),
            () if new.is(&Kind::STATEFUL_SET)
                && pod["spec"]["subdomain"].text() != new["spec"]["serviceName"].text() =>
            {
                ("a new serviceName", evictor)
            }
            () if stale.iter().any(|it| it == pod.uid()) => ("repot.dev/restart: all", evictor),
            () => continue,
        };
        restarts.push(PodRestart {
            pod: pod.name().to_owned(),
            reason,
            by,
        });
    }
    Ok(restarts)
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
