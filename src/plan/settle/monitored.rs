//! An object of a green revision, in as little memory as another look at its health takes.

use serde_json::json;

use super::Expected;
use crate::{
    health,
    model::{Inventory, OwnedWorkload, Policy, guard, prelude::*},
    operators::Owned,
    plan::{assessed::Assessed, input::Input, resolve::resolve},
};

#[derive(Clone)]
pub struct Monitored {
    target: Target,
    origin: Origin,
    secrets: Vec<String>,
    policy: Policy,
    members: Vec<OwnedWorkload>,
    /// The other objects whose changes can change its health.
    relatives: Vec<Target>,
}

pub enum Diagnosis {
    Healthy {
        has_notes: bool,
    },
    Waiting(Finding),
    Failed(Vec<Finding>),
    /// It has gone, or needs a write.
    NeedsPlan,
}

/// Those of a revision whose objects are all as it has left them.
pub fn monitored(seen: &Observed, input: Input) -> Reading<Vec<Monitored>> {
    let resolved = resolve(seen, input.render, None, input)?;
    let monitored = resolved.iter().filter_map(|resolved| {
        let mut object = Assessed::new(resolved, input.settings.policy(&resolved.manifest.object));
        object.live = Some(object.body.clone());
        Monitored::of(&Expected::of(&object, input.settings)?, input.inventory)
    });
    Ok(monitored.collect())
}

impl Monitored {
    pub fn of(expected: &Expected, inventory: &Inventory) -> Option<Self> {
        let manifest = &expected.manifest;
        if !health::can_relapse(&manifest.object) || expected.spent.is_some() {
            return None;
        }
        let members = &inventory.get(&expected.id())?.members;
        let members: Vec<_> = (members.iter().filter(|member| member.is_owned))
            .cloned()
            .collect();
        Some(Self {
            target: manifest.object.target(),
            origin: manifest.origin.clone(),
            secrets: manifest.secrets.clone(),
            policy: expected.policy.clone(),
            relatives: members.iter().map(|member| member.target.clone()).collect(),
            members,
        })
    }

    /// The objects to watch for it.
    pub fn triggers(&self) -> impl Iterator<Item = &Target> {
        [&self.target].into_iter().chain(&self.relatives)
    }

    /// Judges it as a run would, and gives it back with the relatives that it has gained.
    pub fn examine(&self, seen: &Observed, settings: &Settings) -> Reading<(Diagnosis, Self)> {
        let expected = self.expected();
        let blame = |finding| expected.manifest.blame(finding);
        let diagnosis = match Halt::catch(expected.check(seen, settings))? {
            Ok(Some((Next::Done, notes))) => Diagnosis::Healthy {
                has_notes: !notes.is_empty(),
            },
            Ok(Some((Next::Wait(wait), _))) => Diagnosis::Waiting(blame(wait.finding)),
            Ok(None | Some((Next::Write(..) | Next::Handover(..) | Next::Replan, _))) => {
                Diagnosis::NeedsPlan
            }
            Err(findings) => Diagnosis::Failed(findings.into_iter().map(blame).collect()),
        };
        let judged = Halt::catch(expected.judged(seen))?.unwrap_or_default();
        // A notice of the guard ends after the last change of its workload.
        let board = (!self.members.is_empty() && !matches!(diagnosis, Diagnosis::Healthy { .. }))
            .then(|| guard::board(&self.target.namespace));
        let mut object = self.clone();
        for target in judged.iter().map(Object::target).chain(board) {
            if object.triggers().all(|known| *known != target) {
                object.relatives.push(target);
            }
        }
        Ok((diagnosis, object))
    }

    fn expected(&self) -> Expected {
        let Target {
            kind,
            namespace,
            name,
        } = &self.target;
        let metadata = json!({"namespace": namespace, "name": name});
        let stub = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata});
        let mut manifest = Manifest::new(Object::new(stub), self.origin.clone());
        manifest.secrets.clone_from(&self.secrets);
        Expected {
            manifest: manifest.into(),
            policy: self.policy.clone(),
            is_unfinished: false,
            spent: None,
            owned: Owned {
                members: self.members.clone(),
                ..Owned::default()
            }
            .into(),
        }
    }
}
