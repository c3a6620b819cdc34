//! Builds a workload's replacement: what an ordinary apply would have produced, had it been allowed.
//!
//! The server does the merging, in a dry run of a legal twin. So the live replica count, other
//! managers' fields and old defaults all carry over, and no pod restarts for their sake.

use serde_json::{Value, json};

use super::{
    classify::{self, Forbidden},
    journal::Swap,
    replica_sets,
};
use crate::{
    model::{
        FieldSet, LabelPatch, Permission, Policy, Predictor, Restart, Strategy,
        fields::{self, SCRATCH},
        prelude::*,
    },
    traffic::MARK,
};

/// `new` is the finished replacement, and `fields` are those that forbid an update to it.
pub fn swap(
    seen: &Observed,
    live: &Workload,
    new: Workload,
    fields: Vec<String>,
    policy: &Policy,
    manager: &str,
) -> Reading<Swap> {
    let keeps_pods = policy.strategy() != Strategy::Recreate;

    let pods = live.pods(seen)?;
    let own = || pods.iter().copied();
    let restarts_all = keeps_pods && policy.restart == Restart::All;
    let renewed = own().filter(|_| restarts_all);
    let stale_pods = renewed.map(|pod| pod.uid().to_owned()).collect();
    let makers = replica_sets::owned(seen, live)?.into_iter().chain([live]);
    let templates = makers.map(Workload::template_labels);
    let holders: Vec<_> = own().map(|pod| pod.labels()).chain(templates).collect();
    let model = new.template_labels();
    let relabel = LabelPatch::to_satisfy(&new.selector(), &model, &holders);
    let relabel = own()
        .flat_map(|pod| {
            relabelled_keys(live, pod).filter(|key| pod.labels().get(key) != model.get(key))
        })
        .fold(relabel, |patch, key| patch.with(&key, model.get(&key)));

    let may = |verb| {
        seen.allows(Permission {
            verb,
            group: "apps",
            resource: "controllerrevisions",
            namespace: live.namespace().to_owned(),
        })
    };
    let relabels_revisions =
        !relabel.is_empty() && !live.is(&Kind::DEPLOYMENT) && may("patch")? && may("list")?;

    let swap = Swap {
        old: live.clone(),
        new,
        fields,
        relabel,
        relabels_revisions,
        keeps_pods,
        replica_sets: Vec::new(),
        stale_pods,
    };
    Ok(Swap {
        replica_sets: replica_sets::swaps(seen, &swap, manager)?,
        ..swap
    })
}

/// The labels that an earlier migration may have changed on a pod. After a revert the pod's template
/// is the current one again, so no roll would change them back. A bridge takes its own label off.
fn relabelled_keys<'a>(live: &'a Workload, pod: &'a Pod) -> impl Iterator<Item = String> {
    let borrowed = fields::entries(pod)
        .iter()
        .filter(|entry| entry["manager"] == SCRATCH)
        .map(FieldSet::of);
    let given = borrowed.flat_map(|set| {
        pod.labels()
            .into_keys()
            .filter(move |key| !key.starts_with(MARK) && set.holds(&["metadata", "labels", key]))
    });
    let rules = live["spec"]["selector"]["matchExpressions"].items().iter();
    let removed =
        rules.filter(|rule| rule["operator"] == "DoesNotExist" || rule["operator"] == "NotIn");
    given.chain(removed.map(|rule| rule["key"].text().to_owned()))
}

pub fn build(
    seen: &Observed,
    predictor: Predictor,
    manifest: &Workload,
    forbidden: &Forbidden,
) -> Reading<Workload> {
    let (live, manager) = (predictor.live.as_workload(), predictor.manager);
    let twin = classify::twin(live, manifest, &forbidden.fields);
    let answer = predictor.apply(seen, &twin)?;
    let answer = answer.map_err(|refusal| {
        Reason::InvalidReplacement
            .finding(format!("its replacement is not valid: {}", refusal.message))
    })?;

    let labels = classify::twin_labels(live, manifest)
        .undo(&manifest.template_labels())
        .applied_to(&answer.as_workload().template_labels());
    let stand_ins = classify::stand_in_volumes(live, manifest);
    let copy = classify::copy(&forbidden.intended, &answer.portable(), &forbidden.fields);
    Ok(Workload(copy).edit(|body| {
        body["metadata"]["managedFields"] = ownership(answer, &forbidden.fields, manager).into();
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
    }))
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
            let rest = changed.iter().fold(FieldSet::of(entry), |set, path| {
                set.without(&path.split('.').collect::<Vec<_>>())
            });
            fields::with_set(entry, &rest)
        })
        .collect()
}
