//! The plain data that every other module speaks. Nothing here does I/O or reads a clock.

pub mod annotations;
mod command;
mod digest;
pub mod event;
mod expectation;
pub mod fidelity;
pub mod field_path;
pub mod fields;
pub mod finding;
pub mod guard;
pub mod health;
pub mod helm;
pub mod helm_records;
pub mod history;
pub mod inventory;
pub mod json;
pub mod kind;
pub mod labels;
pub mod manifest;
pub mod marks;
pub mod mover;
pub mod next;
pub mod object;
pub mod observed;
pub mod policy;
pub mod prediction;
pub mod procedure;
pub mod profile;
pub mod quantity;
mod reason;
pub mod refusal;
pub mod render;
pub mod resolved;
pub mod rules;
#[cfg(test)]
pub mod scene;
pub mod secret;
pub mod selector_text;
pub mod settings;
mod shaping;
pub mod task;
mod views;
pub mod window;
pub mod write;

pub use annotations::{Conflicts, Prune, Restart, Services, Strategy, Volumes};
pub use command::{Age, Command, End, Ran};
pub use digest::{Digest, Digester, Digesting, digest};
pub use event::{Change, Conclusion, Event, Migration, Outcome, Party, Relapse, Sink};
pub use expectation::{Certainty, Expectation, Place};
pub use fidelity::Gap;
pub use field_path::FieldPath;
pub use fields::FieldSet;
pub use finding::{Finding, Origin, list};
pub use guard::{Attempts, Capture, Notice, NoticeKind, Owner};
pub use health::{Health, JobRun, Phase};
pub use helm::{
    Chance, Helm, Hook, HookState, Hooks, PostRenderer, Release, Resolution, ValuesRef,
};
pub use history::{History, PodSample, RevisionRecord, Sample, StepRecord, Timeline};
pub use inventory::{
    Checkpoint, Entry, Inventory, Looks, Objects, OwnedWorkload, Pending, Seal, SetBefore,
};
pub use json::Json;
pub use kind::{Kind, ObjectId, Target};
pub use labels::{LabelPatch, Labels, Selector, SelectorExt};
pub use manifest::{Lines, Manifest, Packed, Written};
pub use marks::{Deletion, HookPhase, Role};
pub use mover::Mover;
pub use next::{Next, Wait};
pub use object::Object;
pub use observed::{
    Answer, Halt, Hints, Listing, Observed, Permission, Query, Reading, Scope, all,
};
pub use policy::Policy;
pub use prediction::Predictor;
pub use procedure::{Procedure, Setting};
pub use profile::Profile;
pub use quantity::Quantity;
pub use reason::Reason;
pub use refusal::{Cause, Refusal};
pub use render::{Render, Revision, SecretWords};
pub use resolved::{Availability, Resolved};
pub use rules::Rule;
pub use secret::{Mask, Squeezed};
pub use settings::{Settings, SyncId};
pub use shaping::{CREATED_NAMESPACE, DataKind, DataRef, Exclusion, Overlay, PostBuild, Shaping};
pub use task::{Effect, Task};
pub use views::{
    ATTRIBUTES, Claim, ClaimTemplate, FIXED_CLAIM_FIELDS, FORMER_NAME, OWN_STRATEGY, Pod,
    RETENTION, Replicas, Service, SetClaim, WORKLOADS, Workload, ordinal,
};
pub use write::{Action, Write};

/// The names that most files need.
pub mod prelude {

    pub use super::{
        Claim, Event, Finding, Halt, Json, Kind, Labels, Manifest, Next, Object, ObjectId,
        Observed, Origin, Pod, Reading, Reason, Refusal, Render, Revision, Selector, SelectorExt,
        Service, Settings, Sink, SyncId, Target, Task, Wait, Workload, Write, all, list,
    };
    pub use smol_str::SmolStr;
}
