//! The finalizer that keeps a `GitSync` for as long as it has an open journal.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::json;

use crate::{
    cluster::{Cluster, Queue, Trouble, Turn},
    model::{Object, Write},
};

const FINALIZER: &str = "repot.dev/journal";
const MANAGER: &str = "repot/finalizer";

#[derive(Clone)]
pub struct Finalizer {
    cluster: Cluster,
    owner: Object,
    is_held: Arc<AtomicBool>,
}

impl Finalizer {
    pub fn new(cluster: &Cluster, owner: &Object) -> Self {
        let is_held = owner.finalizers().any(|name| name == FINALIZER);
        Self {
            cluster: cluster.clone(),
            owner: owner.clone(),
            is_held: Arc::new(is_held.into()),
        }
    }

    /// A turn for an errand in a cluster. A sync with an open journal may have pods to rescue, and waits for none.
    pub async fn turn(&self, cluster: &Cluster) -> Option<Turn> {
        if self.is_held.load(Ordering::Relaxed) {
            return None;
        }
        Some(cluster.turn(Queue::Errand).await)
    }

    pub async fn hold(&self, is_wanted: bool) -> Result<(), Trouble> {
        if self.is_held.load(Ordering::Relaxed) == is_wanted {
            return Ok(());
        }
        let mut body = self.owner.stub();
        if is_wanted {
            body["metadata"]["finalizers"] = json!([FINALIZER]);
        }
        match self
            .cluster
            .write(&Write::apply(&Object::new(body), None, MANAGER))
            .await?
        {
            Err(refusal) if is_wanted || !refusal.is_stale() => {
                return Err(Trouble::Passing(refusal.finding().on(self.owner.id())));
            }
            _ => self.is_held.store(is_wanted, Ordering::Relaxed),
        }
        Ok(())
    }
}
