//! Takes objects over from Helm, Flux and Argo CD, and leaves the old tool unable to delete them.
//!
//! Flux and Argo CD delete only what carries their marks, which go with their fields. Helm deletes what its
//! release lists, so the release is copied and removed.

mod variables;

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

pub use crate::model::helm::RELEASE;

use super::{Input, Task, assess::Assessed, groundwork::Groundwork, ownership, resolve};
use crate::model::{
    fields::{self, FieldSet},
    finding::{Finding, list},
    helm, labels,
    manifest::Manifest,
    marks,
    object::{Json, Kind, Object, Target},
    observed::{Observed, Reading, all},
    request::Write,
};

const TRACKING: &str = "argocd.argoproj.io/tracking-id";
const FLUX: [(&str, Kind); 2] = [
    (
        "helm.toolkit.fluxcd.io",
        Kind::of("helm.toolkit.fluxcd.io/v2", "HelmRelease"),
    ),
    (
        "kustomize.toolkit.fluxcd.io",
        Kind::of("kustomize.toolkit.fluxcd.io/v1", "Kustomization"),
    ),
];

/// The tool that a field manager is.
pub fn tool_of(manager: &str) -> Option<&'static str> {
    match manager {
        "helm" => Some("Helm"),
        "helm-controller" | "kustomize-controller" => Some("Flux"),
        "argocd-controller" | "argocd-application-controller" => Some("Argo CD"),
        _ => None,
    }
}

fn flux_owners(live: &Object) -> impl Iterator<Item = Target> {
    let labels = live.labels();
    FLUX.into_iter().filter_map(move |(prefix, kind)| {
        Some(kind.at(
            labels.get(&format!("{prefix}/namespace"))?,
            labels.get(&format!("{prefix}/name"))?,
        ))
    })
}

/// The tool from which the object is adopted, if it is. Refuses that unless the sync adopts.
fn deployer(input: Input, live: &Object) -> Reading<Option<&'static str>> {
    let is_held = fields::has_manager(live, &input.settings.manager())
        || !fields::other_syncs(live, "").is_empty();
    let marked = || {
        flux_owners(live)
            .next()
            .map(|_| "Flux")
            .or(live.annotation(TRACKING).map(|_| "Argo CD"))
            .or(live.annotation(RELEASE).map(|_| "Helm"))
    };
    let Some(tool) = marked()
        .or_else(|| {
            fields::entries(live)
                .iter()
                .find_map(|it| tool_of(it["manager"].text()))
        })
        .filter(|_| !is_held)
    else {
        return Ok(None);
    };
    if !input.settings.adopt {
        return Err(Finding::new(format!(
            "{tool} deployed it, and could still change or delete it"
        ))
        .remedy("take it over with --adopt, or adopt: true")
        .into());
    }
    Ok(Some(tool))
}

/// Refuses another tool's object, unless the sync adopts and that tool has let go.
pub fn check(seen: &Observed, input: Input, it: &Assessed, live: &Object) -> Reading<()> {
    let Some(tool) = deployer(input, live)? else {
        return Ok(());
    };
    check_variables(seen, &it.manifest, &it.body, live)?;
    if live.is(&Kind::SECRET) {
        let owned = ownership::taken_over(live, &input.settings.manager())
            .into_iter()
            .fold(FieldSet::default(), |all, it| all.union(FieldSet::of(it)));
        let is_lost = |key: &&String| {
            it.body["data"][key] != live["data"][key]
                && (it.body["data"].get(key).is_some() || owned.holds(&["data", key]))
        };
        let lost = list(labels::read(&live["data"]).keys().filter(is_lost));
        if !lost.is_empty() {
            return Err(Finding::new(format!("adopting it would change or remove {lost}")).remedy("adopt with the values and the version that run now, and change them afterwards").into());
        }
    }
    check_claimants(seen, tool, live)
}

/// As `check`, for the last run of a hook outside a chart.
pub fn check_hook(seen: &Observed, input: Input, hook: &Manifest, live: &Object) -> Reading<()> {
    let Some(tool) = deployer(input, live)? else {
        return Ok(());
    };
    check_variables(seen, hook, &hook.object, live)?;
    check_claimants(seen, tool, live)
}

/// The write that adopts from a Kustomization an object whose content is to stay as it is.
pub fn unchanged(
    seen: &Observed,
    input: Input,
    it: &Assessed,
    live: &Object,
) -> Reading<Option<Task>> {
    if kustomization(live).is_none() {
        return Ok(None);
    }
    let Some(tool) = deployer(input, live)? else {
        return Ok(None);
    };
    check_variables(seen, &it.manifest, &it.body, live)?;
    check_claimants(seen, tool, live)?;
    let taken = ownership::groundwork(live, live, &input.settings.manager());
    let base = taken.as_ref().map_or(live, |taken| &taken.prepared);
    let groundwork = Groundwork {
        prepared: base.edit(|body| {
            for key in ["name", "namespace"] {
                body["metadata"]["labels"].forget(&format!("{}{key}", marks::FLUX));
            }
        }),
        words: "take it over from Flux as it is".to_owned(),
    };
    Ok(Some(groundwork.task(live)))
}

fn kustomization(live: &Object) -> Option<Target> {
    flux_owners(live).find(|owner| owner.kind.name == "Kustomization")
}

/// Refuses a manifest in which Flux has filled in variables.
fn check_variables(
    seen: &Observed,
    written: &Manifest,
    body: &Object,
    live: &Object,
) -> Reading<()> {
    let (manifest, owner) = (body.opened(), kustomization(live));
    if (owner.is_none() && !fields::has_manager(live, "kustomize-controller"))
        || marks::flux(&manifest, "substitute", "disabled").is_some()
    {
        return Ok(());
    }
    let owner = owner.map_or(Ok(None), |owner| seen.get(&owner))?;
    let is_likely = owner.is_none_or(|owner| !owner["spec"]["postBuild"].is_null());
    let filled = variables::filled(&manifest, live, is_likely);
    let Some((path, _)) = filled.first() else {
        return Ok(());
    };
    let names: BTreeSet<_> = filled.iter().map(|(_, name)| name).collect();
    let finding = Finding::new(format!(
        "Flux's postBuild has filled in {}, and repot would write that text over the live value",
        list(names)
    ))
    .remedy("write the live value in Git; if the text is no variable, annotate it with kustomize.toolkit.fluxcd.io/substitute: disabled");
    Err(written.blame_field(path, finding).into())
}

fn check_claimants(seen: &Observed, tool: &str, live: &Object) -> Reading<()> {
    let active = |claimant: &Object, remedy: &str| {
        Err(
            Finding::new(format!("the {} still claims it", claimant.id()))
                .remedy(remedy)
                .into(),
        )
    };
    for owner in flux_owners(live) {
        if let Some(it) = seen.get(&owner)?.filter(|it| it["spec"]["suspend"] != true) {
            return active(
                it,
                "set its spec.suspend to true, and delete it once repot has taken over",
            );
        }
    }
    if tool == "Argo CD" {
        let labels = live.labels();
        let tracked = live
            .annotation(TRACKING)
            .and_then(|it| it.split(':').next());
        let name = tracked.or_else(|| {
            ["argocd.argoproj.io/instance", "app.kubernetes.io/instance"]
                .iter()
                .find_map(|key| labels.get(*key))
                .map(String::as_str)
        });
        let claims = |it: &&Object| {
            [it.name(), &format!("{}_{}", it.namespace(), it.name())]
                .map(Some)
                .contains(&name)
                && it.annotation("argocd.argoproj.io/skip-reconcile") != Some("true")
        };
        if let Some(it) = seen.list(&Kind::APPLICATION, "")?.iter().find(claims) {
            return active(
                it,
                "delete it and keep its objects: argocd app delete --cascade=false",
            );
        }
    }
    Ok(())
}

/// The next writes that end the Helm releases of the revision's objects, and the objects that only those releases have.
pub fn releases(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
) -> Reading<(Vec<Task>, Vec<Target>)> {
    let live = assessed
        .iter()
        .filter(|it| input.settings.adopt && it.look.is_none() && !it.is_left_alone)
        .filter_map(|it| it.live.as_ref());
    let places: BTreeSet<_> = live
        .filter_map(|it| {
            Some((
                it,
                it.annotation(RELEASE)?,
                it.annotation("meta.helm.sh/release-namespace")?,
            ))
        })
        // Flux stores a release beside its HelmRelease.
        .flat_map(|(it, name, namespace)| {
            flux_owners(it)
                .map(|owner| owner.namespace)
                .chain([namespace.to_owned()])
                .map(move |storage| (storage, name))
        })
        .collect();
    let (mut tasks, mut strays) = (Vec::new(), Vec::new());
    for (more, left) in all(places.iter().map(|(storage, name)| {
        release(
            seen,
            input,
            assessed,
            &helm::records(seen, storage, "helm", name)?,
        )
    }))? {
        tasks.extend(more);
        strays.extend(left);
    }
    Ok((tasks, strays))
}

fn release(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    records: &[&Object],
) -> Reading<(Vec<Task>, Vec<Target>)> {
    let Some(newest) = records.last() else {
        return Ok(Default::default());
    };
    let fault = |cause: &str, remedy: &str| Finding::new(cause).on(newest.id()).remedy(remedy);
    if newest["metadata"]["labels"]["status"]
        .text()
        .starts_with("pending")
    {
        return Err(fault(
            "Helm is at work on this release",
            "let it finish, or roll it back",
        )
        .into());
    }
    let deployed = helm::deployed(records).unwrap_or(newest);
    let listed = listed(seen, deployed)?.ok_or_else(|| {
        fault(
            "the release cannot be read",
            "copy and delete its Secrets by hand",
        )
    })?;
    let present: BTreeSet<_> = assessed.iter().map(Assessed::id).collect();
    let strays = all(listed
        .iter()
        .filter(|it| !present.contains(&it.id()))
        .map(|it| seen.metadata(it)))?;
    let strays: Vec<_> = strays
        .into_iter()
        .flatten()
        .filter(|it| it.annotation(RELEASE) == newest["metadata"]["labels"]["name"].as_str())
        .collect();
    let manager = &input.settings.manager();
    let mut tasks: Vec<_> = strays
        .iter()
        .filter_map(|stray| Some(ownership::groundwork(stray, stray, manager)?.task(stray)))
        .collect();
    for record in records {
        let id = &input.settings.id;
        let place = Kind::SECRET.at(
            &id.namespace,
            &format!(
                "{}.{}.{}",
                id.record_name(),
                record.namespace(),
                record.name()
            ),
        );
        let mut copy = json!({"type": "repot.dev/helm-release", "data": record["data"], "metadata": {"labels": record.labels()}});
        copy["metadata"]["labels"]["owner"] = helm::COPY.into();
        let stored = seen.get(&place)?;
        if stored.is_none_or(|it| it["data"] != record["data"]) {
            tasks.push(Task::groundwork(
                Write::put(&place, stored, "repot/state", copy),
                "keep a copy of a Helm release",
            ));
        }
        seen.dry_run(Write::delete(record))?
            .map_err(|it| it.finding().on(record.id()))?;
    }
    if tasks.is_empty() {
        tasks.extend(records.iter().map(|it| {
            Task::groundwork(
                Write::delete_unchanged(it, "Background"),
                "remove the Helm release, which keeps its objects",
            )
        }));
    }
    Ok((tasks, strays.iter().map(|it| it.target()).collect()))
}

/// The objects of a stored release.
fn listed(seen: &Observed, record: &Object) -> Reading<Option<Vec<Target>>> {
    #[derive(Deserialize, serde::Serialize)]
    struct Metadata {
        name: Option<String>,
        namespace: Option<String>,
    }
    #[derive(Deserialize, serde::Serialize)]
    struct Head {
        #[serde(rename = "apiVersion")]
        api_version: String,
        kind: String,
        metadata: Option<Metadata>,
    }
    let Some(release) = helm::decode(record) else {
        return Ok(None);
    };
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let Ok(heads) =
        serde_saphyr::from_multiple_with_options::<Head>(release["manifest"].text(), options)
    else {
        return Ok(None);
    };
    let objects = heads
        .iter()
        .map(|it| Object::new(json!(it)))
        .filter(|it| !it.name().is_empty());
    all(objects.map(|it| Ok(resolve::placed(seen, &it, release["namespace"].text())?.target())))
        .map(Some)
}
