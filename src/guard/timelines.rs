//! Publishes the timelines of a namespace's migrations in a ConfigMap there, for the page.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::{
        History,
        guard::{self, HISTORY, MANAGER, TIMELINES},
        prelude::*,
    },
};

/// The least time between two writes while a migration is open.
const PACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Published {
    text: String,
    at: Option<Instant>,
}

pub async fn load(cluster: &Cluster, namespace: &str) -> Result<History, Trouble> {
    let stored = cluster
        .get(&guard::timelines(namespace), Depth::Whole)
        .await??;
    Ok(stored.as_ref().map(guard::history).unwrap_or_default())
}

impl Published {
    /// A timeline that cannot be written holds up no migration.
    pub async fn update(&mut self, cluster: &Cluster, namespace: &str, history: &History) {
        let is_open = history
            .timelines
            .iter()
            .any(|timeline| timeline.ended.is_none());
        let text = json!(history).to_string();
        let is_early = is_open && self.at.is_some_and(|at| at.elapsed() < PACE);
        if history.timelines.is_empty() || text == self.text || is_early {
            return;
        }
        let target = guard::timelines(namespace);
        let body = Object::new(json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"namespace": namespace, "name": target.name, "labels": {TIMELINES: "true"}},
            "data": {HISTORY: text},
        }));
        self.at = Some(Instant::now());
        match cluster
            .write_briefly(&Write::apply(&body, None, MANAGER))
            .await
        {
            Ok(Ok(_)) => self.text = text,
            Ok(Err(refusal)) => tracing::warn!("{}", refusal.finding().on(target.id()).brief()),
            Err(trouble) => tracing::debug!("{}", Finding::from(trouble).brief()),
        }
    }
}
