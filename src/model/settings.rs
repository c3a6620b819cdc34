//! What a sync is called, and how it behaves.

use std::{fmt, str::FromStr, time::Duration};

use super::annotations::Strategy;

/// A sync's name: a DNS label that is short enough to be part of other names.
#[derive(Clone, Debug)]
pub struct SyncName(String);

impl FromStr for SyncName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if is_dns_label(name) && name.len() <= 52 {
            return Ok(Self(name.to_owned()));
        }
        Err("use at most 52 lower-case letters, digits and inner hyphens")
    }
}

impl fmt::Display for SyncName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn is_dns_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: SyncName,
    /// The place of the sync's state, and of objects that name no namespace.
    pub namespace: String,
    /// Names this process in the Lease, and must be no other's name.
    pub runner: String,
    /// The strategy of objects that choose none.
    pub strategy: Strategy,
    /// How long a revision may go without progress.
    pub timeout: Duration,
    /// How often to look for drift during a long wait.
    pub interval: Duration,
}

impl Settings {
    /// The field manager, which is the sync's only mark on the objects that it owns.
    pub fn manager(&self) -> String {
        format!("repot/{}/{}", self.namespace, self.name)
    }

    /// The name of the sync's Lease, and of the Secret that holds its state.
    pub fn record_name(&self) -> String {
        format!("repot.{}", self.name)
    }
}
