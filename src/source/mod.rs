//! Where revisions come from.

mod credential;
pub mod git;

pub use credential::Credential;
