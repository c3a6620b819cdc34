//! How an object may change, from all the places that have a say in it.

use super::{
    Conflicts, FieldSet, Procedure, Profile, Prune, Restart, Rule, Services, Setting, Strategy,
    Volumes,
    annotations::{self, MOVED_FROM, PAUSED, PREFIX},
    finding::nearest,
    marks,
    prelude::*,
    procedure,
};

const SWITCH: &[(&str, bool)] = &[("true", true), ("false", false)];

const KEYS: [&str; 9] = [
    "strategy",
    "restart",
    "volumes",
    "services",
    "conflicts",
    "prune",
    "wave",
    "paused",
    "moved-from",
];

fn keys<'a>() -> impl Iterator<Item = &'a str> {
    KEYS.into_iter().chain(Setting::ALL.map(Setting::name))
}

/// The choices that hold for one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The strategy that an annotation or a rule names.
    pub chosen_strategy: Option<Strategy>,
    pub default_strategy: Strategy,
    pub restart: Restart,
    pub volumes: Volumes,
    pub services: Services,
    pub conflicts: Conflicts,
    pub prune: Option<Prune>,
    pub wave: i32,
    pub paused: bool,
    pub procedure: Procedure,
}

impl Policy {
    /// The nearest choice wins: the object's annotation, its owner's, a rule, the namespace's
    /// annotation, the profile, the default. Rules and Argo CD's wave go by what is in Git: the owner, if there is one.
    pub fn resolve(
        default_strategy: Strategy,
        rules: &[Rule],
        profile: Option<&Profile>,
        namespace: Option<&Object>,
        owner: Option<&Object>,
        object: &Object,
    ) -> Self {
        let annotate = |policy: Self, object: &Object| policy.read(object).0;
        let in_git = owner.unwrap_or(object);
        let default = Self {
            default_strategy,
            wave: marks::wave(in_git).unwrap_or_default(),
            procedure: Procedure::of(&profile.map(Profile::layer).unwrap_or_default()),
            ..Self::default()
        };
        let matching = rules.iter().filter(|rule| rule.matches(in_git));
        let by_rules = matching.fold(namespace.into_iter().fold(default, annotate), Self::follow);
        owner.into_iter().chain([object]).fold(by_rules, annotate)
    }

    fn follow(self, rule: &Rule) -> Self {
        Self {
            chosen_strategy: rule.strategy.or(self.chosen_strategy),
            restart: rule.restart.unwrap_or(self.restart),
            volumes: rule.volumes.unwrap_or(self.volumes),
            services: rule.services.unwrap_or(self.services),
            conflicts: rule.conflicts.unwrap_or(self.conflicts),
            prune: rule.prune.or(self.prune),
            wave: rule.wave.unwrap_or(self.wave),
            procedure: self.procedure.under(&rule.layer()),
            ..self
        }
    }

    pub fn strategy(&self) -> Strategy {
        self.chosen_strategy.unwrap_or(self.default_strategy)
    }

    pub fn with_strategy(&self, strategy: Strategy) -> Self {
        Self {
            chosen_strategy: Some(strategy),
            ..self.clone()
        }
    }

    /// Whether Kubernetes' own roll of a StatefulSet will not do.
    pub fn drives(&self) -> bool {
        let needs_gates =
            [Setting::ReadyCommand, Setting::Window].map(|setting| self.procedure.has(setting));
        self.restart == Restart::Manual
            || self.procedure.has_leader()
            || needs_gates.contains(&true)
    }

    /// Reads the annotations that are valid. `render` refuses a manifest with any other.
    pub fn of(object: &Object) -> Self {
        Self::default().read(object).0
    }

    /// Lays the annotations over these options, and gives the key and the fault of each that is not valid.
    pub fn read(self, object: &Object) -> (Self, Vec<(String, Finding)>) {
        let mut policy = self;
        let mut faults = Vec::new();
        if marks::is_kept_by_helm(object) {
            policy.prune = Some(Prune::Disabled);
        }
        for (key, value) in object.annotations() {
            if let Some(Err(fault)) = key
                .strip_prefix(PREFIX)
                .map(|name| policy.set(name, &value))
            {
                faults.push((key, fault));
            }
        }
        faults
            .extend(annotations::origin_fault(object).map(|fault| (MOVED_FROM.to_owned(), fault)));
        let layer = procedure::layer(object);
        let of_layer = procedure::faults(&layer).into_iter();
        faults.extend(of_layer.map(|(setting, fault)| (setting.annotation(), fault)));
        policy.procedure = policy.procedure.under(&layer);
        (policy, faults)
    }

    pub fn is_known(key: &str) -> bool {
        key.strip_prefix(PREFIX)
            .is_some_and(|name| keys().any(|key| key == name))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Finding> {
        match name {
            "strategy" => self.chosen_strategy = Some(choose(name, value, Strategy::CHOICES)?),
            "restart" => self.restart = choose(name, value, Restart::CHOICES)?,
            "volumes" => self.volumes = choose(name, value, Volumes::CHOICES)?,
            "services" => self.services = choose(name, value, Services::CHOICES)?,
            "conflicts" => self.conflicts = choose(name, value, Conflicts::CHOICES)?,
            "prune" => self.prune = Some(choose(name, value, Prune::CHOICES)?),
            "wave" => {
                self.wave = value.parse().map_err(|_| {
                    Reason::InvalidAnnotation
                        .finding(format!("{PREFIX}wave is {value:?}"))
                        .remedy("use a whole number, such as \"-1\" or \"2\"")
                })?;
            }
            "paused" => self.paused = choose(name, value, SWITCH)?,
            _ if keys().any(|key| key == name) => {}
            _ => {
                let fault =
                    Reason::InvalidAnnotation.finding(format!("unknown annotation {PREFIX}{name}"));
                return Err(fault.remedy(suggest(name, &keys().collect::<Vec<_>>(), PREFIX)));
            }
        }
        Ok(())
    }
}

/// The wait that `repot.dev/paused` imposes. It is read from the live object, but a pause that came
/// from Git ends when Git drops it.
pub fn pause(live: &Object, manifest: Option<&Object>, manager: &str) -> Option<Wait> {
    // Nothing checks what kubectl writes, and a near miss means the brake.
    let (policy, faults) = Policy::default().read(live);
    let is_meant = |key: &str| {
        key.strip_prefix(PREFIX)
            .and_then(|name| nearest(name, keys()))
            == Some("paused")
    };
    let misspelt = faults.iter().map(|(key, _)| key.as_str());
    let mut brakes =
        (policy.paused.then_some(PAUSED).into_iter()).chain(misspelt.filter(|key| is_meant(key)));
    let lifted = || {
        manifest.is_some_and(|manifest| !Policy::of(manifest).paused)
            && FieldSet::applied_by(live, manager).holds(&["metadata", "annotations", PAUSED])
    };
    let key = brakes.next().filter(|_| !lifted())?;
    let remedy = format!("remove its {key} annotation");
    Some(Wait::new(live.id(), "paused").by_person(Reason::Paused, remedy))
}

fn choose<T: Copy>(name: &str, value: &str, choices: &[(&str, T)]) -> Result<T, Finding> {
    let found = choices.iter().find(|(word, _)| *word == value);
    let chosen = found.map(|(_, choice)| *choice);
    chosen.ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Reason::InvalidAnnotation
            .finding(format!("unknown value {value:?} of {PREFIX}{name}"))
            .remedy(suggest(value, &words, ""))
    })
}

fn suggest(word: &str, known: &[&str], prefix: &str) -> String {
    let all: Vec<_> = known.iter().map(|name| format!("{prefix}{name}")).collect();
    match nearest(word, known.iter().copied()) {
        Some(nearest) => format!("did you mean {prefix}{nearest}?"),
        None => format!("use one of {}", all.join(", ")),
    }
}
