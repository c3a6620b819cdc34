//! Redis, and a client that stays with the master that a Sentinel named until a write fails.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use lab::{Image, Namespace, RedisConnection, wait_for};

use super::cluster::{Cluster, Database};
use super::recipe::{HANDOVER, Recipe};
use super::writer::Client;

pub struct Redis;

impl Database for Redis {
    const NAME: &str = "redis";
    const FILE: &str = "redis-sentinel.yaml";
    const IMAGE: Image = Image::Redis;

    /// The first pod is the first master. Sentinel promotes the replica with the lowest priority.
    fn move_leader_to_last_pod(cluster: &Cluster<Self>) {
        let set_priority = |priority: u8| {
            let script = format!("redis-cli -e config set replica-priority {priority}");
            cluster.exec(2, &script).unwrap();
        };
        set_priority(1);
        wait_for("Sentinel to see the priority", || {
            let script = "redis-cli -p 26379 sentinel replicas main |
                grep -A 1 -x slave-priority | grep -x 1";
            cluster.exec(0, script).ok()
        });
        let recipe = Recipe::of::<Self>();
        cluster.exec(0, recipe.annotation(HANDOVER)).unwrap();
        cluster.exec(2, "redis-cli role | grep -x master").unwrap();
        set_priority(100);
    }

    fn client(cluster: &Cluster<Self>) -> impl Client {
        SentinelClient {
            namespace: &cluster.site.ns,
            sentinels: cluster.cluster_ip("sentinel"),
            master: None,
        }
    }
}

struct SentinelClient<'a> {
    namespace: &'a Namespace<'a>,
    sentinels: String,
    master: Option<Master>,
}

struct Master {
    pod: String,
    connection: RedisConnection,
}

impl SentinelClient<'_> {
    fn connect(&self) -> Result<Master> {
        let mut sentinel = RedisConnection::open(&self.sentinels, 26379)?;
        let (host, port): (String, u16) =
            sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"])?;
        // The test is no pod, so it asks the API server what a pod would ask the cluster's DNS.
        let (name, _) = host.split_once('.').context("not a pod's name")?;
        let pod = self.namespace.get("pods", name).unwrap_or_default();
        let address = pod["status"]["podIP"].as_str().context("no address")?;
        let mut connection = RedisConnection::open(address, port)?;
        // Sentinel's clients are told to check this, since its answer may be stale.
        let replication: String = connection.query(&["INFO", "replication"])?;
        ensure!(replication.contains("role:master"), "not the master");
        Ok(Master {
            pod: name.to_owned(),
            connection,
        })
    }
}

impl Client for SentinelClient<'_> {
    fn write(&mut self, number: usize) -> Result<String> {
        let mut master = self.master.take().map_or_else(|| self.connect(), Ok)?;
        let command = ["SADD", "numbers", &number.to_string()];
        master.connection.query::<()>(&command)?;
        Ok(self.master.insert(master).pod.clone())
    }

    fn stored(&mut self) -> Result<BTreeSet<usize>> {
        self.connect()?.connection.query(&["SMEMBERS", "numbers"])
    }
}
