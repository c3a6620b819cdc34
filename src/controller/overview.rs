//! How the syncs and the guard stand, as anyone may read it from the cluster.

use std::collections::BTreeMap;

use kube::core::Expression;
use serde::Serialize;

use super::gitsync::{self, Status};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::{Health, Listing, Migration, Notice, Phase, Resolution, guard, prelude::*},
    report::{UNHEALTHY, stalled},
    rollout::Journal,
    state::{self, Store},
};

#[derive(Serialize)]
pub struct Overview {
    pub syncs: Vec<Row>,
    pub guard: Vec<Notice>,
    /// What could not be read.
    #[serde(skip)]
    pub gaps: Vec<Finding>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    /// `controller`, or `command` for `apply` and `sync`.
    pub run_by: &'static str,
    #[serde(flatten)]
    pub health: Health,
    pub applied_revision: Option<String>,
    pub attempted_revision: Option<String>,
    pub migrations: Vec<Migration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Resolution>,
    pub problems: Vec<String>,
}

impl Overview {
    /// Of one sync, or of all and the guard. An empty namespace means all.
    pub async fn read(
        cluster: &Cluster,
        namespace: &str,
        name: Option<&str>,
    ) -> Result<Self, Finding> {
        let is_wanted =
            |id: &SyncId| name.is_none_or(|name| name == id.name) && !id.name.contains('.');
        let listing = Listing {
            kind: Kind::GIT_SYNC,
            namespace: namespace.into(),
            selector: Selector::default(),
        };
        let mut gaps = Vec::new();
        let listed = cluster.list(&listing, Depth::Whole);
        let (syncs, stored) = match (
            listed.await?.map_err(Trouble::from),
            state::records(cluster, namespace).await,
        ) {
            (Err(trouble), Err(_)) => return Err(trouble.into()),
            (syncs, stored) => (
                or_note(syncs, "GitSyncs", &mut gaps),
                or_note(stored, "syncs without a GitSync", &mut gaps),
            ),
        };
        let mut rows: BTreeMap<_, _> = syncs
            .iter()
            .map(|sync| (gitsync::id(sync), Row::of_gitsync(sync)))
            .filter(|(id, _)| is_wanted(id))
            .collect();
        for id in stored.into_iter().filter(is_wanted) {
            if let std::collections::btree_map::Entry::Vacant(place) = rows.entry(id.clone()) {
                place.insert(Row::of_state(cluster, id).await);
            }
        }
        let guard = if name.is_some() {
            Vec::new()
        } else {
            or_note(
                notices(cluster, namespace).await,
                "the guard's notices",
                &mut gaps,
            )
        };
        Ok(Self {
            syncs: rows.into_values().collect(),
            guard,
            gaps,
        })
    }
}

fn or_note<T: Default>(listed: Result<T, Trouble>, what: &str, gaps: &mut Vec<Finding>) -> T {
    listed.unwrap_or_else(|trouble| {
        let cause = format!("{what} are not shown: {}", Finding::from(trouble));
        gaps.push(Reason::NotVerified.finding(cause));
        T::default()
    })
}

async fn notices(cluster: &Cluster, namespace: &str) -> Result<Vec<Notice>, Trouble> {
    let listing = Listing {
        kind: Kind::CONFIG_MAP,
        namespace: namespace.into(),
        selector: Expression::Exists(guard::BOARD.to_owned()).into(),
    };
    let boards = cluster.list(&listing, Depth::Whole).await??;
    Ok(boards
        .iter()
        .flat_map(|board| guard::notices(Some(board)).into_values())
        .collect())
}

/// What a `GitSync`'s conditions say of its present spec.
pub fn health(sync: &Object) -> Health {
    let Some(ready) = sync.condition("Ready").filter(|_| sync.is_observed()) else {
        return Health::new(
            Phase::Reconciling,
            "Progressing",
            "no controller has seen this spec yet",
        );
    };
    let phase = Phase::ALL
        .into_iter()
        .find(|phase| sync.true_condition(&phase.to_string()).is_some());
    Health::new(
        phase.unwrap_or(Phase::Paused),
        ready["reason"].text(),
        ready["message"].text(),
    )
}

/// What an open rollout waits for, unless the stored verdict says that or worse.
fn under_way(state: &state::State) -> Option<Health> {
    let open = state
        .history
        .timelines
        .iter()
        .filter(|timeline| timeline.ended.is_none());
    let waits: Vec<_> = open
        .filter_map(|timeline| timeline.wait.as_deref())
        .collect();
    let is_told = |health: &Health| {
        health.phase == Phase::Stalled || waits.iter().all(|wait| health.message.contains(wait))
    };
    let is_news = !waits.is_empty() && !state.health.as_ref().is_some_and(is_told);
    is_news.then(|| Health::new(Phase::Reconciling, "Progressing", waits.join("\n")))
}

impl Row {
    fn of_gitsync(sync: &Object) -> Self {
        let status = Status::of(sync);
        let degraded = sync
            .true_condition("Degraded")
            .map(|condition| condition["message"].text())
            .unwrap_or_default();
        Self {
            namespace: sync.namespace().to_owned(),
            name: sync.name().to_owned(),
            run_by: "controller",
            health: health(sync),
            applied_revision: status.applied_revision,
            attempted_revision: status.attempted_revision,
            migrations: status.migrations,
            charts: status.charts,
            problems: degraded.lines().map(str::to_owned).collect(),
        }
    }

    /// A revision that was refused has left nothing in the state.
    async fn of_state(cluster: &Cluster, id: SyncId) -> Self {
        let (state, health) = match Store::open(cluster, &id).await {
            Ok(Store { mut state, .. }) => {
                let health = under_way(&state).or(state.health.take());
                (
                    state,
                    health.unwrap_or_else(|| {
                        Health::new(Phase::Reconciling, "Progressing", "it has no verdict yet")
                    }),
                )
            }
            Err(trouble) => (
                state::State::default(),
                stalled("ClusterFailed", &trouble.into()),
            ),
        };
        let charts = state.render.iter().flat_map(Render::charts).collect();
        let records = state.history.revisions.iter().rev();
        let mut green = records.filter(|record| {
            record
                .health
                .as_ref()
                .is_some_and(|health| health.phase == Phase::Ready)
        });
        let before_the_hold = green
            .next()
            .filter(|_| !state.permits.is_empty())
            .map(|record| record.revision.clone());
        let revision = state.render.map(|render| render.revision.id().to_owned());
        Self {
            namespace: id.namespace,
            name: id.name,
            run_by: "command",
            applied_revision: revision
                .clone()
                .filter(|_| health.phase == Phase::Ready || health.reason == UNHEALTHY)
                .or(before_the_hold),
            attempted_revision: revision,
            health,
            migrations: state.journals.iter().map(Journal::summary).collect(),
            charts,
            problems: Vec::new(),
        }
    }
}
