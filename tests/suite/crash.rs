//! A fault at each write of the hardest migration, of a roll that repot drives, and of each kind of move.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use lab::{Attempt, Fault, Proxy, wait_for};
use serde_json::Value;

use crate::{
    moves::KEPT,
    plain_moves,
    renames::{CACHE, STORE},
    support::{
        CLAIMS, LEASES, SETS, Site,
        database::Database,
        managers,
        moving::{DATA, in_class},
        redis::Redis,
    },
};

/// The first two are for a kill before and after the write.
const FAULTS: [Fault; 6] = [
    Fault::HoldRequest,
    Fault::HoldReply,
    Fault::LoseReply,
    Fault::Refuse(409),
    Fault::Refuse(429),
    Fault::Refuse(500),
];

/// A change under a fault at the write of that number. It tells whether there was such a write.
type Trial = fn(Fault, usize) -> bool;

/// Applies `next` to its end, and gives the write that had the fault.
fn apply_under(site: &Site, next: &[&Value], fault: Fault, number: usize) -> Option<Attempt> {
    let proxy = Proxy::start(site.lab, move |it| (it.number == number).then_some(fault));
    let mut repot = site
        .moving(next)
        .env("KUBECONFIG", proxy.kubeconfig())
        .spawn();
    let struck = wait_for("the fault", || {
        let has_ended = repot.output().code.is_some();
        Some(proxy.struck().pop()).filter(|it| it.is_some() || has_ended)
    });
    println!(
        "{fault:?} at write {number} in {}: {}",
        site.ns.name(),
        struck.as_ref().map_or("none", |it| &it.line)
    );
    if struck.is_some() && matches!(fault, Fault::HoldRequest | Fault::HoldReply) {
        site.crash(repot);
        site.moving(next).run().succeeded();
    } else {
        repot.finish().succeeded();
    }

    struck
}

fn clear_away(site: &Site, struck: Option<&Attempt>) {
    // A Lease whose release failed is left to expire.
    if !struck.is_some_and(|it| it.line.starts_with("DELETE") && it.line.contains("/leases/")) {
        assert_eq!(site.ns.list(LEASES).len(), 0);
    }
    site.ns.kubectl(
        &[
            "delete",
            "statefulsets,deployments,services",
            "--all",
            "--wait=false",
        ],
        "",
    );
}

fn migration(fault: Fault, number: usize) -> bool {
    let old = Redis::new().deleting_claims();
    let (site, next) = (old.deploy("crash"), old.hardest());
    let witness = site.ns.witness();
    let struck = apply_under(&site, &next.objects(), fault, number);

    let record = witness.finish();
    site.assert_is(&next);
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    assert_eq!(record.restarted_pods(), ["redis-0", "redis-1", "redis-2"]);
    assert_eq!(
        site.capacities(),
        ["2Gi", "2Gi", "2Gi", "1Gi", "1Gi", "1Gi"]
    );
    assert_eq!(site.column("pods", "/spec/subdomain"), ["peers"; 3]);
    assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);
    clear_away(&site, struck.as_ref());
    struck.is_some()
}

fn driven(change: fn(&Redis) -> Redis, fault: Fault, number: usize) -> bool {
    let old = Redis::new().led();
    let (site, next) = (old.deploy("crash-driven"), change(&old));
    let (witness, database) = (site.ns.witness(), Database::led_by("redis-2", &site));
    let struck = apply_under(&site, &next.objects(), fault, number);

    let record = witness.finish();
    site.assert_is(&next);
    site.assert_is_given_back("redis");
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    assert_eq!(record.restarted_pods(), ["redis-1", "redis-0", "redis-2"]);
    assert_eq!(database.members().handovers, ["redis-2"]);
    assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);
    clear_away(&site, struck.as_ref());
    struck.is_some()
}

fn driven_roll(fault: Fault, number: usize) -> bool {
    driven(|old| old.image("redis:8"), fault, number)
}

fn driven_migration(fault: Fault, number: usize) -> bool {
    driven(|old| old.select("tier", "db").orphan(), fault, number)
}

/// The data of two replicas has to end up in `claims`, with one restart each.
fn moved(
    change: fn(&Redis) -> Redis,
    claims: &[&str],
    kept: &[&str],
    fault: Fault,
    number: usize,
) -> bool {
    let old = Redis::new().spec("replicas", 2).deleting_claims();
    let (site, next) = (old.deploy_with_data("crash-move"), change(&old));
    let witness = site.ns.witness().renaming("redis", "cache");
    let struck = apply_under(&site, &next.objects(), fault, number);

    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (1, vec![]));
    site.assert_data(claims, &DATA[..2], kept);
    assert_eq!(
        (site.evictions().len(), site.images()),
        (2, vec![Value::from("redis:8"); 2])
    );
    clear_away(&site, struck.as_ref());
    struck.is_some()
}

fn copy(fault: Fault, number: usize) -> bool {
    moved(
        |old| old.class("late").image("redis:8").moving(),
        &DATA[..2],
        &KEPT[..2],
        fault,
        number,
    )
}

fn renamed_template(fault: Fault, number: usize) -> bool {
    moved(
        |old| old.template_named("store").image("redis:8").moving(),
        &STORE[..2],
        &[],
        fault,
        number,
    )
}

fn renamed_set(fault: Fault, number: usize) -> bool {
    moved(
        |old| old.renamed("cache").select("app", "cache").image("redis:8"),
        &CACHE[..2],
        &[],
        fault,
        number,
    )
}

fn plain_copy(fault: Fault, number: usize) -> bool {
    let (site, deployment, claim) = plain_moves::deploy("crash-plain");
    let witness = site.ns.witness();
    let struck = apply_under(
        &site,
        &[&deployment, &in_class(&claim, "late")],
        fault,
        number,
    );

    assert_eq!(
        (witness.finish().marks(), site.evictions().len()),
        (vec![], 1)
    );
    site.assert_data(&["files"], &["files"], &["files-old-1"]);
    assert_eq!(site.classes(&["files"]), ["late"]);
    assert!(!managers(&site.get(CLAIMS, "files")).contains(&"repot/claims"));
    clear_away(&site, struck.as_ref());
    struck.is_some()
}

/// Takes every `stride`th write, from the first to beyond the last. Gives how many runs had a fault.
fn sweep(survives: Trial, stride: usize, faults_at: impl Fn(usize) -> Vec<Fault> + Sync) -> usize {
    let (next, count) = (AtomicUsize::new(0), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    let struck = faults_at(index)
                        .into_iter()
                        .filter(|fault| survives(*fault, index * stride))
                        .count();
                    if struck == 0 {
                        break;
                    }
                    count.fetch_add(struck, Ordering::Relaxed);
                }
            });
        }
    });
    count.into_inner()
}

#[test]
fn a_fault_at_every_fourth_write_breaks_no_promise() {
    assert!(sweep(migration, 4, |index| vec![FAULTS[index % FAULTS.len()]]) >= 9);
}

#[test]
#[ignore = "runs over 200 migrations"]
fn every_fault_at_every_write_breaks_no_promise() {
    sweep_all(migration, 35);
}

#[test]
fn a_kill_at_every_third_write_of_a_driven_roll_leaves_the_order_and_the_strategy() {
    assert!(sweep(driven_roll, 3, |index| vec![FAULTS[index % 2]]) >= 4);
}

#[test]
#[ignore = "runs over 200 rolls"]
fn every_fault_at_every_write_of_a_driven_roll_leaves_the_order_and_the_strategy() {
    sweep_all(driven_roll, 10);
    sweep_all(driven_migration, 20);
}

#[test]
fn a_kill_at_some_writes_of_a_copy_and_of_a_rename_loses_no_data() {
    for (trial, runs) in [(copy as Trial, 5), (renamed_set, 4), (plain_copy, 2)] {
        assert!(sweep(trial, 11, |index| vec![FAULTS[index % 2]]) >= runs);
    }
}

fn sweep_all(trial: Trial, writes: usize) {
    let runs = sweep(trial, 1, |_| FAULTS.to_vec());
    println!("{runs} runs had a fault");
    assert!(runs >= writes * FAULTS.len());
}

#[test]
#[ignore = "runs over 300 moves"]
fn every_fault_at_every_write_of_a_copy_loses_no_data() {
    sweep_all(copy, 50);
}

#[test]
#[ignore = "runs over 150 moves"]
fn every_fault_at_every_write_of_a_plain_claims_copy_loses_no_data() {
    sweep_all(plain_copy, 25);
}

#[test]
#[ignore = "runs over 300 moves"]
fn every_fault_at_every_write_of_a_rebinding_loses_no_data() {
    sweep_all(renamed_set, 25);
    sweep_all(renamed_template, 25);
}
