//! repot syncs manifests from Git to Kubernetes, and replaces a StatefulSet under its running pods
//! where Kubernetes forbids the update. The README describes the program.
//!
//! A module imports only from those listed above it. The first five are pure.

mod model;

mod health;

mod traffic;

mod migrate;

mod plan;

mod cluster;

mod state;

mod source;

mod observe;

mod render;

mod execute;

mod report;

mod engine;

mod follow;

mod http;

mod controller;

mod guard;

mod cli;

pub use cli::main;
