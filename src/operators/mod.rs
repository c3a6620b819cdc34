//! A custom resource, judged by the workloads that it owns. Under `orphan`, the changes that its
//! operator drops are migrated.

mod change;
mod edit;
pub mod inference;
mod lag;
mod losses;
mod migration;
mod owned;
mod patience;
mod procedure;
mod resource;
pub mod shelter;
mod survey;
pub mod verdict;

pub use lag::{Demand, other_disk};
pub use owned::Owned;
pub use resource::{Resource, remembered};
pub use survey::children;
