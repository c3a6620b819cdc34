//! The keys of which one must have signed a commit.

use std::{
    fs,
    path::{Path, PathBuf},
};

use git2::{Oid, Repository};
use pgp::composed::SignedPublicKey;
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::openpgp;
use crate::{model::prelude::*, source::Keys};

#[derive(Clone)]
pub enum Signers {
    /// A file or a folder. It is read for each commit, so that a mounted Secret can be rotated.
    Path(PathBuf),
    Fixed(Keyring),
}

#[derive(Clone)]
pub struct Keyring {
    origin: String,
    ssh: Vec<PublicKey>,
    pgp: Vec<SignedPublicKey>,
}

impl Signers {
    pub fn from_path(path: &Path) -> Result<Self, Finding> {
        let signers = Self::Path(path.to_owned());
        signers.keyring().map(|_| signers)
    }

    pub fn from_secret(keys: &Keys) -> Result<Self, Finding> {
        let entries = keys.data.iter();
        let files = entries.map(|(key, bytes)| (keys.origin(key), bytes.clone()));
        Keyring::new(keys.owner.clone(), files).map(Self::Fixed)
    }

    pub(super) fn keyring(&self) -> Result<Keyring, Finding> {
        match self {
            Self::Fixed(keyring) => Ok(keyring.clone()),
            Self::Path(path) => {
                let origin = path.display().to_string();
                let files = files(path).map_err(|error| {
                    Reason::InvalidCredential
                        .finding(format!("cannot read the signers in {origin}: {error}"))
                })?;
                Keyring::new(origin, files)
            }
        }
    }
}

fn files(path: &Path) -> std::io::Result<Vec<(String, Vec<u8>)>> {
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        paths = entries.collect::<std::io::Result<_>>()?;
        paths.retain(|path| path.is_file());
    }
    let read = |path: PathBuf| Ok((path.display().to_string(), fs::read(path)?));
    paths.into_iter().map(read).collect()
}

impl Keyring {
    fn new(
        origin: String,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<Self, Finding> {
        const REMEDY: &str = "give OpenPGP public keys, or SSH public keys one to a line";
        let (mut ssh, mut pgp) = (Vec::new(), Vec::new());
        for (name, bytes) in files {
            let (text, _, is_binary) = encoding_rs::UTF_8.decode(&bytes);
            let read = if text.contains(openpgp::ARMOR) {
                openpgp::armored(&text).map(|keys| pgp.extend(keys))
            } else if is_binary {
                openpgp::binary(&bytes).map(|keys| pgp.extend(keys))
            } else {
                let lines = text.lines().map(str::trim);
                let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
                lines.try_for_each(|line| ssh_key(line).map(|key| ssh.push(key)))
            };
            read.ok_or_else(|| {
                let cause = format!("{name} holds something other than public keys");
                Reason::InvalidCredential.finding(cause).remedy(REMEDY)
            })?;
        }
        if ssh.is_empty() && pgp.is_empty() {
            let cause = format!("{origin} holds no signer's key");
            return Err(Reason::InvalidCredential.finding(cause).remedy(REMEDY));
        }
        Ok(Self { origin, ssh, pgp })
    }

    pub(super) fn check(&self, repository: &Repository, commit: Oid) -> Result<(), Finding> {
        let checked = match repository.extract_signature(&commit, None) {
            Ok((signature, content)) if signature.starts_with(b"-----BEGIN SSH") => {
                self.check_ssh(&signature, &content)
            }
            Ok((signature, content)) => openpgp::check(&self.pgp, &signature, &content),
            Err(_) => Err("is not signed".to_owned()),
        };
        checked.map_err(|cause| {
            let cause = format!("the commit {cause}");
            let remedy = format!("push one that is signed with a key in {}", self.origin);
            Reason::SignatureRefused.finding(cause).remedy(remedy)
        })
    }

    fn check_ssh(&self, signature: &[u8], content: &[u8]) -> Result<(), String> {
        let signature = SshSig::from_pem(signature).map_err(|_| UNREADABLE)?;
        let signer = signature.public_key();
        let key = self.ssh.iter().find(|key| key.key_data() == signer);
        let key = key.ok_or_else(|| unknown(signer.fingerprint(HashAlg::Sha256)))?;
        key.verify("git", content, &signature)
            .map_err(|_| MISMATCH.to_owned())
    }
}

pub(super) const UNREADABLE: &str = "has a signature that is neither SSH nor OpenPGP";
pub(super) const MISMATCH: &str = "does not match its signature";

pub(super) fn unknown(key: impl std::fmt::Display) -> String {
    format!("is signed with the unknown key {key}")
}

/// A line of a `.pub` file or of `allowed_signers`. One with a limit that is not checked here is refused.
fn ssh_key(line: &str) -> Option<PublicKey> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (start, key) = (0..words.len())
        .find_map(|at| Some((at, words.get(at..at + 2)?.join(" ").parse().ok()?)))?;
    match words[..start] {
        [] | [_, r#"namespaces="git""#] => Some(key),
        [principals] if !principals.contains('=') && principals != "cert-authority" => Some(key),
        _ => None,
    }
}
