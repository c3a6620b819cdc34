//! Where revisions come from.

mod credential;
pub mod dir;
pub mod git;

pub use credential::Credential;
