//! repot syncs manifests from Git to Kubernetes, and replaces a StatefulSet under its running pods
//! where Kubernetes forbids the update. The README describes the program.
//!
//! A module imports only from those listed above it. Those down to `admission` are pure.

mod model;

mod health;

mod ownership;

mod traffic;

mod rollout;

mod operators;

mod plan;

mod admission;

mod cluster;

mod state;

mod source;

mod observe;

mod render;

mod execute;

mod report;

mod engine;

mod sync;

mod http;

mod controller;

mod import;

mod guard;

mod mover;

mod cli;

#[cfg(test)]
mod simulation;

pub use cli::main;
