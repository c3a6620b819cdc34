//! The kinds of finding. Programs read these names, so one is only ever added.

use serde::{Deserialize, Serialize};

/// `docs/troubleshooting.md` tells what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Reason {
    AdoptionChanges,
    Advice,
    ApprovalMissing,
    Approved,
    AwaitsOperator,
    BudgetExhausted,
    ChangedMeanwhile,
    ClaimCannotFollow,
    ClaimShared,
    ClaimsDeleted,
    ClaimsDiffer,
    ClaimsLost,
    ClusterBusy,
    ClusterUnreachable,
    ControllerAbsent,
    ControllersOverlap,
    Copying,
    CrdOutdated,
    CredentialRefused,
    Disruption,
    Drift,
    DuplicateObject,
    EvictionRefused,
    FetchFailed,
    FieldConflict,
    FieldLeft,
    Fight,
    FinalizerHolds,
    HandoverFailed,
    HookFailed,
    Ignored,
    Interrupted,
    InvalidAnnotation,
    InvalidChart,
    InvalidCredential,
    InvalidKubeconfig,
    InvalidManifest,
    InvalidProfile,
    InvalidReplacement,
    InvalidSettings,
    InvalidYaml,
    LeaderUnknown,
    LeaseHeld,
    LeftInCluster,
    LfsPointer,
    LimitExceeded,
    LocalFailure,
    MigrationOpen,
    MigrationUndone,
    MoveFailed,
    MoverRefused,
    NamespaceTerminating,
    NoChartVersion,
    NoManifests,
    NoSafeOrder,
    NotCaughtUp,
    NotDecrypted,
    NotImported,
    NotNotified,
    NotPropagated,
    NotVerified,
    OwnedByTool,
    PathEscapes,
    Paused,
    PeersUnavailable,
    PermissionMissing,
    PodsHeldBack,
    PodsLost,
    PortTaken,
    Preparation,
    Progressing,
    QuotaExceeded,
    RefNotFound,
    RenderFailed,
    RendererMissing,
    RestartLeftToYou,
    SelectorMissesPods,
    SelectorTakesStrangers,
    ServerDiffers,
    ServerRefused,
    ServerWarning,
    ServiceHeld,
    SharedObject,
    SignatureRefused,
    SnapshotFailed,
    SnapshotKept,
    SnapshotPending,
    StateCorrupt,
    StateLost,
    StateTooNew,
    StatusNotPosted,
    StorageLeftBehind,
    Superseded,
    SyncNotFound,
    SyncRunning,
    TenantLimit,
    Unhealthy,
    UnknownField,
    UnknownHost,
    UnknownKind,
    UnreadableFile,
    UnreadableObject,
    UnsupportedMark,
    UpdateForbidden,
    VolumeGrowing,
    VolumeKept,
    WindowClosed,
}

impl Reason {
    /// Whether it is that of a change which is held for a window or an approval, perhaps for days.
    pub fn is_hold(self) -> bool {
        matches!(self, Self::ApprovalMissing | Self::WindowClosed)
    }

    /// Whether it is that of a wait which fails its revision, and holds up no other rollout.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::MoveFailed | Self::SnapshotFailed)
    }

    /// Whether it is that of a gate which a database, its snapshot or its copy keeps closed.
    pub fn is_of_the_database(self) -> bool {
        matches!(
            self,
            Self::HandoverFailed
                | Self::LeaderUnknown
                | Self::MoveFailed
                | Self::NotCaughtUp
                | Self::SnapshotFailed
                | Self::SnapshotPending
        )
    }
}

#[test]
fn the_manual_explains_each_reason_and_no_other() {
    let manual = include_str!("../../docs/troubleshooting.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `"));
    let mut explained: Vec<_> = rows.map(|row| row.split('`').next()).collect();
    explained.sort_unstable();
    let schema = schemars::schema_for!(Reason).to_value();
    let names = schema["enum"].as_array().unwrap().iter();
    let mut reasons: Vec<_> = names.map(|name| name.as_str()).collect();
    reasons.sort_unstable();
    assert_eq!(explained, reasons);
}
