//! `repot.dev/wave`

use serde_json::{Value, json};

use crate::support::{
    SETS, Site,
    objects::{annotated, config_map, crd, deployment, job, object},
    redis::Redis,
};

fn late(value: &str) -> Value {
    annotated(&config_map("late", json!({"k": value})), "wave", "1")
}

#[test]
fn a_wave_starts_when_the_lower_ones_are_healthy_also_in_a_later_run() {
    let site = Site::new("waves");
    let early = annotated(&job("job:1"), "wave", "-1");
    let objects = [&late("1"), &deployment("web:1"), &early];
    for _ in 0..2 {
        site.applying(&objects)
            .args(&["--timeout", "1s"])
            .run()
            .failed()
            .says("job: not complete");
        assert_eq!(
            [site.names("configmaps"), site.names("apps/v1/deployments")],
            [[""; 0]; 2]
        );
    }
    site.end_job("job:1", "Succeeded");
    site.apply(&objects);

    let mut order: Vec<_> = site
        .writes()
        .into_iter()
        .map(|it| it.resource)
        .filter(|it| it != "secrets")
        .collect();
    order.dedup();
    assert_eq!(order, ["jobs", "deployments", "configmaps"]);
}

#[test]
fn a_later_wave_is_validated_first_and_its_drift_does_not_wait() {
    let site = Site::new("waves-checked");
    let mut invalid = late("1");
    invalid["datta"] = json!({});
    site.refuse(&[&deployment("web:1"), &invalid])
        .says("unknown field datta");
    site.refuse(&[&annotated(&late("1"), "wave", "first")])
        .says("use a whole number");
    site.apply(&[&deployment("web:1"), &late("1")]);

    site.ns
        .patch("configmaps", "late", json!({"data": {"k": "drift"}}));
    for value in ["1", "2"] {
        site.applying(&[&deployment("web:broken"), &late(value)])
            .args(&["--timeout", "1s"])
            .run()
            .failed();
        assert_eq!(site.get("configmaps", "late")["data"]["k"], "1");
    }
}

#[test]
fn a_kind_that_an_earlier_wave_installs_is_validated_once_that_is_healthy() {
    let site = Site::new("waves-kind");
    let group = format!("{}.example.com", site.ns.name());
    let pot = |kind: &str| {
        annotated(
            &object(&format!("{group}/v1"), kind, "pot", json!({"size": 1})),
            "wave",
            "1",
        )
    };
    let mut repot = site.applying(&[&job("installer:1"), &pot("Pot")]).spawn();
    repot.wait_until_it_says("job: not complete");
    site.create(&crd(&group));
    site.ns.kubectl(
        &[
            "wait",
            "--for=condition=Established",
            &format!("crd/pots.{group}"),
        ],
        "",
    );
    site.end_job("installer:1", "Succeeded");
    repot.finish().succeeded().says("pot created");

    site.refuse(&[&job("installer:1"), &pot("Pott")])
        .says("did you mean Pot?");
}

#[test]
fn a_migration_waits_for_its_wave_and_takes_its_service_along() {
    let site = Redis::new().deploy("waves-migration");
    let (witness, sets) = (site.ns.witness(), site.uids(SETS));
    let next = Redis::new()
        .select("app", "cache")
        .orphan()
        .annotate("wave", "1")
        .with(job("backup:1"));
    site.applying(&next.objects())
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("job: not complete");
    assert_eq!(
        (
            site.uids(SETS),
            site.column("services", "/spec/selector/app")
        ),
        (sets, vec!["redis".into()])
    );

    site.end_job("backup:1", "Succeeded");
    site.migrate(&next);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn an_open_rollout_in_a_later_wave_keeps_what_it_inherits() {
    let site = Redis::new().deploy("waves-open");
    let next = Redis::new()
        .spec("serviceName", "peers")
        .orphan()
        .annotate("wave", "1");
    let (repot, _proxy) = site.hold_at(site.applying(&next.objects()), ["POST", "/eviction"]);
    site.crash(repot);

    let next = next.with(job("backup:1"));
    site.applying(&next.objects())
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("job: not complete");
    assert_eq!(site.evictions(), [""; 0]);
    site.end_job("backup:1", "Succeeded");
    site.apply(&next.objects());
    assert_eq!(site.column("pods", "/spec/subdomain")[1..], ["peers"; 3]);
}
