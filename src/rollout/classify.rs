//! Names the fields that make an update forbidden. The server decides that it is; for a
//! StatefulSet it may not say why.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::{
    ClaimTemplate, Predictor, Quantity, digest, fields,
    json::{at, put},
    labels,
    prelude::*,
};

/// The fields of a StatefulSet's spec that its pods and claims are made from, and that cannot be
/// probed one by one because the template depends on them.
const STRUCTURE: [&str; 4] = [
    "selector",
    "serviceName",
    "podManagementPolicy",
    "volumeClaimTemplates",
];

/// The immutable fields that a manifest changes.
#[derive(Clone)]
pub struct Forbidden {
    /// Paths such as `spec.selector`.
    pub fields: Vec<String>,
    /// The live object with the new values of those fields.
    pub intended: Object,
}

/// Gives `None` unless immutable fields are the only cause of the refusal.
pub fn explain(
    seen: &Observed,
    predictor: Predictor,
    manifest: &Object,
    refusal: &Refusal,
) -> Reading<Option<Forbidden>> {
    let (live, manager) = (predictor.base(), predictor.manager);
    if !refusal.is_forbidden_update() {
        return Ok(None);
    }
    let causes = refusal.details.causes.iter();
    let named = causes.map(|cause| match cause.field.split('[').next() {
        Some("spec.clusterIPs") => "spec.clusterIP",
        field => field.unwrap_or_default(),
    });
    let named: BTreeSet<_> = named.collect();
    if !(live.is(&Kind::STATEFUL_SET) && named.contains("spec")) {
        let fields = named.into_iter().map(str::to_owned).collect();
        return Ok(Some(Forbidden::new(live, manifest, fields, manager)));
    }

    let changed = |keys: &mut dyn Iterator<Item = &str>| -> Vec<String> {
        let differs = |field: &String| {
            normal(field, at(live, field)) != normal(field, &intent(live, manifest, field, manager))
        };
        keys.map(|key| format!("spec.{key}"))
            .filter(differs)
            .collect()
    };
    let mut fields = changed(&mut STRUCTURE.into_iter());
    let is_forbidden_with = |pinned: &[String]| -> Reading<bool> {
        let twin = twin(live.as_workload(), manifest.as_workload(), pinned);
        let answer = predictor.apply(seen, &twin)?;
        Ok(answer.is_err_and(Refusal::is_forbidden_update))
    };
    if is_forbidden_with(&fields)? {
        // Which other fields may change differs between server versions, so ask about each.
        let keys = spec_keys(live, manifest).into_iter();
        let mut keys = keys.filter(|key| *key != "template" && !STRUCTURE.contains(key));
        let others = changed(&mut keys);
        let verdicts = all(others.iter().map(|free| {
            let mut pinned = [&fields[..], &others].concat();
            pinned.retain(|field| field != free);
            is_forbidden_with(&pinned)
        }))?;
        let judged = others.into_iter().zip(verdicts);
        fields.extend(judged.filter_map(|(field, forbidden)| forbidden.then_some(field)));
    }
    Ok((!fields.is_empty()).then(|| Forbidden::new(live, manifest, fields, manager)))
}

fn spec_keys<'a>(a: &'a Object, b: &'a Object) -> BTreeSet<&'a str> {
    [a, b]
        .into_iter()
        .filter_map(|body| body["spec"].as_object())
        .flat_map(|spec| spec.keys().map(String::as_str))
        .collect()
}

/// A change that the server would accept and then drop: a headless Service never gets an address.
pub fn dropped(
    live: &Object,
    manifest: &Object,
    predicted: &Object,
    manager: &str,
) -> Option<Forbidden> {
    let field = "spec.clusterIP";
    (live.is(&Kind::SERVICE)
        && at(predicted, field) == "None"
        && intent(live, manifest, field, manager) != "None")
        .then(|| Forbidden::new(live, manifest, vec![field.to_owned()], manager))
}

/// A digest of a workload's structure, which is the same for a manifest and for what it creates.
pub fn structure(workload: &Workload) -> String {
    digest(&STRUCTURE.map(|key| normal(&format!("spec.{key}"), &workload["spec"][key])))
}

impl Forbidden {
    fn new(live: &Object, manifest: &Object, fields: Vec<String>, manager: &str) -> Self {
        let intended = live.edit(|body| {
            for field in &fields {
                put(body, field, &intent(live, manifest, field, manager));
            }
        });
        Self { fields, intended }
    }

    /// The differences of two whole sets: those in their structure, or else any in their specs.
    pub fn between(live: &Object, intended: &Object) -> Option<Self> {
        let differing = |keys: Vec<&str>| -> Vec<String> {
            let fields = keys.into_iter().map(|key| format!("spec.{key}"));
            fields
                .filter(|field| {
                    normal(field, at(live, field)) != normal(field, at(intended, field))
                })
                .collect()
        };
        let mut fields = differing(STRUCTURE.into());
        if fields.is_empty() {
            fields = differing(spec_keys(live, intended).into_iter().collect());
        }
        (!fields.is_empty()).then(|| Self {
            fields,
            intended: intended.clone(),
        })
    }

    pub fn names(&self) -> String {
        list(&self.fields)
    }

    /// Each changed value, old and new. A Secret's are left out.
    pub fn changes(&self, live: &Object) -> Vec<String> {
        let mut changes = Vec::new();
        for field in self.fields.iter().filter(|_| !live.is(&Kind::SECRET)) {
            let old = normal(field, at(live, field));
            let new = normal(field, at(&self.intended, field));
            // Only a structure is known with its defaults. Elsewhere an absent field may be one of them.
            let is_whole = field
                .strip_prefix("spec.")
                .is_some_and(|key| STRUCTURE.contains(&key));
            differences(field, &old, &new, is_whole, &mut changes);
        }
        changes
    }
}

/// `target` with the values that these fields have in `source`.
pub fn copy(source: &Object, target: &Object, fields: &[String]) -> Object {
    target.edit(|body| {
        for field in fields {
            put(body, field, at(source, field));
        }
    })
}

/// A legal twin of a workload's manifest: it has the live values of `fields`, and the least that
/// keeps its template valid beside them.
pub fn twin(live: &Workload, manifest: &Workload, fields: &[String]) -> Object {
    copy(live, manifest, fields).edit(|body| {
        let template = &mut body["spec"]["template"];
        let labels = labels::read(&template["metadata"]["labels"]);
        template["metadata"]["labels"] = json!(twin_labels(live, manifest).applied_to(&labels));
        let stand_ins = stand_in_volumes(live, manifest)
            .into_iter()
            .map(|name| json!({"name": name, "emptyDir": {}}));
        let declared = template["spec"]["volumes"].items();
        let volumes: Vec<_> = declared.iter().cloned().chain(stand_ins).collect();
        if !volumes.is_empty() {
            template["spec"]["volumes"] = volumes.into();
        }
    })
}

/// What the twin's template labels need to satisfy the live selector.
pub fn twin_labels(live: &Workload, manifest: &Workload) -> labels::LabelPatch {
    let (old, new) = (live.template_labels(), manifest.template_labels());
    labels::LabelPatch::to_satisfy(&live.selector(), &old, &[new])
}

/// The new claim templates, whose mounts need a volume in the twin.
pub fn stand_in_volumes<'a>(live: &Workload, manifest: &'a Workload) -> Vec<&'a str> {
    let is_known = |name: &str| {
        live.claim_template(name).is_some()
            || manifest.template()["spec"]["volumes"]
                .items()
                .iter()
                .any(|volume| volume["name"] == name)
    };
    let names = manifest.claim_templates().iter().map(ClaimTemplate::name);
    names.filter(|name| !is_known(name)).collect()
}

/// The value that an apply would give a field. One that the manifest omits goes away only if the
/// sync is its sole owner.
fn intent(live: &Object, manifest: &Object, field: &str, manager: &str) -> Value {
    let keys: Vec<_> = field.split('.').collect();
    let is_ours_alone = fields::owners(live, &keys) == [manager];
    let written = at(manifest, field);
    if written.is_null() && !is_ours_alone {
        at(live, field)
    } else {
        written
    }
    .clone()
}

/// A field's value with the server's defaults, in a form that is fit to compare and to show.
fn normal(field: &str, value: &Value) -> Value {
    match field {
        "spec.selector" if value.is_object() => labels::selector(value).to_string().into(),
        "spec.podManagementPolicy" if value.text().is_empty() => "OrderedReady".into(),
        "spec.serviceName" => value.text().into(),
        "spec.volumeClaimTemplates" => value.items().iter().map(normal_claim).collect(),
        _ => value.clone(),
    }
}

/// A claim template in the same form.
pub fn normal_claim(template: &Value) -> Value {
    fn without_blanks(value: &Value) -> Value {
        let Some(map) = value.as_object() else {
            return value.clone();
        };
        let entries = map
            .iter()
            .map(|(key, value)| (key.clone(), without_blanks(value)));
        entries
            .filter(|(_, value)| !value.is_null() && *value != json!({}) && *value != json!([]))
            .collect()
    }
    let mut claim =
        without_blanks(&json!({"metadata": template["metadata"], "spec": template["spec"]}));
    claim["spec"]["resources"]["requests"]["storage"] =
        Quantity::read(at(template, "spec.resources.requests.storage"))
            .to_string()
            .into();
    if claim["spec"]["volumeMode"].is_null() {
        claim["spec"]["volumeMode"] = "Filesystem".into();
    }
    claim
}

fn differences(path: &str, old: &Value, new: &Value, is_whole: bool, into: &mut Vec<String>) {
    let name = |item: &Value| {
        let in_metadata = item["metadata"]["name"].as_str();
        in_metadata.or(item["name"].as_str()).map(str::to_owned)
    };
    let by_name = |items: &[Value]| {
        let named = items.iter().map(|item| Some((name(item)?, item.clone())));
        named.collect::<Option<Value>>()
    };
    match (old, new) {
        _ if old == new => {}
        (Value::Object(before), Value::Object(after)) => {
            let keys: BTreeSet<_> = after
                .keys()
                .chain(before.keys().filter(|_| is_whole))
                .collect();
            for key in keys {
                differences(
                    &format!("{path}.{key}"),
                    &old[key],
                    &new[key],
                    is_whole,
                    into,
                );
            }
        }
        (Value::Array(before), Value::Array(after))
            if let (Some(old), Some(new)) = (by_name(before), by_name(after)) =>
        {
            if old == new {
                into.push(format!("{path}: reordered"));
            }
            let items = before.iter().chain(after);
            for name in items.filter_map(name).collect::<BTreeSet<_>>() {
                match (&old[&name], &new[&name]) {
                    (Value::Null, _) => into.push(format!("{path}[{name}]: added")),
                    (_, Value::Null) => into.push(format!("{path}[{name}]: removed")),
                    (old, new) => differences(&format!("{path}[{name}]"), old, new, is_whole, into),
                }
            }
        }
        _ => {
            let show = |value: &Value| match value {
                Value::Null => "(none)".to_owned(),
                Value::String(text) if !text.is_empty() => format!("{text:.200}"),
                other => format!("{:.200}", other.to_string()),
            };
            into.push(format!("{path}: {} -> {}", show(old), show(new)));
        }
    }
}
