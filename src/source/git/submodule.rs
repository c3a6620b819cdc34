//! Where a submodule comes from, and what it may be given. Whoever can push chooses its URL.

use std::{collections::HashMap, fs, path::Path, sync::Arc};

use git2::{Config, Oid, Repository};
use tempfile::NamedTempFile;

use super::{Address, Remote, Workspace, local_clone::LocalClone};
use crate::model::prelude::*;

/// The settings in `.gitmodules`, such as `submodule.NAME.url`.
#[derive(Default)]
pub struct Modules(HashMap<String, String>);

impl Modules {
    pub fn read(
        repository: &Repository,
        commit: Oid,
        workspace: &Workspace,
    ) -> Result<Self, Finding> {
        let blob = repository.revparse_single(&format!("{commit}:.gitmodules"));
        let Ok(blob) = blob.and_then(|entry| entry.peel_to_blob()) else {
            return Ok(Self::default());
        };
        let text = encoding_rs::UTF_8.decode(blob.content()).0;
        // libgit2 would read the named file of this machine.
        if text.to_lowercase().contains("[include") {
            return Err(Reason::UnreadableFile
                .finding("it includes another file")
                .remedy("remove the include"));
        }
        let parse = || -> anyhow::Result<_> {
            let (file, mut settings) = (NamedTempFile::new_in(&workspace.folder)?, HashMap::new());
            fs::write(&file, &*text)?;
            Config::open(file.path())?
                .entries(None)?
                .for_each(|entry| {
                    if entry.has_value() {
                        let [name, value] = [entry.name_bytes(), entry.value_bytes()]
                            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
                        settings.insert(name, value);
                    }
                })?;
            Ok(Self(settings))
        };
        parse().map_err(|_| {
            Reason::UnreadableFile
                .finding("cannot read it")
                .remedy("`git config --list --file .gitmodules` names the line")
        })
    }

    /// Gives `None` for a submodule that Git would not fetch either.
    pub fn url(&self, path: &Path) -> Option<&str> {
        let named = self.0.iter().filter(|(_, value)| Path::new(value) == path);
        let section = named
            .filter_map(|(name, _)| name.strip_suffix(".path"))
            .min()?;
        let get = |key| self.0.get(&format!("{section}.{key}")).map(String::as_str);
        get("url").filter(|_| get("update") != Some("none"))
    }
}

impl Remote {
    /// It is fetched into the clone of its parent.
    pub(super) fn submodule(
        &self,
        url: &str,
        commit: Oid,
        clone: &Arc<LocalClone>,
    ) -> Result<Self, Finding> {
        let address = if url.starts_with("./") || url.starts_with("../") {
            self.address.join(url)
        } else if self.address.url().is_none() {
            url.parse()?
        } else {
            let cause = "the submodule's URL is not HTTP, HTTPS or SSH, and only a local repository may name a local path";
            let remedy = "correct it in .gitmodules";
            Address::remote(url)
                .ok_or_else(|| Reason::PathEscapes.finding(cause).remedy(remedy))??
        };
        address.url().map_or(Ok(()), &*self.access.admit)?;
        let is_ssh = matches!(address, Address::Ssh { .. });
        // A password suits one scheme and port. A key gives nothing away, so the host is enough.
        let urls = address.url().zip(self.address.url());
        let is_home = urls.is_some_and(|(own, parent)| {
            if is_ssh {
                own.host_str() == parent.host_str()
            } else {
                own.origin() == parent.origin()
            }
        });
        let access = if is_home {
            self.access.clone()
        } else if is_ssh {
            let cause = format!(
                "the submodule {address} needs an SSH key, and credentials go only to the repository's own host"
            );
            let remedy =
                "give it a relative or a public HTTPS URL in .gitmodules, or update = none";
            return Err(Reason::InvalidCredential.finding(cause).remedy(remedy));
        } else {
            self.access.anonymous().into()
        };
        Ok(Self {
            reference: Some(commit.to_string()),
            versions: None,
            address,
            access,
            signers: None,
            workspace: self.workspace.clone(),
            is_submodule: true,
            under_way: self.under_way.clone(),
            needs_history: true,
            held: Arc::new(Some(clone.clone()).into()),
            sighting: Arc::default(),
            created: self.created,
        })
    }
}
