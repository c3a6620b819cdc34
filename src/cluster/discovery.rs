//! Which kinds the server has, and at which paths.
//!
//! Each API version is asked for on its own, so a broken aggregated API disturbs only its own kinds.

use std::{collections::HashMap, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::{
    Reply,
    transport::{Call, JSON, Transport},
};
use crate::model::{Scope, prelude::*};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

#[derive(Default)]
pub struct Discovery(Mutex<HashMap<String, Arc<[Resource]>>>);

impl Discovery {
    pub async fn clear(&self) {
        self.0.lock().await.clear();
    }

    /// Kubernetes' own kinds change only with its version.
    pub async fn clear_custom(&self) {
        self.0.lock().await.retain(|version, known| {
            !known.is_empty()
                && !Kind {
                    api_version: version.clone().into(),
                    name: "".into(),
                }
                .is_custom()
        });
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

    async fn resources(&self, transport: &Transport, kind: &Kind) -> Reply<Arc<[Resource]>> {
        let mut known = self.0.lock().await;
        if let Some(resources) = known.get(&*kind.api_version) {
            return Ok(Ok(resources.clone()));
        }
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
        let resources: Arc<[Resource]> = resources
            .into_iter()
            .filter(|resource| !resource.name.contains('/'))
            .collect();
        known.insert(kind.api_version.to_string(), resources.clone());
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
