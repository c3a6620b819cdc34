//! How containerd, the kubelet, the scheduler, kube-proxy and `coredns` are configured.
//!
//! They keep their default ports, sockets and folders, which are the namespaces' own.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Image;
use super::isolation::{BRIDGE, NODE_ADDRESS, POD_NETWORK};
use super::needs::{CNI_PLUGINS, Programs};
use crate::Lab;
use crate::api::collection;
use crate::node::NAME;
use crate::object::Object;
use crate::process::{Folder, Server, run};

/// Told that it is rootless, runc does without the cgroups that it cannot make.
const RUNC: &str = "#!/bin/sh\nexec runc --rootless=true \"$@\"\n";

const DOMAIN: &str = "cluster.local";

/// Returns the servers in the order in which to stop them.
pub(super) fn start(lab: &Lab, programs: &Programs) -> Result<[Server; 5]> {
    let folder = &lab.control_plane.folder;
    let kubeconfig = lab.control_plane.own_kubeconfig.display();
    let kubeconfig = format!("--kubeconfig={kubeconfig}");

    let containerd = containerd(folder)?;
    containerd.start(|| run(folder.command("ctr").arg("version")).map(drop))?;
    for image in &programs.images {
        image.import()?;
    }

    let kubelet = kubelet(folder, &programs.kubelet, &kubeconfig)?;
    kubelet.start(|| lab.runtime.block_on(kubelet_is_ready(lab)))?;

    let proxy = proxy(folder, &programs.proxy, &kubeconfig)?;
    proxy.start(|| has_written_rules(folder))?;

    let dns = dns(lab, &programs.dns)?;
    dns.start(|| Ok(TcpStream::connect((NODE_ADDRESS, 53)).map(drop)?))?;

    let arguments = [&kubeconfig, "--leader-elect=false", "--secure-port=0"];
    let scheduler = Server::new(
        "kube-scheduler",
        folder,
        &programs.scheduler,
        &arguments,
        &[],
    )?;
    // Pods wait for it.
    scheduler.start(|| Ok(()))?;
    Ok([scheduler, dns, proxy, kubelet, containerd])
}

fn containerd(folder: &Folder) -> Result<Server> {
    let network = json!({
        "cniVersion": "0.4.0",
        "name": "lab",
        "plugins": [{
            "type": "bridge",
            "bridge": BRIDGE,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": POD_NETWORK, "gateway": NODE_ADDRESS}]],
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        }],
    });
    fs::create_dir(folder.path().join("cni"))?;
    folder.write("cni/lab.conflist", network.to_string())?;
    let runc = folder.write("runc", RUNC)?;
    fs::set_permissions(runc, Permissions::from_mode(0o755))?;

    let (home, image) = (folder.path().display(), Image::Busybox.name());
    let config = format!(
        r#"
        version = 2
        disabled_plugins = [
            "io.containerd.internal.v1.opt",
            # Looking for it would load a kernel module.
            "io.containerd.snapshotter.v1.aufs",
        ]

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{image}"
        disable_apparmor = true
        disable_cgroup = true
        restrict_oom_score_adj = true
        cni.bin_dir = "{CNI_PLUGINS}"
        cni.conf_dir = "{home}/cni"

        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options.BinaryName = "{home}/runc"
        "#
    );
    folder.write("containerd.toml", config)?;
    let arguments = ["--config=containerd.toml"];
    Server::new("containerd", folder, "containerd".as_ref(), &arguments, &[])
}

fn kubelet(folder: &Folder, program: &Path, kubeconfig: &str) -> Result<Server> {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        // For `exec`. It asks nobody who they are, as only the test's own processes can reach it.
        "address": NODE_ADDRESS,
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [NODE_ADDRESS],
        "clusterDomain": DOMAIN,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        // With this, it goes on where it is denied a limit or the kernel's log.
        "featureGates": {"KubeletInUserNamespace": true},
        "oomScoreAdj": 0,
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        // The state of the machine must not evict a pod, or remove the image.
        "failSwapOn": false,
        "localStorageCapacityIsolation": false,
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    });
    folder.write("kubelet.json", config.to_string())?;
    let arguments = [
        kubeconfig,
        "--config=kubelet.json",
        &format!("--hostname-override={NAME}"),
        &format!("--node-ip={NODE_ADDRESS}"),
    ];
    Server::new("kubelet", folder, program, &arguments, &[])
}

/// The lab made the Node and called it ready, so only the kubelet's own reason counts.
async fn kubelet_is_ready(lab: &Lab) -> Result<()> {
    let path = format!("{}/{NAME}", collection("nodes", None));
    let node = lab.api.get(&path).await?;
    let mut conditions = node.items("/status/conditions").iter();
    ensure!(
        conditions.any(|condition| condition["reason"] == "KubeletReady"),
        "the node has the conditions {}",
        node["status"]["conditions"]
    );
    Ok(())
}

fn proxy(folder: &Folder, program: &Path, kubeconfig: &str) -> Result<Server> {
    let arguments = [
        kubeconfig,
        "--proxy-mode=iptables",
        &format!("--hostname-override={NAME}"),
        &format!("--cluster-cidr={POD_NETWORK}"),
        // Zero leaves each of these as the kernel has it.
        "--oom-score-adj=0",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ];
    Server::new("kube-proxy", folder, program, &arguments, &[])
}

fn has_written_rules(folder: &Folder) -> Result<()> {
    let arguments = ["-t", "nat", "--list-rules", "KUBE-SERVICES"];
    run(folder.command("iptables").args(arguments)).map(drop)
}

/// It knows the cluster's names and no others, and has no cache.
fn dns(lab: &Lab, program: &Path) -> Result<Server> {
    let folder = &lab.control_plane.folder;
    let kubeconfig = lab.control_plane.own_kubeconfig.display();
    let config = format!(
        ". {{
            bind {NODE_ADDRESS}
            kubernetes {DOMAIN} {{
                kubeconfig {kubeconfig} lab
            }}
        }}"
    );
    folder.write("Corefile", config)?;
    Server::new("coredns", folder, program, &["-conf=Corefile"], &[])
}
