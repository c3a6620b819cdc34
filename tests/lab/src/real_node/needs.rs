//! What a real node needs of the machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::image::{Contents, Image};
use crate::programs::{self, kubernetes_component, on_path};

pub(super) const CNI_PLUGINS: &str = "/usr/lib/cni";

/// Each Debian package, with a program that it brings.
const PACKAGES: [(&str, &str); 7] = [
    ("busybox-static", "busybox"),
    ("containerd", "containerd"),
    ("containernetworking-plugins", "bridge"),
    ("iproute2", "ip"),
    ("iptables", "iptables"),
    ("runc", "runc"),
    ("util-linux", "setpriv"),
];

pub(super) struct Programs {
    pub kubelet: PathBuf,
    pub scheduler: PathBuf,
    pub proxy: PathBuf,
    pub dns: PathBuf,
    pub images: Vec<Contents>,
}

impl Programs {
    /// Checks for root and the Debian packages, then installs all the rest, the control plane too.
    pub fn find(images: &[Image]) -> Result<Self> {
        check_machine()?;
        programs::etcd()?;
        let images = [Image::Busybox].iter().chain(images);
        Ok(Self {
            kubelet: kubernetes_component("kubelet")?,
            scheduler: kubernetes_component("kube-scheduler")?,
            proxy: kubernetes_component("kube-proxy")?,
            dns: programs::coredns()?,
            images: images
                .map(|image| image.contents())
                .collect::<Result<_>>()?,
        })
    }
}

fn check_machine() -> Result<()> {
    let is_root = fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
    let absent = PACKAGES.iter().filter(|(_, program)| match *program {
        // iproute2 has a `bridge` too.
        "bridge" => !Path::new(CNI_PLUGINS).join(program).exists(),
        _ => on_path(program).is_none(),
    });
    let missing: Vec<_> = (!is_root)
        .then_some("root")
        .into_iter()
        .chain(absent.map(|(package, _)| *package))
        .collect();
    ensure!(
        missing.is_empty(),
        "the real node lacks {}. Run it as root on Linux, after:\n    \
         apt-get install --no-install-recommends {}",
        missing.join(", "),
        PACKAGES.map(|(package, _)| package).join(" "),
    );
    Ok(())
}
