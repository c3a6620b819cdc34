//! A database moves to another storage class and back, under writes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::{RealNode, Record, wait_for};

use super::cluster::{Cluster, Database, pod};
use super::etcd::Etcd;
use super::postgres::Postgres;
use super::recipe::Recipe;
use super::writer::{Client, Writes};
use crate::real_moves::{MOVER, moving};
use crate::support::CLAIMS;

pub trait Movable: Database {
    /// A member that took its data from a peer would have this folder anew.
    const FOLDER: &str;
    /// A Service that lists the ready members.
    const MEMBERS: &str;
    /// A Service that selects the leader alone, and so drops a ready pod at a handover.
    const LEADER: Option<&str> = None;
    /// A script that prints the numbers which its member has itself.
    const NUMBERS: &str;

    /// Adds what `check` needs, while the last pod leads.
    fn fill(_cluster: &Cluster<Self>) {}

    /// The database's own checks, once every member has every write.
    fn check(cluster: &Cluster<Self>);
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn postgres_moves_to_another_class_and_back_with_every_write() -> Result<()> {
    RealNode::run(&[Postgres::IMAGE, MOVER], there_and_back::<Postgres>)
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn etcd_moves_to_another_class_and_back_with_every_write() -> Result<()> {
    RealNode::run(&[Etcd::IMAGE, MOVER], there_and_back::<Etcd>)
}

fn there_and_back<D: Movable>(node: &RealNode) {
    let cluster = Cluster::<D>::start(node, Recipe::of::<D>());
    let (site, plain) = (&cluster.site, Recipe::of::<D>());
    cluster.run(site.applying(&plain.objects()), &[]);
    cluster.let_last_pod_lead();
    let mut client = Continued {
        client: D::client(&cluster),
        first: 0,
    };
    D::fill(&cluster);

    let claims = [0, 1, 2].map(|ordinal| format!("data-{}", pod::<D>(ordinal)));
    let claims = claims.each_ref().map(String::as_str);
    let mut acknowledged = BTreeSet::new();
    let late = Recipe::of::<D>().moving_to("late");
    for (moves, recipe, class) in [(1, late, "late"), (2, plain, "standard")] {
        cluster.wait_until_caught_up();
        let markers = mark(&cluster, class);
        let (witness, started) = (site.ns.witness(), Instant::now());
        let writes = Writes::during(&mut client, || {
            cluster.run(moving(site, &recipe.objects()), &site.uids("pods"));
            cluster.wait_until_caught_up();
        });
        let (time, record) = (started.elapsed(), witness.record());
        print_figures(&cluster, class, &writes, &record, time);
        acknowledged.extend(writes.acknowledged().map(|number| client.first + number));
        client.first = acknowledged.last().unwrap() + 1;

        assert_eq!(broken_promises::<D>(&record), [""; 0]);
        assert_eq!(site.classes(&claims), [class; 3]);
        assert_eq!(site.names(CLAIMS).len(), 3 + 3 * moves);
        assert_eq!(record.marks(), [""; 0]);
        assert_eq!(record.min_endpoints(D::MEMBERS), 2);
        assert_eq!(starts(&cluster), [1 + moves; 3]);
        assert_eq!(read_markers(&cluster), markers);
        assert_eq!(writes.leader_changes(), 1);
        assert_eq!(writes.failed(), writes.failed_between_leaders());
        assert!(writes.acknowledged().count() >= 500, "too few to tell");
        wait_until_every_member_has(&cluster, &acknowledged);
        D::check(&cluster);
    }
}

/// Numbers its writes from `first` on, so that none of an earlier move passes for a lost one.
struct Continued<C> {
    client: C,
    first: usize,
}

impl<C: Client> Client for Continued<C> {
    fn write(&mut self, number: usize) -> Result<String> {
        self.client.write(self.first + number)
    }

    fn stored(&mut self) -> Result<BTreeSet<usize>> {
        self.client.stored()
    }
}

/// Apart from the old leader, which restarts last, leaving the leader's Service.
fn broken_promises<D: Movable>(record: &Record) -> Vec<String> {
    let mut broken = record.broken().to_vec();
    if let Some(service) = D::LEADER {
        let leader = record.restarted_pods().pop().unwrap();
        let is_handover = |finding: &str| {
            let says = |verb| {
                finding.contains(&format!("Service {service} {verb} the ready pod {leader}"))
            };
            says("did not select") || says("dropped")
        };
        broken.retain(|finding| !is_handover(finding));
    }
    broken
}

/// Has each member's user write a file that no peer has, and no earlier copy.
fn mark<D: Movable>(cluster: &Cluster<D>, text: &str) -> [String; 3] {
    for ordinal in 0..3 {
        let script = format!("umask 077; echo {ordinal} {text} >{}/marker", D::FOLDER);
        cluster.exec(ordinal, &script).unwrap();
    }
    read_markers(cluster)
}

fn read_markers<D: Movable>(cluster: &Cluster<D>) -> [String; 3] {
    let script = format!(
        "cd {} && stat -c '%u:%g %a' .. . marker && cat marker",
        D::FOLDER
    );
    [0, 1, 2].map(|ordinal| cluster.exec(ordinal, &script).unwrap())
}

/// How often the kubelet has started the database of each replica, in whichever pod.
fn starts<D: Database>(cluster: &Cluster<D>) -> [usize; 3] {
    let container = format!("spec.containers{{{}}}", D::NAME);
    let mut events = cluster.site.ns.list("events");
    events.retain(|event| {
        event["reason"] == "Started" && event["involvedObject"]["fieldPath"] == *container
    });
    [0, 1, 2].map(pod::<D>).map(|name| {
        let own = (events.iter()).filter(|event| event["involvedObject"]["name"] == *name);
        let count: u64 = own.map(|event| event["count"].as_u64().unwrap()).sum();
        count.try_into().unwrap()
    })
}

fn wait_until_every_member_has<D: Movable>(cluster: &Cluster<D>, numbers: &BTreeSet<usize>) {
    for ordinal in 0..3 {
        let what = format!("{} to have every acknowledged write", pod::<D>(ordinal));
        wait_for(&what, || {
            let listing = cluster.exec(ordinal, D::NUMBERS).unwrap();
            let stored = listing.split_whitespace().map(|word| word.parse().unwrap());
            numbers.is_subset(&stored.collect()).then_some(())
        });
    }
}

fn print_figures<D: Movable>(
    cluster: &Cluster<D>,
    class: &str,
    writes: &Writes,
    record: &Record,
    time: Duration,
) {
    let counts = record.endpoints(D::MEMBERS);
    let dips = counts.windows(2).filter(|pair| pair[0].1 < 3);
    let down: Vec<_> = dips.map(|pair| pair[1].0.abs_diff(pair[0].0)).collect();
    let size = cluster.exec(0, "du -sm /data | cut -f 1").unwrap();
    eprintln!(
        "{} to {class}: {} MiB in {time:.0?}, {:?} down for {down:.1?}",
        D::NAME,
        size.trim(),
        record.restarted_pods(),
    );
    eprintln!(
        "    {} acknowledged, {} failed ({} between leaders), longest gap {:.2?}; {writes}",
        writes.acknowledged().count(),
        writes.failed(),
        writes.failed_between_leaders(),
        writes.longest_gap(),
    );
}
