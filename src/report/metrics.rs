//! Prometheus metrics.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{
    IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::{Collector, MetricVec, MetricVecBuilder},
};

use super::{SyncStatus, health};
use crate::model::{Party, Phase, prelude::*};

/// Prometheus gives each target a `namespace` of its own.
const SYNC: [&str; 2] = ["sync_namespace", "sync"];

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    leader: IntGauge,
    webhooks: IntCounterVec,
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

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let gauge = |name, more: &[&str], about| {
            let gauge = IntGaugeVec::new(Opts::new(name, about), &[&SYNC, more].concat());
            add(&registry, gauge?)
        };
        let counter = |name, more: &[&str], about| {
            let counter = IntCounterVec::new(Opts::new(name, about), &[&SYNC, more].concat());
            add(&registry, counter?)
        };
        let about = "1 while this process runs its syncs, and 0 on standby.";
        let leader = add(&registry, IntGauge::new("repot_leader", about)?)?;
        let about = "Webhook requests, by the status of the answer.";
        let webhooks = IntCounterVec::new(Opts::new("repot_webhooks_total", about), &["code"]);
        let webhooks = add(&registry, webhooks?)?;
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
            registry,
            leader,
            webhooks,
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

    pub fn text(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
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
        let meter = Meter {
            metrics: self.clone(),
            id: id.clone(),
            status: Mutex::default(),
        };
        meter.set(&SyncStatus::default());
        // A counter that begins at 1 shows no increase.
        self.repairs.with_label_values(&meter.labels(&[]));
        Arc::new(move |event| meter.show(&event))
    }
}

fn add<T: Collector + Clone + 'static>(registry: &Registry, metric: T) -> prometheus::Result<T> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

struct Meter {
    metrics: Metrics,
    id: SyncId,
    status: Mutex<SyncStatus>,
}

impl Meter {
    fn labels<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&[&*self.id.namespace, &self.id.name], more].concat()
    }

    fn show(&self, event: &Event) {
        let count = |counter: &IntCounterVec, more: &[&str]| {
            counter.with_label_values(&self.labels(more)).inc();
        };
        match event {
            Event::Reachability(Party::Remote, None) => count(&self.metrics.fetches, &["success"]),
            Event::Reachability(Party::Remote, _) => count(&self.metrics.fetches, &["failure"]),
            Event::Concluded(conclusion) => {
                count(&self.metrics.verdicts, &[&health(conclusion).reason]);
            }
            Event::Changed(_, change) => {
                return count(&self.metrics.changes, &[&change.to_string()]);
            }
            Event::Drifted(_) => count(&self.metrics.repairs, &[]),
            _ => {}
        }
        let mut status = self.status.lock();
        status.show(event);
        self.set(&status);
    }

    fn set(&self, status: &SyncStatus) {
        let set = |gauge: &IntGaugeVec, more: &[&str], value: usize| {
            gauge
                .with_label_values(&self.labels(more))
                .set(value.try_into().unwrap_or(i64::MAX));
        };
        let now = status
            .health()
            .map_or(Phase::Reconciling, |health| health.phase);
        for phase in Phase::ALL {
            set(
                &self.metrics.phase,
                &[&phase.to_string()],
                (phase == now).into(),
            );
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
                &self.metrics.unreachable,
                &[&party.to_string()],
                status.outages.contains_key(&party).into(),
            );
        }
        set(&self.metrics.unhealthy, &[], status.relapse.objects);
        let open = status.migrations.as_deref().unwrap_or_default();
        set(&self.metrics.migrations, &[], open.len());
        set(
            &self.metrics.held,
            &[],
            open.iter().map(|migration| migration.held.len()).sum(),
        );
    }

    fn forget<T: MetricVecBuilder>(&self, family: &MetricVec<T>) {
        let families = family.collect();
        for series in families
            .iter()
            .flat_map(prometheus::proto::MetricFamily::get_metric)
        {
            let pairs = series.get_label().iter();
            let labels: std::collections::HashMap<_, _> =
                pairs.map(|label| (label.name(), label.value())).collect();
            if SYNC.map(|name| labels[name]) == [&self.id.namespace, &self.id.name] {
                let _ = family.remove(&labels);
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let metrics = &self.metrics;
        for gauge in [
            &metrics.phase,
            &metrics.unreachable,
            &metrics.migrations,
            &metrics.held,
            &metrics.unhealthy,
        ] {
            self.forget(gauge);
        }
        for counter in [
            &metrics.fetches,
            &metrics.verdicts,
            &metrics.changes,
            &metrics.repairs,
        ] {
            self.forget(counter);
        }
    }
}
