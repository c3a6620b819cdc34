//! Moves a Service from one generation of pods to the next, so that at every moment it selects all
//! the ready pods that it served, and none that neither its old nor its new selector means.

mod cover;
mod forms;
mod pod_change;
mod ports;
mod remains;
mod route;
mod selector;
mod siblings;
mod span;
mod stand_in;
mod steps;

pub use cover::{COVERING, Cover, cover, covering};
pub use forms::{Bridge, Move, SELECTING, Subject, WAIVER, pod_selectors, selectors, selects_pods};
pub use pod_change::{IDENTITY, MARK, PodChange, WorkloadChange, changes_shape, pod_changes};
pub use remains::{Remains, probed, remains};
pub use route::{check_selector_stays, route};
pub use siblings::{Prerequisite, TrafficChange, TrafficChanges, changes};
pub use stand_in::{following, until_recreated};
pub use steps::{FORM, Form, ServiceStep, is_held_by, let_go, unmark};

#[cfg(test)]
mod tests;
