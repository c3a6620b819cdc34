//! Prometheus metrics.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{
    IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::{Collector, MetricVec, MetricVecBuilder},
};

use super::{SyncStatus, health};
use crate::model::{Event, Party, Phase, Sink, SyncId};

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
        fn add<T: Collector + Clone + 'static>(
            registry: &Registry,
            metric: T,
        ) -> prometheus::Result<T> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new();
        let gauge = |name, more: &[&str], help| {
            add(
                &registry,
                IntGaugeVec::new(Opts::new(name, help), &[&SYNC, more].concat())?,
            )
        };
        let counter = |name, more: &[&str], help| {
            add(
                &registry,
                IntCounterVec::new(Opts::new(name, help), &[&SYNC, more].concat())?,
            )
        };
        let webhooks = Opts::new(
            "repot_webhooks_total",
            "Webhook requests, by the status of the answer.",
        );
        Ok(Self {
            leader: add(
                &registry,
                IntGauge::new(
                    "repot_leader",
                    "1 while this process runs its syncs, and 0 on standby.",
                )?,
            )?,
            webhooks: add(&registry, IntCounterVec::new(webhooks, &["code"])?)?,
            phase: gauge(
                "repot_sync_phase",
                &["phase"],
                "1 for the phase that the sync is in, and 0 for the others.",
            )?,
            unreachable: gauge(
                "repot_sync_unreachable",
                &["party"],
                "1 while a party that the sync depends on fails.",
            )?,
            migrations: gauge(
                "repot_sync_open_migrations",
                &[],
                "Rollouts that have an open journal.",
            )?,
            held: gauge(
                "repot_sync_held_objects",
                &[],
                "Services, budgets and policies that wait for a rollout.",
            )?,
            unhealthy: gauge(
                "repot_sync_unhealthy_objects",
                &[],
                "Objects that have turned unhealthy since their revision was green.",
            )?,
            fetches: counter(
                "repot_fetches_total",
                &["result"],
                "Looks at the repository or folder.",
            )?,
            verdicts: counter(
                "repot_verdicts_total",
                &["reason"],
                "Verdicts on revisions, repeated ones included.",
            )?,
            changes: counter(
                "repot_changes_total",
                &["change"],
                "Objects that were written.",
            )?,
            repairs: counter(
                "repot_drift_repairs_total",
                &[],
                "Objects that were restored after drift.",
            )?,
            registry,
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
            standing: Mutex::default(),
        };
        meter.set(&SyncStatus::default());
        // A counter that begins at 1 shows no increase.
        self.repairs.with_label_values(&meter.labels(&[]));
        Arc::new(move |event| meter.show(&event))
    }
}

struct Meter {
    metrics: Metrics,
    id: SyncId,
    standing: Mutex<SyncStatus>,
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
            Event::Reachability(Party::Remote, problem) => count(
                &self.metrics.fetches,
                &[if problem.is_some() {
                    "failure"
                } else {
                    "success"
                }],
            ),
            Event::Concluded(conclusion) => {
                count(&self.metrics.verdicts, &[&health(conclusion).reason]);
            }
            Event::Changed(_, change) => {
                return count(&self.metrics.changes, &[&change.to_string()]);
            }
            Event::Drifted(_) => count(&self.metrics.repairs, &[]),
            _ => {}
        }
        let mut standing = self.standing.lock();
        standing.show(event);
        self.set(&standing);
    }

    fn set(&self, standing: &SyncStatus) {
        let set = |gauge: &IntGaugeVec, more: &[&str], value: usize| {
            gauge
                .with_label_values(&self.labels(more))
                .set(value.try_into().unwrap_or(i64::MAX));
        };
        let now = standing.health().map_or(Phase::Reconciling, |it| it.phase);
        for phase in Phase::ALL {
            set(
                &self.metrics.phase,
                &[&phase.to_string()],
                (phase == now).into(),
            );
        }
        for party in [Party::Cluster, Party::Remote, Party::Forge, Party::Webhook] {
            set(
                &self.metrics.unreachable,
                &[&party.to_string()],
                standing.outages.contains_key(&party).into(),
            );
        }
        set(&self.metrics.unhealthy, &[], standing.relapse.objects);
        let open = standing.migrations.as_deref().unwrap_or_default();
        set(&self.metrics.migrations, &[], open.len());
        set(
            &self.metrics.held,
            &[],
            open.iter().map(|it| it.held.len()).sum(),
        );
    }

    fn forget<T: MetricVecBuilder>(&self, family: &MetricVec<T>) {
        for series in family
            .collect()
            .iter()
            .flat_map(prometheus::proto::MetricFamily::get_metric)
        {
            let labels: std::collections::HashMap<_, _> = series
                .get_label()
                .iter()
                .map(|it| (it.name(), it.value()))
                .collect();
            if SYNC.map(|it| labels[it]) == [&self.id.namespace, &self.id.name] {
                let _ = family.remove(&labels);
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let it = &self.metrics;
        for gauge in [
            &it.phase,
            &it.unreachable,
            &it.migrations,
            &it.held,
            &it.unhealthy,
        ] {
            self.forget(gauge);
        }
        for counter in [&it.fetches, &it.verdicts, &it.changes, &it.repairs] {
            self.forget(counter);
        }
    }
}
