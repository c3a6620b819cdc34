//! A secret from the environment.

use std::{env, fs, path::PathBuf};

use secrecy::SecretString;

use crate::model::finding::Finding;

#[derive(Clone)]
pub enum Credential {
    Value(SecretString),
    /// Read at each use, so that a mounted Secret can be rotated.
    File(PathBuf),
}

impl Credential {
    /// Takes the variable `name`, or the file that `name` followed by `_FILE` names.
    pub fn from_env(name: &str) -> Result<Option<Self>, Finding> {
        let variable = |name: &str| env::var_os(name).filter(|it| !it.is_empty());
        let credential = match (variable(name), variable(&format!("{name}_FILE"))) {
            (Some(_), Some(_)) => {
                return Err(Finding::new(format!("both {name} and {name}_FILE are set"))
                    .remedy("unset one of them"));
            }
            (Some(value), None) => Self::Value(value.to_string_lossy().trim().into()),
            (None, Some(file)) => Self::File(file.into()),
            (None, None) => return Ok(None),
        };
        credential.read().map(|_| Some(credential))
    }

    pub fn read(&self) -> Result<SecretString, Finding> {
        match self {
            Self::Value(value) => Ok(value.clone()),
            Self::File(path) => match fs::read(path) {
                Ok(bytes) => Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().into()),
                Err(error) => Err(Finding::new(format!(
                    "cannot read the credential in {}: {error}",
                    path.display()
                ))),
            },
        }
    }
}
