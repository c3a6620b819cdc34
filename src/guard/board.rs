//! Publishes a namespace's notices in a ConfigMap there, and each new one as an Event.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Guard;
use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::{
        Health, Notice, NoticeKind, Phase,
        guard::{self, BOARD, MANAGER},
        prelude::*,
    },
    report::{Recorder, log},
};

impl Guard {
    /// Changes the notices, and tells whether any is left. Other replicas change them too.
    pub(super) async fn post(
        &self,
        cluster: &Cluster,
        namespace: &str,
        change: impl Fn(&mut BTreeMap<String, Notice>),
    ) -> Result<bool, Trouble> {
        let target = guard::board(namespace);
        for _ in 0..5 {
            let live = cluster.get(&target, Depth::Whole).await??;
            let old = guard::notices(live.as_ref());
            let mut new = old.clone();
            change(&mut new);
            let write = match &live {
                _ if new == old => return Ok(!new.is_empty()),
                Some(live) if new.is_empty() => Write::delete_unchanged(live, "Background"),
                _ => {
                    let data: Value = old
                        .keys()
                        .chain(new.keys())
                        .map(|key| (key, new.get(key).map(|notice| json!(notice).to_string())))
                        .collect();
                    Write::put(
                        &target,
                        live.as_ref(),
                        MANAGER,
                        json!({"metadata": {"labels": {BOARD: "true"}}, "data": data}),
                    )
                }
            };
            match cluster.write(&write).await? {
                Err(refusal) if refusal.is_stale() => continue,
                written => drop(written?),
            }
            for (_, notice) in new.iter().filter(|(key, notice)| {
                old.get(*key)
                    .is_none_or(|old| old.message != notice.message)
            }) {
                self.announce(cluster, notice).await?;
            }
            return Ok(!new.is_empty());
        }
        let cause = "it keeps changing";
        Err(Trouble::Passing(
            Reason::ChangedMeanwhile.finding(cause).on(target.id()),
        ))
    }

    async fn announce(&self, cluster: &Cluster, notice: &Notice) -> Result<(), Trouble> {
        log(None)(Event::Warning(notice.finding()));
        if let Some(subject) = cluster.get(&notice.object, Depth::Metadata).await?? {
            let phase = if notice.kind == NoticeKind::Migrating {
                Phase::Reconciling
            } else {
                Phase::Stalled
            };
            let message = [notice.finding().brief()]
                .into_iter()
                .chain(notice.details.clone())
                .collect::<Vec<_>>()
                .join("\n");
            let health = Health::new(phase, &notice.kind.to_string(), message);
            let health = health.due_to(Some(&notice.finding()));
            Recorder::start(cluster.clone(), &subject, &self.instance).record(&health);
        }
        Ok(())
    }
}
