//! Format 1: every name that a sync or the guard stores, beside the field that holds its value.
//!
//! A text in quotes never changes. Stored digests are taken of these forms too, such as the label
//! on a Service that is moving, so neither does the order of the rows. A new row has a test after `|`.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{
    State, Version,
    tables::{choices, records},
};
use crate::{
    model::{
        Attempts, Capture, Certainty, Chance, Checkpoint, Digest, Entry, Expectation, FieldPath,
        Health, History, Hook, HookPhase, HookState, Inventory, JobRun, LabelPatch, Mover, Notice,
        NoticeKind, Objects, OwnedWorkload, Owner, Packed, Pending, Phase, Place, PodSample,
        Procedure, Release, Resolution, Restart, RevisionRecord, Sample, Seal, SetBefore, Setting,
        StepRecord, Timeline, Written, prelude::*,
    },
    rollout::{
        Snapshots,
        journal::{Journal, Member, PodWork, Swap, Terms},
        moves::{Goal, Moves},
        permit::Permit,
    },
    traffic::{Bridge, Cover, Move, Prerequisite},
};

#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
fn is_false(value: &bool) -> bool {
    !value
}

records! {
    State {
        "version" => version: Version,
        "inventory" => inventory: Inventory,
        "render" => render: Option<Render>,
        "source" => source: Option<String>,
        "reference" => reference: Option<String> | "Option::is_none",
        "isRewritten" => is_rewritten: bool,
        "isConcluded" => is_concluded: bool,
        "health" => health: Option<Health>,
        "journals" => journals: Vec<Journal>,
        "history" => history: History,
        "permits" => permits: Vec<Permit> | "Vec::is_empty",
        "defaults" => defaults: Option<String> | "Option::is_none",
        "checkpoint" => checkpoint: Option<Checkpoint> | "Option::is_none",
    };
    Checkpoint { "digest" => digest: String, "versions" => versions: Vec<(Target, SmolStr)>, "claims" => claims: Vec<(Target, SmolStr)>, };
    Health {
        "phase" => phase: Phase,
        "reason" => reason: String,
        "message" => message: String,
    } without finding;
    Origin { "file" => file: SmolStr, "line" => line: Option<usize>, };
    ObjectId {
        "group" => group: SmolStr,
        "kind" => kind: SmolStr,
        "namespace" => namespace: SmolStr,
        "name" => name: SmolStr,
    };

    Journal {
        "manager" => manager: String,
        "wave" => wave: i32,
        "members" => members: Vec<Member>,
        "services" => services: Vec<Move>,
        "covers" => covers: Vec<Cover>,
        "priors" => prerequisites: Vec<Prerequisite> | "Vec::is_empty",
        "hasBegun" => has_begun: bool,
        "undoing" => undoing: Option<String>,
    };
    Member {
        "target" => target: Target,
        "manifest" => manifest: Option<Workload>,
        "forces" => forces: bool,
        "swap" => swap: Option<Swap>,
        "inherits" => inherits: bool,
        "restart" => restart: Restart,
        "stalePods" => stale_pods: Vec<String>,
        "updatesClaims" => updates_claims: bool,
        "errand" => pod_work: Option<PodWork> | "Option::is_none",
        "terms" => terms: Terms | "Terms::is_empty",
        "moves" => moves: Option<Moves> | "Option::is_none",
    };
    Moves {
        "mover" => mover: Mover,
        "goals" => goals: BTreeMap<String, Goal>,
        "renames" => renames: Vec<(String, String)>,
    };
    Mover { "image" => image: Option<String>, "bandwidth" => bandwidth: Option<u64>, };
    Goal {
        "class" => class: Option<String>,
        "loweredTo" => lowered_to: Option<String>,
        "rigidClasses" => rigid_classes: BTreeSet<String>,
    };
    Terms {
        "procedure" => procedure: Procedure,
        "change" => change: String,
        "drives" => drives: Option<Value>,
        "permit" => permit: Option<Permit>,
        "holdsWrite" => holds_write: bool,
        "snapshots" => snapshots: Option<Snapshots>,
    };
    Procedure { "settings" => settings: BTreeMap<Setting, String>, };
    Permit {
        "object" => object: ObjectId,
        "window" => window: Option<String>,
        "needsApproval" => needs_approval: bool,
        "digest" => digest: String,
        "namespace" => namespace: String,
        "name" => name: String,
    };
    Snapshots { "class" => class: String, "names" => names: BTreeMap<String, String>, };
    Swap {
        "old" => old: Workload,
        "new" => new: Workload,
        "fields" => fields: Vec<String>,
        "relabel" => relabel: LabelPatch,
        "relabelsRevisions" => relabels_revisions: bool,
        "keepsPods" => keeps_pods: bool,
        "replicaSets" => replica_sets: Vec<Swap>,
        "stalePods" => stale_pods: Vec<String>,
    };
    Move {
        "uid" => uid: String,
        "old" => old: Value,
        "first" => first: Object,
        "bridge" => bridge: Option<Bridge>,
        "last" => last: Object,
    };
    Bridge {
        "from" => from: Labels,
        "to" => to: Labels,
        "kept" => kept: Labels,
        "is_crossed" => is_crossed: bool,
    };
    Cover {
        "old" => old: Value,
        "first" => first: Object,
        "is_late" => is_late: bool,
        "last" => last: Object,
    };
    Prerequisite {
        "last" => last: Object,
        "sibling" => sibling: Option<(ObjectId, Vec<Value>)>,
        "isVital" => is_vital: bool,
    };

    Inventory { "objects" => objects: Objects, "hooks" => hooks: BTreeMap<String, HookState>, };
    Entry {
        "target" => target: Target,
        "seal" => seal: Option<Seal> | "Option::is_none",
        "manifest" => manifest: Option<Digest>,
        "previous" => previous: Option<Digest> | "Option::is_none",
        "pending" => pending: Option<Box<Pending>> | "Option::is_none",
        "members" => members: Vec<OwnedWorkload> | "Vec::is_empty",
        "run" => run: Option<JobRun> | "Option::is_none",
    };
    Seal { "uid" => uid: SmolStr, "desired" => desired: Digest, "owned" => owned: Option<Digest>, };
    Pending {
        "since" => since: i64,
        "workloads" => workloads: BTreeMap<String, i64>,
        "sets" => sets: BTreeMap<String, SetBefore> | "BTreeMap::is_empty",
        "sheltered" => sheltered: Vec<Target> | "Vec::is_empty",
        "immutable" => immutable: BTreeMap<String, String> | "BTreeMap::is_empty",
        "lowersCount" => lowers_count: bool | "is_false",
        "dispensable" => dispensable: BTreeSet<String> | "BTreeSet::is_empty",
        "retired" => retired: Vec<OwnedWorkload> | "Vec::is_empty",
        "expectations" => expectations: Vec<Expectation> | "Vec::is_empty",
        "isForeseen" => is_foreseen: bool | "is_false",
        "reported" => reported: Option<i64> | "Option::is_none",
        "replaced" => replaced: BTreeMap<String, String> | "BTreeMap::is_empty",
    };
    Expectation {
        "from" => from: FieldPath,
        "places" => places: Vec<Place>,
        "certainty" => certainty: Certainty,
        "isLowered" => is_lowered: bool,
        "sparesClaims" => spares_claims: bool,
        "needsTemplate" => needs_template: bool,
        "removed" => removed: Option<Digest> | "Option::is_none",
    };
    Place { "set" => set: String, "to" => to: FieldPath, "isJudged" => is_judged: bool, };
    FieldPath { "steps" => steps: Vec<String>, };
    SetBefore {
        "uid" => uid: String,
        "generation" => generation: i64,
        "ordinals" => ordinals: Range<i64>,
        "pods" => pods: BTreeSet<String>,
        "revision" => revision: Option<(String, String)>,
        "hasLostPods" => has_lost_pods: bool,
        "sizes" => sizes: BTreeMap<String, String> | "BTreeMap::is_empty",
    };
    OwnedWorkload {
        "target" => target: Target,
        "uid" => uid: String,
        "volumes" => volumes: BTreeMap<String, String>,
        "isOwned" => is_owned: bool,
    };

    Render {
        "revision" => revision: Revision,
        "subject" => subject: Option<String>,
        "namespace" => namespace: String,
        "manifests" => manifests: Vec<Arc<Packed>>,
        "releases" => releases: Vec<Release> | "Vec::is_empty",
        "hooks" => hooks: Vec<Hook> | "Vec::is_empty",
    };
    Packed {
        "object" => object: Written,
        "origin" => origin: Origin,
        "notes" => notes: Vec<String> | "Vec::is_empty",
        "secrets" => secrets: Vec<String> | "Vec::is_empty",
    };
    Manifest {
        "object" => object: Object,
        "origin" => origin: Origin,
        "notes" => notes: Vec<String> | "Vec::is_empty",
        "secrets" => secrets: Vec<String> | "Vec::is_empty",
    } without written;
    Release {
        "name" => name: String,
        "input" => input: String,
        "output" => output: String,
        "isUpgrade" => is_upgrade: bool,
        "revision" => revision: Option<u64> | "Option::is_none",
        "charts" => charts: Vec<Resolution> | "Vec::is_empty",
        "members" => members: Vec<ObjectId>,
        "hooks" => hooks: Vec<Hook>,
        "chance" => chance: Chance | "Chance::is_empty",
    };
    Resolution {
        "name" => name: String,
        "repo" => repo: String,
        "range" => range: String,
        "version" => version: String,
    };
    Chance {
        "patterns" => patterns: BTreeMap<String, Vec<String>>,
        "proofs" => proofs: BTreeSet<String>,
    };
    StoredHook {
        "key" => key: String,
        "runsFirst" => runs_first: bool,
        "awaitsHealth" => awaits_health: bool | "is_false",
        "phase" => phase: Option<HookPhase> | "Option::is_none",
        "manifest" => manifest: Manifest,
    };

    History {
        "revisions" => revisions: Vec<RevisionRecord>,
        "timelines" => timelines: Vec<Timeline>,
    };
    RevisionRecord {
        "revision" => revision: String,
        "subject" => subject: Option<String>,
        "accepted" => accepted: i64,
        "health" => health: Option<Health>,
        "approvals" => approvals: Vec<String> | "Vec::is_empty",
    };
    Timeline {
        "revision" => revision: Option<String> | "Option::is_none",
        "workloads" => workloads: Vec<String>,
        "steps" => steps: Vec<StepRecord>,
        "samples" => samples: Vec<Sample>,
        "ended" => ended: Option<i64>,
        "undone" => undone: bool,
        "wait" => wait: Option<String> | "Option::is_none",
    };
    StepRecord { "object" => object: String, "words" => words: String, "done" => done: Option<i64>, };
    Sample {
        "at" => at: i64,
        "pods" => pods: BTreeMap<String, PodSample>,
        "claims" => claims: BTreeMap<String, String>,
        "endpoints" => endpoints: BTreeMap<String, usize>,
        "moves" => moves: BTreeMap<String, String> | "BTreeMap::is_empty",
    };
    PodSample { "id" => id: String, "ready" => ready: bool, "leads" => leads: bool | "is_false", };

    Capture {
        "set" => set: Object,
        "replicas" => replicas: i64,
        "operator" => operator: Option<String> | "Option::is_none",
    };
    Notice {
        "state" => kind: NoticeKind,
        "object" => object: Target,
        "uid" => uid: String,
        "owner" => owner: Option<Owner>,
        "message" => message: String,
        "details" => details: Vec<String>,
        "remedy" => remedy: Option<String>,
        "reason" => reason: Option<Reason> | "Option::is_none",
        "attempts" => attempts: Option<Attempts> | "Option::is_none",
    };
    Attempts { "user" => user: String, "first" => first: i64, "last" => last: i64, };
    Owner { "uid" => uid: String, "generation" => generation: i64, };
}

choices! {
    Phase { "Ready" => Ready, "Reconciling" => Reconciling, "Stalled" => Stalled, "Paused" => Paused, };
    Certainty {
        "unique" => Unique,
        "unwritable" => Unwritable,
        "newDisk" => NewDisk,
        "ambiguous" => Ambiguous,
    };
    PodWork { "mend" => Mend, "restart" => Restart, };
    Setting {
        "leaderSelector" => LeaderSelector,
        "leaderCommand" => LeaderCommand,
        "handoverCommand" => HandoverCommand,
        "readyCommand" => ReadyCommand,
        "commandContainer" => CommandContainer,
        "window" => Window,
        "approval" => Approval,
        "snapshotClass" => SnapshotClass,
    };
    JobRun {
        "running" => Running,
        "missed" => Missed(since: i64),
        "succeeded" => Succeeded,
        "failed" => Failed(why: String),
    };
    Revision { "commit" => Commit(id: String), "content" => Content(id: String), };
    HookState { "Cleared" => Cleared, "Started" => Started, "Done" => Done, "Failed" => Failed, };
    HookPhase { "Before" => Before, "Amid" => Amid, "After" => After, "Healthy" => Healthy, "Failed" => Failed, };
    NoticeKind { "Refused" => Refused, "Blocked" => Blocked, "Migrating" => Migrating, "Held" => Held, };
}

/// The two flags tell three of the phases, and `phase` any other.
struct StoredHook {
    key: String,
    runs_first: bool,
    awaits_health: bool,
    phase: Option<HookPhase>,
    manifest: Manifest,
}

impl Serialize for Hook {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = StoredHook {
            key: self.key.clone(),
            runs_first: self.phase == HookPhase::Before,
            awaits_health: self.phase == HookPhase::Healthy,
            phase: matches!(self.phase, HookPhase::Amid | HookPhase::Failed).then_some(self.phase),
            manifest: self.manifest.clone(),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let stored = StoredHook::deserialize(source)?;
        let flagged = match (stored.runs_first, stored.awaits_health) {
            (true, _) => HookPhase::Before,
            (false, false) => HookPhase::After,
            (false, true) => HookPhase::Healthy,
        };
        Ok(Self {
            key: stored.key,
            phase: stored.phase.unwrap_or(flagged),
            manifest: stored.manifest,
        })
    }
}
