//! A lab whose pods are real containers, sealed off in Linux namespaces of its own.

mod client;
mod dockerfile;
mod image;
mod isolation;
mod loopback;
mod needs;
mod servers;

use anyhow::Result;

use crate::Lab;
use crate::node::Pods;
use crate::process::Server;
pub use client::{CONNECT_TIMEOUT, REPLY_TIMEOUT, Reader, RedisConnection, Tally, redis_command};
pub use image::Image;
use needs::Programs;

/// A [`Lab`] with a real containerd, kubelet, scheduler, kube-proxy and `coredns`. It needs root.
///
/// Disks are still simulated: each volume is a `hostPath` folder, whose size is only a number.
pub struct RealNode {
    // Fields drop in order: the servers use the lab's folder.
    _servers: [Server; 5],
    pub lab: Lab,
}

impl RealNode {
    /// Executes the calling test again in new namespaces, and calls `test` there, where the
    /// addresses of pods and Services can be dialled. So it must be the whole body of a
    /// `#[test]`. Only what `test` writes to standard error is shown.
    pub fn run(images: &[Image], test: impl FnOnce(&Self)) -> Result<()> {
        // Outside this installs what is missing, which cannot be done from inside.
        let programs = Programs::find(images)?;
        if !isolation::is_inside() {
            return isolation::repeat_test_inside(dockerfile::variable());
        }
        let lab = Lab::start_with(Pods::Real, "")?;
        lab.runtime.block_on(loopback::publish_api_server(&lab))?;
        test(&Self {
            _servers: servers::start(&lab, &programs)?,
            lab,
        });
        Ok(())
    }

    /// Puts a Service of this name before an HTTP server on loopback, and gives its URL for pods.
    #[track_caller]
    pub fn publish(&self, name: &str, url: &str) -> String {
        let published = loopback::publish_http(&self.lab, name, url);
        let url = self.lab.runtime.block_on(published);
        url.expect("cannot publish a server")
    }
}
