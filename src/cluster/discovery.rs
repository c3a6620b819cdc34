//! Which kinds the server has, and at which paths.
//!
//! Each API version is asked for on its own, so a broken aggregated API disturbs only its own kinds.

use std::{collections::HashMap, sync::Arc, time::Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::{
    Reply,
    transport::{Call, JSON, Transport},
};
use crate::model::{Scope, kind::is_custom, prelude::*};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

/// What one client has learnt, by API version.
pub struct Discovery {
    own: Mutex<Own>,
    /// The newest answer that any client of the cluster has had for a version that exists, and when it was asked for.
    shared: Arc<parking_lot::Mutex<HashMap<String, (Instant, Resources)>>>,
}

type Resources = Arc<[Resource]>;

struct Own {
    known: HashMap<String, Resources>,
    /// Another client's answer serves it only if that was asked for after this one last forgot its own.
    since: Instant,
    custom_since: Instant,
}

impl Own {
    fn new() -> Self {
        Self {
            known: HashMap::new(),
            since: Instant::now(),
            custom_since: Instant::now(),
        }
    }

    fn takes(&self, version: &str, asked: Instant) -> bool {
        asked > self.since && (asked > self.custom_since || !is_custom(version))
    }
}

impl Default for Discovery {
    fn default() -> Self {
        Self {
            own: Mutex::new(Own::new()),
            shared: Arc::default(),
        }
    }
}

impl Discovery {
    /// One that knows nothing yet, and never waits for this one.
    pub fn apart(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            ..Self::default()
        }
    }

    pub async fn clear(&self) {
        *self.own.lock().await = Own::new();
    }

    /// Kubernetes' own kinds change only with its version.
    pub async fn clear_custom(&self) {
        let mut own = self.own.lock().await;
        (own.known).retain(|version, known| !known.is_empty() && !is_custom(version));
        own.custom_since = Instant::now();
    }

    pub async fn scope(&self, transport: &Transport, kind: &Kind) -> Reply<Scope> {
        Ok(self.resources(transport, kind).await?.map(|all| {
            match all.iter().find(|resource| resource.kind == kind.name) {
                Some(resource) if resource.namespaced => Scope::Namespaced,
                Some(_) => Scope::Cluster,
                None => Scope::Unknown(all.iter().map(|resource| resource.kind.clone()).collect()),
            }
        }))
    }

    /// The name of a kind in paths.
    pub async fn plural(&self, transport: &Transport, kind: &Kind) -> Reply<String> {
        // repot's own records are of kinds that every server has.
        for (known, plural) in [(Kind::SECRET, "secrets"), (Kind::LEASE, "leases")] {
            if *kind == known {
                return Ok(Ok(plural.to_owned()));
            }
        }
        Ok(self.resources(transport, kind).await?.and_then(|all| {
            let resource = all.iter().find(|resource| resource.kind == kind.name);
            resource
                .map(|resource| resource.name.clone())
                .ok_or_else(|| Refusal {
                    code: 404,
                    is_of_unknown_kind: true,
                    message: format!("the cluster has no {} in {}", kind.name, kind.api_version),
                    ..Refusal::default()
                })
        }))
    }

    /// The path of an object, or of its collection if it has no name.
    pub async fn path(&self, transport: &Transport, target: &Target) -> Reply<String> {
        let Target {
            kind,
            namespace,
            name,
        } = target;
        Ok(self.plural(transport, kind).await?.map(|plural| {
            let prefix = (!namespace.is_empty()).then_some(["namespaces", namespace]);
            let scope = prefix.into_iter().flatten();
            path(kind, scope.chain([plural.as_str(), name]))
        }))
    }

    async fn resources(&self, transport: &Transport, kind: &Kind) -> Reply<Resources> {
        let (version, mut own) = (&*kind.api_version, self.own.lock().await);
        if let Some(resources) = own.known.get(version) {
            return Ok(Ok(resources.clone()));
        }
        let shared = self.shared.lock().get(version).cloned();
        if let Some((_, resources)) = shared.filter(|(asked, _)| own.takes(version, *asked)) {
            own.known.insert(version.to_owned(), resources.clone());
            return Ok(Ok(resources));
        }
        let asked = Instant::now();
        let resources = match transport.send(&path(kind, []), &Call::read(JSON)).await? {
            Ok(answer) => {
                Vec::<Resource>::deserialize(&answer.body["resources"]).unwrap_or_default()
            }
            Err(refusal) if refusal.code == 404 => Vec::new(),
            Err(refusal) => {
                return Ok(Err(Refusal {
                    message: format!(
                        "the API {} is not available: {}",
                        kind.api_version, refusal.message
                    ),
                    ..refusal
                }));
            }
        };
        let resources: Resources = resources
            .into_iter()
            .filter(|resource| !resource.name.contains('/'))
            .collect();
        own.known.insert(version.to_owned(), resources.clone());
        if !resources.is_empty() {
            (self.shared.lock()).insert(version.to_owned(), (asked, resources.clone()));
        }
        Ok(Ok(resources))
    }
}

pub fn path<'a>(kind: &'a Kind, rest: impl IntoIterator<Item = &'a str>) -> String {
    let root = if kind.group().is_empty() {
        "api"
    } else {
        "apis"
    };
    let prefix_parts = [root].into_iter().chain(kind.api_version.splitn(2, '/'));
    let segments = prefix_parts.chain(rest).filter(|part| !part.is_empty());
    segments
        .flat_map(|segment| {
            ["/"]
                .into_iter()
                .chain(utf8_percent_encode(segment, ESCAPED))
        })
        .collect()
}

#[tokio::test]
async fn another_clients_answer_serves_only_until_this_one_forgets() {
    let discovery = Discovery::default();
    let takes = async |asked| {
        let own = discovery.own.lock().await;
        ["apps/v1", "example.com/v1"].map(|version| own.takes(version, asked))
    };
    let asked = Instant::now() + std::time::Duration::from_nanos(1);
    assert_eq!(takes(asked).await, [true, true]);
    tokio::time::sleep_until(asked.into()).await;
    discovery.clear_custom().await;
    assert_eq!(takes(asked).await, [true, false]);
    discovery.clear().await;
    assert_eq!(takes(asked).await, [false, false]);
}
