//! Where revisions come from.

mod credential;
pub mod dir;
pub mod git;

pub use credential::Credential;

/// A word that nobody can guess.
pub fn random_token() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the system has random bytes");
    hex::encode(bytes)
}
