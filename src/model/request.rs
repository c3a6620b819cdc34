//! Writes as values, and the server's refusals of them.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    fields::SCRATCH,
    finding::Finding,
    object::{Object, Target},
};

/// One request that changes the cluster, or would.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Write {
    pub target: Target,
    pub action: Action,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Action {
    /// A server-side apply.
    Apply {
        manager: String,
        body: Object,
        force: bool,
    },
    Create {
        manager: String,
        body: Object,
    },
    /// A PUT.
    Replace {
        manager: String,
        body: Object,
    },
    /// A JSON merge patch.
    Patch {
        manager: String,
        body: Value,
    },
    /// A deletion with these `DeleteOptions`.
    Delete(Value),
    /// An eviction with these `DeleteOptions`.
    Evict(Value),
}

/// Every write to an object that exists carries its UID, so none can land on a successor.
impl Write {
    /// Applies `body` by force over `live`, or where nothing was.
    pub fn apply(body: &Object, live: Option<&Object>, manager: &str) -> Self {
        let body = match live {
            Some(live) => body.edit(|body| body["metadata"]["uid"] = live.uid().into()),
            None => body.clone(),
        };
        Self {
            target: body.target(),
            action: Action::Apply {
                manager: manager.to_owned(),
                body,
                force: true,
            },
        }
    }

    /// The same apply, with or without force.
    pub fn forced(mut self, is_forced: bool) -> Self {
        if let Action::Apply { force, .. } = &mut self.action {
            *force = is_forced;
        }
        self
    }

    pub fn create(body: &Object, manager: &str) -> Self {
        let action = Action::Create {
            manager: manager.to_owned(),
            body: body.clone(),
        };
        Self {
            target: body.target(),
            action,
        }
    }

    pub fn replace(body: &Object, manager: &str) -> Self {
        Self {
            target: body.target(),
            action: Action::Replace {
                manager: manager.to_owned(),
                body: body.clone(),
            },
        }
    }

    pub fn patch(live: &Object, manager: &str, mut body: Value) -> Self {
        body["metadata"]["uid"] = live.uid().into();
        Self {
            target: live.target(),
            action: Action::Patch {
                manager: manager.to_owned(),
                body,
            },
        }
    }

    /// A patch that fails if the object has changed since it was read, as one must that rewrites a list.
    pub fn patch_unchanged(live: &Object, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = live.resource_version().into();
        Self::patch(live, SCRATCH, body)
    }

    /// Stores one of repot's own records, on condition that it is still as it was read, or absent.
    pub fn put(target: &Target, live: Option<&Object>, manager: &str, mut body: Value) -> Self {
        if let Some(live) = live {
            body["metadata"]["resourceVersion"] = live.resource_version().into();
            return Self::patch(live, manager, body);
        }
        body["apiVersion"] = target.kind.api_version.as_ref().into();
        body["kind"] = target.kind.name.as_ref().into();
        body["metadata"]["namespace"] = target.namespace.as_str().into();
        body["metadata"]["name"] = target.name.as_str().into();
        Self::create(&Object::new(body), manager)
    }

    pub fn delete(live: &Object) -> Self {
        Self::delete_as(live, "Background")
    }

    pub fn delete_as(live: &Object, propagation: &str) -> Self {
        let options =
            json!({"preconditions": {"uid": live.uid()}, "propagationPolicy": propagation});
        Self {
            target: live.target(),
            action: Action::Delete(options),
        }
    }

    /// Deletes an object exactly as it was read.
    pub fn delete_unchanged(live: &Object, propagation: &str) -> Self {
        let preconditions = json!({"uid": live.uid(), "resourceVersion": live.resource_version()});
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        Self {
            target: live.target(),
            action: Action::Delete(options),
        }
    }

    pub fn evict(pod: &Object) -> Self {
        Self {
            target: pod.target(),
            action: Action::Evict(json!({"preconditions": {"uid": pod.uid()}})),
        }
    }
}

/// The reason of a cause that puts an eviction off.
pub const BUDGET: &str = "DisruptionBudget";

/// The server's answer to a request that it would not carry out: a `Status`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
    pub details: Box<Details>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Details {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub message: String,
    pub field: String,
}

impl Cause {
    /// Whether the value would be valid in a new object, given that the server's own validation has
    /// refused it. Only the end of the message is read, because its middle quotes the user's value.
    pub fn is_immutability(&self) -> bool {
        let verdict = match self.message.strip_prefix("Forbidden: ") {
            Some(verdict) => verdict,
            None => self.message.rsplit(": ").next().unwrap_or_default(),
        };
        let phrases = [
            "immutable",
            "may not change",
            "cannot change",
            "updates to ",
            "may not be changed",
        ];
        matches!(&*self.reason, "FieldValueInvalid" | "FieldValueForbidden")
            && !self.field.is_empty()
            && phrases.iter().any(|phrase| verdict.contains(phrase))
    }
}

impl Refusal {
    /// Whether the object was not in the state that the request assumed.
    pub fn is_stale(&self) -> bool {
        matches!(self.code, 404 | 409)
            || self
                .details
                .causes
                .iter()
                .any(|it| it.field == "metadata.uid")
    }

    /// Whether it comes from the server's own validation, and so from no policy or webhook. A
    /// webhook may send the same code and causes, but the server puts its name before the message.
    pub fn is_validation(&self) -> bool {
        let Details {
            group, kind, name, ..
        } = &*self.details;
        let dot = if group.is_empty() { "" } else { "." };
        let opening = format!("{kind}{dot}{group} {name:?} is invalid");
        self.code == 422 && self.message.starts_with(&opening)
    }

    /// Whether the update was refused for immutable fields, and for nothing else.
    pub fn is_forbidden_update(&self) -> bool {
        let causes = &self.details.causes;
        self.is_validation()
            && !self.is_stale()
            && !causes.is_empty()
            && causes.iter().all(Cause::is_immutability)
    }

    /// Whether the fault may lie with what the live object has beside the manifest.
    pub fn may_be_of_the_merge(&self) -> bool {
        let names_a_field = self.details.causes.iter().any(|it| !it.field.is_empty());
        (self.code == 422 && names_a_field && !self.is_stale()) || self.is_of_another_version()
    }

    /// Whether the live object did not fit the schema of a version that one of its managers wrote.
    /// This too comes as a 500, and is permanent.
    pub fn is_of_another_version(&self) -> bool {
        let misfits = ["field not declared in schema", "failed to prune fields"];
        self.code == 500
            && self.schema_errors().is_none()
            && misfits.iter().any(|words| self.message.contains(words))
    }

    /// Whether the user lacks a permission.
    pub fn is_unauthorized(&self) -> bool {
        self.code == 403 && self.message.contains("forbidden: User \"")
    }

    pub fn is_of_webhook(&self) -> bool {
        self.message.starts_with("admission webhook ")
    }

    pub fn is_of_terminating_namespace(&self) -> bool {
        let mut causes = self.details.causes.iter();
        causes.any(|cause| cause.reason == "NamespaceTerminating")
    }

    pub fn is_quota(&self) -> bool {
        self.code == 403 && self.message.contains("exceeded quota")
    }

    /// Whether a quota refused it that has room once `freed` gives back so much of each resource.
    pub fn fits_quota(&self, freed: impl Fn(&str) -> usize) -> bool {
        let amounts = |label: &str| -> Vec<(&str, Option<usize>)> {
            let list = self
                .message
                .split_once(label)
                .and_then(|(_, rest)| rest.split(", ").next());
            list.into_iter()
                .flat_map(|it| it.split(','))
                .filter_map(|it| it.split_once('='))
                .map(|(name, amount)| (name, amount.parse().ok()))
                .collect()
        };
        let (requested, used, limited) = (
            amounts("requested: "),
            amounts("used: "),
            amounts("limited: "),
        );
        let mut rows = requested.iter().zip(used).zip(limited);
        self.is_quota()
            && !requested.is_empty()
            && rows.all(|(((name, requested), (_, used)), (_, limit))| {
                match (requested, used, limit) {
                    (Some(requested), Some(used), Some(limit)) => {
                        requested + used <= limit + freed(name)
                    }
                    _ => false,
                }
            })
    }

    /// The path and the other manager of each field that an apply without force would have taken.
    pub fn conflicts(&self) -> impl Iterator<Item = (&str, &str)> {
        let causes = self
            .details
            .causes
            .iter()
            .filter(|it| it.reason == "FieldManagerConflict");
        causes.map(|it| {
            (
                it.field.as_str(),
                it.message.split('"').nth(1).unwrap_or_default(),
            )
        })
    }

    /// What an apply says of fields that do not fit the schema. It comes as a 500, but is permanent.
    pub fn schema_errors(&self) -> Option<&str> {
        let (_, rest) = self
            .message
            .split_once("failed to create typed patch object")?;
        Some(rest.split_once("): ").map_or(rest, |(_, errors)| errors))
    }

    /// The explanation of the disruption budget that refused an eviction.
    pub fn budget(&self) -> Option<&str> {
        let cause = self
            .details
            .causes
            .iter()
            .find(|cause| cause.reason == BUDGET);
        cause.map(|cause| cause.message.as_str())
    }

    pub fn finding(&self) -> Finding {
        if self.is_of_terminating_namespace() {
            return Finding::new(format!("its Namespace is terminating: {}", self.message)).remedy(
                "try again once that is gone; `kubectl describe namespace` tells what holds it",
            );
        }
        let finding = Finding::new(&self.message);
        if self.is_unauthorized() {
            return finding.remedy(if self.message.contains("system:serviceaccount:") {
                "grant that permission to that service account, or name another"
            } else {
                "grant that permission to the user that repot runs as"
            });
        }
        finding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invalid(causes: &[(&str, &str)]) -> Refusal {
        let cause = |(field, message): &(&str, &str)| {
            let is_forbidden = message.starts_with("Forbidden");
            let reason = ["FieldValueInvalid", "FieldValueForbidden"][usize::from(is_forbidden)];
            json!({"reason": reason, "field": field, "message": message})
        };
        let causes: Value = causes.iter().map(cause).collect();
        serde_json::from_value(json!({
            "code": 422,
            "message": r#"StatefulSet.apps "db" is invalid: …"#,
            "details": {"group": "apps", "kind": "StatefulSet", "name": "db", "causes": causes},
        }))
        .unwrap()
    }

    const SELECTOR: (&str, &str) = (
        "spec.selector",
        r#"Invalid value: {"matchLabels":{"a":"b"}}: field is immutable"#,
    );

    #[test]
    fn an_update_is_forbidden_only_if_every_cause_is_immutability() {
        let whole = (
            "spec",
            "Forbidden: updates to statefulset spec for fields other than 'replicas' are forbidden",
        );
        let service = (
            "spec.serviceName",
            r#"Invalid value: "b": field is immutable"#,
        );
        let quoted = (
            "metadata.labels",
            r#"Invalid value: "immutable!": a valid label must be short"#,
        );
        let successor = ("metadata.uid", r#"Invalid value: "1": field is immutable"#);

        assert!(invalid(&[whole]).is_forbidden_update());
        assert!(invalid(&[SELECTOR, service]).is_forbidden_update());
        assert!(!invalid(&[whole, quoted]).is_forbidden_update());
        assert!(!invalid(&[successor]).is_forbidden_update());
        assert!(!invalid(&[]).is_forbidden_update());
    }

    #[test]
    fn a_webhook_that_answers_as_the_server_would_forbids_no_update() {
        let own = invalid(&[SELECTOR]);
        let message = format!(
            r#"admission webhook "rules.example.com" denied the request: {}"#,
            own.message
        );
        assert!(!Refusal { message, ..own }.is_forbidden_update());
    }

    #[test]
    fn only_the_authorizer_asks_for_a_permission() {
        for (verdict, is_unauthorized) in [
            (r#"User "ci" cannot patch resource "secrets""#, true),
            (
                "ValidatingAdmissionPolicy 'a' denied request: you cannot change it",
                false,
            ),
        ] {
            let refusal = Refusal {
                code: 403,
                message: format!(r#"secrets "a" is forbidden: {verdict}"#),
                ..Refusal::default()
            };
            assert_eq!(refusal.is_unauthorized(), is_unauthorized, "{verdict}");
        }
    }
}
