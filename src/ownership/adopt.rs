//! Takes objects over from Helm, Flux and Argo CD, and leaves the old tool unable to delete them.
//!
//! Flux and Argo CD delete only what carries their marks, which go with their fields.

use std::collections::BTreeSet;

use super::{
    managers::{self, Groundwork, tool_of},
    variables,
};
use crate::model::{FieldSet, fields, helm_records::RELEASE, labels, marks, prelude::*};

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

pub(super) fn flux_owners(live: &Object) -> impl Iterator<Item = Target> {
    let labels = live.labels();
    FLUX.into_iter().filter_map(move |(prefix, kind)| {
        Some(kind.at(
            labels.get(&format!("{prefix}/namespace"))?,
            labels.get(&format!("{prefix}/name"))?,
        ))
    })
}

/// The tool from which the object is adopted, if it is. Refuses that unless the sync adopts.
fn deployer(settings: &Settings, live: &Object) -> Reading<Option<&'static str>> {
    let is_held =
        fields::has_manager(live, &settings.manager()) || !fields::other_syncs(live, "").is_empty();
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
                .find_map(|entry| tool_of(entry["manager"].text()))
        })
        .filter(|_| !is_held)
    else {
        return Ok(None);
    };
    if !settings.adopt {
        let cause = format!("{tool} deployed it, and could still change or delete it");
        let remedy = "take it over with --adopt, or adopt: true";
        return Err(Reason::OwnedByTool.finding(cause).remedy(remedy).into());
    }
    Ok(Some(tool))
}

/// Refuses another tool's object, unless the sync adopts and that tool has let go.
pub fn check(
    seen: &Observed,
    settings: &Settings,
    written: &Manifest,
    body: &Object,
    live: &Object,
) -> Reading<()> {
    let Some(tool) = deployer(settings, live)? else {
        return Ok(());
    };
    check_variables(seen, written, body, live)?;
    if live.is(&Kind::SECRET) {
        let owned = managers::taken_over(live, &settings.manager())
            .into_iter()
            .fold(FieldSet::default(), |all, entry| {
                all.union(FieldSet::of(entry))
            });
        let is_lost = |key: &&String| {
            body["data"][key] != live["data"][key]
                && (body["data"].get(key).is_some() || owned.holds(&["data", key]))
        };
        let lost = list(labels::read(&live["data"]).keys().filter(is_lost));
        if !lost.is_empty() {
            let cause = format!("adopting it would change or remove {lost}");
            let remedy =
                "adopt with the values and the version that run now, and change them afterwards";
            return Err(Reason::AdoptionChanges.finding(cause).remedy(remedy).into());
        }
    }
    check_claimants(seen, tool, live)
}

/// The write that adopts from a Kustomization an object whose content is to stay as it is.
pub fn unchanged(
    seen: &Observed,
    settings: &Settings,
    written: &Manifest,
    body: &Object,
    live: &Object,
) -> Reading<Option<Task>> {
    if kustomization(live).is_none() {
        return Ok(None);
    }
    let Some(tool) = deployer(settings, live)? else {
        return Ok(None);
    };
    check_variables(seen, written, body, live)?;
    check_claimants(seen, tool, live)?;
    let taken = managers::groundwork(live, live, &settings.manager());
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
    let cause = format!(
        "Flux's postBuild has filled in {}, and repot would write that text over the live value",
        list(names)
    );
    let remedy = "write the live value in Git, or give the GitSync the same postBuild; if the text is no variable, annotate it with kustomize.toolkit.fluxcd.io/substitute: disabled";
    let finding = Reason::AdoptionChanges.finding(cause).remedy(remedy);
    Err(written.blame_field(path, finding).into())
}

fn check_claimants(seen: &Observed, tool: &str, live: &Object) -> Reading<()> {
    let active = |claimant: &Object, remedy: &str| {
        let cause = format!("the {} still claims it", claimant.id());
        Err(Reason::OwnedByTool.finding(cause).remedy(remedy).into())
    };
    for owner in flux_owners(live) {
        if let Some(flux) = seen
            .get(&owner)?
            .filter(|flux| flux["spec"]["suspend"] != true)
        {
            return active(
                flux,
                "set its spec.suspend to true, and delete it once repot has taken over",
            );
        }
    }
    if tool == "Argo CD" {
        let labels = live.labels();
        let tracked = live
            .annotation(TRACKING)
            .and_then(|id| id.split(':').next());
        let name = tracked.or_else(|| {
            let mut keys = ["argocd.argoproj.io/instance", "app.kubernetes.io/instance"].iter();
            keys.find_map(|key| labels.get(*key)).map(String::as_str)
        });
        let claims = |app: &&Object| {
            [app.name(), &format!("{}_{}", app.namespace(), app.name())]
                .map(Some)
                .contains(&name)
                && app.annotation("argocd.argoproj.io/skip-reconcile") != Some("true")
        };
        if let Some(app) = seen.list(&Kind::APPLICATION, "")?.iter().find(claims) {
            return active(
                app,
                "delete it and keep its objects: argocd app delete --cascade=false",
            );
        }
    }
    Ok(())
}
