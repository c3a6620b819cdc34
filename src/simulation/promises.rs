//! The promises, as checks on the model cluster.

use std::collections::BTreeSet;

use super::{case::Case, server::Server};
use crate::model::{
    fields::{self, SCRATCH},
    labels,
    prelude::*,
};

/// Promises 1 and 2, which hold at every moment. `start` is the cluster before the migration.
pub fn check(server: &Server, case: &Case, start: &[Object]) {
    let mut pods = server.all(&Kind::POD);
    pods.retain(|pod| pod.as_pod().is_ready() && pod.name() != "stranger");
    assert!(
        pods.len() + 1 >= usize::try_from(case.replicas).unwrap(),
        "promise 2: two pods are down"
    );
    for first in start {
        let now = server.objects.get(&first.id());
        if first.is(&Kind::CLAIM) {
            assert_eq!(
                now.map(Object::uid),
                Some(first.uid()),
                "promise 1: {first:?} is lost"
            );
        } else if first.is(&Kind::STATEFUL_SET) {
            assert!(
                now.is_none_or(|set| set["spec"]["replicas"] == case.replicas),
                "promise 1: the count changed"
            );
        } else if first.is(&Kind::SERVICE) || first.is(&Kind::BUDGET) {
            check_selector(now.unwrap(), case, &pods);
        } else if first.is(&Kind::ENDPOINT_SLICE) {
            let endpoints = now.unwrap()["endpoints"].items();
            let is_listed = |pod: &Object| {
                endpoints
                    .iter()
                    .any(|endpoint| endpoint["targetRef"]["uid"] == pod.uid())
            };
            let is_old = |pod: &&Object| start.iter().any(|old| old.uid() == pod.uid());
            assert!(
                pods.iter().filter(is_old).all(is_listed),
                "promise 2: {first:?} dropped a ready pod"
            );
        }
    }
}

fn check_selector(live: &Object, case: &Case, pods: &[Object]) {
    let selector = selector_of(live);
    assert!(
        pods.iter().all(|pod| selector.matches(&pod.labels())),
        "promise 2: {live:?} misses a pod with {selector}"
    );
    let manifests = case.old.manifests.iter().chain(&case.new.manifests);
    let is_meant = manifests.map(|packed| packed.unpack().object).any(|form| {
        form.kind() == live.kind()
            && form.name() == live.name()
            && selector_of(&form).matches(&case.stranger)
    });
    assert!(
        is_meant || !selector.matches(&case.stranger),
        "promise 2: {live:?} takes a stranger"
    );
}

fn selector_of(object: &Object) -> Selector {
    let selector = &object["spec"]["selector"];
    if object.is(&Kind::SERVICE) {
        labels::demanding(&labels::read(selector))
    } else {
        labels::selector(selector)
    }
}

/// Promise 3, after a revision that was blocked.
pub fn check_untouched(server: &Server, start: &[Object], findings: &[Finding]) {
    let mut objects = start.iter().filter(|old| !old.is(&Kind::ENDPOINT_SLICE));
    assert!(
        objects.all(|old| server.objects.get(&old.id()) == Some(old)),
        "promise 3: it was blocked after its first write: {findings:?}"
    );
}

/// Promises 5 and 6, after a revision that was green.
pub fn check_end(server: &Server, end: &Render) {
    for manifest in end.manifests.iter().map(|packed| packed.unpack().object) {
        let live = &server.objects[&manifest.kind().at("ns", manifest.name()).id()];
        assert_eq!(
            live.edit(|body| body["spec"].forget("replicas"))["spec"],
            manifest["spec"],
            "promise 5"
        );
        assert!(
            !fields::has_manager(live, SCRATCH),
            "promise 6: {live:?} has a scratch manager"
        );
    }
    let template = end.manifests[0]
        .unpack()
        .object
        .as_workload()
        .template_labels();
    for pod in server
        .all(&Kind::POD)
        .iter()
        .filter(|pod| pod.controller().is_some())
    {
        let mut labels = pod.labels();
        labels.retain(|key, _| !key.contains(['/', '-']));
        assert_eq!(labels, template, "promise 5: the labels of {pod:?}");
    }
    let names = server
        .objects
        .values()
        .filter(|object| !object.is(&Kind::ENDPOINT_SLICE))
        .flat_map(|object| {
            object
                .labels()
                .into_keys()
                .chain([object.name().to_owned()])
        });
    assert_eq!(
        names
            .filter(|name| name.contains("repot"))
            .collect::<BTreeSet<_>>(),
        BTreeSet::new(),
        "promise 6"
    );
}
