use bytemuck::TransparentWrapper;
use serde_json::{Value, json};

use super::*;
use crate::model::{
    LabelPatch,
    labels::{self, show},
    prelude::*,
};

/// Reads `a=b,c=d`.
fn parse(text: &str) -> Labels {
    text.split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

fn set(name: &str, labels: &str, port: &Value) -> Object {
    let template = json!({"metadata": {"labels": parse(labels)}, "spec": {"containers": [{"name": "main", "ports": [port]}]}});
    Object::new(
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name, "uid": name}, "spec": {"template": template}}),
    )
}

fn pod(set: &Object, run_time: &str) -> Object {
    let mut pod = set["spec"]["template"].clone();
    pod["metadata"]["name"] = format!("{}-0", set.name()).into();
    pod["metadata"]["ownerReferences"] = json!([{"controller": true, "uid": set.uid()}]);
    for (key, value) in parse(run_time) {
        pod["metadata"]["labels"][key] = value.into();
    }
    Object::new(pod)
}

fn service(selector: &str, target: &Value) -> Object {
    let ports = json!([{"name": "main", "port": 80, "protocol": "TCP", "targetPort": target}]);
    Object::new(
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": {"selector": parse(selector), "ports": ports}}),
    )
}

fn route_of(
    old: &Object,
    new: &Object,
    pods: &[Object],
    workload: WorkloadChange,
) -> Result<Option<Move>, String> {
    let service = Subject {
        is_waived: false,
        live: old,
        change: (old != new).then_some((new, new)),
    };
    route(&service, &pod_changes(Pod::wrap_slice(pods), &[workload]))
        .map(|route| route.map(|(service, _)| service))
        .map_err(|finding| finding.cause)
}

#[test]
fn a_selector_is_held_bridged_or_blocked() {
    // The pods' labels before and after, their relabelling, their run-time labels, a stranger's
    // labels, the selector before and after, and the outcome.
    #[rustfmt::skip]
    let cases = [
        (["a=1", "a=1,b=1"], "b=1", "", "a=2", ["a=1", "a=1,b=1"], "hold a=1"),
        (["a=1,v=1", "a=1,v=2"], "", "", "a=2", ["a=1,v=1", "a=1,v=2"], "hold a=1"),
        (["a=1,v=1", "a=1,v=2"], "", "", "a=2", ["v=1", "a=1"], "hold a=1"),
        (["a=1,v=1", "a=1,v=2"], "", "r=m", "a=2", ["r=m,v=1", "r=m,v=2"], "hold a=1,r=m"),
        (["a=1", "a=2"], "a=2", "", "a=3", ["a=1", "a=2"], "bridge to a=2 keeping "),
        (["a=1", "a=2"], "a=2", "r=m", "a=3", ["a=1,r=m", "a=2,r=m"], "bridge to a=2 keeping r=m"),
        (["a=1,t=db", "a=2,t=db"], "a=2", "", "t=web", ["t=db", "t=db"], "apply"),
        (["a=1,v=1", "a=1,v=2"], "", "", "a=1,v=0", ["a=1,v=1", "a=1,v=2"], "no selector covers its pods"),
        (["a=1", "a=2"], "a=2", "", "a=3", ["a=1", "a=1"], "its selector a=1 would lose"),
        (["a=1", "a=2"], "a=2", "", "a=3", ["a=1", "a=typo"], "its selector a=typo would lose"),
    ];
    for ([before, after], relabel, run_time, stranger, [old, new], outcome) in cases {
        let (port, target) = (json!({"containerPort": 80}), json!(80));
        let (live, next) = (set("db", before, &port), set("db", after, &port));
        let pods = [
            pod(&live, run_time),
            pod(&set("other", stranger, &port), ""),
        ];
        let workload = WorkloadChange {
            is_waived: false,
            live: Some(Workload(live)),
            next: Workload(next),
            relabel: LabelPatch::between(&Labels::new(), &parse(relabel)),
            rolls: true,
            is_recreated: false,
        };

        let result = match route_of(
            &service(old, &target),
            &service(new, &target),
            &pods,
            workload,
        ) {
            Ok(None) => "apply".to_owned(),
            Ok(Some(Move {
                bridge: Some(bridge),
                ..
            })) => format!(
                "bridge to {} keeping {}",
                show(&bridge.to),
                show(&bridge.kept)
            ),
            Ok(Some(held)) => format!(
                "hold {}",
                show(&labels::read(&held.first["spec"]["selector"]))
            ),
            Err(cause) => cause.chars().take(outcome.len()).collect(),
        };
        assert_eq!(result, outcome, "{before} -> {after} under {old} -> {new}");
    }
}

#[test]
fn a_target_port_reaches_both_generations_or_is_blocked() {
    let port = |name: &str, number: i64| json!({"name": name, "containerPort": number});
    for (before, after, old, new, held) in [
        (
            port("a", 80),
            port("b", 80),
            json!("a"),
            json!("b"),
            Ok(Some(json!(80))),
        ),
        (
            port("a", 80),
            port("a", 81),
            json!(80),
            json!(81),
            Ok(Some(json!("a"))),
        ),
        (
            port("a", 80),
            port("a", 81),
            json!("a"),
            json!("a"),
            Ok(None),
        ),
        (
            port("a", 80),
            port("b", 81),
            json!("a"),
            json!("b"),
            Err("no target of port 80"),
        ),
        (
            port("a", 80),
            port("b", 80),
            json!("a"),
            json!("a"),
            Err("port 80 would lose"),
        ),
    ] {
        let (live, next) = (set("db", "a=1", &before), set("db", "a=1", &after));
        let pods = [pod(&live, "")];
        let workload = WorkloadChange {
            is_waived: false,
            live: Some(Workload(live)),
            next: Workload(next),
            relabel: LabelPatch::default(),
            rolls: true,
            is_recreated: false,
        };
        match (
            route_of(
                &service("a=1", &old),
                &service("a=1", &new),
                &pods,
                workload,
            ),
            held,
        ) {
            (Ok(route), Ok(held)) => assert_eq!(
                route.map(|service| service.first["spec"]["ports"][0]["targetPort"].clone()),
                held
            ),
            (Err(cause), Err(start)) => assert!(cause.starts_with(start), "{cause}"),
            (route, held) => panic!("{before} -> {after}: {route:?}, not {held:?}"),
        }
    }
}

#[test]
fn a_budget_covers_the_pods_that_a_reverted_template_could_still_make() {
    // The labels of the pod, of the live template and of the next; the relabelling; the selector
    // before and after; and what it holds.
    #[rustfmt::skip]
    let cases = [
        (["a=1,v=1", "a=1", "a=1,v=1"], "", ["a=1", "a=1,v=1"], ("a in (1)", false)),
        (["a=1,t=1", "a=2,t=1", "a=1"], "a=1", ["t=1", "a=1"], ("a=1", true)),
        (["a=2", "a=2", "a=1,t=1"], "a=1,t=1", ["a=2", "t=1"], ("a in (1,2)", false)),
    ];
    for ([running, before, after], relabel, selectors, (held, is_late)) in cases {
        let port = json!({"containerPort": 80});
        let pod = pod(&set("db", running, &port), "").edit(|body| {
            body["metadata"]["managedFields"] = json!([{"manager": "repot/scratch", "fieldsV1": {"f:metadata": {"f:labels": {"f:a": {}, "f:t": {}, "f:v": {}}}}}]);
        });
        let workload = WorkloadChange {
            is_waived: false,
            live: Some(Workload(set("db", before, &port))),
            next: Workload(set("db", after, &port)),
            relabel: LabelPatch::between(&Labels::new(), &parse(relabel)),
            rolls: true,
            is_recreated: false,
        };
        let [old, new] = selectors.map(|selector| Object::new(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": {"selector": {"matchLabels": parse(selector)}}})));
        let budget = Subject {
            is_waived: false,
            live: &old,
            change: Some((&new, &new)),
        };
        let (cover, _) = cover(&budget, &pod_changes(&[Pod(pod)], &[workload]))
            .unwrap()
            .unwrap();
        assert_eq!(
            (
                &*labels::selector(&cover.first["spec"]["selector"]).to_string(),
                cover.is_late
            ),
            (held, is_late)
        );
    }
}
