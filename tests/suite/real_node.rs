//! Migrations of real Redis pods, with a client that reads through the Service all the while.

use std::time::Instant;

use lab::{Image, Reader, RealNode, Record, Tally, redis_command, wait_for};
use serde_json::{Value, json};

use crate::support::{Site, redis::Redis};

const PODS: [&str; 3] = ["redis-0", "redis-1", "redis-2"];
const KEYS_PER_POD: usize = 100;
/// The pods do not replicate. Each holds its own name under this key, so a reply tells its source.
pub const NAME_KEY: &str = "name";

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn redis_keeps_every_key_and_answers_every_request_through_two_migrations() -> anyhow::Result<()> {
    RealNode::run(&[Image::Redis], |node| {
        let site = Site::on(&node.lab, "real");
        let redis = careful_redis();
        site.apply(&redis.objects());
        let service = write_keys(&site);

        let reader = Reader::start(&service, NAME_KEY);
        let containers = container_ids(&site);
        let larger = redis.size("2Gi").orphan();
        let record = migrate_while_reading("volume change", &site, &larger, &reader);
        assert_eq!(site.capacities(), ["2Gi"; 3]);
        assert_eq!(record.restarted_pods(), [""; 0]);
        assert_eq!(container_ids(&site), containers);
        assert_eq!(record.min_endpoints("redis"), 3);

        let relabelled = larger.select("app", "cache");
        let record = migrate_while_reading("selector change", &site, &relabelled, &reader);
        assert_eq!(record.restarted_pods(), ["redis-2", "redis-1", "redis-0"]);
        assert!(
            container_ids(&site)
                .iter()
                .all(|id| !containers.contains(id))
        );
        assert_eq!(record.min_endpoints("redis"), 2);

        let tally = reader.finish();
        eprintln!("real node, in all: {tally}");
        assert_eq!(tally.failed(), 0);
        assert!(tally.requests() >= 500, "too few requests to tell");
        assert!(tally.values.keys().eq(PODS));
        assert_keys(&site);

        let tally = read_from_no_pod(&site, &service);
        eprintln!("real node, with a Service that selects nothing: {tally}");
    })
}

pub fn careful_redis() -> Redis {
    // Without snapshots, only the append-only file can bring a key back.
    let command = [
        "redis-server",
        "--dir",
        "/data",
        "--appendonly",
        "yes",
        "--save",
        "",
    ];
    // `-e` fails the probe while Redis answers that it is loading.
    let probe = json!({"exec": {"command": ["redis-cli", "-e", "ping"]}, "periodSeconds": 1});
    // Redis stops at once on SIGTERM, when kube-proxy may still be sending it connections.
    let lifecycle = json!({"preStop": {"exec": {"command": ["sleep", "5"]}}});
    Redis::new()
        .image(Image::Redis.name())
        .container("command", command)
        .container("args", ["--protected-mode", "no"])
        .container("readinessProbe", probe)
        .container("lifecycle", lifecycle)
}

#[track_caller]
fn migrate_while_reading(what: &str, site: &Site, to: &Redis, reader: &Reader) -> Record {
    let (started, before) = (Instant::now(), reader.so_far());
    let record = site.migrate(to);
    // First, because a pod that has lost its keys would be waited for in vain.
    let tally = reader.so_far();
    assert_eq!(tally.failed(), 0, "after the {what}: {tally}");
    wait_for_every_pod(reader);
    let (time, after) = (started.elapsed(), reader.so_far());
    let requests = after.requests() - before.requests();
    let failed = after.failed() - before.failed();
    eprintln!("real node, {what}: {requests} requests, {failed} failed, in {time:.1?}");
    record
}

/// Waits until each pod has answered the reader once more.
#[track_caller]
pub fn wait_for_every_pod(reader: &Reader) {
    let before = reader.so_far().values;
    wait_for("every pod to answer through the Service", || {
        let now = reader.so_far().values;
        let answered = |pod: &&str| now.get(*pod) > before.get(*pod);
        PODS.iter().all(answered).then_some(())
    });
}

/// The control: it shows that the reader goes through the Service, and counts what fails.
#[track_caller]
fn read_from_no_pod(site: &Site, service: &str) -> Tally {
    let reader = Reader::start(service, NAME_KEY);
    let nothing = json!({"spec": {"selector": {"app": "nothing"}}});
    site.ns.patch("services", "redis", nothing);
    wait_for("requests to fail", || {
        (reader.so_far().failed() >= 3).then_some(())
    });
    reader.finish()
}

/// Gives each pod its keys. Returns the Service's address, once that leads to every pod.
pub fn write_keys(site: &Site) -> String {
    for_each_key(site, |address, key, value| {
        redis_command(address, &["SET", key, value]).unwrap();
    });
    let service = text(&site.get("services", "redis")["spec"]["clusterIP"]);
    // No promise covers the first start, which kube-proxy follows with a lag.
    let reader = Reader::start(&service, NAME_KEY);
    wait_for_every_pod(&reader);
    reader.finish();
    service
}

pub fn assert_keys(site: &Site) {
    for_each_key(site, |address, key, value| {
        assert_eq!(redis_command(address, &["GET", key]).unwrap(), value);
    });
}

/// Calls `visit` with the present address of a pod, and a key and value that belong there.
fn for_each_key(site: &Site, visit: impl Fn(&str, &str, &str)) {
    for pod in PODS {
        let address = text(&site.get("pods", pod)["status"]["podIP"]);
        visit(&address, NAME_KEY, pod);
        for number in 0..KEYS_PER_POD {
            visit(
                &address,
                &format!("key-{number}"),
                &format!("{pod}/{number}"),
            );
        }
    }
}

fn container_ids(site: &Site) -> Vec<String> {
    let ids = site.column("pods", "/status/containerStatuses/0/containerID");
    ids.iter().map(text).collect()
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
