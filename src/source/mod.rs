//! Where revisions come from.

mod access;
mod app;
mod credential;
pub mod dir;
pub mod git;

pub use access::{Access, Admit, Login};
pub use credential::{Credential, Keys};
