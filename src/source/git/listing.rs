//! Lists a repository's refs, once for all who ask at the same time, and picks the one that a sync follows.

use std::{sync::Arc, time::Instant};

use git2::Direction;

use super::{
    Remote, full_names, is_hash, local_clone,
    pace::Pace,
    workspace::{Listing, Refs},
};
use crate::model::prelude::*;

/// What a sync's ref stands for in one list.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Head {
    /// The hash of a commit or a tag, or the start of one.
    pub hash: String,
    /// The ref's full name. A commit that the sync names by its hash has none.
    pub name: Option<String>,
    /// With `HEAD` beside the default branch.
    pub all_names: Vec<String>,
}

impl Remote {
    /// A list that was begun at `since` or later.
    pub(super) fn listing(&self, since: Instant) -> Listing {
        let secret = &self.access.secret_name;
        let serves = |known: &Listing| {
            known.began >= since && (known.refs.is_ok() || known.secret == *secret)
        };
        let known = self.workspace.listing.borrow().clone();
        known.filter(serves).unwrap_or_else(|| {
            let listing = Listing {
                began: Instant::now(),
                refs: self.list().map(Arc::new),
                secret: secret.clone(),
                failure: None,
            };
            self.workspace.listing.send_replace(Some(listing.clone()));
            listing
        })
    }

    fn list(&self) -> Result<Refs, Finding> {
        let empty = local_clone::open(&self.workspace.folder.path().join("empty"))?;
        let pace = Pace::start();
        let mut link = self.link(&empty, &pace)?;
        let connection = link.0.connect_auth(Direction::Fetch, None, None);
        let listed = connection.and_then(|connection| {
            let heads = connection.list()?.iter();
            let heads = heads.map(|head| (head.name().to_owned(), head.oid()));
            let default = connection.default_branch().ok();
            Ok(Refs {
                heads: heads.collect(),
                default: default.map(|name| String::from_utf8_lossy(&name).into_owned()),
            })
        });
        listed.map_err(|error| self.explain(&error))
    }

    pub(super) fn head_in(&self, Refs { heads, default }: &Refs) -> Result<Head, Finding> {
        let wanted = match &self.versions {
            Some(versions) => {
                let names = heads.keys().filter(|name| !name.ends_with("^{}"));
                let tags = names.filter_map(|name| name.strip_prefix("refs/tags/"));
                format!("refs/tags/{}", versions.newest(tags, &self.address)?)
            }
            None => self.wanted(),
        };
        let names = full_names(&wanted);
        let matching = names.iter().filter_map(|name| heads.get_key_value(name));
        match matching.collect::<Vec<_>>()[..] {
            [(name, hash)] => Ok(Head {
                hash: hash.to_string(),
                name: Some(name.clone()),
                all_names: match default {
                    Some(branch) if name == "HEAD" || name == branch => {
                        vec![branch.clone(), "HEAD".into()]
                    }
                    _ => vec![name.clone()],
                },
            }),
            [] if is_hash(&wanted) => Ok(Head {
                hash: wanted,
                ..Head::default()
            }),
            [] => Err(self.absent()),
            _ => Err(Reason::RefNotFound
                .finding(format!("{wanted} is both a branch and a tag"))
                .remedy(format!("set the ref to {} or {}", names[1], names[2]))),
        }
    }

    /// Waits until another's list shows that the ref has moved since the last fetch, and tells when that began.
    pub async fn moved(&self) -> Instant {
        let mut listings = self.workspace.listing.subscribe();
        loop {
            if let Some(Listing {
                began,
                refs: Ok(refs),
                ..
            }) = &*listings.borrow_and_update()
                && let Ok(head) = self.head_in(refs)
                && head != self.sighting.lock().head
            {
                return *began;
            }
            listings
                .changed()
                .await
                .expect("this remote has the sender");
        }
    }

    /// When the list of the last fetch began.
    pub fn listed(&self) -> Option<Instant> {
        self.sighting.lock().listed
    }

    pub(super) fn absent(&self) -> Finding {
        let (lack, remedy) = match &self.reference {
            Some(wanted) => (format!("branch, tag or commit {wanted}"), "correct the ref"),
            None => (
                "commit on its default branch".to_owned(),
                "push one, or name another ref",
            ),
        };
        let cause = format!("{} has no {lack}", self.address);
        Reason::RefNotFound.finding(cause).remedy(remedy)
    }
}
