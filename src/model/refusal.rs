//! The server's refusal of a request. Its words are read here and nowhere else.

use serde::Deserialize;

use super::prelude::*;

/// The reason of a cause that puts an eviction off.
pub const BUDGET: &str = "DisruptionBudget";

/// The server's answer to a request that it would not carry out: a `Status`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
    pub details: Box<Details>,
    /// Whether discovery lacks the kind, so that no request was sent.
    #[serde(skip)]
    pub is_of_unknown_kind: bool,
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
    /// Whether it says that another Service has one of these ports or addresses.
    pub fn is_allocation_of(&self, held: &[String]) -> bool {
        let is_named = held.iter().any(|value| self.message.contains(value));
        is_named && self.message.contains("already allocated")
    }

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
                .any(|cause| cause.field == "metadata.uid")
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
        let mut causes = self.details.causes.iter();
        let names_a_field = causes.any(|cause| !cause.field.is_empty());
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

    /// Whether a policy or a webhook has said no.
    pub fn is_denial(&self) -> bool {
        self.message.contains("denied")
    }

    /// Whether admission misses an object that the request refers to, such as an account.
    pub fn lacks_a_reference(&self) -> bool {
        self.code == 403 && self.message.ends_with("found")
    }

    pub fn is_of_a_quantity(&self) -> bool {
        self.message.contains("quantit")
    }

    /// Whether a claim cannot grow because its class cannot.
    pub fn is_of_a_rigid_class(&self) -> bool {
        self.code == 403 && self.message.contains("must support resize")
    }

    pub fn is_quota(&self) -> bool {
        self.code == 403 && self.message.contains("exceeded quota")
    }

    /// Whether a quota refused it that has room once `freed` gives back so much of each resource.
    pub fn fits_quota(&self, freed: impl Fn(&str) -> usize) -> bool {
        let amounts = |label: &str| -> Vec<(&str, Option<usize>)> {
            let halves = self.message.split_once(label);
            let list = halves.and_then(|(_, rest)| rest.split(", ").next());
            list.into_iter()
                .flat_map(|list| list.split(','))
                .filter_map(|pair| pair.split_once('='))
                .map(|(name, amount)| (name, amount.parse().ok()))
                .collect()
        };
        let requested = amounts("requested: ");
        let used = amounts("used: ");
        let limited = amounts("limited: ");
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
        let all_causes = self.details.causes.iter();
        let causes = all_causes.filter(|cause| cause.reason == "FieldManagerConflict");
        causes.map(|cause| {
            (
                cause.field.as_str(),
                cause.message.split('"').nth(1).unwrap_or_default(),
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
        let mut causes = self.details.causes.iter();
        let cause = causes.find(|cause| cause.reason == BUDGET);
        cause.map(|cause| cause.message.as_str())
    }

    pub fn finding(&self) -> Finding {
        let message = &self.message;
        if self.is_of_terminating_namespace() {
            let cause = format!("its Namespace is terminating: {message}");
            return Reason::NamespaceTerminating.finding(cause).remedy(
                "try again once that is gone; `kubectl describe namespace` tells what holds it",
            );
        }
        let reason = match () {
            () if self.is_unauthorized() => Reason::PermissionMissing,
            () if self.is_quota() => Reason::QuotaExceeded,
            () if self.is_validation() => Reason::InvalidManifest,
            () if self.is_of_unknown_kind => Reason::UnknownKind,
            () if self.is_stale() && self.code != 404 => Reason::ChangedMeanwhile,
            () => Reason::ServerRefused,
        };
        let remedy = if message.contains("system:serviceaccount:") {
            "grant that permission to that service account, or name another"
        } else {
            "grant that permission to the user that repot runs as"
        };
        Finding {
            remedy: self.is_unauthorized().then(|| remedy.to_owned()),
            ..reason.finding(message)
        }
    }
}
