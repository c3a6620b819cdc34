//! A model of the API server: preconditions, immutability, and just enough of field ownership.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::{Action, FieldSet, fields, prelude::*};

#[derive(Default)]
pub struct Server {
    pub objects: BTreeMap<ObjectId, Object>,
    /// Whether it refuses a set's update as Kubernetes does from 1.37, with a cause for each field.
    pub names_fields: bool,
    clock: u64,
}

pub fn refusal(code: u16, message: &str) -> Refusal {
    serde_json::from_value(json!({"code": code, "message": message})).unwrap()
}

fn invalid(set: &Object, fields: &[String], message: &str) -> Refusal {
    let cause = |field| json!({"reason": "FieldValueInvalid", "field": field, "message": message});
    let causes: Value = fields.iter().map(cause).collect();
    serde_json::from_value(json!({
        "code": 422,
        "message": format!("StatefulSet.apps {:?} is invalid: {message}", set.name()),
        "details": {"group": "apps", "kind": "StatefulSet", "name": set.name(), "causes": causes},
    }))
    .unwrap()
}

impl Server {
    pub fn all(&self, kind: &Kind) -> Vec<Object> {
        self.objects
            .values()
            .filter(|object| object.is(kind))
            .cloned()
            .collect()
    }

    /// Stores an object without any check, as the model's controllers do.
    pub fn store(&mut self, object: &Object) {
        let before = self.objects.get(&object.id());
        if before != Some(object) {
            self.clock += 1;
            let generation = before.map_or(1, |live| {
                live.generation() + i64::from(live["spec"] != object["spec"])
            });
            let uid = before.map_or_else(
                || format!("{:08x}", self.clock),
                |live| live.uid().to_owned(),
            );
            let stamps = json!({"metadata": {"uid": uid, "generation": generation, "resourceVersion": self.clock.to_string()}});
            self.objects
                .insert(object.id(), object.edit(|body| merge(body, &stamps)));
        }
    }

    pub fn patch(&mut self, object: &Object, patch: &Value) {
        if let Some(live) = self
            .objects
            .get(&object.id())
            .filter(|live| live.uid() == object.uid())
        {
            self.store(&live.edit(|body| merge(body, patch)));
        }
    }

    pub fn write(&mut self, write: &Write) -> Result<Object, Refusal> {
        self.store(&self.outcome(write)?);
        Ok(self.objects[&write.target.id()].clone())
    }

    /// What a dry run gives.
    pub fn outcome(&self, write: &Write) -> Result<Object, Refusal> {
        let live = self.objects.get(&write.target.id());
        let conditions = match &write.action {
            Action::Apply { body, .. }
            | Action::Create { body, .. }
            | Action::Replace { body, .. } => &body["metadata"],
            Action::Patch { body, .. } => &body["metadata"],
            Action::Delete(options) | Action::Evict(options) => &options["preconditions"],
        };
        let holds = |key: &&str| {
            conditions[key].is_null()
                || live.is_some_and(|live| live["metadata"][key] == conditions[key])
        };
        if !["uid", "resourceVersion"].iter().all(holds) {
            return Err(refusal(409, "a precondition failed"));
        }
        let next = match (&write.action, live) {
            (Action::Create { .. }, Some(_)) => return Err(refusal(409, "it exists")),
            (Action::Create { body, manager }, None)
            | (Action::Replace { body, manager }, Some(_)) => owned(body, manager, "Update", body),
            (Action::Apply { body, manager, .. }, _) => {
                owned(&applied(live, body), manager, "Apply", body)
            }
            (Action::Patch { body, manager }, Some(live)) => {
                let next = live.edit(|draft| merge(draft, body));
                let is_ownership_alone = next.portable() == live.portable();
                if is_ownership_alone {
                    next
                } else {
                    owned(&next, manager, "Update", body)
                }
            }
            (Action::Delete(options) | Action::Evict(options), Some(live)) => live.edit(|draft| {
                draft["metadata"]["deletionTimestamp"] = "now".into();
                draft["metadata"]["finalizers"] = json!([options["propagationPolicy"]]);
            }),
            (_, None) => return Err(refusal(404, "it does not exist")),
        };
        if next.is(&Kind::STATEFUL_SET) {
            self.validate(live, &next)?;
        }
        Ok(next)
    }

    fn validate(&self, live: Option<&Object>, set: &Object) -> Result<(), Refusal> {
        let spec = &["spec".to_owned()];
        if !set
            .as_workload()
            .selector()
            .matches(&set.as_workload().template_labels())
        {
            return Err(invalid(set, spec, "the selector does not match"));
        }
        let immutable = [
            "selector",
            "serviceName",
            "podManagementPolicy",
            "volumeClaimTemplates",
        ];
        let changed: Vec<_> = immutable
            .into_iter()
            .filter(|key| live.is_some_and(|live| live["spec"][key] != set["spec"][key]))
            .map(|key| format!("spec.{key}"))
            .collect();
        match (changed.is_empty(), self.names_fields) {
            (true, _) => Ok(()),
            (false, true) => Err(invalid(
                set,
                &changed,
                "Invalid value: {}: field is immutable",
            )),
            (false, false) => Err(invalid(
                set,
                spec,
                "Forbidden: updates to statefulset spec are forbidden",
            )),
        }
    }
}

fn applied(live: Option<&Object>, body: &Object) -> Object {
    let mut next = live.unwrap_or(body).edit(|next| {
        next["spec"] = body["spec"].clone();
        for key in ["labels", "annotations"] {
            next["metadata"].forget(key);
            merge(&mut next["metadata"], &json!({key: body["metadata"][key]}));
        }
    });
    if body.is(&Kind::STATEFUL_SET) && body["spec"]["replicas"].is_null() {
        next = next.edit(|draft| {
            draft["spec"]["replicas"] =
                live.map_or(1.into(), |live| live["spec"]["replicas"].clone());
        });
    }
    next
}

/// Records that a manager wrote the maps and values of `written`.
fn owned(object: &Object, manager: &str, operation: &str, written: &Value) -> Object {
    fn paths(value: &Value) -> Value {
        value.as_object().map_or(json!({}), |map| {
            Value::Object(
                map.iter()
                    .map(|(key, inner)| (format!("f:{key}"), paths(inner)))
                    .collect(),
            )
        })
    }
    let mut content = json!({});
    merge(
        &mut content,
        &json!({"spec": written["spec"], "metadata": {"labels": written["metadata"]["labels"]}}),
    );
    let entry = json!({"manager": manager, "operation": operation, "fieldsV1": paths(&content)});
    let (own, others): (Vec<_>, Vec<_>) = fields::entries(object)
        .iter()
        .cloned()
        .partition(|other| fields::same_writer(other, &entry));
    let earlier = own
        .first()
        .filter(|_| operation == "Update")
        .map(FieldSet::of)
        .unwrap_or_default();
    let entry = fields::with_set(&entry, &FieldSet::of(&entry).union(earlier));
    object
        .edit(|body| body["metadata"]["managedFields"] = others.into_iter().chain(entry).collect())
}

fn merge(target: &mut Value, patch: &Value) {
    let Some(patch) = patch.as_object() else {
        return target.clone_from(patch);
    };
    for (key, value) in patch {
        if value.is_null() {
            target.forget(key);
        } else {
            merge(&mut target[key], value);
        }
    }
}
