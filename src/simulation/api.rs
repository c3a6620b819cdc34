//! Reads a request to the model cluster.

use std::collections::{BTreeSet, HashMap};

use http::{Method, header::CONTENT_TYPE, request::Parts};
use kube::core::Expression;
use serde_json::{Value, json};

use crate::model::{Action, Listing, prelude::*};

/// Any other kind is one that the server does not have.
const KINDS: [Kind; 17] = [
    Kind::AUTOSCALER,
    Kind::BUDGET,
    Kind::CLAIM,
    Kind::CONFIG_MAP,
    Kind::DAEMON_SET,
    Kind::DEPLOYMENT,
    Kind::ENDPOINT_SLICE,
    Kind::LEASE,
    Kind::NAMESPACE,
    Kind::NETWORK_POLICY,
    Kind::POD,
    Kind::REPLICA_SET,
    Kind::REVISION,
    Kind::SECRET,
    Kind::SERVICE,
    Kind::STATEFUL_SET,
    REVIEW,
];
const REVIEW: Kind = Kind::of("authorization.k8s.io/v1", "SelfSubjectAccessReview");

pub enum Request {
    /// One whose answer does not depend on the objects.
    Fixed(Value),
    Get(Target),
    List(Listing),
    DryRun(Write),
    Write(Write),
}

fn plural(kind: &Kind) -> String {
    format!("{}s", kind.name.to_lowercase())
}

impl Request {
    /// `None` for a path that does not exist.
    pub fn read(head: &Parts, body: &[u8]) -> Option<Self> {
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let (version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let mut kinds = KINDS.into_iter().filter(|kind| kind.api_version == version);
        let (namespace, resource, rest) = match rest {
            [] => {
                let resource = |kind: Kind| json!({"name": plural(&kind), "kind": kind.name, "namespaced": kind != Kind::NAMESPACE});
                return Some(Self::Fixed(
                    json!({"resources": kinds.map(resource).collect::<Value>()}),
                ));
            }
            ["namespaces", namespace, resource, rest @ ..] => (*namespace, resource, rest),
            [resource, rest @ ..] => ("", resource, rest),
        };
        let kind = kinds.find(|kind| plural(kind) == *resource)?;
        if kind == REVIEW {
            return Some(Self::Fixed(json!({"status": {"allowed": true}})));
        }
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let name = rest
            .first()
            .copied()
            .unwrap_or(body["metadata"]["name"].text());
        let target = kind.at(namespace, name);
        let query: HashMap<_, _> = url::form_urlencoded::parse(head.uri.query()?.as_bytes())
            .into_owned()
            .collect();
        let parameter = |key: &str| query.get(key).cloned().unwrap_or_default();
        let (manager, force) = (parameter("fieldManager"), parameter("force") == "true");
        let is_apply = head.headers[CONTENT_TYPE] == "application/apply-patch+yaml";
        let action = match (&head.method, rest) {
            (&Method::GET, []) => {
                let (namespace, selector) =
                    (target.namespace, selector(&parameter("labelSelector")));
                return Some(Self::List(Listing {
                    kind,
                    namespace,
                    selector,
                }));
            }
            (&Method::GET, _) => return Some(Self::Get(target)),
            (&Method::DELETE, _) => Action::Delete(body),
            (&Method::POST, [_, "eviction"]) => Action::Evict(body["deleteOptions"].clone()),
            (&Method::POST, _) => Action::Create {
                manager,
                body: Object::new(body),
            },
            (&Method::PATCH, _) if is_apply => Action::Apply {
                manager,
                body: Object::new(body),
                force,
            },
            (&Method::PATCH, _) => Action::Patch { manager, body },
            _ => Action::Replace {
                manager,
                body: Object::new(body),
            },
        };
        let write = Write { target, action };
        Some(if query.contains_key("dryRun") {
            Self::DryRun(write)
        } else {
            Self::Write(write)
        })
    }
}

fn selector(text: &str) -> Selector {
    let mut is_in_a_list = false;
    let rules = text.split(|c| {
        is_in_a_list = (is_in_a_list || c == '(') && c != ')';
        c == ',' && !is_in_a_list
    });
    let values = |list: &str| -> BTreeSet<_> {
        list.trim_matches(['(', ')'])
            .split(',')
            .map(str::to_owned)
            .collect()
    };
    let expression = |rule: &str| match rule {
        _ if let Some((key, list)) = rule.split_once(" notin ") => {
            Expression::NotIn(key.into(), values(list))
        }
        _ if let Some((key, list)) = rule.split_once(" in ") => {
            Expression::In(key.into(), values(list))
        }
        _ if let Some((key, value)) = rule.split_once("!=") => {
            Expression::NotEqual(key.into(), value.into())
        }
        _ if let Some((key, value)) = rule.split_once('=') => {
            Expression::Equal(key.into(), value.into())
        }
        _ if let Some(key) = rule.strip_prefix('!') => Expression::DoesNotExist(key.into()),
        key => Expression::Exists(key.into()),
    };
    rules
        .filter(|rule| !rule.is_empty())
        .map(expression)
        .collect()
}
