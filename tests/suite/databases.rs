//! The recipes of `examples/databases`, rolled and moved on a real node under a client that writes all the while.

mod cluster;
mod etcd;
mod moves;
mod postgres;
mod recipe;
mod redis;
mod writer;

use anyhow::Result;
use lab::RealNode;

use cluster::{Cluster, Database, Roll};
use etcd::Etcd;
use postgres::Postgres;
use recipe::{HANDOVER, Recipe};
use redis::Redis;

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn redis_changes_its_master_once_and_loses_no_write() -> Result<()> {
    RealNode::run(&[Redis::IMAGE], |node| {
        compare::<Redis>(node);
    })
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn postgres_changes_its_primary_once_and_loses_no_write() -> Result<()> {
    RealNode::run(&[Postgres::IMAGE], |node| {
        compare::<Postgres>(node);
    })
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn etcd_changes_its_leader_once_and_fails_no_write_outside_the_handover() -> Result<()> {
    RealNode::run(&[Etcd::IMAGE], |node| {
        let roll = compare::<Etcd>(node);
        // A leader that is handing over drops what it is sent, and no command can hold clients back.
        let at_handover = roll.writes.failed_between_leaders();
        assert!(at_handover <= 1);
        assert_eq!(roll.writes.failed(), at_handover);
    })
}

/// The control: it shows that a lost write is noticed, and why the recipe's handover is so long.
#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn a_bare_sentinel_failover_loses_writes() -> Result<()> {
    RealNode::run(&[Redis::IMAGE], |node| {
        let bare = "redis-cli -e -p 26379 sentinel failover main";
        let recipe = Recipe::of::<Redis>().with(HANDOVER, bare);
        let roll = Cluster::<Redis>::start(node, recipe).roll_with_repot();
        print_table(Redis::NAME, &[("bare failover", &roll)]);
        assert_ne!(roll.lost, 0);
    })
}

/// Rolls a cluster with Kubernetes and another with repot, and returns repot's roll.
fn compare<D: Database>(node: &RealNode) -> Roll {
    let plain = Recipe::of::<D>().without_annotations();
    let own = Cluster::<D>::start(node, plain).roll_with_kubectl();
    let roll = Cluster::<D>::start(node, Recipe::of::<D>()).roll_with_repot();
    print_table(D::NAME, &[("Kubernetes", &own), ("repot", &roll)]);

    assert_eq!(roll.writes.leader_changes(), 1);
    assert_eq!(roll.lost, 0);
    assert_eq!(roll.restarted, [1, 0, 2].map(cluster::pod::<D>));
    assert_eq!(roll.strategy, own.strategy);
    assert!(roll.writes.acknowledged().count() >= 500, "too few to tell");
    roll
}

fn print_table(database: &str, rolls: &[(&str, &Roll)]) {
    let row = |name: &str, cell: &dyn Fn(&str, &Roll) -> String| {
        let cells = rolls.iter().map(|(by, roll)| cell(by, roll));
        let cells: Vec<_> = cells.map(|cell| format!("{cell:>14}")).collect();
        eprintln!("{name:<20}{}", cells.concat());
    };
    let count = |name, of: fn(&Roll) -> usize| row(name, &|_, roll| of(roll).to_string());
    row(database, &|by, _| by.to_owned());
    count("leader changes", |roll| roll.writes.leader_changes());
    count("acknowledged", |roll| roll.writes.acknowledged().count());
    count("failed", |roll| roll.writes.failed());
    count("lost", |roll| roll.lost);
    row("longest gap", &|_, roll| {
        format!("{:.2} s", roll.writes.longest_gap().as_secs_f64())
    });
    row("time", &|_, roll| format!("{:.0?}", roll.time));
    for (by, roll) in rolls {
        eprintln!("{by}: {}", roll.writes);
    }
}
