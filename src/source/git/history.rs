//! Tells whether one commit follows another, in a clone that may lack any of those between them.

use std::collections::{HashSet, VecDeque};

use git2::{Oid, Repository};

use super::Remote;
use crate::{model::prelude::*, source::unreadable};

/// How many commits deep each further download goes.
const DEPTHS: [i32; 3] = [16, 256, i32::MAX];
/// So many of the older commit's ancestors are looked for. They only spare downloads.
const MOST_ANCESTORS: usize = 1000;

impl Remote {
    /// Whether `old` is known to be in the history of `new`, which has been fetched. It downloads as
    /// much history as it takes to tell, and as fits.
    pub async fn descends(&self, new: Oid, old: Oid) -> Result<bool, Finding> {
        let (remote, clone) = (self.clone(), self.held()?);
        let is_shallow = clone.is_shallow;
        let deepened = clone.clone();
        let answer = move || Ok::<_, Finding>(descent(&remote.open_in(&clone)?, new, old));
        let known = tokio::task::spawn_blocking(answer.clone()).await;
        match known.map_err(unreadable)?? {
            None if is_shallow => {}
            known => return Ok(known == Some(true)),
        }
        let dig = move |remote: &Self| {
            let mut depths = DEPTHS.into_iter();
            loop {
                // Another sync may have brought the history in the meantime.
                match (answer()?, depths.next()) {
                    (None, Some(depth)) if remote.deepen(&deepened, depth)? => {}
                    (known, _) => return Ok(known == Some(true)),
                }
            }
        };
        self.in_turn(dig).await?
    }
}

/// `None` where the clone lacks a commit that might tell. A commit names its parents even if those are missing.
fn descent(repository: &Repository, new: Oid, old: Oid) -> Option<bool> {
    let parents = |id| {
        Some(
            repository
                .find_commit(id)
                .ok()?
                .parent_ids()
                .collect::<Vec<_>>(),
        )
    };
    if parents(new).is_some_and(|parents| parents.contains(&old)) {
        return Some(true);
    }
    // No way to the older commit leads through one of its own ancestors.
    let (mut passed, mut due) = (HashSet::new(), VecDeque::from([old]));
    while let Some(id) = due.pop_front().filter(|_| passed.len() < MOST_ANCESTORS) {
        due.extend(
            parents(id)
                .into_iter()
                .flatten()
                .filter(|id| passed.insert(*id)),
        );
    }
    let (mut due, mut is_whole) = (VecDeque::from([new]), true);
    while let Some(id) = due.pop_front() {
        if passed.insert(id) {
            match parents(id) {
                Some(parents) if parents.contains(&old) => return Some(true),
                Some(parents) => due.extend(parents),
                None => is_whole = false,
            }
        }
    }
    is_whole.then_some(false)
}

#[test]
fn a_gap_in_the_history_is_never_taken_for_a_force_push() {
    let folder = tempfile::tempdir().unwrap();
    let repository = Repository::init_bare(&folder).unwrap();
    let objects = repository.odb().unwrap();
    let commit = |name: &str, parents: &[Oid]| {
        let lines: Vec<_> = parents.iter().map(|id| format!("parent {id}\n")).collect();
        let (tree, who) = ("1".repeat(40), "a <a@example.com> 0 +0000");
        let text = format!(
            "tree {tree}\n{}author {who}\ncommitter {who}\n\n{name}",
            lines.concat()
        );
        objects
            .write(git2::ObjectType::Commit, text.as_bytes())
            .unwrap()
    };
    let [gap, lost] = ["2", "3"].map(|digit| digit.repeat(40).parse().unwrap());
    let base = commit("base", &[gap]);
    let old = commit("old", &[base]);
    for (new, old, expected) in [
        (commit("child", &[lost]), lost, Some(true)),
        (
            commit("merge", &[lost, commit("next", &[old])]),
            old,
            Some(true),
        ),
        (commit("amended", &[base]), old, Some(false)),
        (base, old, Some(false)),
        (commit("root", &[]), lost, Some(false)),
        (commit("after a gap", &[lost]), old, None),
        (old, lost, None),
    ] {
        assert_eq!(descent(&repository, new, old), expected, "{new}");
    }
}
