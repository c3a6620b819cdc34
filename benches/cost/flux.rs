//! Flux's kustomize-controller on the same workload. The benchmark stands in for its source-controller.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    thread,
    time::Duration,
};

use anyhow::Result;
use lab::Lab;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{
    meter::{Process, row, until},
    workload::{self, APPLICATIONS},
};

fn crd(group: &str, kind: &str, plural: &str) -> Value {
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let group = format!("{group}.toolkit.fluxcd.io");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// Serves the workload on loopback, and gives its description.
fn artifact() -> Result<Value> {
    let folder = TempDir::new()?;
    workload::write(&folder.path().join("files"), 0..APPLICATIONS, "first")?;
    Command::new("tar")
        .current_dir(&folder)
        .args(["-czf", "files.tar.gz", "-C", "files", "."])
        .status()?;
    let (bytes, listener) = (
        fs::read(folder.path().join("files.tar.gz"))?,
        TcpListener::bind("127.0.0.1:0")?,
    );
    let artifact = json!({
        "url": format!("http://{}/files.tar.gz", listener.local_addr()?), "path": "files.tar.gz", "revision": "first",
        "digest": format!("sha256:{}", hex::encode(Sha256::digest(&bytes))), "lastUpdateTime": "2020-01-01T00:00:00Z",
    });
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            let _ = stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &*bytes].concat());
        }
    });
    Ok(artifact)
}

pub fn one_sync() -> Result<()> {
    let Some(program) = lab::on_path("kustomize-controller") else {
        row("skipped", "kustomize-controller is not on PATH");
        return Ok(());
    };
    let lab = Lab::start()?;
    let ns = lab.namespace("bench");
    let sources = [
        ("GitRepository", "gitrepositories"),
        ("OCIRepository", "ocirepositories"),
        ("Bucket", "buckets"),
        ("ExternalArtifact", "externalartifacts"),
    ];
    for definition in sources
        .map(|(kind, plural)| crd("source", kind, plural))
        .into_iter()
        .chain([crd("kustomize", "Kustomization", "kustomizations")])
    {
        ns.kubectl(&["create", "-f", "-"], &definition.to_string());
    }
    ns.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "");
    let source = json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "bench"}, "spec": {"url": "http://unused.invalid", "interval": "1h"}});
    ns.kubectl(&["create", "-f", "-"], &source.to_string());
    ns.kubectl(
        &[
            "patch",
            "gitrepository",
            "bench",
            "--subresource=status",
            "--type=merge",
            "-p",
            &json!({"status": {"artifact": artifact()?}}).to_string(),
        ],
        "",
    );
    let spec = json!({"interval": "1h", "prune": true, "wait": true, "targetNamespace": ns.name(), "sourceRef": {"kind": "GitRepository", "name": "bench"}});
    let kustomization = json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "bench"}, "spec": spec});
    ns.kubectl(&["create", "-f", "-"], &kustomization.to_string());

    let controller = Process::start(
        &lab,
        program,
        &["--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0"],
    )?;
    for (case, count) in [("create", 1), ("nothing changed", 2)] {
        let cost = controller.cost_of(&lab, || {
            if count > 1 {
                ns.kubectl(
                    &[
                        "annotate",
                        "kustomization",
                        "bench",
                        "reconcile.fluxcd.io/requestedAt=again",
                    ],
                    "",
                );
            }
            until("Flux", Duration::from_millis(100), || {
                controller.peak_mib().is_none()
                    || controller.log().matches("Reconciliation finished").count() >= count
            })
        })?;
        row(case, cost);
    }
    Ok(())
}
