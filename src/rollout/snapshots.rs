//! Has a set's claims snapshotted before a migration changes anything. No snapshot is ever deleted.

use std::collections::BTreeMap;

use serde_json::json;

use crate::model::{Scope, fields::CLAIMS, ordinal, prelude::*};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshots {
    pub class: String,
    /// Each one's name, by that of its claim.
    pub names: BTreeMap<String, String>,
}

impl Snapshots {
    /// For the claims that hold data, under names that no earlier snapshot has. It refuses those that could not be taken.
    pub fn plan(seen: &Observed, set: &Workload, class: &str) -> Reading<Self> {
        let unavailable = |cause: String, remedy: &str| {
            let remedy = format!("{remedy}, or remove the snapshot-class");
            Err(Reason::SnapshotFailed.finding(cause).remedy(remedy).into())
        };
        if let Scope::Unknown(_) = seen.scope(&Kind::SNAPSHOT)? {
            let cause = format!(
                "the cluster has no {} to take its snapshots",
                Kind::SNAPSHOT.api_version
            );
            return unavailable(cause, "install the snapshot CRDs and controller");
        }
        // A tenant may not read classes. A missing one then fails the snapshots.
        if let Ok(None) = Halt::catch(seen.metadata(&Kind::SNAPSHOT_CLASS.at("", class)))? {
            let cause = format!("the VolumeSnapshotClass {class} does not exist");
            return unavailable(cause, "create it in an earlier commit");
        }
        let bound = set
            .claims(seen)?
            .into_iter()
            .filter(|used| used.claim.is_bound());
        let claims: Vec<_> = bound.map(|used| used.claim.name()).collect();
        let earlier = seen.list(&Kind::SNAPSHOT, set.namespace())?;
        let numbers = claims.iter().flat_map(|claim| {
            let stem = format!("{claim}-repot");
            earlier
                .iter()
                .filter_map(move |snapshot| ordinal(&stem, snapshot.name()))
        });
        let number = numbers.max().unwrap_or_default().saturating_add(1);
        let name = |claim: &&str| ((*claim).to_owned(), format!("{claim}-repot-{number}"));
        let snapshots = Self {
            class: class.to_owned(),
            names: claims.iter().map(name).collect(),
        };
        let trials = snapshots.objects(set.namespace());
        let trials = all(trials.map(|snapshot| seen.dry_run(Write::create(&snapshot, CLAIMS))))?;
        match trials.into_iter().find_map(Result::err) {
            Some(refusal) => Err(refusal
                .finding()
                .after("its snapshots cannot be taken")
                .into()),
            None => Ok(snapshots),
        }
    }

    fn objects(&self, namespace: &str) -> impl Iterator<Item = Object> {
        self.names.iter().map(move |(claim, name)| {
            Object::new(json!({
                "apiVersion": Kind::SNAPSHOT.api_version,
                "kind": Kind::SNAPSHOT.name,
                "metadata": {"namespace": namespace, "name": name},
                "spec": {
                    "volumeSnapshotClassName": self.class,
                    "source": {"persistentVolumeClaimName": claim},
                },
            }))
        })
    }

    /// `Done` once each is ready to use. A failure is a wait too, since it must stop no other journal.
    pub fn next(&self, seen: &Observed, set: &Target) -> Reading<Next> {
        let wanted: Vec<_> = self.objects(&set.namespace).collect();
        let found = all(wanted.iter().map(|snapshot| seen.get(&snapshot.target())))?;
        let pairs = wanted.iter().zip(&found);
        let absent: Vec<_> = pairs
            .filter(|(_, live)| live.is_none())
            .map(|(new, _)| new)
            .collect();
        if !absent.is_empty() {
            let words = format!(
                "take the snapshots {}",
                list(absent.iter().map(|new| new.name()))
            );
            return Ok(Next::writes(
                absent.iter().map(|new| Write::create(new, CLAIMS)),
                words,
            ));
        }
        let mut unready: Vec<_> = found.into_iter().flatten().collect();
        unready.retain(|live| live["status"]["readyToUse"] != true || live.is_terminating());
        if let Some(failed) = unready
            .iter()
            .find(|live| live["status"]["error"].is_object())
        {
            let (name, message) = (failed.name(), failed["status"]["error"]["message"].text());
            let cause =
                format!("its snapshot {name} has failed, so it is left as it was: {message}");
            let remedy = "remove the cause and try again; a snapshot that you delete is taken anew";
            let failure = Reason::SnapshotFailed.finding(cause).remedy(remedy);
            return Ok(Next::Wait(failure.on(set.id()).into()));
        }
        let names = list(unready.iter().map(|live| live.name()));
        let wait = Wait::new(set.id(), format!("its snapshots are not ready: {names}"));
        let wait = wait.with_reason(Reason::SnapshotPending);
        Ok((!unready.is_empty()).then_some(wait).into())
    }

    pub fn note(&self, set: &Target) -> Option<Finding> {
        let cause = format!(
            "the snapshots of its claims for this change are {}",
            list(self.names.values())
        );
        let note = Reason::SnapshotKept.finding(cause).on(set.id());
        (!self.names.is_empty())
            .then(|| note.remedy("delete them when you no longer need them, as repot never does"))
    }
}
