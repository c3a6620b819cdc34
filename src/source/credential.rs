//! A secret, and the words with which to speak of it.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use secrecy::{ExposeSecret, SecretString};

use crate::model::prelude::*;

/// The contents of a Kubernetes Secret.
pub struct Keys {
    /// Names the Secret.
    pub owner: String,
    pub data: BTreeMap<String, Vec<u8>>,
}

impl Keys {
    pub(super) fn origin(&self, key: &str) -> String {
        format!("the key {key} of {}", self.owner)
    }

    /// An empty key counts as absent, as it does for Flux.
    pub(super) fn get(&self, key: &str) -> Option<Credential> {
        Some(Credential::new(self.origin(key), self.data.get(key)?))
            .filter(|credential| credential.read().is_ok())
    }
}

#[derive(Clone)]
pub struct Credential {
    /// Where the user has put it.
    pub origin: String,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Value(SecretString),
    /// Read at each use, so that a mounted Secret can be rotated.
    File(PathBuf),
}

impl Credential {
    pub fn new(origin: String, bytes: &[u8]) -> Self {
        Self {
            origin,
            place: Place::Value(text(bytes)),
        }
    }

    /// Takes the variable `name`, or the file that `name` followed by `_FILE` names.
    pub fn from_env(name: &str) -> Result<Option<Self>, Finding> {
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        let credential = match (variable(name), variable(&format!("{name}_FILE"))) {
            (Some(_), Some(_)) => {
                return Err(Reason::InvalidCredential
                    .finding(format!("both {name} and {name}_FILE are set"))
                    .remedy("unset one of them"));
            }
            (Some(value), None) => Self::new(name.to_owned(), value.as_encoded_bytes()),
            (None, Some(file)) => Self {
                origin: name.to_owned(),
                place: Place::File(file.into()),
            },
            (None, None) => return Ok(None),
        };
        credential.read().map(|_| Some(credential))
    }

    /// An empty one is refused, since anyone could sign a webhook with it.
    pub fn read(&self) -> Result<SecretString, Finding> {
        let text = self.text()?;
        if text.expose_secret().is_empty() {
            return Err(Reason::InvalidCredential.finding(format!("{} is empty", self.origin)));
        }
        Ok(text)
    }

    fn text(&self) -> Result<SecretString, Finding> {
        match &self.place {
            Place::Value(value) => Ok(value.clone()),
            Place::File(path) => match fs::read(path) {
                Ok(bytes) => Ok(text(&bytes)),
                Err(error) => Err(Reason::InvalidCredential.finding(format!(
                    "cannot read the credential in {}: {error}",
                    path.display()
                ))),
            },
        }
    }
}

fn text(bytes: &[u8]) -> SecretString {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    text.trim().replace("\r\n", "\n").into()
}
