//! Builds a workload's replacement: what an ordinary apply would have produced, had it been allowed.
//!
//! The server does the merging, in a dry run of a legal twin. So the live replica count, other
//! managers' fields and old defaults all carry over, and no pod restarts for their sake.

use serde_json::{Value, json};

use super::{
    classify::{self, Forbidden},
    journal::Swap,
};
use crate::model::{
    annotations::{Options, Restart},
    fields::{self, FieldSet},
    finding::Finding,
    labels::LabelPatch,
    object::{Json, Kind, Object},
    observed::{Observed, Permission, Reading},
    request::Write,
    workload::{self, template_labels},
};

pub fn swap(
    seen: &Observed,
    live: &Object,
    manifest: &Object,
    forbidden: &Forbidden,
    manager: &str,
) -> Reading<Swap> {
    let new = build(seen, live, manifest, forbidden, manager)?;
    let pods = seen.select(&Kind::POD, live.namespace(), workload::selector(live))?;
    let own = || pods.iter().filter(|pod| workload::runs(live, pod));
    let restarts_all = Options::of(manifest).restart == Restart::All;
    let stale_pods = own()
        .filter(|_| restarts_all)
        .map(|pod| pod.uid().to_owned())
        .collect();
    let holders: Vec<_> = own()
        .map(Object::labels)
        .chain([template_labels(live)])
        .collect();
    let relabel =
        LabelPatch::to_satisfy(&workload::selector(&new), &template_labels(&new), &holders);

    let namespace = live.namespace().to_owned();
    let on_revisions = |verb| Permission {
        verb,
        group: "apps",
        resource: "controllerrevisions",
        namespace: namespace.clone(),
    };
    let relabels_revisions = !relabel.is_empty()
        && seen.allows(on_revisions("patch"))?
        && seen.allows(on_revisions("list"))?;
    Ok(Swap {
        old: live.clone(),
        new,
        fields: forbidden.fields.clone(),
        relabel,
        relabels_revisions,
        stale_pods,
    })
}

pub fn build(
    seen: &Observed,
    live: &Object,
    manifest: &Object,
    forbidden: &Forbidden,
    manager: &str,
) -> Reading<Object> {
    let twin = classify::twin(live, manifest, &forbidden.fields);
    let answer = seen.dry_run(Write::apply(&twin, None, manager))?;
    let answer = answer.map_err(|refusal| {
        Finding::new(format!("its replacement is not valid: {}", refusal.message))
    })?;

    let labels = classify::twin_labels(live, manifest)
        .undo(&template_labels(manifest))
        .applied_to(&template_labels(answer));
    let stand_ins = classify::stand_in_volumes(live, manifest);
    Ok(
        classify::copy(&forbidden.intended, &answer.portable(), &forbidden.fields).edit(|body| {
            body["metadata"]["managedFields"] =
                ownership(answer, &forbidden.fields, manager).into();
            let template = &mut body["spec"]["template"];
            template["metadata"]["labels"] = json!(labels);
            if let Some(volumes) = template["spec"]
                .get_mut("volumes")
                .and_then(Value::as_array_mut)
            {
                volumes.retain(|volume| !stand_ins.contains(&volume["name"].text()));
                if volumes.is_empty() {
                    template["spec"].forget("volumes");
                }
            }
        }),
    )
}

/// The twin's owners, less those whom a forced apply of the changed fields would have displaced.
fn ownership(answer: &Object, changed: &[String], manager: &str) -> Vec<Value> {
    let entries = fields::entries(answer)
        .iter()
        .filter(|entry| entry["subresource"] != "status");
    entries
        .filter_map(|entry| {
            if entry["manager"] == manager {
                return Some(entry.clone());
            }
            let rest = changed.iter().fold(FieldSet::of(entry), |set, it| {
                set.without(&it.split('.').collect::<Vec<_>>())
            });
            fields::with_set(entry, &rest)
        })
        .collect()
}
