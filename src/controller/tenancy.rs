//! What a `GitSync` may do: whom it acts as, and which hosts it reaches.

use std::{str::FromStr, sync::Arc};

use url::Url;

use super::gitsync::Spec;
use crate::{
    model::prelude::*,
    source::{Admit, git::Address},
};

#[derive(Clone)]
pub struct Tenancy {
    /// The controller's namespace. A sync in any other is a tenant.
    pub home: String,
    /// Where it is empty, any host is allowed.
    pub hosts: Vec<HostPattern>,
}

/// `HOST` or `*.DOMAIN`, on any port or with `:PORT` on one.
#[derive(Clone)]
pub struct HostPattern {
    host: String,
    has_wildcard: bool,
    port: Option<u16>,
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "use HOST, HOST:PORT or *.DOMAIN";
        let rest = text.strip_prefix("*.").unwrap_or(text);
        let authority: http::uri::Authority = rest.parse().map_err(|_| FORM)?;
        let has_bad_port = authority.port_u16().is_none() && authority.host() != rest;
        if rest.contains(['*', '@']) || has_bad_port {
            return Err(FORM);
        }
        let host = url::Host::parse(authority.host())
            .map_err(|_| FORM)?
            .to_string();
        Ok(Self {
            host,
            has_wildcard: rest != text,
            port: authority.port_u16(),
        })
    }
}

impl HostPattern {
    fn admits(&self, url: &Url) -> bool {
        let before = url
            .host_str()
            .and_then(|host| host.strip_suffix(&self.host));
        before.is_some_and(|before| {
            if self.has_wildcard {
                before.ends_with('.')
            } else {
                before.is_empty()
            }
        }) && self
            .port
            .is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

impl Tenancy {
    /// The user that the sync impersonates. With `None` it is the controller itself.
    pub fn user(&self, id: &SyncId, account: Option<&str>) -> Option<String> {
        let account = account.or((id.namespace != self.home).then_some("default"))?;
        Some(format!("system:serviceaccount:{}:{account}", id.namespace))
    }

    /// That of a sync's Git repository.
    pub fn address(&self, id: &SyncId, spec: &Spec) -> Result<Address, Finding> {
        // A parse would look at this machine's files, and its error would tell of them.
        if Address::remote(&spec.repo).is_none() && id.namespace != self.home {
            let cause = "spec.repo is not an HTTP, HTTPS or SSH URL, and only a sync in the controller's namespace may use a local path";
            let remedy = "use the repository's clone URL";
            return Err(Reason::TenantLimit.finding(cause).remedy(remedy));
        }
        let address: Address = spec.repo.parse()?;
        if let Some(url) = address.url() {
            self.admit(url)?;
        }
        Ok(address)
    }

    /// `admit`, for the hosts that a sync learns of later.
    pub fn gate(&self) -> Admit {
        let tenancy = self.clone();
        Arc::new(move |url| tenancy.admit(url))
    }

    pub fn admit(&self, url: &Url) -> Result<(), Finding> {
        if self.hosts.is_empty() || self.hosts.iter().any(|host| host.admits(url)) {
            return Ok(());
        }
        let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
        let cause = format!("the host {}://{host} is not allowed", url.scheme());
        let remedy = format!("use another, or have {host} added to the controller's --allow-host");
        Err(Reason::TenantLimit.finding(cause).remedy(remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_admits_its_host_and_no_lookalike() {
        for (pattern, url, admits) in [
            ("git.example.com", "https://GIT.example.com:8443/a", true),
            ("git.example.com", "https://notgit.example.com", false),
            (
                "git.example.com",
                "https://git.example.com.example.org",
                false,
            ),
            ("git.example.com:443", "https://git.example.com", true),
            ("git.example.com:443", "http://git.example.com", false),
            ("*.example.com", "https://a.b.example.com", true),
            ("*.example.com", "https://example.com", false),
            ("*.example.com", "https://badexample.com", false),
            ("[::1]:80", "http://[0::1]", true),
        ] {
            let parsed: HostPattern = pattern.parse().unwrap();
            assert_eq!(
                parsed.admits(&url.parse().unwrap()),
                admits,
                "{pattern} {url}"
            );
        }
        for pattern in ["", "*", "https://a.com", "a.com/b", "a.com:x", "me@a.com"] {
            assert!(pattern.parse::<HostPattern>().is_err(), "{pattern}");
        }
    }
}
