//! What a sync remembers between runs, kept in Secrets of its own namespace.
//!
//! The state is gzipped JSON. What does not fit the head Secret goes into parts that are named after
//! its digest, so they take effect only with the one write of the head.

mod finalizer;
mod format;

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::core::Expression;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::{Digest, Listing, guard::DEFAULTS, labels, prelude::*},
};

pub use finalizer::Finalizer;
pub use format::State;

const MANAGER: &str = "repot/state";
const SECRET_TYPE: &str = "repot.dev/state";
const LABEL: &str = "repot.dev/state-of";
/// A Secret holds at most 1 MiB.
const PART_SIZE: usize = 900 * 1024;
const MOST_PARTS: usize = 256;

/// The state as it is stored, and the means to change it.
pub struct Store {
    pub state: State,
    pub finalizer: Option<Finalizer>,
    cluster: Cluster,
    target: Target,
    sync: String,
    /// Without the state in it.
    head: Option<Object>,
    /// The digest of the stored state.
    stored: Digest,
}

impl Store {
    pub async fn open(cluster: &Cluster, sync: &SyncId) -> Result<Self, Trouble> {
        let target = Kind::SECRET.at(&sync.namespace, &sync.record_name());
        let head = cluster.get(&target, Depth::Whole).await??;
        let (state, stored) = match &head {
            Some(head) => read(cluster, head).await?,
            None => (State::default(), State::default().digest()),
        };
        Ok(Self {
            stored,
            state,
            cluster: cluster.clone(),
            target,
            sync: sync.name.clone(),
            finalizer: None,
            head: head.map(emptied),
        })
    }

    /// Stores the state if it has changed, unless someone else has stored theirs since.
    pub async fn save(&mut self) -> Result<(), Trouble> {
        let Some(finalizer) = self.finalizer.clone() else {
            return self.write().await;
        };
        let is_open = !self.state.journals.is_empty();
        if is_open {
            finalizer.hold(true).await?;
        }
        self.write().await?;
        finalizer.hold(is_open).await
    }

    pub fn exists(&self) -> bool {
        self.head.is_some()
    }

    pub async fn remove(self) -> Result<(), Trouble> {
        if let Some(head) = &self.head {
            self.cluster.write(&Write::delete(head)).await??;
        }
        self.sweep(&[]).await
    }

    async fn write(&mut self) -> Result<(), Trouble> {
        let stored = self.state.digest();
        if stored == self.stored {
            return Ok(());
        }
        let bytes = self.state.compressed();
        let mut chunks = bytes.chunks(PART_SIZE);
        let mut head = self.secret(chunks.next().unwrap_or_default());
        let mut names = Vec::new();
        for (number, chunk) in (1..).zip(chunks) {
            let part = Kind::SECRET.at(
                &self.target.namespace,
                &format!("{}.{stored:.8}.{number}", self.target.name),
            );
            match self
                .cluster
                .write(&Write::put(&part, None, MANAGER, self.secret(chunk)))
                .await?
            {
                // A part of that name has that content.
                Err(refusal) if refusal.code != 409 => return Err(refusal.into()),
                _ => names.push(part.name),
            }
        }
        if self.head.is_some() || self.state.defaults.is_some() {
            head["metadata"]["annotations"][DEFAULTS] = json!(self.state.defaults);
        }
        head["data"]["parts"] = STANDARD.encode(names.join(" ")).into();

        let had_parts = self
            .head
            .as_ref()
            .is_some_and(|head| !bytes_of(head, "parts").is_empty());
        match self
            .cluster
            .write(&Write::put(&self.target, self.head.as_ref(), MANAGER, head))
            .await?
        {
            Ok(head) => (self.head, self.stored) = (Some(emptied(head)), stored),
            Err(refusal) if refusal.is_stale() => {
                return Err(Trouble::Passing(refusal.finding().on(self.target.id())));
            }
            Err(refusal) => return Err(refusal.into()),
        }
        if had_parts || !names.is_empty() {
            self.sweep(&names).await
        } else {
            Ok(())
        }
    }

    fn secret(&self, chunk: &[u8]) -> Value {
        json!({
            "metadata": {"labels": {LABEL: self.sync}},
            "type": SECRET_TYPE,
            "data": {"state": STANDARD.encode(chunk)},
        })
    }

    async fn sweep(&self, current: &[SmolStr]) -> Result<(), Trouble> {
        let selector = labels::demanding(&[(LABEL.to_owned(), self.sync.clone())].into());
        let listing = Listing {
            kind: Kind::SECRET,
            namespace: self.target.namespace.clone(),
            selector,
        };
        for part in self.cluster.list(&listing, Depth::Metadata).await?? {
            if part.name() != self.target.name && !current.iter().any(|name| name == part.name()) {
                // One that stays does no harm, and the next sweep finds it again.
                let _ = self.cluster.write(&Write::delete(&part)).await?;
            }
        }
        Ok(())
    }
}

/// The owners of the states in a namespace, or with an empty one, anywhere. The guard's have a dot in their names.
pub async fn records(cluster: &Cluster, namespace: &str) -> Result<BTreeSet<SyncId>, Trouble> {
    let selector = Expression::Exists(LABEL.to_owned()).into();
    let listing = Listing {
        kind: Kind::SECRET,
        namespace: namespace.into(),
        selector,
    };
    let secrets = cluster.list(&listing, Depth::Metadata).await??;
    let ids = secrets.iter().map(|secret| {
        (
            SyncId::new(secret.namespace(), secret.label(LABEL)),
            secret.name(),
        )
    });
    let heads = ids.filter(|(id, name)| id.record_name() == *name);
    Ok(heads.map(|(id, _)| id).collect())
}

/// The state, and the digest of its text.
async fn read(cluster: &Cluster, head: &Object) -> Result<(State, Digest), Trouble> {
    let unreadable = |finding: Finding| Trouble::Refused(vec![finding.on(head.id())]);
    if head["type"] != SECRET_TYPE {
        return Err(unreadable(
            Reason::StateCorrupt
                .finding("it has the name of the sync's state, but is not repot's")
                .remedy("give the sync another name"),
        ));
    }
    let mut bytes = bytes_of(head, "state");
    for name in String::from_utf8_lossy(&bytes_of(head, "parts"))
        .split_whitespace()
        .take(MOST_PARTS)
    {
        let part = cluster
            .get(&Kind::SECRET.at(head.namespace(), name), Depth::Whole)
            .await??;
        bytes.extend(bytes_of(
            &part.ok_or_else(|| {
                unreadable(format::corrupt(&format!("its part {name} is missing")))
            })?,
            "state",
        ));
    }
    State::read(&bytes.into()).map_err(unreadable)
}

fn emptied(mut head: Object) -> Object {
    head.body_mut()["data"].forget("state");
    head
}

fn bytes_of(secret: &Object, key: &str) -> Vec<u8> {
    STANDARD
        .decode(secret["data"][key].text())
        .unwrap_or_default()
}
