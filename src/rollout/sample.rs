//! How a journal's pods, claims and Services stand, for its timeline.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Journal;
use crate::model::{
    Json, Kind, Observed, PodSample, Reading, Sample, all,
    labels::demanding,
    workload::{self, capacity},
};

pub fn sample(seen: &Observed, journal: &Journal) -> Reading<Sample> {
    let namespace = &journal.members[0].target.namespace;
    let live = all(journal.members.iter().map(|it| seen.get(&it.target)))?;
    let (mut sample, mut uids) = (
        Sample {
            at: seen.now()?.as_millisecond(),
            ..Sample::default()
        },
        BTreeSet::new(),
    );
    for workload in live.into_iter().flatten() {
        for pod in seen
            .select(&Kind::POD, namespace, workload::selector(workload))?
            .iter()
            .filter(|it| workload::runs(workload, it))
        {
            sample.pods.insert(
                pod.name().to_owned(),
                PodSample {
                    id: format!("{:.8}", pod.uid()),
                    ready: workload::is_ready(pod),
                },
            );
            uids.insert(pod.uid());
        }
        sample.claims.extend(
            workload::claims(seen, workload)?
                .iter()
                .map(|it| (it.claim.name().to_owned(), capacity(it.claim).to_string())),
        );
    }
    let managed = demanding(
        &[(
            "endpointslice.kubernetes.io/managed-by".to_owned(),
            "endpointslice-controller.k8s.io".to_owned(),
        )]
        .into(),
    );
    let mut services = BTreeMap::<&str, Vec<&Value>>::new();
    for slice in seen.select(&Kind::ENDPOINT_SLICE, namespace, managed)? {
        services
            .entry(slice["metadata"]["labels"]["kubernetes.io/service-name"].text())
            .or_default()
            .extend(slice["endpoints"].items());
    }
    for (name, endpoints) in services {
        if endpoints
            .iter()
            .any(|it| uids.contains(it["targetRef"]["uid"].text()))
            || journal.services.iter().any(|it| it.last.name() == name)
        {
            let ready: BTreeSet<_> = endpoints
                .iter()
                .filter(|it| it["conditions"]["ready"] != false)
                .map(|it| it["targetRef"]["uid"].text())
                .collect();
            sample.endpoints.insert(name.to_owned(), ready.len());
        }
    }
    Ok(sample)
}
