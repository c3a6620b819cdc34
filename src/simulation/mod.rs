//! Seeded runs of the engine against a model cluster, with crashes and reverts at random writes.
//! The promises are checked after every step, the model's own included.
//!
//! `REPOT_SEEDS=FIRST..END` chooses other seeds.

mod api;
mod case;
mod controllers;
mod promises;
mod server;
mod world;

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::{case::Case, world::World};
use crate::{
    cluster::{Cluster, Identity},
    engine::{Ending, Engine, Interrupt, Provenance},
    model::{Outcome, prelude::*},
};

/// A run mostly sleeps between two looks at the cluster.
const AT_ONCE: usize = 30;

/// One process. It has no ending if it crashes.
async fn apply(world: &Arc<Mutex<World>>, render: &Render) -> Option<Ending> {
    let (death, events): (_, Sink) = (CancellationToken::new(), Arc::new(drop));
    let identity = Identity::through(World::client(world, &death)).await;
    let cluster = Cluster::new(&identity, events.clone()).unwrap();
    // All have one name, so none waits for the Lease of the last to expire.
    let settings = Settings::new(SyncId::new("ns", "app"), "runner".to_owned());
    let mut engine = Engine::new(cluster, settings, events);
    let interrupt = Interrupt::new(&CancellationToken::new());
    let run = Box::pin(engine.reconcile(render, Provenance::Files, &interrupt));
    death.run_until_cancelled(run).await.map(Result::unwrap)
}

/// Gives the revision that the cluster ends at. After a crash, Git may have gone back to `other`.
async fn converge<'r>(
    world: &Arc<Mutex<World>>,
    first: &'r Render,
    other: &'r Render,
) -> Result<&'r Render, Vec<Finding>> {
    let mut render = first;
    loop {
        let Some(ending) = apply(world, render).await else {
            if world.lock().rng.u8(..4) == 0 {
                render = other;
            }
            continue;
        };
        match ending.outcome {
            Some(Outcome::Healthy(_)) => return Ok(render),
            // A revert is a revision of its own. It may have no safe order, and Git then goes forward again.
            Some(Outcome::Failed { .. }) if !ending.is_accepted && !std::ptr::eq(render, first) => {
                render = first;
            }
            Some(Outcome::Failed { problems, .. }) => return Err(problems),
            outcome => panic!("{outcome:?}"),
        }
    }
}

/// Tells whether the set was replaced.
#[tokio::main(flavor = "current_thread")]
async fn run(seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let case = Arc::new(Case::random(&mut rng));
    let world = &Arc::new(Mutex::new(World::new(case.clone(), rng)));
    world.lock().server.names_fields = seed % 2 == 1;
    converge(world, &case.old, &case.old).await.unwrap();
    let set = world.lock().server.all(&Kind::STATEFUL_SET).remove(0);
    let scale = json!({"spec": {"replicas": case.replicas}});
    world.lock().server.patch(&set, &scale);
    converge(world, &case.old, &case.old).await.unwrap();
    (0..100).for_each(|_| world.lock().pass_time());
    let start: Vec<_> = world.lock().server.objects.values().cloned().collect();
    world.lock().start.clone_from(&start);
    world.lock().crashes_left = 3;

    let end = converge(world, &case.new, &case.old).await;
    let world = &mut *world.lock();
    assert_eq!(world.records.all(&Kind::LEASE), [], "promise 6");
    match end {
        Ok(end) => {
            (0..50).for_each(|_| world.pass_time());
            promises::check_end(&world.server, end);
        }
        Err(findings) => promises::check_untouched(&world.server, &start, &findings),
    }
    world.server.objects[&set.id()].uid() != set.uid()
}

#[test]
fn random_migrations_keep_the_promises_through_crashes_and_reverts() {
    let seeds = std::env::var("REPOT_SEEDS").unwrap_or("0..60".to_owned());
    let (first, end) = seeds
        .split_once("..")
        .map(|(first, end)| (first.parse::<u64>().unwrap(), end.parse().unwrap()))
        .unwrap();
    let share = |thread| {
        let seeds = (first..end).skip(thread).step_by(AT_ONCE);
        let outcomes = seeds.map(|seed| (seed, std::panic::catch_unwind(|| run(seed)).ok()));
        outcomes.collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..AT_ONCE)
            .map(|thread| scope.spawn(move || share(thread)))
            .collect();
        let shares = threads.into_iter().map(|thread| thread.join().unwrap());
        shares.flatten().collect()
    });

    assert_eq!(
        outcomes
            .iter()
            .filter(|outcome| outcome.1.is_none())
            .map(|outcome| outcome.0)
            .collect::<Vec<_>>(),
        [0; 0],
        "these seeds failed"
    );
    let replaced = outcomes
        .iter()
        .filter(|outcome| outcome.1 == Some(true))
        .count();
    println!("{replaced} of {} sets were replaced", outcomes.len());
    assert!(replaced >= outcomes.len() / 2);
}
