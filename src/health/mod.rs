//! Whether a live object has become what its spec asks for.
//!
//! A check gives `None` for a healthy object, a [`Wait`] for one on its way, and a problem for one
//! that has failed for good.

mod kstatus;
pub mod pods;
pub mod rollout;

use crate::model::{
    finding::Finding,
    next::Wait,
    object::{Kind, Object},
    observed::{Observed, Reading},
};
pub use kstatus::has_status;
use rollout::Rollout;

pub fn check(seen: &Observed, live: &Object) -> Reading<Option<Wait>> {
    if live.is_terminating() {
        return Ok(Some(kstatus::terminating(live)));
    }
    if live.is(&Kind::STATEFUL_SET) {
        return Ok(Rollout::read(seen, live)?.wait());
    }
    kstatus::check(seen, live)
}

/// What a person should know about an object that passes as healthy.
pub fn notes(seen: &Observed, live: &Object) -> Reading<Vec<Finding>> {
    let notes = if live.is(&Kind::STATEFUL_SET) {
        Rollout::read(seen, live)?.notes()
    } else {
        kstatus::caveat(live).into_iter().collect()
    };
    Ok(notes.into_iter().map(|note| note.on(live.id())).collect())
}
