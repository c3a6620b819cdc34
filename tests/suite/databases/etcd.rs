//! etcd, and a client of its JSON gateway that makes a new connection for each write.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{CONNECT_TIMEOUT, Image, REPLY_TIMEOUT};
use serde_json::{Value, json};

use super::cluster::{Cluster, Database};
use super::moves::Movable;
use super::writer::Client;

pub struct Etcd;

impl Database for Etcd {
    const NAME: &str = "etcd";
    const FILE: &str = "etcd.yaml";
    const IMAGE: Image = Image::Etcd;

    fn move_leader_to_last_pod(cluster: &Cluster<Self>) {
        let script = "
            last=$(etcdctl member list | grep ', etcd-2,' | cut -d , -f 1)
            members=etcd-0.etcd-peers:2379,etcd-1.etcd-peers:2379,etcd-2.etcd-peers:2379
            etcdctl --endpoints $members move-leader $last";
        cluster.exec(2, script).unwrap();
    }

    fn client(cluster: &Cluster<Self>) -> impl Client {
        let http = reqwest::blocking::Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REPLY_TIMEOUT);
        Gateway {
            http: http.build().unwrap(),
            service: cluster.cluster_ip("etcd"),
        }
    }
}

impl Movable for Etcd {
    const FOLDER: &str = "/data/etcd";
    const MEMBERS: &str = "etcd";
    const NUMBERS: &str = "etcdctl get 0 : --keys-only --consistency s";

    fn check(cluster: &Cluster<Self>) {
        let hashes = cluster.exec(0, "etcdctl endpoint hashkv --cluster");
        let hashes = hashes.unwrap();
        let hashes: Vec<_> = hashes.lines().map(|line| line.split(", ").nth(1)).collect();
        assert_eq!(hashes, [Some(hashes[0].unwrap()); 3]);
        assert_eq!(cluster.exec(0, "etcdctl alarm list").unwrap(), "");
    }
}

struct Gateway {
    http: reqwest::blocking::Client,
    service: String,
}

impl Gateway {
    fn call(&self, method: &str, request: &Value) -> Result<Value> {
        let url = format!("http://{}:2379/v3/kv/{method}", self.service);
        let reply = self.http.post(url).json(request).send()?;
        ensure!(reply.status().is_success(), "{}", reply.text()?);
        Ok(reply.json()?)
    }
}

impl Client for Gateway {
    fn write(&mut self, number: usize) -> Result<String> {
        let key = BASE64_STANDARD.encode(number.to_string());
        let reply = self.call("put", &json!({"key": key}))?;
        let term = reply["header"]["raft_term"].as_str().context("no term")?;
        Ok(format!("term {term}"))
    }

    fn stored(&mut self) -> Result<BTreeSet<usize>> {
        let [first, beyond_digits] = ["0", ":"].map(|key| BASE64_STANDARD.encode(key));
        let reply = self.call("range", &json!({"key": first, "range_end": beyond_digits}))?;
        let number = |entry: &Value| {
            let key = BASE64_STANDARD.decode(entry["key"].as_str().context("no key")?)?;
            Ok(String::from_utf8(key)?.parse()?)
        };
        let entries = reply["kvs"].as_array().context("no keys")?;
        entries.iter().map(number).collect()
    }
}
