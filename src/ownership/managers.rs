//! What must change about an object's owners before a plain apply does what Git means.

use serde_json::{Value, json};

use crate::model::{
    Change, Effect, FieldSet,
    fields::{self, SCRATCH},
    marks,
    prelude::*,
};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// An apply of a bare name leaves no field manager, by which other syncs know who holds the object.
/// So it claims this field of the metadata, with a value that the server does not store.
pub const TOEHOLD: &str = "generateName";
const REPLICAS: [&str; 2] = ["spec", "replicas"];

/// The object as it must be before the apply, and a few words on what that takes.
#[derive(Clone)]
pub struct Groundwork {
    pub prepared: Object,
    pub words: String,
}

impl Groundwork {
    pub fn task(&self, live: &Object) -> Task {
        let patch = fields::patch_between(live, &self.prepared);
        Task::groundwork(Write::patch_unchanged(live, patch), &self.words)
    }
}

pub fn groundwork(live: &Object, body: &Object, manager: &str) -> Option<Groundwork> {
    let taken = taken_over(live, manager);
    let before = FieldSet::applied_by(live, manager);
    let mut ours = taken
        .iter()
        .fold(before.clone(), |all, entry| all.union(written(live, entry)));
    // The last owner to drop `replicas` would reset it to 1. A field without an owner stays.
    if !body.has_replicas() {
        ours = ours.without(&REPLICAS);
    }

    let kept = protections(live, body);
    let is_tool = |entry: &&&Value| tool_of(entry["manager"].text()).is_some();
    let keepers = taken.iter().filter(is_tool).filter_map(|entry| {
        let own = FieldSet::of(entry).inside(&kept);
        ours = ours.minus(&own);
        fields::with_set(entry, &own)
    });
    let keepers: Vec<_> = keepers.collect();

    // An apply would take the toehold from its holder, since that value never equals the stored one.
    let toehold = FieldSet::of(&json!({"fieldsV1": {"f:metadata": {format!("f:{TOEHOLD}"): {}}}}));
    let fellow = fields::entries(live).iter().find(|entry| {
        body["metadata"][TOEHOLD] == "" && ours.is_empty() && FieldSet::of(entry).overlaps(&toehold)
    });
    if fellow.is_some() {
        ours = toehold;
    }
    let words = match () {
        () if !taken.is_empty() => "take over the fields of the tool that deployed it",
        () if fellow.is_some() => "join its holders",
        () if ours != before => "keep its replica count, which Git does not set",
        () if fields::has_manager(live, SCRATCH) => "drop a temporary field manager",
        () => return None,
    };
    let own = fields::applied_entry(live, manager)
        .or(taken.first().copied())
        .or(fellow);
    let others = fields::entries(live).iter().filter(|entry| {
        entry["manager"] != SCRATCH && entry["manager"] != manager && !taken.contains(entry)
    });
    let own = own
        .and_then(|entry| fields::with_set(entry, &ours))
        .map(|mut entry| {
            entry["manager"] = manager.into();
            entry["operation"] = "Apply".into();
            entry
        });
    let entries: Vec<_> = others.cloned().chain(keepers).chain(own).collect();
    Some(Groundwork {
        prepared: live.edit(|body| body["metadata"]["managedFields"] = entries.into()),
        words: words.to_owned(),
    })
}

/// The marks against pruning that Git lacks. They stay with the tool that added them, or the first
/// apply would remove them.
fn protections(live: &Object, body: &Object) -> FieldSet {
    let marks = marks::protections(live).into_iter();
    marks
        .filter(|mark| body["metadata"][mark.field][&mark.key].is_null())
        .map(|mark| FieldSet::at(&["metadata", mark.field, &mark.key]))
        .fold(FieldSet::default(), FieldSet::union)
}

/// Takes repot out of an object's owners. Unless another sync holds it, the fields go to the
/// server-side `kubectl apply`: one without an owner would outlive its removal from a manifest.
pub fn release(live: &Object, manager: &str) -> Task {
    const HEIR: &str = "kubectl";
    let own = fields::applied_entry(live, manager);
    let heir = fields::applied_entry(live, HEIR);
    let bequest = own
        .filter(|_| fields::other_syncs(live, manager).is_empty())
        .and_then(|entry| {
            let mut entry = fields::with_set(
                entry,
                &FieldSet::of(entry).union(FieldSet::applied_by(live, HEIR)),
            )?;
            entry["manager"] = HEIR.into();
            Some(entry)
        });
    let stays = |entry: &&Value| {
        entry["manager"] != manager
            && !fields::is_migration(entry)
            && !(bequest.is_some() && Some(*entry) == heir)
    };
    let staying = fields::entries(live).iter().filter(stays);
    let entries: Vec<_> = staying.chain(&bequest).cloned().collect();
    let patch = json!({"metadata": {"managedFields": fields::for_patch(&entries)}});
    Task {
        write: Write::patch_unchanged(live, patch),
        effect: Effect::Removal(Change::Released),
    }
}

/// The entries of `kubectl apply`, Helm, Flux and Argo CD on an object that the sync adopts.
pub fn taken_over<'a>(live: &'a Object, manager: &str) -> Vec<&'a Value> {
    let is_new = fields::applied_entry(live, manager).is_none();
    fields::entries(live)
        .iter()
        .filter(|entry| {
            is_new
                && entry["subresource"].is_null()
                && (is_kubectl_apply(entry) || tool_of(entry["manager"].text()).is_some())
        })
        .collect()
}

/// Whether a field manager is none of Kubernetes, repot, a person or a tool that deploys.
pub fn may_be_an_operator(manager: &str) -> bool {
    let known = [
        "repot/",
        "kubectl",
        "kube-controller-manager",
        "before-first-apply",
    ];
    !known.iter().any(|name| manager.starts_with(name)) && tool_of(manager).is_none()
}

fn is_kubectl_apply(entry: &Value) -> bool {
    let writer = (entry["manager"].text(), entry["operation"].text());
    matches!(
        writer,
        ("kubectl-client-side-apply", _) | ("kubectl" | "kubectl-last-applied", "Apply")
    )
}

/// The fields of an entry that came from a manifest. A client-side apply also owns the server's
/// defaults, and to drop one of those could restart pods.
fn written(live: &Object, entry: &Value) -> FieldSet {
    let last_applied = live
        .annotation(LAST_APPLIED)
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    match last_applied.filter(|last| last["metadata"].is_object() && entry["operation"] == "Update")
    {
        Some(mut manifest) => {
            manifest["metadata"]["annotations"][LAST_APPLIED] = "".into();
            let written = manifest["stringData"].as_object();
            for key in written.cloned().unwrap_or_default().keys() {
                manifest["data"][key] = "".into();
            }
            FieldSet::of(entry).within(&manifest)
        }
        None => FieldSet::of(entry),
    }
}

/// The tool that a field manager is.
pub fn tool_of(manager: &str) -> Option<&'static str> {
    match manager {
        "helm" => Some("Helm"),
        "helm-controller" | "kustomize-controller" => Some("Flux"),
        "argocd-controller" | "argocd-application-controller" => Some("Argo CD"),
        _ => None,
    }
}

/// The object with these fields, and all inside them, in the hands of `manager` alone.
pub fn with_taken(base: &Object, taken: &FieldSet, manifest: &Object, manager: &str) -> Object {
    let inner = FieldSet::of_all(fields::entries(base)).inside(taken);
    let own = fields::applied_entry(base, manager);
    let others = fields::entries(base)
        .iter()
        .filter(|entry| Some(*entry) != own)
        .filter_map(|entry| fields::with_set(entry, &FieldSet::of(entry).minus(&inner)));
    let ours = FieldSet::applied_by(base, manager)
        .union(inner.clone())
        .union(taken.clone());
    let new = json!({
        "manager": manager,
        "operation": "Apply",
        "apiVersion": manifest["apiVersion"],
        "fieldsType": "FieldsV1",
    });
    let entries = others.chain(fields::with_set(own.unwrap_or(&new), &ours));
    base.edit(|body| body["metadata"]["managedFields"] = entries.collect())
}
