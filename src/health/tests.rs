use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{check, check_owner, job};
use crate::model::{Answer, JobRun, Listing, Query, prelude::*};

const NOW: i64 = 1000;

fn ago(seconds: i64) -> String {
    Timestamp::from_second(NOW - seconds).unwrap().to_string()
}

fn at_now() -> Observed {
    let mut seen = Observed::default();
    seen.record(
        Query::Now,
        Answer::Time(Timestamp::from_second(NOW).unwrap()),
    );
    seen
}

/// A resource at generation 2, whose spec and status were written so many seconds ago.
fn resource(kind: &str, status: &Value, [asked, answered]: [i64; 2]) -> Object {
    let (group, kind) = kind.split_once('/').unwrap_or(("example.com", kind));
    let writers = json!([
        {"time": ago(asked), "fieldsV1": {"f:spec": {}}},
        {"time": ago(answered), "fieldsV1": {"f:status": {}}},
    ]);
    Object::new(json!({
        "apiVersion": format!("{group}/v1"),
        "kind": kind,
        "metadata": {"name": "a", "generation": 2, "managedFields": writers},
        "spec": {"parentRefs": [{"name": "edge"}]},
        "status": status,
    }))
}

/// Conditions in the form `TYPE=STATUS[:REASON][@GENERATION]`.
fn conditions(text: &str) -> Value {
    let parse = |word: &str| {
        let (word, generation) = word.split_once('@').unwrap_or((word, ""));
        let (word, reason) = word.split_once(':').unwrap_or((word, ""));
        let (name, status) = word.split_once('=').unwrap();
        json!({"type": name, "status": status, "reason": reason, "observedGeneration": generation.parse::<i64>().ok()})
    };
    json!({"conditions": text.split_whitespace().map(parse).collect::<Vec<_>>()})
}

fn verdict(live: &Object) -> String {
    match check(&at_now(), live) {
        Ok(None) => "healthy".to_owned(),
        Ok(Some(wait)) => wait.finding.cause,
        Err(Halt::Refuse(findings)) => findings[0].cause.clone(),
        Err(Halt::Ask(_)) => panic!("it asks for more"),
    }
}

const UNSEEN: &str = "its controller has not seen the change";

#[test]
fn a_rollout_waits_however_long_it_takes_and_only_a_refusal_of_the_present_spec_fails() {
    let gateway = "gateway.networking.k8s.io/Gateway";
    #[rustfmt::skip]
    let cases = [
        ("Any", "", "healthy"),
        ("Any", "Ready=True@1", UNSEEN),
        ("Any", "Ready=True@0", "healthy"),
        ("Any", "Ready=True@2 Initialized=True@1 Stalled=False@1", "healthy"),
        ("Any", "Ready=True Accepted=False", "healthy"),
        ("Any", "Reconciled=False:InProgress@2", "not reconciled; InProgress"),
        ("Any", "Reconciled=False:UpdatingFailed", "failed: its operator reports UpdatingFailed"),
        ("Any", "Reconciled=False", "failed: its operator reports Reconciled is False"),
        ("Prometheus", "Available=True@2 Reconciled=True@2", "healthy"),
        ("Prometheus", "Available=True@1 Reconciled=True@2", UNSEEN),
        ("Prometheus", "Available=False:NoPodReady@2 Reconciled=True@2", "not available; NoPodReady"),
        ("Prometheus", "Available=Degraded:SomePodsNotReady@2", "not available; SomePodsNotReady"),
        ("Prometheus", "Available=True@1 Reconciled=False:ReconciliationFailed@1", UNSEEN),
        ("Prometheus", "Available=False@2 Reconciled=False:ReconciliationFailed@2", "failed: its operator reports ReconciliationFailed"),
        ("RabbitmqCluster", "ReconcileSuccess=Unknown:Initialising", "not reconciled; Initialising"),
        ("RabbitmqCluster", "NoWarnings=False ReconcileSuccess=True", "healthy"),
        ("Kafka", "NotReady=True:Creating", "not ready; Creating"),
        ("Kafka", "NotReady=True:TimeoutException", "not ready; TimeoutException"),
        ("Kafka", "NotReady=True:InvalidResourceException", "failed: its operator reports InvalidResourceException"),
        ("Kafka", "Warning=True:DeprecatedFields Ready=True", "healthy"),
        ("Cluster", "Ready=False:ClusterIsNotReady ContinuousArchiving=True", "not ready; ClusterIsNotReady"),
        ("Certificate", "Ready=False:DoesNotExist@2 Issuing=True@2", "not ready; DoesNotExist"),
        ("Certificate", "Ready=True@2 Issuing=True:Renewing@2", "healthy"),
        ("Bucket", "Ready=True Synced=False:ReconcileError", "not synced; ReconcileError"),
        ("Bucket", "Ready=True Synced=False:ReconcilePaused", "healthy"),
        ("HelmRelease", "Reconciling=True:Progressing@2 Ready=True@1", "reconciling; Progressing"),
        ("HelmRelease", "Stalled=True:RetriesExceeded@1 Ready=False@1", UNSEEN),
        ("HelmRelease", "Ready=False@2 Stalled=True:RetriesExceeded@2", "failed: RetriesExceeded"),
        (gateway, "Accepted=True@2 Programmed=False:Pending@2", "not programmed; Pending"),
        (gateway, "Accepted=True@2 Programmed=True@1", UNSEEN),
        (gateway, "Accepted=True@2 Programmed=True@2", "healthy"),
    ];
    for (kind, text, expected) in cases {
        let live = resource(kind, &conditions(text), [600, 500]);
        assert_eq!(verdict(&live), expected, "{kind}: {text}");
    }
}

#[test]
fn a_status_of_another_shape_is_read_too() {
    let route = |parent: &str, text: &str| {
        let conditions = &conditions(text)["conditions"];
        json!({"parents": [{"parentRef": {"name": parent}, "conditions": conditions}]})
    };
    let phase = |phase: &str| json!({"PostgresClusterStatus": phase});
    let http = "gateway.networking.k8s.io/HTTPRoute";
    let snapshot = "snapshot.storage.k8s.io/VolumeSnapshot";
    #[rustfmt::skip]
    let cases = [
        (http, route("edge", "Accepted=False:NotAllowedByListeners@2"), "not accepted; NotAllowedByListeners"),
        (http, route("edge", "Accepted=True@1"), UNSEEN),
        (http, route("former", "Accepted=False@1"), "healthy"),
        ("postgresql", phase("Running"), "healthy"),
        ("postgresql", phase("Updating"), "not ready; Updating"),
        ("postgresql", phase("UpdateFailed"), "failed: its operator reports UpdateFailed"),
        (snapshot, Value::Null, "not ready to use"),
        (snapshot, json!({"readyToUse": false, "error": {"message": "no class"}}), "not ready to use; no class"),
        (snapshot, json!({"readyToUse": true}), "healthy"),
        ("Any", json!({"observedGeneration": 1, "conditions": conditions("Stalled=True")["conditions"]}), UNSEEN),
    ];
    for (kind, status, expected) in cases {
        assert_eq!(
            verdict(&resource(kind, &status, [600, 500])),
            expected,
            "{status}"
        );
    }
}

#[test]
fn a_refusal_is_quoted_at_once_and_fails_only_when_the_operator_could_have_taken_it_back() {
    for (case, [asked, answered, refused], fails) in [
        ("just made", [60, 1, 1], false),
        ("it stands", [7, 6, 6], true),
        ("it stands in a status that never rests", [60, 0, 6], true),
        ("left from before a fix", [20, 600, 600], false),
        ("a status was written just after a fix", [2, 1, 600], false),
        ("the fix has not helped", [31, 600, 600], true),
    ] {
        let mut status = conditions("ReconcileSuccess=False:Error");
        status["observedGeneration"] = 1.into();
        status["conditions"][0]["message"] = "no shrinking".into();
        status["conditions"][0]["lastTransitionTime"] = ago(refused).into();
        let start = if fails { "failed:" } else { "not reconciled;" };
        assert_eq!(
            verdict(&resource("RabbitmqCluster", &status, [asked, answered])),
            format!("{start} its operator reports Error: no shrinking"),
            "{case}"
        );
    }
}

#[test]
fn a_refusal_does_not_fail_just_after_a_workload_has_changed() {
    let live = resource("Any", &conditions("Reconciled=False@2"), [600, 500]);
    for (age, fails) in [(1, false), (6, true)] {
        let workload = resource("apps/StatefulSet", &Value::Null, [600, age]);
        assert_eq!(
            check_owner(&at_now(), &live, &[workload.as_workload()]).is_err(),
            fails
        );
    }
}

#[test]
fn a_job_that_is_gone_has_succeeded_only_if_something_says_so() {
    let target = Kind::JOB.at("ns", "job");
    let follow = |known: &JobRun, uid: &str, reason: &str| {
        let event =
            json!({"metadata": {"name": "e"}, "involvedObject": {"uid": uid}, "reason": reason});
        let events = Listing {
            kind: Kind::EVENT,
            namespace: "ns".into(),
            selector: Selector::default(),
        };
        let mut seen = at_now();
        seen.record(Query::Object(target.clone()), Answer::NONE);
        seen.record(
            Query::List(events),
            Answer::Objects(vec![Object::new(event)]),
        );
        job::follow(&seen, &target, "own", known).ok().unwrap()
    };
    let missed = |seconds: i64| JobRun::Missed((NOW - seconds) * 1000);
    let failed = || JobRun::Failed("DeadlineExceeded".to_owned());
    for (known, uid, reason, expected) in [
        (JobRun::Running, "own", "Completed", JobRun::Succeeded),
        (JobRun::Running, "own", "DeadlineExceeded", failed()),
        (JobRun::Running, "earlier", "Completed", missed(0)),
        (missed(5), "own", "FailedCreate", missed(5)),
        (missed(60), "own", "Completed", JobRun::Succeeded),
        (failed(), "earlier", "Completed", failed()),
        (JobRun::Succeeded, "earlier", "", JobRun::Succeeded),
    ] {
        assert_eq!(follow(&known, uid, reason), expected, "{known:?}, {reason}");
    }
    assert!(matches!(
        follow(&missed(60), "own", "SuccessfulCreate"),
        JobRun::Failed(_)
    ));
}
