//! What one replica has refused in the last seconds. Some operators try many times a second.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::model::{Finding, Owner};

/// How long a refusal is repeated without a new preflight.
const FRESH: Duration = Duration::from_secs(2);
const MEMORY: Duration = Duration::from_secs(6);

/// By all that they depend on.
#[derive(Default)]
pub struct Refusals(Mutex<HashMap<String, Remembered>>);

#[derive(Clone)]
pub struct Remembered {
    at: Instant,
    pub owner: Option<Owner>,
    pub finding: Finding,
}

impl Remembered {
    pub fn is_fresh(&self) -> bool {
        self.at.elapsed() < FRESH
    }
}

impl Refusals {
    pub fn get(&self, key: &str) -> Option<Remembered> {
        let known = self.0.lock().get(key).cloned();
        known.filter(|refusal| refusal.at.elapsed() < MEMORY)
    }

    pub fn insert(&self, key: String, owner: Option<Owner>, finding: &Finding) {
        let refusal = Remembered {
            at: Instant::now(),
            owner,
            finding: finding.clone(),
        };
        let mut refusals = self.0.lock();
        refusals.retain(|_, other| other.at.elapsed() < MEMORY);
        refusals.insert(key, refusal);
    }

    /// Remembers a refusal, and tells whether it is the first of a series.
    pub fn is_news(&self, key: &str, finding: &Finding) -> bool {
        let is_news = self.get(key).is_none();
        self.insert(key.to_owned(), None, finding);
        is_news
    }
}
