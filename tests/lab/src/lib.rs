//! A real Kubernetes control plane and a real Gitea on loopback, with a simulated node.
//!
//! The API blocks, so it must not be called from async code. Functions that start something
//! return an error; the helpers that tests call panic. No process or folder outlives its owner,
//! however the owner ends.

#![allow(
    clippy::missing_errors_doc,
    clippy::missing_panics_doc,
    clippy::must_use_candidate
)]

mod api;
mod audit;
mod browser;
mod control_plane;
mod credentials;
mod feed;
mod gitea;
mod lab;
mod namespace;
mod node;
mod object;
mod operator;
mod process;
mod programs;
mod proxy;
mod real_node;
mod wait;
mod witness;

pub use audit::Request;
pub use browser::browse;
pub use gitea::{Gitea, PgpKey, Repository, SshKey, Status, Tap};
pub use lab::Lab;
pub use namespace::Namespace;
pub use node::{Exec, Reply, Run};
pub use operator::{Behaviour, OnImmutable, Operator, Report, Ways};
pub use process::Port;
pub use programs::{
    actionlint_program, age_key, helm_program, jq_program, kubectl_program, on_path,
    promtool_program, renderers_path, rsync_program, ssh_keyscan_program,
};
pub use proxy::{Attempt, Fault, Proxy};
pub use real_node::{
    CONNECT_TIMEOUT, Image, REPLY_TIMEOUT, Reader, RealNode, RedisConnection, Tally, redis_command,
};
pub use wait::wait_for;
pub use witness::{Record, Witness};
