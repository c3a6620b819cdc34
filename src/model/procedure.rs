//! How a workload's pods are to be restarted: in what order, when, and after what.

use std::collections::BTreeMap;

use super::{
    annotations::PREFIX, prelude::*, selector_text, settings::is_dns_label, window::Windows,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Setting {
    LeaderSelector,
    LeaderCommand,
    HandoverCommand,
    ReadyCommand,
    CommandContainer,
    Window,
    Approval,
    SnapshotClass,
}

/// The settings that are set. It also keeps a value that is not valid, since nothing checks what
/// kubectl writes, and to ignore a misspelt window would restart pods at any time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Procedure {
    pub settings: BTreeMap<Setting, String>,
}

/// The settings of one annotated object, one rule or one profile.
pub type Layer<'a> = Vec<(Setting, &'a str)>;

/// Gives a struct one optional field for each setting, and `layer` to read them.
macro_rules! with_procedure {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($fields)*
            /// A label selector that the leading pods match, such as role=master.
            leader_selector: Option<String>,
            /// A shell command that exits 0 in a leader, and 1 in a follower.
            leader_command: Option<String>,
            /// A shell command that has a leader hand over.
            handover_command: Option<String>,
            /// A shell command that exits 0 once a pod has caught up.
            ready_command: Option<String>,
            /// The container in which the commands run.
            command_container: Option<String>,
            /// When pods may restart, such as "0 2 * * sat for 4h in Europe/Berlin".
            window: Option<String>,
            /// Either required or none.
            approval: Option<String>,
            /// The class of the snapshots that precede a migration.
            snapshot_class: Option<String>,
        }

        impl $name {
            pub fn layer(&self) -> $crate::model::procedure::Layer<'_> {
                let values = [
                    &self.leader_selector,
                    &self.leader_command,
                    &self.handover_command,
                    &self.ready_command,
                    &self.command_container,
                    &self.window,
                    &self.approval,
                    &self.snapshot_class,
                ];
                let pairs = $crate::model::Setting::ALL.into_iter().zip(values);
                pairs.filter_map(|(setting, value)| Some((setting, value.as_deref()?))).collect()
            }
        }
    };
}
pub(super) use with_procedure;

impl Setting {
    pub const ALL: [Self; 8] = [
        Self::LeaderSelector,
        Self::LeaderCommand,
        Self::HandoverCommand,
        Self::ReadyCommand,
        Self::CommandContainer,
        Self::Window,
        Self::Approval,
        Self::SnapshotClass,
    ];
    pub const COMMANDS: [Self; 3] = [
        Self::LeaderCommand,
        Self::HandoverCommand,
        Self::ReadyCommand,
    ];

    /// Its annotation without the prefix.
    pub fn name(self) -> &'static str {
        match self {
            Self::LeaderSelector => "leader-selector",
            Self::LeaderCommand => "leader-command",
            Self::HandoverCommand => "handover-command",
            Self::ReadyCommand => "ready-command",
            Self::CommandContainer => "command-container",
            Self::Window => "window",
            Self::Approval => "approval",
            Self::SnapshotClass => "snapshot-class",
        }
    }

    pub fn annotation(self) -> String {
        format!("{PREFIX}{}", self.name())
    }

    /// Its key in a rule and in a profile.
    pub fn key(self) -> String {
        match self.name().split_once('-') {
            Some((first, rest)) => format!("{first}{}{}", rest[..1].to_uppercase(), &rest[1..]),
            None => self.name().to_owned(),
        }
    }

    fn fault(self, value: &str) -> Option<Finding> {
        let remedy = match self {
            _ if value.is_empty() => return None,
            Self::LeaderSelector if selector_text::parse(value).is_none() => {
                "use a label selector, such as role=master or role in (master,primary)".to_owned()
            }
            Self::Window => value.parse::<Windows>().err()?,
            Self::Approval if !["required", "none"].contains(&value) => {
                "use required or none".to_owned()
            }
            Self::CommandContainer if !is_dns_label(value) => "name a container".to_owned(),
            Self::SnapshotClass if !value.split('.').all(is_dns_label) => {
                "name a VolumeSnapshotClass".to_owned()
            }
            _ => return None,
        };
        let cause = format!("the {} {value:?} is not valid", self.name());
        Some(Reason::InvalidAnnotation.finding(cause).remedy(remedy))
    }
}

/// The settings in an object's annotations.
pub fn layer(object: &Object) -> Layer<'_> {
    let value = |setting: Setting| Some((setting, object.annotation(&setting.annotation())?));
    Setting::ALL.into_iter().filter_map(value).collect()
}

/// What is wrong with a layer, whatever the others say.
pub fn faults(layer: &Layer) -> Vec<(Setting, Finding)> {
    let fault = |(setting, value): &(Setting, &str)| Some((*setting, setting.fault(value.trim())?));
    let mut faults: Vec<_> = layer.iter().filter_map(fault).collect();
    let own = Procedure::of(layer);
    if own.has(Setting::LeaderSelector) && own.has(Setting::LeaderCommand) {
        let cause = "it has both a leader-selector and a leader-command";
        let both = Reason::InvalidAnnotation.finding(cause).remedy("keep one");
        faults.push((Setting::LeaderCommand, both));
    }
    faults
}

impl Procedure {
    pub fn of(layer: &Layer) -> Self {
        Self::default().under(layer)
    }

    /// With a nearer layer over it. An empty value unsets, and one way to find the leader replaces the other.
    pub fn under(mut self, layer: &Layer) -> Self {
        let ways = [Setting::LeaderSelector, Setting::LeaderCommand];
        if layer.iter().any(|(setting, _)| ways.contains(setting)) {
            self.settings.retain(|setting, _| !ways.contains(setting));
        }
        for (setting, value) in layer {
            match (setting, value.trim()) {
                (_, "") | (Setting::Approval, "none") => self.settings.remove(setting),
                (_, value) => self.settings.insert(*setting, value.to_owned()),
            };
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }

    pub fn get(&self, setting: Setting) -> Option<&str> {
        self.settings.get(&setting).map(String::as_str)
    }

    pub fn has(&self, setting: Setting) -> bool {
        self.settings.contains_key(&setting)
    }

    pub fn has_leader(&self) -> bool {
        self.has(Setting::LeaderSelector) || self.has(Setting::LeaderCommand)
    }

    /// With the approval that `present` asks for, so that one change cannot both drop that and go unapproved.
    pub fn keeping_approval(mut self, present: &Self) -> Self {
        let approval = present.settings.get_key_value(&Setting::Approval);
        self.settings
            .extend(approval.map(|(setting, value)| (*setting, value.clone())));
        self
    }

    /// Whether a change may have to wait for a time or a person.
    pub fn needs_permit(&self) -> bool {
        self.has(Setting::Window) || self.has(Setting::Approval)
    }

    /// The part that runs in pods, with the container.
    pub fn commands(&self) -> Self {
        let mut part = self.clone();
        part.settings
            .retain(|setting, _| Setting::COMMANDS.contains(setting));
        let container = self.settings.get_key_value(&Setting::CommandContainer);
        let container = container.filter(|_| !part.is_empty());
        part.settings
            .extend(container.map(|(setting, name)| (*setting, name.clone())));
        part
    }

    /// The first thing that is wrong with all its layers together.
    pub fn fault(&self) -> Option<(Setting, Finding)> {
        let layer = self
            .settings
            .iter()
            .map(|(setting, value)| (*setting, &**value));
        let is_lone = self.has(Setting::HandoverCommand) && !self.has_leader();
        let lone = is_lone.then(|| {
            let cause = "it has a handover-command, and nothing tells which pod leads";
            let finding = Reason::InvalidAnnotation.finding(cause);
            let remedy = "add a leader-selector or a leader-command";
            (Setting::HandoverCommand, finding.remedy(remedy))
        });
        faults(&layer.collect()).into_iter().chain(lone).next()
    }
}

#[test]
fn a_nearer_layer_wins_and_can_unset() {
    use Setting::{Approval, LeaderCommand, LeaderSelector, Window};
    let rule = vec![(LeaderSelector, "a"), (Approval, "required"), (Window, "x")];
    let own = vec![(LeaderCommand, " lead\n"), (Approval, "none"), (Window, "")];
    let procedure = Procedure::of(&rule).under(&own);
    assert_eq!(
        procedure.settings,
        [(LeaderCommand, "lead".to_owned())].into()
    );
}
