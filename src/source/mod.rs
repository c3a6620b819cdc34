//! Where revisions come from.

mod access;
mod app;
mod blocking;
mod credential;
pub mod dir;
pub mod git;
pub mod oci;
mod redirect;
mod tls;
mod upstream;
mod versions;

pub use access::{Access, Admit, Login};
pub use blocking::{off_the_runtime, unreadable};
pub use credential::{Credential, Keys};
pub use redirect::{MOST_REDIRECTS, Redirect};
pub use tls::{explain, tls_fault};
pub use upstream::{Upstream, Wanted};
pub use versions::Versions;

/// A word that nobody can guess.
pub fn random_token() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the system has random bytes");
    hex::encode(bytes)
}
