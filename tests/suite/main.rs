//! Every test that runs the program. They share one control plane and one Gitea.

#![allow(
    clippy::unwrap_used,
    reason = "a helper of a test fails it by panicking"
)]

mod adopt;
mod apply;
mod bad_input;
mod busy;
mod charts;
mod claims;
mod commands;
mod controller;
mod copies;
mod crash;
mod deploy;
mod drift;
mod failover;
mod fields;
mod folder;
mod forges;
mod git;
mod guard;
mod health;
mod in_use;
mod intent;
mod interruption;
mod kubeconfig;
mod leave;
mod limits;
mod load;
mod losses;
mod lost_state;
mod manual;
mod masking;
mod migration;
mod mutation;
mod node_ports;
mod operators;
mod overlap;
mod overlays;
mod pace;
mod plan;
mod preflight;
mod prune;
mod random;
mod real_node;
mod recreate;
mod reference;
mod refusals;
mod released;
mod remedies;
mod render;
mod rescue;
mod restarts;
mod roll;
mod runners;
mod selectors;
mod sharing;
mod shortcuts;
mod sources;
mod state;
mod storage;
mod structure;
mod support;
mod sync;
mod taken_along;
mod tenants;
mod traffic;
mod ui;
mod versions;
mod waves;
mod webhooks;
mod witness;
mod workloads;
mod writers;
