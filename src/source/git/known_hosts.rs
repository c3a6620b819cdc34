//! The keys that a `known_hosts` file gives one server.

use ring::hmac;
use ssh_key::{
    HashAlg, PublicKey,
    known_hosts::{Entry, HostPatterns, KnownHosts, Marker},
};
use wildmatch::WildMatch;

use crate::model::prelude::*;

/// The algorithms of a host key, by the name of its type.
const ALGORITHMS: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256,ssh-rsa"),
];

#[derive(Clone)]
pub struct HostKeys {
    origin: String,
    trusted: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
}

impl HostKeys {
    /// Like OpenSSH, it passes over a line that it cannot read.
    pub fn new(text: &str, origin: &str, host: &str, port: u16) -> Result<Self, Finding> {
        let name = match port {
            22 => host.to_owned(),
            _ => format!("[{host}]:{port}"),
        };
        let entries = KnownHosts::new(text).flatten();
        let entries: Vec<_> = entries.filter(|entry| names(entry, &name)).collect();
        let keys = |marker| {
            let marked = entries.iter().filter(|entry| entry.marker() == marker);
            marked
                .map(|entry| entry.public_key().clone())
                .collect::<Vec<_>>()
        };
        let trusted = keys(None);
        if trusted.is_empty() {
            let cause = format!("{origin} has no key for {name}");
            let remedy = format!("check what `ssh-keyscan -p {port} {host}` prints, and add it");
            return Err(Reason::UnknownHost.finding(cause).remedy(remedy));
        }
        Ok(Self {
            origin: origin.to_owned(),
            trusted,
            revoked: keys(Some(&Marker::Revoked)),
        })
    }

    /// Those of the known keys come first, since a server shows only one of its keys.
    pub fn algorithms(&self) -> String {
        let mut algorithms = ALGORITHMS;
        algorithms.sort_by_key(|(kind, _)| {
            let mut trusted = self.trusted.iter();
            !trusted.any(|key| key.algorithm().as_str() == *kind)
        });
        algorithms.map(|pair| pair.1).join(",")
    }

    pub fn check(&self, shown: &[u8]) -> Result<(), String> {
        let shown = PublicKey::from_bytes(shown).map_err(|_| "its host key cannot be read")?;
        let is_among =
            |keys: &[PublicKey]| keys.iter().any(|key| key.key_data() == shown.key_data());
        let (origin, print) = (&self.origin, shown.fingerprint(HashAlg::Sha256));
        if is_among(&self.revoked) {
            Err(format!("its host key {print} is revoked in {origin}"))
        } else if is_among(&self.trusted) {
            Ok(())
        } else {
            Err(format!(
                "its host key has changed: {print} is not in {origin}; if the server's owner confirms that key, put it there"
            ))
        }
    }
}

fn names(entry: &Entry, name: &str) -> bool {
    match entry.host_patterns() {
        HostPatterns::HashedName { salt, hash } => {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
            hmac::verify(&key, name.as_bytes(), hash).is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            let matches = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(name);
            patterns.iter().any(|pattern| matches(pattern))
                && !patterns
                    .iter()
                    .filter_map(|pattern| pattern.strip_prefix('!'))
                    .any(matches)
        }
    }
}

#[cfg(test)]
mod tests {
    use ssh_key::public::{Ed25519PublicKey, KeyData};

    use super::*;

    #[test]
    fn a_key_is_trusted_only_for_the_hosts_of_its_line() {
        let key = PublicKey::from(KeyData::Ed25519(Ed25519PublicKey([7; 32])));
        let (line, shown) = (key.to_openssh().unwrap(), key.to_bytes().unwrap());
        for (text, port, is_trusted) in [
            ("other,Git.Example.com KEY", 22, true),
            ("garbage\n# note\n*.example.com KEY", 22, true),
            ("[git.example.com]:23 KEY", 23, true),
            ("git.example.com KEY", 23, false),
            ("example.com KEY", 22, false),
            ("*.example.com,!git.* KEY", 22, false),
            ("@cert-authority git.example.com KEY", 22, false),
            ("git.example.com KEY\n@revoked * KEY", 22, false),
        ] {
            let keys = HostKeys::new(&text.replace("KEY", &line), "", "git.example.com", port);
            assert_eq!(
                keys.is_ok_and(|keys| keys.check(&shown).is_ok()),
                is_trusted,
                "{text}"
            );
        }
    }
}
