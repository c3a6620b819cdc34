//! Who owns an object's fields: other managers, other tools, other syncs, and people.

pub mod adopt;
pub mod conflicts;
pub mod drift;
pub mod managers;
pub mod obstacles;
pub mod placeholders;
pub mod releases;
pub mod sharing;
pub mod strategy;
mod variables;
