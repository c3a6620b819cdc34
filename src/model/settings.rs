//! What a sync is called, and how it behaves.

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mover, Object, Policy, Profile, Rule, Strategy};

/// What tells one sync from every other in a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SyncId {
    /// The place of its state.
    pub namespace: String,
    pub name: String,
}

impl SyncId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The name of the sync's Lease, and of the Secret that holds its state.
    pub fn record_name(&self) -> String {
        format!("repot.{}", self.name)
    }
}

impl fmt::Display for SyncId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub const SUBDOMAIN: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

/// A Secret in this namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub name: String,
}

pub fn is_dns_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name
}

/// `host` is as a URL has it.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse();
    host == "localhost" || address.is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A sync's name is a DNS label that is short enough to be part of other names.
pub fn sync_name(text: &str) -> Result<String, &'static str> {
    (is_dns_label(text) && text.len() <= 52)
        .then(|| text.to_owned())
        .ok_or("use at most 52 lower-case letters, digits and inner hyphens")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(1)..Duration::from_hours(24 * 366);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| sensible.contains(time))
        .ok_or("use a duration above zero and up to a year, such as 30s, 10m or 1h30m")
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub id: SyncId,
    /// The place of objects that name no namespace.
    pub target_namespace: String,
    /// Names this runner in the Lease, and must be no other's name.
    pub runner: String,
    /// The strategy of objects that choose none.
    pub strategy: Strategy,
    pub rules: Vec<Rule>,
    pub profiles: Arc<[Profile]>,
    pub prune: bool,
    /// Whether to take over what Helm, Flux or Argo CD deployed.
    pub adopt: bool,
    /// How long a revision may go without progress.
    pub timeout: Duration,
    /// How often to fetch, and to plan again while a rollout is stuck.
    pub interval: Duration,
    /// The digests that whoever runs it approves.
    pub approved: Vec<String>,
    pub mover: Mover,
}

impl Settings {
    /// A sync with every default.
    pub fn new(id: SyncId, runner: String) -> Self {
        Self {
            target_namespace: id.namespace.clone(),
            id,
            runner,
            strategy: Strategy::Block,
            rules: Vec::new(),
            profiles: Arc::default(),
            prune: false,
            adopt: false,
            timeout: Duration::from_mins(10),
            interval: Duration::from_mins(1),
            approved: Vec::new(),
            mover: Mover::default(),
        }
    }

    /// The field manager, which is the sync's only mark on the objects that it owns.
    pub fn manager(&self) -> String {
        format!("repot/{}", self.id)
    }

    /// Its strategy and its rules as the spec of a `GitSync` has them, unless it has chosen none.
    pub fn defaults(&self) -> Option<String> {
        let has_any = self.strategy != Strategy::default() || !self.rules.is_empty();
        has_any.then(|| {
            serde_json::json!({"strategy": self.strategy, "rules": self.rules}).to_string()
        })
    }

    /// The policy of an object that is in Git.
    pub fn policy(&self, object: &Object) -> Policy {
        Policy::resolve(self.strategy, &self.rules, None, None, None, object)
    }
}
