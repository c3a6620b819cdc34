//! Seeded runs of the planner and the state machines against a model cluster, with crashes and
//! reverts at random steps. The promises are checked after every step, the model's own included.
//!
//! `REPOT_SEEDS=FIRST..END` chooses other seeds.

mod case;
mod controllers;
mod server;

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use self::{case::Case, controllers::Controllers, server::Server};
use crate::{
    model::{
        Finding, Halt, Inventory, Json, Kind, Looks, Next, Object, ObjectId, Observed, Reading,
        Render, Selector, SelectorExt, Settings, SyncId, Write,
        fields::{self, SCRATCH},
        labels,
        workload::{self, is_ready},
    },
    plan::{Followup, Input, plan, settle},
    rollout::{Demand, Journal, amend, next_step},
};

enum Stop {
    Crash,
    Blocked(Vec<Finding>),
}

struct World<'a> {
    case: &'a Case,
    rng: Rng,
    server: Server,
    controllers: Controllers,
    inventory: Inventory,
    journals: Vec<Journal>,
    /// The objects at the start of the migration. Nothing is checked while there is none.
    start: Vec<Object>,
    crashes_left: usize,
    steps: usize,
    /// How many plans have passed.
    plans: usize,
}

fn selector_of(object: &Object) -> Selector {
    let selector = &object["spec"]["selector"];
    if object.is(&Kind::SERVICE) {
        labels::demanding(&labels::read(selector))
    } else {
        labels::selector(selector)
    }
}

impl World<'_> {
    fn check(&mut self) {
        self.steps += 1;
        assert!(self.steps < 50_000, "it does not end");
        if self.start.is_empty() {
            return;
        }
        let live = |id: &ObjectId| self.server.objects.get(id);
        let (stranger, pods): (Vec<_>, Vec<_>) = self
            .server
            .all(&Kind::POD)
            .into_iter()
            .filter(is_ready)
            .partition(|it| it.name() == "stranger");
        assert!(
            pods.len() + 1 >= usize::try_from(self.case.replicas).unwrap(),
            "promise 2: two pods are down"
        );
        for first in &self.start {
            let now = live(&first.id());
            if first.is(&Kind::CLAIM) {
                assert_eq!(
                    now.map(Object::uid),
                    Some(first.uid()),
                    "promise 1: {first:?} is lost"
                );
            } else if first.is(&Kind::STATEFUL_SET) {
                assert!(
                    now.is_none_or(|it| it["spec"]["replicas"] == self.case.replicas),
                    "promise 1: the count changed"
                );
            } else if first.is(&Kind::SERVICE) || first.is(&Kind::BUDGET) {
                let selector = selector_of(now.unwrap());
                assert!(
                    pods.iter().all(|pod| selector.matches(&pod.labels())),
                    "promise 2: {first:?} misses a pod with {selector}"
                );
                let mut forms = [&self.case.old, &self.case.new]
                    .into_iter()
                    .flat_map(|it| &it.manifests)
                    .map(|it| it.unpack().object);
                let is_meant = forms.any(|it| {
                    it.kind() == first.kind()
                        && it.name() == first.name()
                        && selector_of(&it).matches(&stranger[0].labels())
                });
                assert!(
                    is_meant || !selector.matches(&stranger[0].labels()),
                    "promise 2: {first:?} takes a stranger"
                );
            } else if first.is(&Kind::ENDPOINT_SLICE) {
                let is_listed = |pod: &Object| {
                    now.unwrap()["endpoints"]
                        .items()
                        .iter()
                        .any(|it| it["targetRef"]["uid"] == pod.uid())
                };
                let mut old_pods = pods
                    .iter()
                    .filter(|pod| self.start.iter().any(|it| it.uid() == pod.uid()));
                assert!(
                    old_pods.all(is_listed),
                    "promise 2: {first:?} dropped a ready pod"
                );
            }
        }
    }

    fn pass_time(&mut self) {
        while self.rng.bool() {
            self.controllers.step(&mut self.server, &mut self.rng);
            self.check();
        }
    }

    fn decide<T>(&mut self, decision: impl Fn(&Observed) -> Reading<T>) -> Result<T, Stop> {
        let mut seen = Observed::default();
        loop {
            match decision(&seen) {
                Ok(result) => return Ok(result),
                Err(Halt::Refuse(findings)) => return Err(Stop::Blocked(findings)),
                Err(Halt::Ask(queries)) => {
                    for query in queries {
                        seen.record(query.clone(), self.server.answer(&query));
                    }
                    self.pass_time();
                }
            }
        }
    }

    fn write(&mut self, write: &Write) -> Result<(), Stop> {
        self.pass_time();
        if let Err(refusal) = self.server.write(write) {
            assert!(refusal.is_stale(), "{refusal:?}");
        }
        self.check();
        if self.crashes_left > 0 && self.rng.u8(..12) == 0 {
            self.crashes_left -= 1;
            return Err(Stop::Crash);
        }
        Ok(())
    }

    fn take(&mut self, next: Next) -> Result<(), Stop> {
        match next {
            Next::Write(writes, _) => writes.iter().try_for_each(|write| self.write(write)),
            Next::Replan => Err(Stop::Crash),
            Next::Done | Next::Wait(_) => {
                (0..4).for_each(|_| self.pass_time());
                Ok(())
            }
        }
    }

    /// Runs a journal to its end, or only through its critical steps.
    fn run(&mut self, index: usize, to_the_end: bool) -> Result<(), Stop> {
        loop {
            let journal = self.journals[index].clone();
            match self
                .decide(|seen| next_step(&journal, seen))?
                .filter(|turn| to_the_end || turn.is_critical)
                .map(|turn| turn.demand)
            {
                None => return Ok(()),
                Some(Demand::Next(next)) => self.take(next)?,
                Some(Demand::Revise(revised)) => self.journals[index] = *revised,
                Some(Demand::Fail(findings)) => panic!("{findings:?}"),
            }
        }
    }

    /// Does what a round of the engine does, and tells whether nothing was left to do.
    fn round(&mut self, render: &Render) -> Result<bool, Stop> {
        self.journals = serde_json::from_value(json!(self.journals)).unwrap();
        while let Some(index) = self
            .journals
            .iter()
            .position(|it| it.swaps().next().is_some())
        {
            self.run(index, false)?;
            let journal = self.journals[index].clone();
            match self.decide(|seen| amend::shelved(&journal, seen))? {
                Ok(shelved) => self.journals[index] = shelved,
                Err(write) => self.write(&write)?,
            }
        }
        let settings = Settings::new(SyncId::new("ns", "app"), String::new());
        let (inventory, journals) = (self.inventory.clone(), self.journals.clone());
        let plan = self.decide(|seen| {
            plan(
                seen,
                Input {
                    render,
                    enforced: None,
                    inventory: &inventory,
                    journals: &journals,
                    settings: &settings,
                    is_rewritten: false,
                    looks: &Looks::new(),
                },
            )
        })?;
        self.plans += 1;
        self.inventory = plan.inventory;
        if let Followup::Finish { journals, .. } = &plan.followup {
            self.journals.clone_from(journals);
        }
        plan.stages
            .iter()
            .flatten()
            .try_for_each(|task| self.write(&task.write))?;
        let Followup::Finish {
            journals, expected, ..
        } = plan.followup
        else {
            return Ok(false);
        };
        while !self.journals.is_empty() {
            self.run(0, true)?;
            self.journals.remove(0);
        }
        let open = self
            .decide(|seen| settle::readiness(seen, &expected, &settings))?
            .open;
        let is_done = open.is_empty() && journals.is_empty() && plan.stages.is_empty();
        open.into_iter()
            .try_for_each(|(_, next)| self.take(next))
            .map(|()| is_done)
    }

    /// Gives the revision that the cluster ends at. After a crash, Git may have gone back to `other`.
    fn converge<'r>(
        &mut self,
        first: &'r Render,
        other: &'r Render,
    ) -> Result<&'r Render, Vec<Finding>> {
        // A revert is a revision of its own. Its first plan may find no safe order, and Git then goes forward again.
        let (mut render, mut is_new_revert) = (first, false);
        loop {
            let plans = self.plans;
            let outcome = self.round(render);
            is_new_revert &= self.plans == plans;
            match outcome {
                Ok(true) => return Ok(render),
                Err(Stop::Blocked(_)) if is_new_revert => (render, is_new_revert) = (first, false),
                Err(Stop::Blocked(findings)) => return Err(findings),
                Err(Stop::Crash) if self.rng.u8(..4) == 0 && !std::ptr::eq(render, other) => {
                    (render, is_new_revert) = (other, true);
                }
                Ok(false) | Err(Stop::Crash) => {}
            }
        }
    }
}

/// Tells whether the set was replaced.
fn run(seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let case = &Case::random(&mut rng);
    let (server, controllers, inventory) = Default::default();
    let mut world = World {
        case,
        rng,
        server,
        controllers,
        inventory,
        journals: Vec::new(),
        start: Vec::new(),
        crashes_left: 0,
        steps: 0,
        plans: 0,
    };
    world.server.names_fields = seed % 2 == 1;
    let metadata = json!({"name": "stranger", "namespace": "ns", "labels": case.stranger});
    world.server.store(&Object::new(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
    ));
    world.converge(&case.old, &case.old).unwrap();
    let set = world.server.all(&Kind::STATEFUL_SET).remove(0);
    world
        .server
        .patch(&set, &json!({"spec": {"replicas": case.replicas}}));
    world.converge(&case.old, &case.old).unwrap();
    (0..100).for_each(|_| world.pass_time());
    world.start = world.server.objects.values().cloned().collect();
    world.crashes_left = 3;

    let end = match world.converge(&case.new, &case.old) {
        Ok(end) => end,
        Err(findings) => {
            let is_untouched = world
                .start
                .iter()
                .filter(|it| !it.is(&Kind::ENDPOINT_SLICE))
                .all(|it| world.server.objects.get(&it.id()) == Some(it));
            assert!(
                is_untouched,
                "promise 3: it was blocked after its first write: {findings:?}"
            );
            return false;
        }
    };
    (0..50).for_each(|_| world.pass_time());
    for manifest in end.manifests.iter().map(|it| it.unpack().object) {
        let live = &world.server.objects[&manifest.kind().at("ns", manifest.name()).id()];
        assert_eq!(
            live.edit(|it| it["spec"].forget("replicas"))["spec"],
            manifest["spec"],
            "promise 5"
        );
        assert!(
            !fields::has_manager(live, SCRATCH),
            "promise 6: {live:?} has a scratch manager"
        );
    }
    let template = workload::template_labels(&end.manifests[0].unpack().object);
    for pod in world
        .server
        .all(&Kind::POD)
        .iter()
        .filter(|it| it.controller().is_some())
    {
        let mut labels = pod.labels();
        labels.retain(|key, _| !key.contains(['/', '-']));
        assert_eq!(labels, template, "promise 5: the labels of {pod:?}");
    }
    let names = world
        .server
        .objects
        .values()
        .filter(|it| !it.is(&Kind::ENDPOINT_SLICE))
        .flat_map(|it| it.labels().into_keys().chain([it.name().to_owned()]));
    assert_eq!(
        names
            .filter(|it| it.contains("repot"))
            .collect::<BTreeSet<_>>(),
        BTreeSet::new(),
        "promise 6"
    );
    world.server.objects[&set.id()].uid() != set.uid()
}

#[test]
fn random_migrations_keep_the_promises_through_crashes_and_reverts() {
    let seeds = std::env::var("REPOT_SEEDS").unwrap_or("0..60".to_owned());
    let (first, end) = seeds
        .split_once("..")
        .map(|(first, end)| (first.parse::<u64>().unwrap(), end.parse().unwrap()))
        .unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    let share = |core| {
        let seeds = (first..end).skip(core).step_by(cores);
        let outcomes = seeds.map(|seed| (seed, std::panic::catch_unwind(|| run(seed)).ok()));
        outcomes.collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores)
            .map(|core| scope.spawn(move || share(core)))
            .collect();
        let shares = threads.into_iter().map(|thread| thread.join().unwrap());
        shares.flatten().collect()
    });

    assert_eq!(
        outcomes
            .iter()
            .filter(|it| it.1.is_none())
            .map(|it| it.0)
            .collect::<Vec<_>>(),
        [0; 0],
        "these seeds failed"
    );
    let replaced = outcomes.iter().filter(|it| it.1 == Some(true)).count();
    println!("{replaced} of {} sets were replaced", outcomes.len());
    assert!(replaced >= outcomes.len() / 2);
}
