//! Which volume holds which version of which data, judged only by the pods that ran on them.
//!
//! A pod that is no mover makes a new version. A mover that succeeds, with no such pod on its
//! volumes meanwhile, makes its target as new as its source.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::state::{History, State, copies, is_mover};
use crate::object::{Kind, Object};

/// What a target holds from the start of a copy until one is whole.
const PARTIAL: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Content {
    /// An index into `Ledger::data`.
    data: usize,
    version: u32,
}

struct Data {
    /// Where it was first seen.
    claim: String,
    newest: u32,
}

/// A mover's work on one pair of volumes.
struct Transfer {
    source: String,
    target: String,
    is_disturbed: bool,
}

/// Volumes are known by name, and pods by UID.
#[derive(Default)]
pub(super) struct Ledger {
    data: Vec<Data>,
    contents: BTreeMap<String, Content>,
    /// The data that a pod expects under a claim's name.
    expected: HashMap<String, usize>,
    started: HashSet<String>,
    /// The volumes of each running pod that is no mover.
    writers: HashMap<String, Vec<String>>,
    movers: HashMap<String, Vec<Transfer>>,
    /// The volumes that were at some time the only one with the newest version of some data.
    pub sole_holders: HashSet<String>,
    pub findings: Vec<String>,
}

impl Ledger {
    /// Each volume that is safe at the start is taken to hold data of its own.
    pub fn of(history: &History) -> Self {
        let (mut ledger, start) = (Self::default(), &history.start);
        for claim in start.all(Kind::PersistentVolumeClaim) {
            if let Some(volume) = volume_of(start, claim.name())
                && danger(start, volume).is_none()
            {
                let data = ledger.new_data(claim.name());
                ledger.write(volume, data);
                ledger.expected.insert(history.renamed(claim.name()), data);
            }
        }
        // A pod that was over before the start has told nothing.
        let finished = start.all(Kind::Pod).filter(|pod| is_over(pod));
        ledger.started = finished.map(|pod| pod.uid().to_owned()).collect();
        history.replay(|_, state| {
            ledger.note_stops(state);
            ledger.note_starts(history, state);
            // A mover may be over when it is first seen to have started.
            ledger.note_stops(state);
            ledger.check_safety(state);
        });
        ledger
    }

    fn note_stops(&mut self, state: &State) {
        let pods: HashMap<_, _> = state.all(Kind::Pod).map(|pod| (pod.uid(), pod)).collect();
        let pod = |uid: &String| pods.get(uid.as_str());
        let has_stopped = |uid: &String| pod(uid).is_none_or(|pod| is_over(pod));
        self.writers.retain(|uid, _| !has_stopped(uid));
        for (uid, transfers) in self.movers.extract_if(|uid, _| has_stopped(uid)) {
            let succeeded = pod(&uid).is_some_and(|pod| has_succeeded(pod));
            for transfer in transfers {
                if succeeded
                    && !transfer.is_disturbed
                    && let Some(content) = self.contents.get(&transfer.source)
                {
                    self.contents.insert(transfer.target, *content);
                }
            }
        }
    }

    fn note_starts(&mut self, history: &History, state: &State) {
        for pod in state.all(Kind::Pod) {
            let has_started = pod["status"]["phase"] == "Running" || exit_code(pod).is_some();
            if !has_started || !self.started.insert(pod.uid().to_owned()) {
                continue;
            }
            if is_mover(pod) {
                self.start_mover(state, pod);
            } else {
                self.start_writer(history, state, pod);
            }
        }
        for transfer in self.movers.values_mut().flatten() {
            let mut written = self.writers.values().flatten();
            transfer.is_disturbed |=
                written.any(|volume| [&transfer.source, &transfer.target].contains(&volume));
        }
    }

    fn start_mover(&mut self, state: &State, pod: &Value) {
        let transfer = |(source, target)| {
            Some(Transfer {
                source: volume_of(state, source)?.to_owned(),
                target: volume_of(state, target)?.to_owned(),
                is_disturbed: false,
            })
        };
        let transfers: Vec<_> = copies(pod).into_iter().filter_map(transfer).collect();
        for Transfer { source, target, .. } in &transfers {
            match self.contents.get(source).copied() {
                None => drop(self.contents.remove(target)),
                // There is nothing to change, so nothing to leave half done.
                Some(content) if self.contents.get(target) == Some(&content) => {}
                Some(Content { data, .. }) => {
                    let version = PARTIAL;
                    self.contents
                        .insert(target.clone(), Content { data, version });
                }
            }
        }
        self.movers.insert(pod.uid().to_owned(), transfers);
    }

    fn start_writer(&mut self, history: &History, state: &State, pod: &Value) {
        let mut volumes = Vec::new();
        for claim in pod.claim_names() {
            let Some(volume) = volume_of(state, claim) else {
                continue;
            };
            let name = history.renamed(claim);
            let content = self.contents.get(volume).copied();
            if let Some(flaw) = self.flaw(content, self.expected.get(&name).copied()) {
                let pod = pod.name();
                (self.findings).push(format!("pod {pod} started on {flaw} in claim {claim}"));
            }
            let data = content.map_or_else(|| self.new_data(claim), |content| content.data);
            self.write(volume, data);
            self.expected.insert(name, data);
            volumes.push(volume.to_owned());
        }
        self.writers.insert(pod.uid().to_owned(), volumes);
    }

    fn flaw(&self, content: Option<Content>, expected: Option<usize>) -> Option<&'static str> {
        match (content, expected) {
            (None, Some(_)) => Some("an empty volume"),
            (Some(content), Some(data)) if content.data != data => Some("another claim's data"),
            (Some(content), _) if !self.is_newest(content) => Some("an outdated copy"),
            _ => None,
        }
    }

    fn check_safety(&mut self, state: &State) {
        let mut holders = vec![Vec::new(); self.data.len()];
        for (volume, content) in &self.contents {
            if self.is_newest(*content) {
                holders[content.data].push(volume.as_str());
            }
        }
        for (data, mut volumes) in self.data.iter().zip(holders) {
            let dangers: Option<Vec<_>> = (volumes.iter())
                .map(|volume| Some(format!("{volume} {}", danger(state, volume)?)))
                .collect();
            if let Some(dangers) = dangers {
                let why = if dangers.is_empty() {
                    "a mover overwrote it".to_owned()
                } else {
                    dangers.join(", ")
                };
                let claim = &data.claim;
                (self.findings).push(format!(
                    "the newest data of claim {claim} was on no safe volume: {why}"
                ));
            }
            volumes.retain(|volume| state.get(Kind::PersistentVolume, volume).is_some());
            if let [only] = volumes[..] {
                self.sole_holders.insert(only.to_owned());
            }
        }
    }

    fn new_data(&mut self, claim: &str) -> usize {
        self.data.push(Data {
            claim: claim.to_owned(),
            newest: PARTIAL,
        });
        self.data.len() - 1
    }

    /// Once for a pod's whole run is enough, since no copy is whole while it lasts.
    fn write(&mut self, volume: &str, data: usize) {
        self.data[data].newest += 1;
        let version = self.data[data].newest;
        (self.contents).insert(volume.to_owned(), Content { data, version });
    }

    fn is_newest(&self, content: Content) -> bool {
        content.version == self.data[content.data].newest
    }
}

/// Of a mover. A real kubelet may never report a short container as running, and tells of its end
/// before the pod's.
fn exit_code(pod: &Value) -> Option<i64> {
    let code = pod.pointer("/status/containerStatuses/0/state/terminated/exitCode")?;
    code.as_i64().filter(|_| is_mover(pod))
}

fn is_over(pod: &Value) -> bool {
    pod.is_finished() || exit_code(pod).is_some()
}

fn has_succeeded(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || exit_code(pod) == Some(0)
}

fn volume_of<'a>(state: &'a State, claim: &str) -> Option<&'a str> {
    let claim = state.get(Kind::PersistentVolumeClaim, claim)?;
    claim.is_bound().then(|| claim.text("/spec/volumeName"))
}

/// Why the volume is gone or about to be.
fn danger(state: &State, name: &str) -> Option<&'static str> {
    let Some(volume) = state.get(Kind::PersistentVolume, name) else {
        return Some("was deleted");
    };
    if volume.is_terminating() {
        return Some("was terminating");
    }
    let is_kept = |claim: &Value| {
        volume.refers_to(claim)
            && !claim.is_terminating()
            && ["", name].contains(&claim.text("/spec/volumeName"))
    };
    let claim = state.get(
        Kind::PersistentVolumeClaim,
        volume.text("/spec/claimRef/name"),
    );
    let is_free = volume["status"]["phase"] == "Released" || !claim.is_some_and(is_kept);
    (is_free && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete")
        .then_some("had the reclaim policy Delete and no claim to keep it")
}
