//! What an imported object deploys. The old tool's own objects among that are imported too, and no longer applied.

use serde_json::{Value, json};

use super::{Context, Draft, fields::Loss};
use crate::{
    model::prelude::*,
    render::{self, Lookup},
};

pub const PART_OF: &str = "app.kubernetes.io/part-of";

/// Whether it is one of the kinds that steer Flux or Argo CD.
pub fn is_tools(object: &Object) -> bool {
    match object.group_kind() {
        ("argoproj.io", kind) => ["Application", "ApplicationSet", "AppProject"].contains(&kind),
        (group, _) => group.ends_with(".fluxcd.io"),
    }
}

/// Whether it is a part of Flux itself.
pub fn is_of_flux(object: &Object) -> bool {
    object.label(PART_OF) == "flux"
}

/// The note on an object of the old tool that no sync stands for.
pub fn counterpart(object: &Object) -> Option<Finding> {
    let remedy = match object.group_kind() {
        ("notification.toolkit.fluxcd.io", "Receiver") => "give the sync a webhook",
        ("notification.toolkit.fluxcd.io", _) => "give the sync commitStatus or notify",
        ("image.toolkit.fluxcd.io", _) => {
            "repot does not write to Git; keep Flux's image controllers, or use a bot"
        }
        ("argoproj.io", "AppProject") => "to limit a sync, give it a serviceAccountName",
        _ => return None,
    };
    Some(
        Reason::NotImported
            .finding("not carried")
            .on(object.id())
            .remedy(remedy),
    )
}

/// What the status of a live Kustomization or Application lists, without any content.
fn recorded(object: &Object) -> Option<Vec<Object>> {
    let stub = |[namespace, name, group, kind]: [&str; 4]| {
        let version = format!("{group}/v1");
        let metadata = json!({"namespace": namespace, "name": name});
        Object::new(
            json!({"apiVersion": version.trim_start_matches('/'), "kind": kind, "metadata": metadata}),
        )
    };
    if let Some(resources) = object["status"]["resources"].as_array() {
        let parts = |entry: &Value| {
            stub(["namespace", "name", "group", "kind"].map(|key| entry[key].text()))
        };
        return Some(resources.iter().map(parts).collect());
    }
    let entries = object["status"]["inventory"]["entries"].as_array()?.iter();
    let stubs = entries.filter_map(|entry| {
        let (namespace, rest) = entry["id"].text().split_once('_')?;
        let mut parts = rest.rsplitn(3, '_');
        let [kind, group, name] = [parts.next()?, parts.next()?, parts.next()?];
        Some(stub([namespace, name, group, kind]))
    });
    let mut stubs: Vec<_> = stubs.collect();
    // The list has no labels, so Flux's own parts are told by their names.
    let has_flux = stubs
        .iter()
        .any(|one| one.name().ends_with(".toolkit.fluxcd.io"));
    for one in stubs.iter_mut().filter(|_| has_flux) {
        let is_data = one.is(&Kind::SECRET) || one.is(&Kind::CONFIG_MAP);
        if !is_data
            && (one.namespace() == object.namespace()
                || (one.namespace().is_empty() && one.name().contains("flux")))
        {
            one.body_mut()["metadata"]["labels"] = json!({PART_OF: "flux"});
        }
    }
    Some(stubs)
}

/// Finds the draft's members, adds the old tool's to the context, and keeps those out of the sync.
/// The error tells that there may be more to import.
pub fn follow(context: &mut Context, object: &Object, draft: &mut Draft) -> Result<(), Finding> {
    if draft.origin.kind == "HelmRelease" {
        return Ok(());
    }
    let is_elsewhere = !draft.spec["kubeConfig"].is_null();
    draft.members = match context.copy.and_then(|copy| copy.render(draft)) {
        // They steer the tool of that cluster, and mean something else in this one.
        Some(Ok(members)) if is_elsewhere => {
            let theirs = list(
                members
                    .iter()
                    .filter(|member| is_tools(member))
                    .map(Object::id),
            );
            if !theirs.is_empty() {
                let note = Reason::NotImported
                    .finding(format!("it still deploys to its cluster: {theirs}"));
                draft.warn(
                    note.remedy("import those from that cluster, and then exclude them here"),
                );
            }
            None
        }
        None if is_elsewhere => None,
        Some(Ok(members)) => {
            for member in members.iter().filter(|member| is_tools(member)) {
                if context
                    .objects
                    .iter()
                    .all(|known| known.id() != member.id())
                {
                    context.objects.push(member.clone());
                }
            }
            Some(members)
        }
        Some(Err(problem)) => {
            draft.pause("it may deploy objects of the old tool, which it would have to exclude");
            return Err(problem.after(&format!(
                "what the {} deploys is not imported",
                draft.origin
            )));
        }
        None => {
            let members = recorded(object);
            if members.is_none() && draft.spec["helm"]["chart"].is_null() {
                let note = Reason::NotVerified.finding(
                    "its files are not at hand, and may hold more objects of the old tool",
                );
                draft.warn(
                    note.remedy(
                        "import from the cluster, or from a working copy of its repository",
                    ),
                );
            }
            members
        }
    };
    for member in draft.members.clone().into_iter().flatten() {
        match member.group_kind() {
            (group @ "argoproj.io", kind) if is_tools(&member) => {
                draft.push("exclude", json!({"group": group, "kind": kind}));
            }
            (group, _) if is_tools(&member) => draft.push("exclude", json!({"group": group})),
            _ if is_of_flux(&member) => draft.push("exclude", json!({"labels": {PART_OF: "flux"}})),
            _ => {}
        }
    }
    Ok(())
}

/// Gives a draft the variables of the Kustomization that has deployed its origin.
pub fn inherit_variables(draft: &mut Draft, post_build: &Value) {
    let values = draft.spec.pointer_mut("/helm/values").map(Value::take);
    let has_more = fill(&mut draft.spec, &post_build["substitute"]);
    if let Some(values) = values {
        if values.to_string().contains('$') {
            draft.set("postBuild", post_build.clone());
        }
        draft.spec["helm"]["values"] = values;
    }
    if has_more {
        let (origin, hint) = (
            draft.origin.clone(),
            "write out each ${…}, or import from the cluster",
        );
        draft.lacks(
            &origin,
            "a variable whose value is in the cluster",
            Loss::Outcome,
            hint,
        );
    }
}

/// Tells whether a variable is left.
pub fn fill(value: &mut Value, known: &Value) -> bool {
    let inner: Vec<_> = match value {
        Value::Object(map) => map.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        Value::String(text) => {
            // A default must not stand in for a value that is only unknown here.
            let is_open = std::cell::Cell::new(false);
            let value = |name: &str| {
                let found = known[name].as_str().map(str::to_owned);
                is_open.set(is_open.get() || found.is_none());
                found
            };
            let lookup = Lookup {
                value: &value,
                result: &|_, _| {},
            };
            let filled = render::expand(text, lookup).ok().filter(|_| !is_open.get());
            return filled.map(|filled| *text = filled).is_none();
        }
        _ => Vec::new(),
    };
    inner
        .into_iter()
        .fold(false, |is_left, inner| fill(inner, known) | is_left)
}
