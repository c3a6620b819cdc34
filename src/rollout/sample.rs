//! How a journal's pods, claims and Services stand, for its timeline.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Journal, leaders,
    moves::{hold::Work, stages},
};
use crate::model::{
    Age, PodSample, Sample, SetClaim, Setting, labels::demanding, prelude::*, selector_text,
};

/// The UIDs of the pods that lead, if a decision has asked that of each set with a leader. It asks nothing itself.
pub fn known_leaders(seen: &Observed, journal: &Journal) -> Option<BTreeSet<String>> {
    let mut uids = BTreeSet::new();
    for member in &journal.members {
        let procedure = &member.terms.procedure;
        if procedure.has(Setting::LeaderCommand) {
            let set = seen.workload(&member.target).ok()??;
            let leaders = leaders::find(seen, set, procedure, Age::Fresh).ok()?.ok()?;
            uids.extend(leaders.iter().map(|pod| pod.uid().to_owned()));
        }
    }
    Some(uids)
}

/// `leaders` are those that commands have last named. A sample runs none.
pub fn sample(seen: &Observed, journal: &Journal, leaders: &BTreeSet<String>) -> Reading<Sample> {
    let namespace = &journal.members[0].target.namespace;
    let members = journal.members.iter();
    let live = all(members.map(|member| member.live(seen)))?;
    let mut sample = Sample {
        at: seen.now()?.as_millisecond(),
        ..Sample::default()
    };
    let mut uids = BTreeSet::new();
    for (member, workload) in journal.members.iter().zip(live) {
        let Some(workload) = workload else { continue };
        let selector = member.terms.procedure.get(Setting::LeaderSelector);
        let selector = selector.and_then(selector_text::parse);
        for pod in workload.pods(seen)? {
            let (id, ready) = (format!("{:.8}", pod.uid()), pod.is_ready());
            let is_selected = |selector: &Selector| selector.matches(&pod.labels());
            let leads = leaders.contains(pod.uid()) || selector.as_ref().is_some_and(is_selected);
            let name = pod.name().to_owned();
            sample.pods.insert(name, PodSample { id, ready, leads });
            uids.insert(pod.uid());
        }
        for SetClaim { claim, .. } in workload.claims(seen)? {
            let capacity = claim.capacity().to_string();
            sample.claims.insert(claim.name().to_owned(), capacity);
        }
    }
    for work in Work::all(journal) {
        let stages = stages::of(seen, work)?.into_iter();
        sample
            .moves
            .extend(stages.map(|(replica, stage)| (replica, stage.to_owned())));
    }

    for (name, endpoints) in endpoints(seen, namespace)? {
        if endpoints
            .iter()
            .any(|endpoint| uids.contains(endpoint["targetRef"]["uid"].text()))
            || journal
                .services
                .iter()
                .any(|service| service.last.name() == name)
        {
            let ready: BTreeSet<_> = endpoints
                .iter()
                .filter(|endpoint| endpoint["conditions"]["ready"] != false)
                .map(|endpoint| endpoint["targetRef"]["uid"].text())
                .collect();
            sample.endpoints.insert(name.to_owned(), ready.len());
        }
    }
    Ok(sample)
}

/// By the names of their Services.
fn endpoints<'a>(
    seen: &'a Observed,
    namespace: &str,
) -> Reading<BTreeMap<&'a str, Vec<&'a Value>>> {
    let key = "endpointslice.kubernetes.io/managed-by".to_owned();
    let managed = demanding(&[(key, "endpointslice-controller.k8s.io".to_owned())].into());
    let mut services = BTreeMap::<&str, Vec<&Value>>::new();
    for slice in seen.select(&Kind::ENDPOINT_SLICE, namespace, managed)? {
        let service = services.entry(slice.label("kubernetes.io/service-name"));
        service.or_default().extend(slice["endpoints"].items());
    }
    Ok(services)
}
