//! `repot controller`, with a real Gitea.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use lab::{Gitea, Lab, Namespace, Port, Repository};
use serde_json::{Value, json};

use crate::{
    apply::compare,
    meter::{Cost, Process, REPOT, is_background, row, until},
    workload::{self, APPLICATIONS},
};

const SYNCS: &str = "repot.dev/v1alpha1/gitsyncs";
const SOON: Duration = Duration::from_millis(10);
const LATER: Duration = Duration::from_secs(1);

/// Pushes folders of `each` applications, and declares a sync of one into each of `targets`.
fn declare(
    gitea: &Gitea,
    ns: &Namespace,
    repository: &Repository,
    targets: &[String],
    [folders, each]: [usize; 2],
) -> Result<()> {
    ns.kubectl(
        &["apply", "--server-side", "-f", "-"],
        include_str!("../../config/gitsync.yaml"),
    );
    ns.kubectl(
        &[
            "wait",
            "--for=condition=Established",
            "crd/gitsyncs.repot.dev",
        ],
        "",
    );
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "stringData": {"password": gitea.token(), "token": "token"}}),
    ];
    for sync in 0..folders {
        let folder = repository.work_tree().join(format!("sync-{sync}"));
        workload::write(&folder, sync * each..(sync + 1) * each, "first")?;
    }
    for (sync, target) in targets.iter().enumerate() {
        let (name, secret) = (format!("sync-{sync}"), json!({"name": "git"}));
        let spec = json!({"repo": repository.url(), "path": name, "targetNamespace": target, "interval": "1h", "secretRef": secret, "webhook": {"secretRef": secret}});
        objects.push(json!({"apiVersion": "repot.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": name}, "spec": spec}));
    }
    repository.push("Add", &[]);
    ns.kubectl(
        &["create", "-f", "-"],
        &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
    );
    Ok(())
}

/// Starts a controller, and waits until it has found every sync healthy.
fn start(lab: &Lab, ns: &Namespace, port: &Port, syncs: usize) -> Result<(Process, Cost)> {
    let controller = Process::start(
        lab,
        REPOT,
        &[
            "controller",
            "-n",
            ns.name(),
            "--listen",
            &port.address().to_string(),
        ],
    )?;
    until("every sync", LATER, || {
        controller
            .log()
            .lines()
            .filter(|it| it.contains("objects are healthy") && !it.contains("last that passed"))
            .count()
            >= syncs
    })?;
    let cost = controller.cost(lab)?;
    Ok((controller, cost))
}

fn setting(ns: &Namespace) -> Value {
    ns.get("configmaps", "app-0").unwrap_or_default()["data"]["setting"].clone()
}

fn ring(ns: &Namespace, port: &Port) -> Result<()> {
    let (mut stream, mut answer) = (TcpStream::connect(port.address())?, String::new());
    write!(
        stream,
        "POST /hooks/{}/sync-0 HTTP/1.0\r\nX-Gitlab-Token: token\r\n\r\n",
        ns.name()
    )?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer.contains(" 202 "), "{answer}");
    Ok(())
}

pub fn one_sync() -> Result<()> {
    let (lab, gitea, port) = (Lab::start()?, Gitea::start()?, Port::reserve()?);
    let (ns, repository) = (lab.namespace("bench"), gitea.repository("bench"));
    declare(
        &gitea,
        &ns,
        &repository,
        &[ns.name().to_owned()],
        [1, APPLICATIONS],
    )?;
    let (controller, cost) = start(&lab, &ns, &port, 1)?;
    row("create", cost);
    sleep(3 * LATER);

    let (writes, mut count) = (|| controller.log().matches("configured").count(), 0);
    for value in ["second", "third", "fourth", "fifth", "last"] {
        workload::write(&repository.work_tree().join("sync-0"), 0..1, value)?;
        let (sha, mut latency) = (repository.push("Change", &[]), Duration::ZERO);
        let before = writes();
        let cost = controller.cost_of(&lab, || {
            let start = Instant::now();
            ring(&ns, &port)?;
            // To poll the server would take a core from it.
            until("the write", SOON, || writes() > before)?;
            latency = start.elapsed();
            ensure!(setting(&ns) == value, "it has written something else");
            until("the verdict", SOON, || {
                ns.get(SYNCS, "sync-0")
                    .is_some_and(|it| it["status"]["appliedRevision"] == sha)
            })?;
            // Whatever follows the verdict counts too.
            sleep(LATER);
            Ok(())
        })?;
        row(
            "one object changed",
            format_args!("{cost}  {latency:.2?} from webhook to write"),
        );
        count = cost.requests;
    }
    let requests: Vec<_> = lab
        .requests()
        .into_iter()
        .filter(|it| !is_background(it))
        .map(|it| format!("{} {}", it.verb, it.resource))
        .collect();
    row("", requests[requests.len() - count..].join(", "));

    let (before, mut latency) = (writes(), Duration::ZERO);
    let cost = controller.cost_of(&lab, || {
        let start = Instant::now();
        ns.patch(
            "configmaps",
            "app-0",
            json!({"data": {"setting": "drifted"}}),
        );
        until("the repair", SOON, || writes() > before)?;
        latency = start.elapsed();
        ensure!(setting(&ns) == "last", "it has written something else");
        sleep(2 * LATER);
        Ok(())
    })?;
    row("drift", format_args!("{cost}  repaired in {latency:.2?}"));
    Ok(())
}

fn many(syncs: usize, is_shared: bool) -> Result<[Cost; 2]> {
    let (lab, gitea, port) = (Lab::start()?, Gitea::start()?, Port::reserve()?);
    let (ns, repository) = (lab.namespace("bench"), gitea.repository("bench"));
    let target = || lab.namespace("target").name().to_owned();
    let targets = if is_shared {
        vec![target(); syncs]
    } else {
        (0..syncs).map(|_| target()).collect()
    };
    declare(&gitea, &ns, &repository, &targets, [200, 25])?;
    let (controller, created) = start(&lab, &ns, &port, syncs)?;
    row(&format!("{syncs} syncs of 100 objects: create"), created);
    sleep(5 * LATER);
    let idle = controller.cost_of(&lab, || {
        sleep(15 * LATER);
        Ok(())
    })?;
    row("idle, beside watches and one Lease", idle);

    drop(controller);
    ns.delete(
        "coordination.k8s.io/v1/leases",
        "repot-controller",
        "Background",
    );
    let before = lab.requests().len();
    let (_controller, restarted) = start(&lab, &ns, &port, syncs)?;
    sleep(5 * LATER);
    let writes = lab.requests()[before..]
        .iter()
        .filter(|it| !["get", "list", "watch"].contains(&&*it.verb) && it.name.starts_with("app-"))
        .count();
    row(
        "restart",
        format_args!("{restarted}  {writes} writes or dry runs of objects"),
    );
    Ok([created, restarted])
}

/// The repository is the same for both counts. Each sync has a namespace for its objects, unless one `is_shared` by all.
pub fn many_syncs(is_shared: bool) -> Result<()> {
    let (usual, large) = (many(20, is_shared)?, many(200, is_shared)?);
    compare("ten times the syncs, create", usual[0], large[0]);
    compare("ten times the syncs, restart", usual[1], large[1]);
    Ok(())
}
