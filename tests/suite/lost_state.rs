//! The state is deleted, or restored from a backup, in the middle of a migration.

use lab::{Fault, Proxy, wait_for};
use serde_json::{Value, json};

use crate::support::{
    LEASES, SETS, Site, managers,
    objects::{annotated, budget, deployment, service},
    redis::Redis,
};

#[derive(Clone, Copy, Debug)]
enum Loss {
    Deleted,
    Restored,
    /// The commit is reverted too.
    Reverted,
}

const LOSSES: [Loss; 3] = [Loss::Deleted, Loss::Restored, Loss::Reverted];

/// Kills a migration before the first write that `is_last` chooses, and loses its state. Tells
/// whether there was such a write.
fn interrupt(
    site: &Site,
    next: &[&Value],
    loss: Loss,
    is_last: impl Fn(usize, &str) -> bool + Send + Sync + 'static,
) -> bool {
    let backup = site.get("secrets", "repot.app")["data"].take();
    let proxy = Proxy::start(site.lab, move |write| {
        is_last(write.number, &write.line).then_some(Fault::HoldRequest)
    });
    let repot = site.applying(next).unplanned();
    let mut repot = repot.env("KUBECONFIG", proxy.kubeconfig()).spawn();
    let struck = wait_for("the write", || {
        let has_ended = repot.output().code.is_some();
        Some(proxy.struck().pop()).filter(|write| write.is_some() || has_ended)
    });
    site.crash(repot);
    let Some(struck) = struck else { return false };
    println!("{loss:?} before {} in {}", struck.line, site.ns.name());
    match loss {
        Loss::Deleted => site.ns.delete("secrets", "repot.app", "Background"),
        _ => drop(
            site.ns
                .patch("secrets", "repot.app", json!({"data": backup})),
        ),
    }
    true
}

fn recovers(loss: Loss, is_last: impl Fn(usize, &str) -> bool + Send + Sync + 'static) -> bool {
    let revision = |app| {
        let redis = Redis::new().spec("replicas", 2).deleting_claims();
        redis.select("app", app).with(budget(app, 1)).orphan()
    };
    let (old, next) = (revision("redis"), revision("cache"));
    let site = old.deploy("lost-state");
    let witness = site.ns.witness();
    if !interrupt(&site, &next.objects(), loss, is_last) {
        return false;
    }
    let end = if matches!(loss, Loss::Reverted) {
        old
    } else {
        next
    };
    site.applying(&end.objects()).unplanned().run().succeeded();

    site.assert_is(&end);
    let record = witness.finish();
    assert!(record.min_endpoints("redis") >= 1);
    assert_eq!(record.marks(), [""; 0]);
    assert_eq!(site.names(LEASES), [""; 0]);
    assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);
    site.planning(&end.objects()).run().succeeded();
    true
}

/// Chooses the write with this method and path that has `earlier` such writes before it.
fn write(
    method: &'static str,
    path: &'static str,
    earlier: usize,
) -> impl Fn(usize, &str) -> bool + Send + Sync + 'static {
    let count = std::sync::atomic::AtomicUsize::new(0);
    move |_, line| {
        line.starts_with(method)
            && line.contains(path)
            && count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == earlier
    }
}

#[test]
fn a_service_that_is_left_on_its_bridge_keeps_its_pods() {
    // Two pods are marked, and then one of them is relabelled, or both.
    assert!(recovers(Loss::Deleted, write("PATCH", "/pods/", 3)));
    assert!(recovers(
        Loss::Restored,
        write("PATCH", "/services/repot-probe", 1)
    ));
}

#[test]
fn the_marks_of_a_bridge_that_is_crossed_or_not_entered_are_cleared_away() {
    assert!(recovers(Loss::Restored, write("PATCH", "/pods/", 4)));
    assert!(recovers(
        Loss::Reverted,
        write("PATCH", "/services/redis", 1)
    ));
}

#[test]
fn a_deployment_gets_new_pods_behind_its_service_and_the_old_are_named() {
    let revision = |app: &str| {
        let mut web = annotated(&deployment("web:1"), "strategy", "orphan");
        web["spec"]["selector"]["matchLabels"]["app"] = app.into();
        web["spec"]["template"]["metadata"]["labels"]["app"] = app.into();
        [web, service("web", json!({"app": app}))]
    };
    let (site, next) = (Site::new("lost-deployment"), revision("shop"));
    site.apply(&revision("web").each_ref());
    let (witness, old_pods) = (site.ns.witness(), site.names("pods"));
    assert!(interrupt(
        &site,
        &next.each_ref(),
        Loss::Deleted,
        write("PATCH", "/pods/", 2)
    ));

    let output = site.apply(&next.each_ref()).says("it will not adopt");
    assert!(old_pods.iter().all(|pod| output.has(pod.as_str().unwrap())));
    assert_eq!(
        site.column("services", "/spec/selector"),
        [json!({"app": "shop"})]
    );
    let record = witness.record();
    assert_eq!((record.min_endpoints("web"), record.marks()), (2, vec![]));
    assert_eq!(site.names(LEASES), [""; 0]);
}

#[test]
#[ignore = "runs about 80 migrations"]
fn state_that_is_lost_at_any_write_breaks_no_promise() {
    for loss in LOSSES {
        let survived = (0..).take_while(|&last| recovers(loss, move |number, _| number == last));
        assert!(survived.count() >= 20);
    }
}

#[test]
fn the_lease_of_a_migration_that_wrote_nothing_else_is_cleared_away_after_a_revert() {
    let old = Redis::new().spec("replicas", 1);
    let (site, next) = (old.deploy("lost-lease"), old.size("2Gi").orphan());
    let first_write = write("PATCH", "/persistentvolumeclaims/", 0);
    assert!(interrupt(
        &site,
        &next.objects(),
        Loss::Reverted,
        first_write
    ));
    assert_eq!(site.names(LEASES), ["repot.statefulset.redis"]);

    site.applying(&old.objects()).unplanned().run().succeeded();
    assert_eq!(site.names(LEASES), [""; 0]);
}
