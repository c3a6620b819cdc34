//! Keeps count of an object's fields, so that none is dropped in silence.

use serde_json::Value;

use super::Draft;
use crate::model::{FieldPath, prelude::*};

/// What the lack of a field means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// repot does that anyway, or has no need of it.
    Nothing,
    /// It behaves otherwise, and applies the same objects.
    Behaviour,
    /// It may apply other objects, or trust more. The sync is paused until a person has looked.
    Outcome,
}

/// By the end of a path. Any other field counts as `Loss::Outcome`.
const KNOWN: [(&[&str], Loss, &str); 15] = [
    (
        &["disableOpenAPIValidation", "disableSchemaValidation"],
        Loss::Behaviour,
        "repot always validates",
    ),
    (
        &["crds"],
        Loss::Behaviour,
        "repot keeps a chart's CRDs up to date, unless it has skipCrds",
    ),
    (
        &[
            "interval",
            "retryInterval",
            "timeout",
            "wait",
            "healthChecks",
            "deletionPolicy",
            "maxHistory",
            "storageNamespace",
            "persistentClient",
            "recurseSubmodules",
            "sparseCheckout",
            "reconcileStrategy",
            "strategy",
            "disableWait",
            "disableWaitForJobs",
            "waitStrategy",
            "serverSideApply",
            "type",
            "driftDetection.mode",
            "selfHeal",
            "retry",
            "revisionHistoryLimit",
            "info",
            "allowEmpty",
            "helm.version",
            "skipTests",
            "uninstall",
        ],
        Loss::Nothing,
        "",
    ),
    (
        &["force", "replace"],
        Loss::Behaviour,
        "choose a strategy in rules",
    ),
    (
        &["remediation", "rollback", "cleanupOnFail"],
        Loss::Behaviour,
        "repot never rolls back; revert the commit",
    ),
    (&["test"], Loss::Behaviour, "repot runs no Helm tests"),
    (
        &["healthCheckExprs", "readyExpr"],
        Loss::Behaviour,
        "repot judges health by conditions and workloads",
    ),
    (
        &["project"],
        Loss::Outcome,
        "the sync has the controller's rights, unless you give it a serviceAccountName",
    ),
    (
        &["passCredentials"],
        Loss::Behaviour,
        "a login goes only to its own host",
    ),
    (
        &["provider"],
        Loss::Behaviour,
        "repot has no cloud identity; give it a Secret",
    ),
    (
        &["certSecretRef"],
        Loss::Behaviour,
        "put its keys in the Secret of secretRef",
    ),
    (
        &["proxySecretRef"],
        Loss::Behaviour,
        "set HTTPS_PROXY for the controller",
    ),
    (
        &["insecure"],
        Loss::Behaviour,
        "repot speaks plain HTTP only to a registry on loopback",
    ),
    (
        &["ignoreDifferences", "driftDetection.ignore"],
        Loss::Outcome,
        "leave those fields out of the manifests",
    ),
    (
        &["verify"],
        Loss::Outcome,
        "repot verifies only the signatures of Git commits",
    ),
];

/// The fields of a spec that have not been taken yet.
pub struct Fields {
    id: ObjectId,
    rest: Value,
}

impl Fields {
    pub fn of(object: &Object) -> Self {
        Self {
            id: object.id(),
            rest: object["spec"].clone(),
        }
    }

    pub fn look(&self, path: &str) -> &Value {
        FieldPath::parse(path).read(&self.rest)
    }

    pub fn take(&mut self, path: &str) -> Value {
        let pointer = format!("/{}", path.replace(['.', '['], "/").replace(']', ""));
        self.rest
            .pointer_mut(&pointer)
            .map(Value::take)
            .unwrap_or_default()
    }

    /// It is empty if the field is absent.
    pub fn text(&mut self, path: &str) -> String {
        match self.take(path) {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }
    }

    /// Takes a field only at a value that repot has too.
    pub fn accept(&mut self, path: &str, values: &[&str]) {
        if values.contains(&self.look(path).text()) {
            self.take(path);
        }
    }

    /// Names in the draft whatever is left.
    pub fn finish(self, draft: &mut Draft) {
        let (mut left, mut needless) = (Vec::new(), Vec::new());
        leftovers("spec", &self.rest, &mut left);
        for (path, loss, hint) in left {
            if loss == Loss::Nothing {
                needless.push(path);
            } else {
                draft.lacks(&self.id, &path, loss, hint);
            }
        }
        if !needless.is_empty() {
            let cause = format!("not needed: {}", needless.join(", "));
            draft
                .remarks
                .push(Reason::Ignored.finding(cause).on(self.id));
        }
    }
}

fn leftovers(path: &str, value: &Value, found: &mut Vec<(String, Loss, &'static str)>) {
    let is_it = |ending: &&str| {
        path.strip_suffix(*ending)
            .is_some_and(|start| start.ends_with('.'))
    };
    let known = KNOWN.iter().find(|(endings, ..)| endings.iter().any(is_it));
    match (value, known) {
        _ if is_off(value)
            && (value != false || known.is_none_or(|known| known.1 != Loss::Nothing)) => {}
        (_, Some((_, loss, hint))) => found.push((path.to_owned(), *loss, hint)),
        (Value::Object(map), None) => {
            for (key, inner) in map {
                leftovers(&format!("{path}.{key}"), inner, found);
            }
        }
        (Value::Array(items), None) if items.iter().any(Value::is_object) => {
            for (index, item) in items.iter().enumerate() {
                leftovers(&format!("{path}[{index}]"), item, found);
            }
        }
        _ => found.push((path.to_owned(), Loss::Outcome, "")),
    }
}

/// Whether it asks for nothing.
fn is_off(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.values().all(is_off),
        Value::Array(items) => items.iter().all(is_off),
        other => other.is_null() || other == false || other == "",
    }
}
