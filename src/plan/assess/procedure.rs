//! Refuses restart settings that cannot work on their object.

use crate::{
    model::{OWN_STRATEGY, Setting, json::containers, prelude::*},
    plan::assessed::Assessed,
};

pub fn check(seen: &Observed, assessed: &Assessed) -> Reading<()> {
    let (manifest, procedure) = (&assessed.manifest, &assessed.policy.procedure);
    let blame = |key: &str, finding| {
        let path = format!("metadata.annotations[{key}]");
        Err(manifest.blame_field(&path, finding).into())
    };
    let object = &manifest.object;
    if object.annotation(OWN_STRATEGY).is_some() {
        let cause = format!("it was exported in the middle of a roll, with {OWN_STRATEGY}");
        let remedy = "remove that annotation, and write its value as the updateStrategy";
        return blame(
            OWN_STRATEGY,
            Reason::InvalidAnnotation.finding(cause).remedy(remedy),
        );
    }
    // These hand their settings down to workloads.
    if procedure.is_empty() || object.is(&Kind::NAMESPACE) || object.kind().is_custom() {
        return Ok(());
    }
    let is_idle = |setting: &Setting| match setting {
        Setting::Window | Setting::Approval => !object.is_workload() && !object.is(&Kind::CLAIM),
        _ => !object.is(&Kind::STATEFUL_SET),
    };
    let idle = procedure
        .settings
        .keys()
        .copied()
        .find(is_idle)
        .map(|setting| {
            let cause = format!("a {} has no effect on this kind", setting.name());
            let remedy = "set it on a StatefulSet or a custom resource; a window or an approval fits any workload, and a claim";
            (
                setting,
                Reason::InvalidAnnotation.finding(cause).remedy(remedy),
            )
        });
    if let Some((setting, finding)) = idle.or_else(|| procedure.fault()) {
        return blame(&setting.annotation(), finding);
    }
    match procedure.get(Setting::CommandContainer) {
        Some(name) => missing_container(seen, &Workload(object.opened()), name)?
            .map_or(Ok(()), |finding| {
                blame(&Setting::CommandContainer.annotation(), finding)
            }),
        None => Ok(()),
    }
}

fn missing_container(seen: &Observed, set: &Workload, name: &str) -> Reading<Option<Finding>> {
    let names = |pod: &'_ serde_json::Value| -> Vec<String> {
        let stays = |container: &&serde_json::Value| {
            pod["spec"]["containers"].items().contains(container)
                || container["restartPolicy"] == "Always"
        };
        containers(pod)
            .filter(stays)
            .map(|container| container["name"].text().to_owned())
            .collect()
    };
    let written = names(set.template());
    let has = |names: &[String]| names.iter().any(|other| other == name);
    // A webhook may add one to the pods.
    if has(&written) || set.selected(seen)?.iter().any(|pod| has(&names(pod))) {
        return Ok(None);
    }
    let cause = format!("its pods have no container {name} for the commands");
    let remedy = format!("use one of {}", list(written));
    Ok(Some(
        Reason::InvalidAnnotation.finding(cause).remedy(remedy),
    ))
}
