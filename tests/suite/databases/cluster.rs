//! Three pods of a database, and their roll.

use std::marker::PhantomData;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::{Image, RealNode, wait_for};
use serde_json::Value;

use super::recipe::{READY, Recipe};
use super::writer::{Client, Writes};
use crate::support::{Repot, SETS, Site};

pub trait Database: Sized {
    /// Of the StatefulSet, and of the container with the database in it.
    const NAME: &str;
    const FILE: &str;
    const IMAGE: Image;

    /// Creates what the recipe leaves to its user.
    fn prepare(_site: &Site) {}

    /// Returns once the pod with the highest ordinal leads.
    fn move_leader_to_last_pod(cluster: &Cluster<Self>);

    fn client(cluster: &Cluster<Self>) -> impl Client;
}

pub struct Cluster<'a, D> {
    pub site: Site<'a>,
    recipe: Recipe,
    database: PhantomData<D>,
}

pub struct Roll {
    pub writes: Writes,
    /// Writes that were acknowledged, and are not there afterwards.
    pub lost: usize,
    pub restarted: Vec<String>,
    /// The set's update strategy afterwards.
    pub strategy: Value,
    pub time: Duration,
}

impl<'a, D: Database> Cluster<'a, D> {
    pub fn start(node: &'a RealNode, recipe: Recipe) -> Self {
        let site = Site::on(&node.lab, D::NAME);
        D::prepare(&site);
        Self {
            site,
            recipe,
            database: PhantomData,
        }
    }

    pub fn roll_with_kubectl(&self) -> Roll {
        self.roll(|recipe, old_pods| {
            self.site.apply_with_kubectl(&recipe.objects(), &[]);
            self.wait_for_new_pods(old_pods);
        })
    }

    pub fn roll_with_repot(&self) -> Roll {
        self.roll(|recipe, old_pods| self.run(self.site.applying(&recipe.objects()), old_pods))
    }

    /// Runs an apply that is to replace the pods with these UIDs.
    pub fn run(&self, apply: Repot, old_pods: &[Value]) {
        let repot = apply.spawn();
        self.wait_for_new_pods(old_pods);
        repot.finish().succeeded();
    }

    pub fn let_last_pod_lead(&self) {
        self.wait_until_caught_up();
        D::move_leader_to_last_pod(self);
        self.wait_until_caught_up();
    }

    /// `apply` is given the UIDs of the pods that it is to replace.
    fn roll(&self, apply: impl Fn(&Recipe, &[Value])) -> Roll {
        apply(&self.recipe, &[]);
        self.let_last_pod_lead();

        let mut client = D::client(self);
        let (witness, started) = (self.site.ns.witness(), Instant::now());
        let writes = Writes::during(&mut client, || {
            apply(&self.recipe.with_new_template(), &self.site.uids("pods"));
            self.wait_until_caught_up();
        });
        let time = started.elapsed();
        let stored = client.stored().unwrap();
        let lost = writes
            .acknowledged()
            .filter(|number| !stored.contains(number));
        let roll = Roll {
            lost: lost.count(),
            writes,
            restarted: witness.record().restarted_pods(),
            strategy: self.site.get(SETS, D::NAME)["spec"]["updateStrategy"].take(),
            time,
        };
        // So that the next cluster has the processors to itself.
        self.site.ns.delete(SETS, D::NAME, "Background");
        wait_for("the pods to go", || {
            self.site.ns.list("pods").is_empty().then_some(())
        });
        roll
    }

    fn wait_for_new_pods(&self, old: &[Value]) {
        let is_new_and_ready = |pod: &&Value| {
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            pod["metadata"]["labels"]["app"] == D::NAME
                && !old.contains(&pod["metadata"]["uid"])
                && conditions.any(|state| state["type"] == "Ready" && state["status"] == "True")
        };
        for count in 1..=3 {
            wait_for(&format!("{count} new pods to be ready"), || {
                let pods = self.site.ns.list("pods");
                (pods.iter().filter(is_new_and_ready).count() >= count).then_some(())
            });
        }
    }

    /// By the `ready-command` of the file, which the recipe in use may lack.
    pub fn wait_until_caught_up(&self) {
        let recipe = Recipe::of::<D>();
        for ordinal in 0..3 {
            wait_for(&format!("{} to catch up", pod::<D>(ordinal)), || {
                self.exec(ordinal, recipe.annotation(READY)).ok()
            });
        }
    }

    pub fn exec(&self, ordinal: usize, script: &str) -> Result<String> {
        let pod = pod::<D>(ordinal);
        let arguments = ["exec", &pod, "-c", D::NAME, "--", "sh", "-c", script];
        self.site.ns.try_kubectl(&arguments, "")
    }

    pub fn cluster_ip(&self, service: &str) -> String {
        let service = self.site.get("services", service);
        service["spec"]["clusterIP"].as_str().unwrap().to_owned()
    }
}

/// Tells what the pods were doing if the test fails, since they go with it.
impl<D> Drop for Cluster<'_, D> {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for command in [
            "get pods,persistentvolumeclaims",
            "events --types=Warning",
            "logs --selector=app --all-containers --prefix --ignore-errors --tail=15",
        ] {
            let arguments: Vec<_> = command.split(' ').collect();
            let output = self.site.ns.try_kubectl(&arguments, "");
            eprintln!("{}", output.unwrap_or_else(|error| error.to_string()));
        }
    }
}

pub fn pod<D: Database>(ordinal: usize) -> String {
    format!("{}-{ordinal}", D::NAME)
}
