//! Holds a sync's commits until the syncs that it depends on are ready.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join;
use tokio::sync::watch;

use super::{Controller, cache::Syncs, gitsync::Status};
use crate::{
    http::Host,
    model::{Health, Phase, prelude::*},
    source::Wanted,
    sync::{Candidate, Content, Home, Newest},
};

#[derive(Clone, PartialEq, Eq)]
enum Obstacle {
    Cycle(Vec<String>),
    Absent(SyncId),
    /// In another namespace, an absent one looks the same as one that does not allow it.
    Hidden(SyncId),
    Unready(SyncId),
    /// It follows the same branch, and has last seen another commit.
    Elsewhere(SyncId, Option<String>),
}

/// Passes on what the source announces, as a held candidate while something is in its way.
pub async fn relay(
    controller: &Controller,
    id: &SyncId,
    mut source: watch::Receiver<Newest>,
    follower: watch::Sender<Newest>,
) {
    let all = &controller.all;
    while source.changed().await.is_ok() {
        let newest = source.borrow_and_update().clone();
        let Some(candidate) = newest
            .clone()
            .filter(|newest| matches!(newest.content, Content::Rendered(_)))
        else {
            follower.send_replace(newest);
            continue;
        };
        let mut told = None;
        loop {
            let news = all.find(|all| {
                // A commit that has passed stays passed, whatever becomes of the others' health.
                let has_passed = told == Some(None);
                let now = obstacle(all, id, &candidate)
                    .filter(|obstacle| !has_passed || matches!(obstacle, Obstacle::Cycle(_)));
                (told.as_ref() != Some(&now)).then_some(now)
            });
            let now = tokio::select! {
                now = news => now,
                _ = source.changed() => break source.mark_changed(),
            };
            follower.send_replace(Some(now.as_ref().map_or_else(
                || candidate.clone(),
                |held| {
                    Arc::new(Candidate {
                        content: held.content(),
                        ..Candidate::clone(&candidate)
                    })
                },
            )));
            if let Some(Obstacle::Elsewhere(other, _)) = &now {
                // Either may be behind. Without this, each fetches at its interval.
                let _ = Box::pin(join(controller.ring(other), controller.ring(id))).await;
            }
            told = Some(now);
        }
    }
}

fn obstacle(all: &Syncs, id: &SyncId, candidate: &Candidate) -> Option<Obstacle> {
    if let Some(cycle) = cycle(all, &mut vec![id.clone()], &mut BTreeSet::new()) {
        return Some(Obstacle::Cycle(cycle));
    }
    let (own, commit) = (&all.get(id)?, candidate.revision.id());
    dependencies(own).find_map(|id| {
        let Some(other) = &all.get(&id).filter(|other| is_open_to(other, own)) else {
            let is_near = id.namespace == own.namespace();
            return Some(if is_near {
                Obstacle::Absent(id)
            } else {
                Obstacle::Hidden(id)
            });
        };
        let attempted = Status::of(other).attempted_revision;
        let wanted = Wanted {
            repo: other["spec"]["repo"].text(),
            reference: other["spec"]["ref"].as_str(),
            semver: other["spec"]["semver"].as_str(),
        };
        let is_same_branch = match &candidate.home {
            Home::Repository(upstream, _) => upstream.is_also(wanted, &candidate.revision),
            Home::Folder(_) => false,
        };
        if is_same_branch && attempted.as_deref() != Some(commit) {
            return Some(Obstacle::Elsewhere(id, attempted));
        }
        (!other.is_observed() || other.true_condition("Ready").is_none())
            .then_some(Obstacle::Unready(id))
    })
}

fn dependencies(sync: &Object) -> impl Iterator<Item = SyncId> {
    let needs = sync["spec"]["dependsOn"].items().iter();
    needs.map(|needed| {
        let namespace = needed["namespace"].as_str().unwrap_or(sync.namespace());
        SyncId::new(namespace, needed["name"].text())
    })
}

fn is_open_to(sync: &Object, dependent: &Object) -> bool {
    let mut allowed = sync["spec"]["allowDependents"].items().iter();
    sync.namespace() == dependent.namespace()
        || allowed.any(|name| name == "*" || name == dependent.namespace())
}

/// The names on a way from the end of `path` back to its start.
fn cycle(
    all: &Syncs,
    path: &mut Vec<SyncId>,
    visited: &mut BTreeSet<SyncId>,
) -> Option<Vec<String>> {
    let last = &all.get(path.last()?)?;
    let is_allowed = |id: &SyncId| all.get(id).is_some_and(|other| is_open_to(&other, last));
    for next in dependencies(last).filter(is_allowed) {
        path.push(next.clone());
        if next == path[0] {
            return Some(path.iter().map(|id| id.name.clone()).collect());
        }
        if visited.insert(next)
            && let Some(found) = cycle(all, path, visited)
        {
            return Some(found);
        }
        path.pop();
    }
    None
}

impl Obstacle {
    fn content(&self) -> Content {
        let (other, state) = match self {
            Self::Cycle(names) => {
                let finding = Reason::InvalidSettings
                    .finding(format!("dependsOn forms a cycle: {}", names.join(" -> ")));
                return Content::Invalid(vec![finding.remedy("remove one of these dependencies")]);
            }
            Self::Absent(other) => (other, "does not exist"),
            Self::Hidden(other) => (
                other,
                "does not exist, or lacks this namespace in allowDependents",
            ),
            Self::Unready(other) => (other, "is not ready"),
            Self::Elsewhere(other, _) => (other, "is not at this commit"),
        };
        Content::Held(Health::new(
            Phase::Reconciling,
            "DependencyNotReady",
            format!("waiting for the GitSync {other}, which {state}"),
        ))
    }
}
