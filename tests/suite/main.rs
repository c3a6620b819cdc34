//! Every test that runs the program. They share one control plane and one Gitea.

#![allow(
    clippy::unwrap_used,
    reason = "a helper of a test fails it by panicking"
)]

mod apply;
mod bad_input;
mod migration;
mod render;
mod support;
mod sync;
mod witness;
