//! The annotations and labels by which Argo CD, Flux, Helm, Kustomize and kpt steer an apply.
//!
//! Each is followed, is known to change nothing, or blocks the revision by name. Flux reads its
//! own as labels too, and their values in any letter case.

use std::fmt;

use super::{finding::nearest, prelude::*};

const ARGO: &str = "argocd.argoproj.io/";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
pub const FLUX: &str = "kustomize.toolkit.fluxcd.io/";
/// Stands for the part of a hook's name that each run makes anew. No server accepts it.
pub const ANY: char = '*';

/// Every annotation that Argo CD reads on a deployed object, or writes there.
const ARGO_KEYS: [&str; 16] = [
    "client-side-apply-migration-manager",
    "compare-options",
    "hook",
    "hook-delete-policy",
    "ignore-default-links",
    "ignore-healthcheck",
    "ignore-resource-updates",
    "ignore-restart-policy",
    "installation-id",
    "instance",
    "managed-by",
    "manifest-generate-paths",
    "skip-reconcile",
    "sync-options",
    "sync-wave",
    "tracking-id",
];
/// The sync options, with their values. The last four count only on an Application.
const ARGO_OPTIONS: [(&str, &[&str]); 14] = [
    ("Prune", &["true", "false", "confirm"]),
    ("Delete", &["true", "false", "confirm"]),
    ("Replace", SWITCH),
    ("Force", SWITCH),
    ("PruneLast", SWITCH),
    ("Validate", SWITCH),
    ("SkipDryRunOnMissingResource", SWITCH),
    ("ServerSideApply", SWITCH),
    ("ClientSideApplyMigration", SWITCH),
    ("ApplyOutOfSyncOnly", SWITCH),
    ("CreateNamespace", SWITCH),
    ("FailOnSharedResource", SWITCH),
    ("RespectIgnoreDifferences", SWITCH),
    (
        "PrunePropagationPolicy",
        &["foreground", "background", "orphan"],
    ),
];
const SWITCH: &[&str] = &["true", "false"];
/// Flux's keys, with their values. Those without any only record where the object came from.
const FLUX_KEYS: [(&str, &[&str]); 9] = [
    ("ssa", &["Override", "Merge", "IfNotPresent", "Ignore"]),
    ("prune", ABLED),
    ("force", ABLED),
    ("reconcile", ABLED),
    ("substitute", ABLED),
    ("decrypt", ABLED),
    ("name", &[]),
    ("namespace", &[]),
    ("checksum", &[]),
];
const ABLED: &[&str] = &["enabled", "disabled"];
/// The annotations that repot has nothing for, each with what to do instead.
const UNFOLLOWED: [(&str, &str); 4] = [
    (
        "config.kubernetes.io/depends-on",
        "remove it, and order the objects with repot.dev/wave",
    ),
    (
        "config.kubernetes.io/apply-time-mutation",
        "remove it, and write the values into the manifest",
    ),
    ("fluxcd.io/ignore", AS_FLUX_2),
    ("flux.weave.works/ignore", AS_FLUX_2),
];
const AS_FLUX_2: &str = "remove it, or replace it with kustomize.toolkit.fluxcd.io/ssa: Ignore";

/// One annotation or label of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// `annotations` or `labels`.
    pub field: &'static str,
    pub key: String,
    /// Of a list, the word that counts.
    value: String,
}

impl Mark {
    pub fn path(&self) -> String {
        format!("metadata.{}[{}]", self.field, self.key)
    }

    fn is(&self, value: &str) -> bool {
        self.value.eq_ignore_ascii_case(value)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.value)
    }
}

/// What a manifest is to its sync.
#[derive(Debug, PartialEq, Eq)]
pub enum Role {
    Object,
    /// It is run, and no part of the inventory.
    Hook,
    /// It is neither applied nor pruned, because of this mark.
    Omitted(Mark),
}

impl Role {
    pub fn of(object: &Object) -> Self {
        if object
            .shelved_text()
            .is_some_and(|json| !Self::may_differ(&json))
        {
            return Self::Object;
        }
        if let Some(mark) = withheld(object) {
            return Self::Omitted(mark);
        }
        if !phases(object).is_empty() {
            // Whatever lasts may hold data or serve requests, and only an object is checked for that.
            return if ends(object) {
                Self::Hook
            } else {
                Self::Object
            };
        }
        let hook = annotation(object, HOOK).or_else(|| annotation(object, ARGO_HOOK));
        // Helm 2 put `crd-install` on ordinary CRDs.
        hook.filter(|hook| !hook.is("crd-install"))
            .map_or(Self::Object, Self::Omitted)
    }

    /// Whether a manifest with this text can be anything but an object.
    pub fn may_differ(json: &str) -> bool {
        json.contains("/hook\"") || json.contains(FLUX)
    }
}

/// Whether it is there for one run.
fn ends(object: &Object) -> bool {
    let is_endless = object.is(&Kind::POD)
        && !matches!(
            object["spec"]["restartPolicy"].text(),
            "Never" | "OnFailure"
        );
    (is_run(object) && !is_endless) || is_generated(object)
}

fn annotation(object: &Object, key: &str) -> Option<Mark> {
    Some(Mark {
        field: "annotations",
        value: object.annotation(key)?.trim().to_owned(),
        key: key.to_owned(),
    })
}

/// Each word of an annotation that holds a list.
fn words(object: &Object, key: &str) -> Vec<Mark> {
    let list = object.annotation(key).unwrap_or_default().split(',');
    list.map(str::trim)
        .filter(|word| !word.is_empty())
        .map(|word| Mark {
            field: "annotations",
            key: key.to_owned(),
            value: word.to_owned(),
        })
        .collect()
}

fn word(object: &Object, key: &str, wanted: &[&str]) -> Option<Mark> {
    let mut words = words(object, key).into_iter();
    words.find(|word| wanted.iter().any(|wanted| word.is(wanted)))
}

fn annotations_and_labels(object: &Object, key: &str) -> impl Iterator<Item = Mark> + use<> {
    let label = object["metadata"]["labels"][key]
        .as_str()
        .map(|value| Mark {
            field: "labels",
            key: key.to_owned(),
            value: value.to_owned(),
        });
    let marks = annotation(object, key).into_iter().chain(label);
    marks.filter(|mark| !mark.value.is_empty())
}

pub fn flux(object: &Object, name: &str, value: &str) -> Option<Mark> {
    annotations_and_labels(object, &format!("{FLUX}{name}")).find(|mark| mark.is(value))
}

/// Whether it is meant for the tools on the user's side, and for no cluster.
pub fn is_local(object: &Object) -> bool {
    let value = object.annotation("config.kubernetes.io/local-config");
    value.is_some_and(|value| value != "false")
}

/// What keeps the object from being written or deleted, in Git or in the cluster.
pub fn ignored(object: &Object) -> Option<Mark> {
    flux(object, "reconcile", "disabled").or_else(|| flux(object, "ssa", "Ignore"))
}

/// What keeps a manifest from being applied, even as a chart's hook.
pub fn withheld(object: &Object) -> Option<Mark> {
    let never = ["Skip", "SyncFail", "PreDelete", "PostDelete"];
    let runs = word(object, ARGO_HOOK, &["PreSync", "Sync", "PostSync"]).is_some()
        || (word(object, ARGO_HOOK, &["SyncFail"]).is_some() && ends(object));
    ignored(object).or_else(|| word(object, ARGO_HOOK, &never).filter(|_| !runs))
}

/// What lets others' changes stand for as long as the manifest stays the same.
pub fn tolerates_drift(object: &Object) -> Option<Mark> {
    annotations_and_labels(object, "helm.toolkit.fluxcd.io/driftDetection")
        .find(|mark| mark.is("disabled"))
}

/// What keeps a live object from being pruned. Nothing checks what kubectl writes, so any value
/// but the one that allows it counts.
pub fn protections(live: &Object) -> Vec<Mark> {
    let is_about_pruning = |option: &Mark| option.value.to_lowercase().starts_with("prune=");
    let argo = words(live, SYNC_OPTIONS)
        .into_iter()
        .filter(|option| is_about_pruning(option) && !option.is("Prune=true"));
    let flux = annotations_and_labels(live, &format!("{FLUX}prune"));
    argo.chain(flux.filter(|mark| !mark.is("enabled")))
        .chain(ignored(live))
        .chain(word(live, "cli-utils.sigs.k8s.io/on-remove", &["keep"]))
        .chain(word(
            live,
            "client.lifecycle.config.k8s.io/deletion",
            &["detach"],
        ))
        .collect()
}

pub fn is_kept_by_helm(object: &Object) -> bool {
    word(object, "helm.sh/resource-policy", &["keep"]).is_some()
}

pub fn wave(object: &Object) -> Option<i32> {
    object.annotation(SYNC_WAVE)?.trim().parse().ok()
}

pub fn unchecked_health(object: &Object) -> Option<Mark> {
    word(object, "argocd.argoproj.io/ignore-healthcheck", &["true"])
}

/// What has Argo CD overwrite the object, or delete it and create it anew.
pub fn replacing(object: &Object) -> Option<Mark> {
    // A CRD has these for its size, which a server-side apply does not mind.
    word(object, SYNC_OPTIONS, &["Replace=true", "Force=true"]).filter(|_| !object.is(&Kind::CRD))
}

pub fn is_marked_as_hook(object: &Object) -> bool {
    [HOOK, ARGO_HOOK]
        .iter()
        .any(|key| object.annotation(key).is_some())
}

pub fn has_helm_event(object: &Object, event: &str) -> bool {
    word(object, HOOK, &[event]).is_some()
}

/// Whether it is of a kind that runs to an end, and tells how that went.
pub fn is_run(object: &Object) -> bool {
    matches!(
        object.group_kind(),
        ("batch", "Job")
            | ("", "Pod")
            | ("argoproj.io", "Workflow")
            | ("tekton.dev", "PipelineRun" | "TaskRun")
    )
}

/// Whether a hook's manifest has `generateName` in place of a name.
pub fn is_generated(hook: &Object) -> bool {
    hook.name().contains(ANY) && hook["metadata"]["generateName"].is_string()
}

pub fn weight(hook: &Object) -> i64 {
    let weight = hook.annotation("helm.sh/hook-weight").unwrap_or_default();
    weight.trim().parse().unwrap_or_default()
}

/// Its place among the hooks, as Argo CD reads it.
pub fn rank(hook: &Object) -> i64 {
    wave(hook).map_or_else(|| weight(hook), i64::from)
}

/// When a hook outside a chart runs. Argo CD's annotation wins over Helm's.
pub fn phases(object: &Object) -> Vec<HookPhase> {
    let of = |key, events: &[(&[&str], HookPhase)]| -> Vec<_> {
        let due = events
            .iter()
            .filter(|(names, _)| word(object, key, names).is_some());
        due.map(|(_, phase)| *phase).collect()
    };
    let argo = of(
        ARGO_HOOK,
        &[
            (&["PreSync"], HookPhase::Before),
            (&["Sync"], HookPhase::Amid),
            (&["PostSync"], HookPhase::Healthy),
            (&["SyncFail"], HookPhase::Failed),
        ],
    );
    if !argo.is_empty() {
        return argo;
    }
    of(
        HOOK,
        &[
            (&["pre-install", "pre-upgrade"], HookPhase::Before),
            (&["post-install", "post-upgrade"], HookPhase::After),
        ],
    )
}

/// Whether a hook outside a chart is for the install alone.
pub fn runs_once(object: &Object) -> bool {
    word(
        object,
        ARGO_HOOK,
        &["PreSync", "Sync", "PostSync", "SyncFail"],
    )
    .is_none()
        && word(object, HOOK, &["pre-upgrade", "post-upgrade"]).is_none()
}

/// The moments at which a hook is deleted.
pub struct Deletion {
    pub before_creation: bool,
    pub after_success: bool,
    /// Helm's `hook-failed` does not count: most charts have it, and the log would go unread.
    pub after_failure: bool,
}

impl Deletion {
    pub fn of(hook: &Object) -> Self {
        let mut policies = words(hook, "helm.sh/hook-delete-policy");
        policies.extend(words(hook, "argocd.argoproj.io/hook-delete-policy"));
        let has = |helm, argo| policies.iter().any(|mark| mark.is(helm) || mark.is(argo));
        Self {
            before_creation: policies.is_empty()
                || has("before-hook-creation", "BeforeHookCreation"),
            after_success: has("hook-succeeded", "HookSucceeded"),
            after_failure: policies.iter().any(|mark| mark.is("HookFailed")),
        }
    }
}

/// The marks of a manifest that repot cannot follow, whatever the sync's rules say.
pub fn faults(object: &Object) -> Vec<(Mark, Finding)> {
    let unfollowed = UNFOLLOWED
        .iter()
        .filter_map(|(key, remedy)| Some((annotation(object, key)?, *remedy)))
        .filter(|(mark, _)| !mark.is("false"))
        .chain(flux(object, "decrypt", "disabled").map(|mark| {
            let remedy = "remove it; repot decrypts whatever SOPS has encrypted";
            (mark, remedy)
        }));
    let unfollowed = unfollowed.map(|(mark, remedy)| {
        let fault = Reason::UnsupportedMark.finding(format!("repot does not follow {}", mark.key));
        (mark, fault.remedy(remedy))
    });
    let wave = annotation(object, SYNC_WAVE)
        .filter(|mark| !mark.value.is_empty() && wave(object).is_none())
        .map(|mark| {
            let fault =
                Reason::InvalidAnnotation.finding(format!("{SYNC_WAVE} is {:?}", mark.value));
            let remedy = "use a whole number, such as \"-1\" or \"2\"";
            (mark, fault.remedy(remedy))
        });
    let faults = unfollowed.chain(wave).chain(unknown_keys(object));
    faults.chain(unknown_values(object)).collect()
}

/// A later version of the tool may give such a key a meaning.
fn unknown_keys(object: &Object) -> Vec<(Mark, Finding)> {
    let flux_keys = FLUX_KEYS.map(|(name, _)| name);
    // On an Application and its like, the annotations speak to Argo CD itself.
    let is_argos = object.group_kind().0 == "argoproj.io";
    let fault = |key: &String| {
        let (prefix, known) = match () {
            () if key.starts_with(FLUX) => (FLUX, &flux_keys[..]),
            () if !is_argos => (ARGO, &ARGO_KEYS[..]),
            () => return None,
        };
        let name = key
            .strip_prefix(prefix)
            .filter(|name| !known.contains(name))?;
        let fault = Reason::UnsupportedMark.finding(format!("repot does not follow {key}"));
        let remedy = remove_or(nearest(name, known.iter().copied()), prefix);
        Some((annotation(object, key)?, fault.remedy(remedy)))
    };
    object.annotations().keys().filter_map(fault).collect()
}

fn unknown_values(object: &Object) -> Vec<(Mark, Finding)> {
    let fault = |mark: Mark, known: &[&str]| {
        known.iter().all(|value| !mark.is(value)).then(|| {
            let remedy = remove_or(nearest(&mark.value, known.iter().copied()), "");
            let fault = Reason::UnsupportedMark.finding(format!("repot does not follow {mark}"));
            (mark, fault.remedy(remedy))
        })
    };
    let mut faults = Vec::new();
    for (name, values) in FLUX_KEYS.iter().filter(|(_, values)| !values.is_empty()) {
        let marks = annotations_and_labels(object, &format!("{FLUX}{name}"));
        faults.extend(marks.filter_map(|mark| fault(mark, values)));
    }
    for option in words(object, SYNC_OPTIONS) {
        let known: Vec<_> = ARGO_OPTIONS
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| format!("{name}={value}")))
            .collect();
        let known: Vec<_> = known.iter().map(String::as_str).collect();
        faults.extend(fault(option, &known));
    }
    faults
}

fn remove_or(nearest: Option<&str>, prefix: &str) -> String {
    nearest.map_or_else(
        || "remove it".to_owned(),
        |nearest| format!("remove it, or did you mean {prefix}{nearest}?"),
    )
}

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookPhase {
    Before,
    /// With the objects of its wave.
    Amid,
    /// Once all is applied.
    After,
    /// Once all is healthy.
    Healthy,
    /// When a revision has failed after its validation.
    Failed,
}

pub const HOOK: &str = "helm.sh/hook";
