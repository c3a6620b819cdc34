//! The `repot.dev/` annotations, with which Git chooses how an object may change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{prelude::*, settings::is_dns_label};

pub const PREFIX: &str = "repot.dev/";
pub const PAUSED: &str = "repot.dev/paused";
pub const MOVED_FROM: &str = "repot.dev/moved-from";

/// The workload whose data this one takes over, if it names one that can have any.
pub fn moved_from(object: &Object) -> Option<Target> {
    let text = object.annotation(MOVED_FROM)?.trim();
    let (kind, name) = text
        .split_once('/')
        .unwrap_or((object.group_kind().1, text));
    let mut kinds = [Kind::STATEFUL_SET, Kind::DEPLOYMENT].into_iter();
    let kind = kinds.find(|known| known.name.eq_ignore_ascii_case(kind))?;
    let target = kind.at(object.namespace(), name);
    let has_a_set = match object.group_kind() {
        ("apps", "StatefulSet") => true,
        ("apps", "Deployment") => kind == Kind::STATEFUL_SET,
        _ => false,
    };
    (has_a_set && name.split('.').all(is_dns_label) && target != object.target()).then_some(target)
}

pub fn origin_fault(object: &Object) -> Option<Finding> {
    let text = object.annotation(MOVED_FROM)?;
    let cause =
        format!("{MOVED_FROM} is {text:?}, which names no workload that this one can follow");
    let remedy = "on a StatefulSet, give the NAME of another or Deployment/NAME; on a Deployment, StatefulSet/NAME; a rule's movedFrom reaches one object of a chart";
    let fault = Reason::InvalidAnnotation.finding(cause).remedy(remedy);
    moved_from(object).is_none().then_some(fault)
}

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
    /// Which pods repot evicts.
    Restart { Needed = "needed", All = "all", Manual = "manual", Auto = "auto" }
}
choice! {
    /// How a change of claim templates reaches the existing claims.
    Volumes { Expand = "expand", Keep = "keep", Detach = "detach", Move = "move" }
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
