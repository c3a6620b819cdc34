use serde_json::{Value, json};

use super::{
    Demand, Journal,
    journal::{Member, Swap, Terms},
    next_step,
    permit::Permit,
    restarts::{self, By, RestartRules},
    roll,
    storage::{self, Consent},
};
use crate::model::{
    LabelPatch, OWN_STRATEGY, Policy, Restart, Volumes, json::put, prelude::*, scene::Scene,
};

fn rules(restart: Restart, evicts: bool) -> RestartRules<'static> {
    RestartRules {
        restart,
        evicts,
        stale_pods: &[],
        procedure: Box::leak(Box::default()),
        permit: None,
        moves: None,
        left_to: By::You,
    }
}

fn told(next: Next) -> String {
    match next {
        Next::Done => "done".to_owned(),
        Next::Replan => "replan".to_owned(),
        Next::Write(_, words) => words,
        Next::Handover(command, _) => format!("hand over {}", command.pod.name),
        Next::Wait(wait) => format!("{:?}", wait.finding.reason),
    }
}

fn changed(set: &Workload, fields: &Value) -> Workload {
    set.edit(|body| {
        for (path, value) in fields.as_object().unwrap() {
            put(body, path, value);
        }
    })
}

#[test]
fn who_restarts_which_pod_and_in_what_order() {
    let (orphan, block) = (
        rules(Restart::default(), true),
        rules(Restart::default(), false),
    );
    let plain = &json!({});
    let on_delete = &json!({"spec.updateStrategy": {"type": "OnDelete"}});
    let parallel = &json!({"spec.podManagementPolicy": "Parallel"});
    let partition = &json!({"spec.updateStrategy.rollingUpdate.partition": 1});
    let operated = &json!({
        "spec.updateStrategy": {"type": "OnDelete"},
        "metadata.ownerReferences": [{"uid": "store", "controller": true}],
    });
    let ownerless = RestartRules {
        left_to: By::Operator,
        ..orphan
    };
    let all = RestartRules {
        stale_pods: &["db-0".to_owned()],
        ..rules(Restart::All, true)
    };
    for (pods, fields, rules, expected) in [
        ("ok ok", plain, orphan, ""),
        ("old old", plain, orphan, "db-1 Kubernetes, db-0 Kubernetes"),
        ("old old", partition, orphan, "db-1 Kubernetes"),
        ("old old", on_delete, orphan, "db-1 you, db-0 you"),
        ("ok old", on_delete, ownerless, "db-1 its operator"),
        ("ok old", operated, all, "db-1 its operator, db-0 you"),
        ("renamed renamed", plain, orphan, "db-1 repot, db-0 repot"),
        ("renamed renamed", plain, block, "db-1 you, db-0 you"),
        (
            "renamed renamed",
            plain,
            rules(Restart::Manual, true),
            "db-1 you, db-0 you",
        ),
        (
            "renamed renamed",
            &json!({"spec.replicas": 1}),
            orphan,
            "db-0 repot",
        ),
        (
            "renamed+unready renamed",
            plain,
            orphan,
            "db-0 repot, db-1 repot",
        ),
        ("bare bare", plain, orphan, "db-0 repot, db-1 repot"),
        (
            "old+failing old",
            plain,
            block,
            "db-0 repot, db-1 Kubernetes",
        ),
        ("unready old+failing", plain, block, "db-1 Kubernetes"),
        ("unready old+failing", parallel, block, "db-1 repot"),
        ("ok failing", plain, orphan, ""),
    ] {
        let scene = Scene::new(pods, fields);
        let order = scene.decide(|seen| {
            let due = restarts::due(seen, &scene.set, &scene.set, rules)?.into_iter();
            Ok(list(due.map(|due| {
                format!("{} {}", due.pod.name(), due.by.words())
            })))
        });
        assert_eq!(order.unwrap(), expected, "{pods} {fields}");
    }
}

#[test]
fn only_a_pod_that_is_older_than_its_pending_resize_restarts_for_it_and_only_if_asked() {
    let mut scene = Scene::new("growing growing growing ok", &json!({}));
    for object in &mut scene.objects {
        let minute = if object.name() == "db-1" { 3 } else { 1 };
        let is_pending = object.is(&Kind::CLAIM) && object.name() != "data-db-2";
        let body = object.body_mut();
        body["metadata"]["creationTimestamp"] = format!("2020-01-01T00:0{minute}:00Z").into();
        if is_pending {
            body["status"]["conditions"] = json!([{"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": "2020-01-01T00:02:00Z"}]);
        }
    }
    for (restart, expected) in [(Restart::All, "db-0"), (Restart::default(), "")] {
        let names = scene.decide(|seen| {
            let due = restarts::due(seen, &scene.set, &scene.set, rules(restart, true))?;
            Ok(list(due.iter().map(|due| due.pod.name())))
        });
        assert_eq!(names.unwrap(), expected);
    }
}

#[test]
fn a_pod_is_taken_down_only_while_every_gate_is_open() {
    let plain = &json!({});
    let paused = &json!({"metadata.annotations": {"repot.dev/paused": "true"}});
    let parallel = &json!({"spec.podManagementPolicy": "Parallel"});
    let (usual, all) = (Restart::default(), Restart::All);
    for (pods, fields, restart, expected) in [
        ("ok ok", plain, usual, "done"),
        ("renamed renamed", plain, usual, "evict db-1"),
        ("renamed renamed", paused, usual, "Paused"),
        ("renamed unready", plain, usual, "PeersUnavailable"),
        ("renamed absent", plain, usual, "PeersUnavailable"),
        (
            "renamed ok",
            &json!({"spec.minReadySeconds": 5}),
            usual,
            "PeersUnavailable",
        ),
        (
            "renamed+unready renamed+unready",
            plain,
            usual,
            "evict db-0",
        ),
        ("renamed+unready absent", plain, usual, "evict db-0"),
        (
            "renamed+unready absent",
            parallel,
            usual,
            "PeersUnavailable",
        ),
        (
            "old+failing unready",
            plain,
            usual,
            "delete the outdated, failing pod db-0: CrashLoopBackOff",
        ),
        ("old+failing unready", paused, usual, "Paused"),
        ("growing renamed", plain, usual, "evict db-1"),
        ("growing renamed", plain, all, "VolumeGrowing"),
        (
            "renamed renamed",
            plain,
            Restart::Manual,
            "RestartLeftToYou",
        ),
    ] {
        let scene = Scene::new(pods, fields);
        let next = scene.decide(|seen| roll::next(seen, &scene.set, rules(restart, true)));
        assert_eq!(told(next.unwrap()), expected, "{pods} {fields}");
    }
}

/// What is next for a set that repot drives under these annotations.
fn next_when_driven(pods: &str, settings: &Value, partition: u8) -> String {
    let own = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": partition}});
    let mut annotations = json!({OWN_STRATEGY: own.to_string()});
    for (key, value) in settings.as_object().unwrap() {
        annotations[format!("repot.dev/{key}")] = value.clone();
    }
    let fields =
        json!({"metadata.annotations": annotations, "spec.updateStrategy": {"type": "OnDelete"}});
    let scene = Scene::new(pods, &fields);
    let policy = Policy::of(&scene.set);
    let permit = Permit::new(&scene.set, &policy.procedure, &"", "repot/ns/app");
    let rules = RestartRules {
        permit: Some(&permit),
        ..RestartRules::of(&policy)
    };
    told(
        scene
            .decide(|seen| roll::next(seen, &scene.set, rules))
            .unwrap(),
    )
}

#[test]
fn a_driven_roll_takes_the_leader_last_and_only_once_all_have_caught_up() {
    let failing = "delete the outdated, failing pod db-1: CrashLoopBackOff";
    let commands = &json!({"leader-command": "x", "handover-command": "x", "ready-command": "x"});
    let asked = &json!({"leader-command": "x"});
    let labelled = &json!({"leader-selector": "role=leader", "handover-command": "x"});
    let closed = &json!({"window": "0 2 * * * for 1h"});
    for (pods, settings, expected) in [
        ("old old old+leads", commands, "evict db-1"),
        ("old old old+leads", labelled, "evict db-1"),
        ("old ok old+leads", commands, "evict db-0"),
        ("ok ok old+leads", commands, "hand over db-2"),
        ("ok ok old+leads", labelled, "hand over db-2"),
        ("ok ok old+leads", asked, "evict db-2"),
        ("leads ok old+leads", commands, "hand over db-2"),
        ("leads ok old", commands, "evict db-2"),
        ("old+leads", commands, "evict db-0"),
        ("ok ok old", commands, "LeaderUnknown"),
        ("ok ok old", labelled, "LeaderUnknown"),
        ("leads mute old", asked, "LeaderUnknown"),
        ("leads lags old", commands, "NotCaughtUp"),
        ("lags ok old+leads", commands, "NotCaughtUp"),
        ("leads unready old", commands, "PeersUnavailable"),
        ("old old+unready+leads", commands, "PeersUnavailable"),
        ("old+lags old+unready+mute", commands, "evict db-1"),
        ("old+mute old+failing+mute", commands, failing),
        ("old old+failing+leads", labelled, failing),
        ("old old+failing+sidecar", commands, failing),
        ("old old+failing+sidecar+leads", commands, "hand over db-1"),
        ("old old+failing+sidecar+leads", labelled, "hand over db-1"),
        ("old old", closed, "WindowClosed"),
        ("old old+unready", closed, "WindowClosed"),
        ("old old+failing", closed, failing),
        ("old unready", closed, "PeersUnavailable"),
        (
            "old old",
            &json!({"window": "0 0 * * * for 1h"}),
            "evict db-1",
        ),
        (
            "old old",
            &json!({"window": "0 0 * * * for 1h", "approval": "required"}),
            "ApprovalMissing",
        ),
        ("old old", &json!({"restart": "manual"}), "RestartLeftToYou"),
    ] {
        assert_eq!(
            next_when_driven(pods, settings, 0),
            expected,
            "{pods} {settings}"
        );
    }
    assert_eq!(next_when_driven("old+leads ok", commands, 1), "done");
}

#[test]
fn storage_is_left_behind_only_with_consent() {
    let mount =
        |mount| json!({"spec.template.spec.containers": [{"name": "db", "volumeMounts": [mount]}]});
    let moved = &mount(json!({"name": "data", "mountPath": "/var/db"}));
    let narrowed = &mount(json!({"name": "data", "mountPath": "/data", "subPath": "db"}));
    let (dropped, fewer) = (
        &json!({"spec.volumeClaimTemplates": []}),
        &json!({"spec.replicas": 1}),
    );
    let shifted = &json!({"spec.ordinals.start": 1});
    let deleting = &json!({"spec.ordinals.start": 1, "spec.persistentVolumeClaimRetentionPolicy.whenScaled": "Delete"});
    for (fields, volumes, writes_replicas, expected) in [
        (moved, Volumes::Expand, true, "passes"),
        (
            &json!({"spec.replicas": 3}),
            Volumes::Expand,
            false,
            "passes",
        ),
        (fewer, Volumes::Expand, true, "passes"),
        (fewer, Volumes::Expand, false, "blocked"),
        (narrowed, Volumes::Expand, true, "blocked"),
        (narrowed, Volumes::Detach, true, "noted"),
        (dropped, Volumes::Keep, true, "blocked"),
        (dropped, Volumes::Detach, true, "noted"),
        (shifted, Volumes::Expand, true, "blocked"),
        (shifted, Volumes::Detach, true, "noted"),
        (deleting, Volumes::Detach, true, "blocked"),
    ] {
        let scene = Scene::new("ok ok", &json!({}));
        let (new, consent) = (
            changed(&scene.set, fields),
            Consent {
                volumes,
                writes_replicas,
            },
        );
        let verdict = match scene.decide(|seen| storage::check(seen, &scene.set, &new, consent)) {
            Ok(notes) if notes.is_empty() => "passes",
            Ok(_) => "noted",
            Err(_) => "blocked",
        };
        assert_eq!(verdict, expected, "{fields} {volumes:?}");
    }
}

fn replacing(old: &Workload) -> Journal {
    let swap = Swap {
        old: old.clone(),
        new: changed(old, &json!({"spec.serviceName": "peers"})),
        fields: vec!["spec.serviceName".to_owned()],
        relabel: LabelPatch::default(),
        relabels_revisions: false,
        keeps_pods: true,
        replica_sets: Vec::new(),
        stale_pods: Vec::new(),
    };
    let member = Member {
        moves: None,
        target: old.target(),
        manifest: None,
        forces: true,
        swap: Some(swap),
        inherits: false,
        restart: Restart::default(),
        stale_pods: Vec::new(),
        updates_claims: false,
        pod_work: None,
        terms: Terms::default(),
    };
    Journal {
        manager: "repot/ns/app".to_owned(),
        members: vec![member],
        ..Journal::default()
    }
}

#[test]
fn a_journal_can_be_paused_until_its_set_is_deleted_and_is_critical_from_then_on() {
    let pause = json!({"repot.dev/paused": "true"});
    let deleting = json!({"spec.persistentVolumeClaimRetentionPolicy.whenDeleted": "Delete"});
    let terminating = json!({"metadata.deletionTimestamp": "1970-01-01T00:00:00Z", "metadata.annotations": pause});
    for (fields, exists, is_critical, expected) in [
        (json!({}), true, false, "delete it and keep its pods"),
        (
            deleting,
            true,
            false,
            "retain its claims when it is deleted",
        ),
        (
            json!({"metadata.annotations": pause}),
            true,
            false,
            "Paused",
        ),
        (terminating, true, true, "Progressing"),
        (
            json!({"metadata.annotations": pause}),
            false,
            true,
            "create its replacement",
        ),
    ] {
        let mut scene = Scene::new("ok ok", &fields);
        let journal = replacing(&scene.set);
        scene
            .objects
            .retain(|object| exists || !object.is_workload());
        let step = scene
            .decide(|seen| next_step(&journal, seen))
            .unwrap()
            .unwrap();
        let Demand::Next(next) = step.demand else {
            panic!("no step for {fields}")
        };
        assert_eq!((step.is_critical, &*told(next)), (is_critical, expected));
    }
}
