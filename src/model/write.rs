//! Writes as values.

use serde_json::{Value, json};

use super::{fields::SCRATCH, prelude::*};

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
        body["apiVersion"] = target.kind.api_version.as_str().into();
        body["kind"] = target.kind.name.as_str().into();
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
