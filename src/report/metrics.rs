//! Prometheus metrics. A sync's series are made when they are asked for, since each takes far more memory than its value.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{
    IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};

use super::{SyncStatus, health};
use crate::model::{Party, Phase, prelude::*};

/// Prometheus gives each target a `namespace` of its own.
const SYNC: [&str; 2] = ["sync_namespace", "sync"];

#[derive(Clone)]
pub struct Metrics {
    leader: IntGauge,
    webhooks: IntCounterVec,
    meters: Arc<Mutex<BTreeMap<SyncId, Weak<Mutex<Meter>>>>>,
}

/// How one sync stands, and what it has counted, by the value of the counter's own label.
#[derive(Default)]
struct Meter {
    status: SyncStatus,
    fetches: Counts,
    verdicts: Counts,
    changes: Counts,
    repairs: u64,
}

type Counts = Vec<(String, u64)>;

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let about = "1 while this process runs its syncs, and 0 on standby.";
        let leader = IntGauge::new("repot_leader", about)?;
        let about = "Webhook requests, by the status of the answer.";
        Ok(Self {
            leader,
            webhooks: IntCounterVec::new(Opts::new("repot_webhooks_total", about), &["code"])?,
            meters: Arc::default(),
        })
    }

    pub fn text(&self) -> prometheus::Result<String> {
        let registry = Registry::new();
        add(&registry, self.leader.clone())?;
        add(&registry, self.webhooks.clone())?;
        let families = Families::new(&registry)?;
        for (id, meter) in self.meters.lock().iter() {
            if let Some(meter) = meter.upgrade() {
                families.fill(id, &meter.lock());
            }
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }

    /// The process counts as the leader until the result is dropped.
    pub fn lead(&self) -> impl Drop + use<> {
        struct Leading(IntGauge);
        impl Drop for Leading {
            fn drop(&mut self) {
                self.0.set(0);
            }
        }
        self.leader.set(1);
        Leading(self.leader.clone())
    }

    pub fn count_webhook(&self, code: &str) {
        self.webhooks.with_label_values(&[code]).inc();
    }

    /// The sync's series last as long as the sink does.
    pub fn sink(&self, id: &SyncId) -> Sink {
        let (meter, mut meters) = (Arc::<Mutex<Meter>>::default(), self.meters.lock());
        meters.retain(|_, meter| meter.strong_count() > 0);
        meters.insert(id.clone(), Arc::downgrade(&meter));
        Arc::new(move |event| meter.lock().show(&event))
    }
}

fn add<T: Collector + Clone + 'static>(registry: &Registry, metric: T) -> prometheus::Result<T> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Meter {
    fn show(&mut self, event: &Event) {
        match event {
            Event::Reachability(Party::Remote, None) => count(&mut self.fetches, "success"),
            Event::Reachability(Party::Remote, _) => count(&mut self.fetches, "failure"),
            Event::Concluded(conclusion) => count(&mut self.verdicts, &health(conclusion).reason),
            Event::Changed(_, change) => count(&mut self.changes, &change.to_string()),
            Event::Drifted(_) => self.repairs += 1,
            _ => {}
        }
        self.status.show(event);
    }
}

fn count(counts: &mut Counts, label: &str) {
    match counts.iter_mut().find(|(known, _)| known == label) {
        Some((_, count)) => *count += 1,
        None => counts.push((label.to_owned(), 1)),
    }
}

/// Those that each sync has series in.
struct Families {
    phase: IntGaugeVec,
    unreachable: IntGaugeVec,
    migrations: IntGaugeVec,
    held: IntGaugeVec,
    unhealthy: IntGaugeVec,
    fetches: IntCounterVec,
    verdicts: IntCounterVec,
    changes: IntCounterVec,
    repairs: IntCounterVec,
}

impl Families {
    fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name, more: &[&str], about| {
            let gauge = IntGaugeVec::new(Opts::new(name, about), &[&SYNC, more].concat());
            add(registry, gauge?)
        };
        let counter = |name, more: &[&str], about| {
            let counter = IntCounterVec::new(Opts::new(name, about), &[&SYNC, more].concat());
            add(registry, counter?)
        };
        let about = "1 for the phase that the sync is in, and 0 for the others.";
        let phase = gauge("repot_sync_phase", &["phase"], about)?;
        let about = "1 while a party that the sync depends on fails.";
        let unreachable = gauge("repot_sync_unreachable", &["party"], about)?;
        let about = "Rollouts that have an open journal.";
        let migrations = gauge("repot_sync_open_migrations", &[], about)?;
        let about = "Services, budgets and policies that wait for a rollout.";
        let held = gauge("repot_sync_held_objects", &[], about)?;
        let about = "Objects that have turned unhealthy since their revision was green.";
        let unhealthy = gauge("repot_sync_unhealthy_objects", &[], about)?;
        let about = "Looks at the repository or folder.";
        let fetches = counter("repot_fetches_total", &["result"], about)?;
        let about = "Verdicts on revisions, repeated ones included.";
        let verdicts = counter("repot_verdicts_total", &["reason"], about)?;
        let about = "Objects that were written.";
        let changes = counter("repot_changes_total", &["change"], about)?;
        let about = "Objects that were restored after drift.";
        let repairs = counter("repot_drift_repairs_total", &[], about)?;
        Ok(Self {
            phase,
            unreachable,
            migrations,
            held,
            unhealthy,
            fetches,
            verdicts,
            changes,
            repairs,
        })
    }

    fn fill(&self, id: &SyncId, meter: &Meter) {
        let (sync, status) = ([&*id.namespace, &id.name], &meter.status);
        for (counter, counts) in [
            (&self.fetches, &meter.fetches),
            (&self.verdicts, &meter.verdicts),
            (&self.changes, &meter.changes),
        ] {
            for (label, count) in counts {
                (counter.with_label_values(&[sync[0], sync[1], label])).inc_by(*count);
            }
        }
        // It is there from 0 on, since a counter that begins at 1 shows no increase.
        self.repairs.with_label_values(&sync).inc_by(meter.repairs);
        let set = |gauge: &IntGaugeVec, more: &[&str], value: usize| {
            gauge
                .with_label_values(&[&sync, more].concat())
                .set(value.try_into().unwrap_or(i64::MAX));
        };
        let now = status
            .health()
            .map_or(Phase::Reconciling, |health| health.phase);
        for phase in Phase::ALL {
            set(&self.phase, &[&phase.to_string()], (phase == now).into());
        }
        for party in [
            Party::Cluster,
            Party::Remote,
            Party::Forge,
            Party::Webhook,
            Party::Planner,
            Party::Receiver,
        ] {
            set(
                &self.unreachable,
                &[&party.to_string()],
                status.outages.contains_key(&party).into(),
            );
        }
        set(&self.unhealthy, &[], status.relapse.objects);
        let open = status.migrations.as_deref().unwrap_or_default();
        set(&self.migrations, &[], open.len());
        set(
            &self.held,
            &[],
            open.iter().map(|migration| migration.held.len()).sum(),
        );
    }
}
