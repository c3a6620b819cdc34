//! Flux's source-controller and kustomize-controller on the same workloads.

use std::path::PathBuf;

use anyhow::{Context, Result};
use lab::Port;
use serde_json::{Value, json};

use crate::{
    fleet,
    meter::{Cost, Process, compare, row, until},
    stand::{LATER, SOON, Stand, with_stand},
    workload::APPLICATIONS,
};

const FLEET: usize = 1000;
const PROGRAMS: [&str; 2] = ["source-controller", "kustomize-controller"];

struct Flux<'a> {
    stand: &'a Stand<'a>,
    controllers: [Process; 2],
}

fn crd(group: &str, kind: &str) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
    let group = format!("{group}.toolkit.fluxcd.io");
    let plural = format!("{}s", kind.to_lowercase()).replace("ys", "ies");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

fn programs() -> Option<[PathBuf; 2]> {
    let [source, kustomize] = PROGRAMS.map(lab::on_path);
    let programs = source.zip(kustomize).map(Into::into);
    if programs.is_none() {
        row("skipped", format_args!("{PROGRAMS:?} are not on PATH"));
    }
    programs
}

/// One `GitRepository`, and a Kustomization of the folder `sync-N` into the Nth of `targets`.
fn declare(stand: &Stand, targets: &[String]) {
    let sources = "GitRepository OCIRepository Bucket ExternalArtifact HelmRepository HelmChart";
    let sources = sources.split(' ').map(|kind| crd("source", kind));
    stand.create(sources.chain([crd("kustomize", "Kustomization")]));
    stand.await_definitions();
    stand.create_credentials();
    let spec = json!({"url": stand.repository.url(), "ref": {"branch": "main"}, "secretRef": {"name": "git"}, "interval": "1h", "timeout": "60s"});
    stand.create([json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "bench"}, "spec": spec})]);
    stand.create(targets.iter().enumerate().map(|(number, target)| {
        let name = format!("sync-{number}");
        let spec = json!({
            "path": name, "targetNamespace": target, "interval": "1h", "prune": true, "wait": true,
            "sourceRef": {"kind": "GitRepository", "name": "bench"},
        });
        json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": name}, "spec": spec})
    }));
}

impl<'a> Flux<'a> {
    /// Every server of theirs is on loopback, at `storage` or on a free port.
    fn start(stand: &'a Stand, storage: &Port) -> Result<Self> {
        let [source, kustomize] = programs().context("Flux has gone")?;
        let local = ["--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0"];
        let address = storage.address().to_string();
        let addresses = ["--storage-addr", &address, "--storage-adv-addr", &address];
        let of_source = [&local[..], &addresses, &["--storage-path=."]].concat();
        let source = Process::start(stand.lab, source, &of_source)?;
        until("the artifact", SOON, || {
            let stored = source.home().join("gitrepository").join(stand.ns.name());
            let mut files = stored
                .join("bench")
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            source.peak_mib().is_none()
                || files.any(|file| file.path().extension().is_some_and(|it| it == "gz"))
        })?;
        let controllers = [source, Process::start(stand.lab, kustomize, &local)?];
        Ok(Self { stand, controllers })
    }

    fn await_reconciliations(&self, count: usize) -> Result<()> {
        let kustomize = &self.controllers[1];
        until("Flux", 10 * SOON, || {
            kustomize.peak_mib().is_none()
                || kustomize.log().matches("Reconciliation finished").count() >= count
        })
    }

    /// The sum of both, since they started.
    fn cost(&self) -> Result<Cost> {
        let [source, kustomize] = &self.controllers;
        let (first, second) = (
            source.cost(self.stand.lab)?,
            kustomize.cost(self.stand.lab)?,
        );
        Ok(Cost {
            cpu_seconds: first.cpu_seconds + second.cpu_seconds,
            peak_mib: first.peak_mib + second.peak_mib,
            ..first
        })
    }
}

pub fn one_sync() -> Result<()> {
    if programs().is_none() {
        return Ok(());
    }
    with_stand(|stand| {
        fleet::push(stand, 1, APPLICATIONS)?;
        declare(stand, &[stand.ns.name().to_owned()]);
        let storage = Port::reserve()?;
        let flux = Flux::start(stand, &storage)?;
        flux.await_reconciliations(1)?;
        row("create", flux.cost()?);
        let again = "reconcile.fluxcd.io/requestedAt=again";
        let cost = flux.controllers[1].cost_of(stand.lab, || {
            let annotate = ["annotate", "kustomization", "sync-0", again];
            stand.ns.kubectl(&annotate, "");
            flux.await_reconciliations(2)
        })?;
        row("nothing changed, kustomize-controller alone", cost);
        Ok(())
    })
}

/// Each sync has one application. Ten share a namespace.
fn push_fleet(stand: &Stand, syncs: usize) -> Result<Vec<String>> {
    fleet::push(stand, syncs, 1)?;
    let targets = (0..syncs / 10).map(|_| stand.lab.namespace("target").name().to_owned());
    Ok(targets.flat_map(|name| vec![name; 10]).collect())
}

fn fleet_of_repot(stand: &Stand, syncs: usize) -> Result<[Cost; 2]> {
    stand.declare(&push_fleet(stand, syncs)?);
    let (controller, created) = fleet::settled(stand, stand.start(syncs)?)?;
    let (_controller, restarted) = fleet::settled(stand, stand.restart(controller, syncs)?)?;
    Ok([created, restarted])
}

fn fleet_of_flux(stand: &Stand) -> Result<[Cost; 2]> {
    declare(stand, &push_fleet(stand, FLEET)?);
    let storage = Port::reserve()?;
    let run = || {
        let flux = Flux::start(stand, &storage)?;
        flux.await_reconciliations(FLEET)?;
        let cost = flux.cost();
        std::thread::sleep(5 * LATER);
        cost
    };
    Ok([run()?, run()?])
}

pub fn thousand_syncs() -> Result<()> {
    const CASES: [&str; 2] = ["create", "restart"];
    let few = with_stand(|stand| fleet_of_repot(stand, FLEET / 10))?;
    let own = with_stand(|stand| fleet_of_repot(stand, FLEET))?;
    for (index, case) in CASES.iter().enumerate() {
        let case = format!("repot: {case}, against 100 syncs");
        compare(&case, few[index], own[index]);
    }
    if programs().is_none() {
        return Ok(());
    }
    for ((case, own), theirs) in CASES.iter().zip(own).zip(with_stand(fleet_of_flux)?) {
        let cpu = own.cpu_seconds / theirs.cpu_seconds;
        let memory = own.peak_mib / theirs.peak_mib;
        row(
            &format!("Flux: {case}"),
            format_args!(
                "{theirs}  repot takes {cpu:.2} of its CPU time, {memory:.2} of its memory"
            ),
        );
    }
    Ok(())
}
