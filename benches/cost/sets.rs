//! StatefulSets with pods and claims, and their migrations.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use lab::{Lab, Namespace};
use tempfile::TempDir;

use crate::{
    meter::{Cost, REPOT, compare, row, run, tally, until},
    workload::application,
};

fn apply(lab: &Lab, ns: &Namespace, sync: &str, text: &str) -> Result<Cost> {
    let folder = TempDir::new()?;
    let file = folder.path().join("app.yaml");
    fs::write(&file, text)?;
    let command = ["apply", &file.to_string_lossy(), "--strategy=orphan"];
    let place = ["--name", sync, "-n", ns.name()];
    run(lab, REPOT, &[&command[..], &place].concat())
}

/// Applies a change that replaces the set `app-0`.
fn migrate(lab: &Lab, ns: &Namespace, case: &str, sync: &str, text: &str) -> Result<Cost> {
    let set = || {
        ns.get("apps/v1/statefulsets", "app-0")
            .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
            .map(|it| it["metadata"]["uid"].clone())
    };
    let (old, period) = (set(), Duration::from_millis(10));
    thread::scope(|scope| {
        let absence = scope.spawn(|| {
            until("the deletion", period, || set() != old)?;
            let start = Instant::now();
            until("the replacement", period, || set().is_some()).map(|()| start.elapsed())
        });
        let cost = apply(lab, ns, sync, text)?;
        let absence = absence.join().expect("the poll does not panic")?;
        let seconds = absence.as_secs_f64();
        row(
            case,
            format_args!("{cost}  terminating or absent for {seconds:.2} s"),
        );
        tally(lab, cost.requests);
        Ok(cost)
    })
}

/// It restarts no pod.
fn resized(text: &str) -> String {
    text.replacen("1Gi", "2Gi", 1)
}

/// The set and its Service get another selector, and the pods another label.
fn reselected(text: &str) -> String {
    text.replace("matchLabels: {app:", "matchLabels: {name:")
        .replace("selector: {app:", "selector: {name:")
        .replace("      labels: {app:", "      labels: {name:")
}

fn ten_times(change: fn(&str) -> String, replicas: usize) -> Result<()> {
    let lab = Lab::start()?;
    let cost = |replicas: usize| {
        let (ns, text) = (lab.namespace("bench"), application(0, "a", replicas));
        apply(&lab, &ns, "bench", &text)?;
        let case = format!("{replicas} replicas");
        migrate(&lab, &ns, &case, "bench", &change(&text))
    };
    compare(
        "ten times the replicas",
        cost(replicas)?,
        cost(10 * replicas)?,
    );
    Ok(())
}

pub fn larger_volumes() -> Result<()> {
    ten_times(resized, 3)
}

pub fn new_selector() -> Result<()> {
    ten_times(reselected, 30)
}

/// The neighbours of the set that migrates belong to another sync, and then to its own.
pub fn crowded_namespace() -> Result<()> {
    let (lab, one) = (&Lab::start()?, application(0, "a", 3));
    let empty = &lab.namespace("empty");
    apply(lab, empty, "one", &one)?;
    migrate(lab, empty, "a resize, alone", "one", &resized(&one))?;
    let unchanged = |sets: usize| -> Result<Cost> {
        let ns = &lab.namespace("crowded");
        let others: Vec<_> = (1..=sets).map(|it| application(it, "a", 3)).collect();
        let others = others.join("---\n");
        apply(lab, ns, "many", &others)?;
        let cost = apply(lab, ns, "many", &others)?;
        row(&format!("{sets} sets, nothing changed"), cost);
        tally(lab, cost.requests);
        apply(lab, ns, "one", &one)?;
        migrate(lab, ns, "a resize beside them", "one", &resized(&one))?;
        let cost_among = apply(lab, ns, "many", &resized(&others))?;
        row("a resize of one of them", cost_among);
        tally(lab, cost_among.requests);
        Ok(cost)
    };
    compare("ten times the sets", unchanged(20)?, unchanged(200)?);
    Ok(())
}
