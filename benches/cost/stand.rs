//! A control plane, a Gitea and a repository, on which a controller runs syncs.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use anyhow::{Result, ensure};
use lab::{Gitea, Lab, Namespace, Port, Repository, Tap};
use serde_json::{Value, json};

use crate::meter::{Cost, Process, REPOT, until};

pub const SYNCS: &str = "repot.dev/v1alpha1/gitsyncs";
pub const SOON: Duration = Duration::from_millis(10);
pub const LATER: Duration = Duration::from_secs(1);

pub struct Stand<'a> {
    pub lab: &'a Lab,
    pub gitea: &'a Gitea,
    pub ns: Namespace<'a>,
    pub repository: Repository<'a>,
    pub tap: Tap,
    port: Port,
}

pub fn with_stand<T>(case: impl FnOnce(&Stand) -> Result<T>) -> Result<T> {
    let (lab, gitea) = (&Lab::start()?, &Gitea::start()?);
    case(&Stand {
        ns: lab.namespace("bench"),
        repository: gitea.repository("bench"),
        tap: Tap::start(gitea)?,
        port: Port::reserve()?,
        lab,
        gitea,
    })
}

impl Stand<'_> {
    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let items: Vec<_> = objects.into_iter().collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        self.ns.kubectl(&["create", "-f", "-"], &list.to_string());
    }

    pub fn await_definitions(&self) {
        let wait = ["wait", "--for=condition=Established", "crd", "--all"];
        self.ns.kubectl(&wait, "");
    }

    pub fn create_credentials(&self) {
        let data = json!({"username": self.gitea.user(), "password": self.gitea.token(), "token": "token"});
        self.create([
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "stringData": data}),
        ]);
    }

    /// Declares a sync of the folder `sync-N` into the Nth of `targets`.
    pub fn declare(&self, targets: &[String]) {
        let definition = include_str!("../../config/gitsync.yaml");
        self.ns.kubectl(&["create", "-f", "-"], definition);
        self.await_definitions();
        self.create_credentials();
        self.create(targets.iter().enumerate().map(|(number, target)| {
            let (name, secret) = (format!("sync-{number}"), json!({"name": "git"}));
            let spec = json!({
                "repo": self.tap.url(&self.repository), "path": name, "targetNamespace": target,
                "interval": "1h", "secretRef": secret, "webhook": {"secretRef": secret},
            });
            json!({"apiVersion": "repot.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": name}, "spec": spec})
        }));
    }

    /// Starts a controller, and waits until it has found so many syncs healthy.
    pub fn start(&self, syncs: usize) -> Result<(Process, Cost)> {
        let address = self.port.address().to_string();
        let arguments = ["controller", "-n", self.ns.name(), "--listen", &address];
        let controller = Process::start(self.lab, REPOT, &arguments)?;
        until("every sync", 10 * SOON, || verdicts(&controller) >= syncs)?;
        let cost = controller.cost(self.lab)?;
        Ok((controller, cost))
    }

    /// As `start`, after a crash of the controller. Its Lease is free.
    pub fn restart(&self, controller: Process, syncs: usize) -> Result<(Process, Cost)> {
        drop(controller);
        let leases = "coordination.k8s.io/v1/leases";
        self.ns.delete(leases, "repot-controller", "Background");
        self.start(syncs)
    }

    /// Sends the webhook of the first sync.
    pub fn ring(&self) -> Result<()> {
        let (mut stream, mut answer) = (TcpStream::connect(self.port.address())?, String::new());
        write!(
            stream,
            "POST /hooks/{}/sync-0 HTTP/1.0\r\nX-Gitlab-Token: token\r\n\r\n",
            self.ns.name()
        )?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.contains(" 202 "), "{answer}");
        Ok(())
    }

    /// That of the first application.
    pub fn setting(&self) -> Value {
        self.ns.get("configmaps", "app-0").unwrap_or_default()["data"]["setting"].clone()
    }
}

/// How often it has found a source's revision healthy.
pub fn verdicts(controller: &Process) -> usize {
    let is_green =
        |line: &&str| line.contains("objects are healthy") && !line.contains("last that passed");
    controller.log().lines().filter(is_green).count()
}
