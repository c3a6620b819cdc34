//! What one observer expects of its objects, and those that a watch has given it reason to doubt.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::{inventory::look, prelude::*};

/// What matters in an object's metadata.
pub enum Aspect {
    /// Its `resourceVersion`.
    Version,
    /// Its [`look`] to this manager.
    Look(String),
}

impl Aspect {
    pub(super) fn of(&self, object: &Object) -> SmolStr {
        match self {
            Self::Version => object.resource_version().into(),
            Self::Look(manager) => look(object, manager),
        }
    }
}

pub struct Inbox {
    pub aspect: Aspect,
    /// That aspect of each object, or `None` for one that is absent. Its lock comes before the next.
    pub expected: Mutex<HashMap<Target, Option<SmolStr>>>,
    /// Each with the number of times that it has been suspected.
    pub suspects: Mutex<HashMap<Target, u64>>,
    pub bell: Notify,
    pub events: Sink,
}

impl Inbox {
    pub fn new(aspect: Aspect, events: Sink) -> Self {
        Self {
            aspect,
            expected: Mutex::default(),
            suspects: Mutex::default(),
            bell: Notify::new(),
            events,
        }
    }

    /// Suspects an object unless what is expected of it `holds`. What is expected of a suspect is about to give
    /// way to a read, which may be older than this word.
    pub fn compare(&self, target: &Target, holds: impl FnOnce(Option<&str>) -> bool) {
        if let Some(expected) = self.expected.lock().get(target)
            && (!holds(expected.as_deref()) || self.suspects.lock().contains_key(target))
        {
            self.suspect(target.clone());
        }
    }

    pub fn suspect(&self, target: Target) {
        *self.suspects.lock().entry(target).or_default() += 1;
        self.bell.notify_waiters();
    }
}
