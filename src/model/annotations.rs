//! The `repot.dev/` annotations, with which Git chooses how an object may change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    fields::FieldSet,
    finding::{Finding, nearest},
    marks,
    next::Wait,
    object::Object,
};

pub const PREFIX: &str = "repot.dev/";
pub const PAUSED: &str = "repot.dev/paused";

/// Declares an annotation's values once, for parsing, printing and storing. The first is the default.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            #[default]
            #[serde(rename = $first_word)]
            $first,
            $(#[serde(rename = $word)] $variant),*
        }

        impl $name {
            pub const CHOICES: &[(&str, Self)] = &[($first_word, Self::$first) $(, ($word, Self::$variant))*];
        }
    };
}

choice! {
    /// What happens when Kubernetes forbids an update.
    Strategy { Block = "block", Ignore = "ignore", Orphan = "orphan", Recreate = "recreate" }
}
choice! {
    /// Which pods repot evicts after it has replaced their set.
    Restart { Needed = "needed", All = "all", Manual = "manual" }
}
choice! {
    /// How a change of claim templates reaches the existing claims.
    Volumes { Expand = "expand", Keep = "keep", Detach = "detach" }
}
choice! {
    /// Whether a Service's changes are ordered around a rollout.
    Services { Ordered = "ordered", Immediate = "immediate" }
}
choice! {
    /// What happens to a field that another manager owns.
    Conflicts { Force = "force", Yield = "yield", Fail = "fail" }
}

choice! {
    /// Whether a sync that prunes deletes the object once it has left Git.
    Prune { Disabled = "disabled", Enabled = "enabled" }
}

const SWITCH: &[(&str, bool)] = &[("true", true), ("false", false)];
const KEYS: [&str; 8] = [
    "strategy",
    "restart",
    "volumes",
    "services",
    "conflicts",
    "prune",
    "wave",
    "paused",
];

/// The choices that one object's annotations make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub strategy: Option<Strategy>,
    pub restart: Restart,
    pub volumes: Volumes,
    pub services: Services,
    pub conflicts: Conflicts,
    pub prune: Option<Prune>,
    pub wave: i32,
    pub paused: bool,
}

impl Options {
    /// Reads the annotations that are valid. `render` refuses a manifest with any other.
    pub fn of(object: &Object) -> Self {
        Self::default().read(object).0
    }

    /// Lays the annotations over these options, and gives the key and the fault of each that is not valid.
    pub fn read(self, object: &Object) -> (Self, Vec<(String, Finding)>) {
        let mut options = self;
        let mut faults = Vec::new();
        if marks::is_kept_by_helm(object) {
            options.prune = Some(Prune::Disabled);
        }
        for (key, value) in object.annotations() {
            if let Some(Err(fault)) = key
                .strip_prefix(PREFIX)
                .map(|name| options.set(name, &value))
            {
                faults.push((key, fault));
            }
        }
        (options, faults)
    }

    pub fn is_known(key: &str) -> bool {
        key.strip_prefix(PREFIX)
            .is_some_and(|name| KEYS.contains(&name))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Finding> {
        match name {
            "strategy" => self.strategy = Some(choose(name, value, Strategy::CHOICES)?),
            "restart" => self.restart = choose(name, value, Restart::CHOICES)?,
            "volumes" => self.volumes = choose(name, value, Volumes::CHOICES)?,
            "services" => self.services = choose(name, value, Services::CHOICES)?,
            "conflicts" => self.conflicts = choose(name, value, Conflicts::CHOICES)?,
            "prune" => self.prune = Some(choose(name, value, Prune::CHOICES)?),
            "wave" => {
                self.wave = value.parse().map_err(|_| {
                    Finding::new(format!("{PREFIX}wave is {value:?}"))
                        .remedy("use a whole number, such as \"-1\" or \"2\"")
                })?;
            }
            "paused" => self.paused = choose(name, value, SWITCH)?,
            _ => {
                let fault = Finding::new(format!("unknown annotation {PREFIX}{name}"));
                return Err(fault.remedy(suggest(name, &KEYS, PREFIX)));
            }
        }
        Ok(())
    }
}

/// The wait that `repot.dev/paused` imposes. It is read from the live object, but a pause that came
/// from Git ends when Git drops it.
pub fn pause(live: &Object, manifest: Option<&Object>, manager: &str) -> Option<Wait> {
    // Nothing checks what kubectl writes, and a near miss means the brake.
    let (options, faults) = Options::default().read(live);
    let is_meant = |key: &str| {
        key.strip_prefix(PREFIX)
            .and_then(|name| nearest(name, KEYS))
            == Some("paused")
    };
    let misspelt = faults.iter().map(|(key, _)| key.as_str());
    let mut brakes =
        (options.paused.then_some(PAUSED).into_iter()).chain(misspelt.filter(|key| is_meant(key)));
    let lifted = || {
        manifest.is_some_and(|manifest| !Options::of(manifest).paused)
            && FieldSet::applied_by(live, manager).holds(&["metadata", "annotations", PAUSED])
    };
    let key = brakes.next().filter(|_| !lifted())?;
    Some(Wait::new(live.id(), "paused").by_person(format!("remove its {key} annotation")))
}

fn choose<T: Copy>(name: &str, value: &str, choices: &[(&str, T)]) -> Result<T, Finding> {
    let chosen = choices
        .iter()
        .find(|(word, _)| *word == value)
        .map(|(_, choice)| *choice);
    chosen.ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Finding::new(format!("unknown value {value:?} of {PREFIX}{name}"))
            .remedy(suggest(value, &words, ""))
    })
}

fn suggest(word: &str, known: &[&str], prefix: &str) -> String {
    let all: Vec<_> = known.iter().map(|it| format!("{prefix}{it}")).collect();
    match nearest(word, known.iter().copied()) {
        Some(nearest) => format!("did you mean {prefix}{nearest}?"),
        None => format!("use one of {}", all.join(", ")),
    }
}
