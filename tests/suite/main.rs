//! Every test that runs the program. They share one control plane and one Gitea.

#![allow(
    clippy::unwrap_used,
    reason = "a helper of a test fails it by panicking"
)]

mod apply;
mod bad_input;
mod crash;
mod interruption;
mod manual;
mod migration;
mod preflight;
mod real_node;
mod recreate;
mod render;
mod roll;
mod structure;
mod support;
mod sync;
mod traffic;
mod witness;
mod workloads;
mod writers;
