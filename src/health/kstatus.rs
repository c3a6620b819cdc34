//! The health of any kind, by the conventions of kstatus.

use super::{
    attributes,
    conditions::{self, UNSEEN, explain, failure},
    pods,
};
use crate::model::{Replicas, prelude::*};

/// Whether health can depend on more than an object's existence.
pub fn has_status(object: &Object) -> bool {
    !matches!(
        object.group_kind(),
        ("", "ConfigMap" | "Secret" | "Service" | "ServiceAccount")
            | ("rbac.authorization.k8s.io", _)
    )
}

/// Whether a healthy object can become unhealthy by its status alone.
pub fn can_relapse(object: &Object) -> bool {
    object.kind().is_custom()
        || object.is_workload()
        || matches!(
            object.group_kind(),
            ("", "Pod" | "PersistentVolumeClaim")
                | ("apps", "ReplicaSet")
                | ("batch", "Job")
                | ("apiregistration.k8s.io", "APIService")
        )
}

fn is_snapshot(object: &Object) -> bool {
    matches!(
        object.group_kind(),
        (
            "snapshot.storage.k8s.io",
            "VolumeSnapshot" | "VolumeSnapshotContent"
        ) | (
            "groupsnapshot.storage.k8s.io",
            "VolumeGroupSnapshot" | "VolumeGroupSnapshotContent"
        )
    )
}

/// Whether a custom resource's own status can show it to be healthy.
pub fn reports_health(live: &Object) -> bool {
    is_snapshot(live) || conditions::decide(live)
}

pub fn terminating(live: &Object) -> Wait {
    if live.is(&Kind::NAMESPACE) {
        let conditions = live["status"]["conditions"].items().iter();
        let obstacles = conditions.filter(|condition| condition["status"] == "True");
        return Wait::new(live.id(), "terminating, so nothing can be created in it")
            .because(obstacles.map(|condition| condition["message"].text().to_owned()));
    }
    let finalizers = list(live.finalizers());
    let held = (!finalizers.is_empty()).then(|| format!("held by {finalizers}"));
    Wait::new(live.id(), "being deleted").because(held)
}

pub fn check(seen: &Observed, live: &Object, workloads: &[&Workload]) -> Reading<Option<Wait>> {
    if is_snapshot(live) {
        return Ok(snapshot(live));
    }
    if live.kind().is_custom() {
        return conditions::check(seen, live, workloads);
    }
    let wait = |reason: &str| Some(Wait::new(live.id(), reason));
    let until = |name: &str| match live.condition(name) {
        Some(condition) if condition["status"] == "True" => None,
        other => wait(&format!("not {}", name.to_lowercase()))
            .map(|wait| wait.because(other.map(explain))),
    };
    let reports_generation = live.reports_generation() || live.group_kind().0 == "apps";
    if reports_generation && !live.is(&Kind::REVISION) && !live.is_observed() {
        return Ok(wait(UNSEEN));
    }
    Ok(match live.group_kind() {
        ("apps", "Deployment" | "DaemonSet" | "ReplicaSet") => {
            replicated(seen, live.as_workload())?
        }
        ("batch", "Job") => match live.true_condition("Failed") {
            Some(failed) => return Err(failure(live, failed).into()),
            None if live["spec"]["suspend"] == true => None,
            None => until("Complete")
                .map(|wait| explain_pods(seen, live.as_workload(), wait))
                .transpose()?,
        },
        ("", "Pod") => match live.as_pod().phase() {
            "Succeeded" => None,
            "Failed" => return Err(failure(live, &live["status"]).into()),
            _ => pods::explain_worst([live.as_pod()])
                .map(|why| Wait::new(live.id(), "not ready").because([why])),
        },
        ("", "PersistentVolumeClaim") => claim(seen, live.as_claim())?,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => until("Established"),
        ("apiregistration.k8s.io", "APIService") => until("Available"),
        _ => conditions::check(seen, live, workloads)?,
    })
}

/// Its controller tries again after an error, so that is a wait too.
fn snapshot(live: &Object) -> Option<Wait> {
    let status = &live["status"];
    let error = status["error"]["message"].as_str().map(str::to_owned);
    (status["readyToUse"] != true).then(|| Wait::new(live.id(), "not ready to use").because(error))
}

/// Why a healthy object is less than proven to work.
pub fn caveat(live: &Object) -> Option<Finding> {
    let cause = if live.is(&Kind::CLAIM) && !live.as_claim().is_bound() {
        "not bound yet: its class waits for a pod that uses it"
    } else if live.is(&Kind::DEPLOYMENT) && live.as_workload().is_paused() {
        "its rollout is paused, so its pods were not verified"
    } else if live.is(&Kind::CLAIM) {
        return attributes::caveat([live.as_claim()]);
    } else {
        return None;
    };
    Some(Reason::NotVerified.finding(cause))
}

fn replicated(seen: &Observed, live: &Workload) -> Reading<Option<Wait>> {
    let Replicas {
        wanted,
        present,
        updated,
        available,
    } = live.counts();
    if live.is_paused() || [present, updated, available] == [wanted; 3] {
        return Ok(None);
    }
    let reason = format!(
        "{updated} of {wanted} pods are up to date, and {available} of {present} are available"
    );
    let mut wait =
        Wait::new(live.id(), reason).because(live.true_condition("ReplicaFailure").map(explain));
    if live.is_on_delete() && updated < present {
        let remedy = "it updates OnDelete, so delete its old pods, each once the last one is ready";
        wait = wait.by_person(Reason::RestartLeftToYou, remedy);
    }
    explain_pods(seen, live, wait).map(Some)
}

fn explain_pods(seen: &Observed, owner: &Workload, wait: Wait) -> Reading<Wait> {
    Ok(wait.because(pods::explain_worst(owner.pods(seen)?)))
}

fn claim(seen: &Observed, live: &Claim) -> Reading<Option<Wait>> {
    if live.is_bound() {
        let (size, capacity) = (live.requested(), live.capacity());
        let growth = (capacity < size).then(|| format!("growing from {capacity} to {size}"));
        let reason = growth.or(attributes::wait(seen, live)?);
        return Ok(reason.map(|reason| Wait::new(live.id(), reason)));
    }
    let class = match live.class() {
        "" => None,
        name => seen.get_if_permitted(&Kind::STORAGE_CLASS.at("", name))?,
    };
    let awaits_a_pod = class
        .is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer")
        && live
            .annotation("volume.kubernetes.io/selected-node")
            .is_none();
    Ok((!awaits_a_pod).then(|| Wait::new(live.id(), "not bound to a volume")))
}
