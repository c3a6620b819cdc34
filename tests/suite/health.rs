//! Health tells the truth, before a verdict and after it.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    Project, Site, Tenant, documents, http,
    objects::{annotated, config_map, crd, deployment, job, object},
    redis::Redis,
};

const JOBS: &str = "batch/v1/jobs";

/// A custom resource whose operator the test plays.
struct Pot<'a> {
    site: &'a Site<'a>,
    group: String,
}

impl<'a> Pot<'a> {
    fn define(site: &'a Site<'a>) -> Self {
        let group = format!("{}.example.com", site.ns.name());
        let mut definition = crd(&group);
        definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        site.create(&definition);
        let pots = format!("pots.{group}");
        wait_for("the CRD", || site.ns.try_kubectl(&["get", &pots], "").ok());
        Self { site, group }
    }

    fn sized(&self, size: i64) -> Value {
        object(
            &format!("{}/v1", self.group),
            "Pot",
            "pot",
            json!({"size": size}),
        )
    }

    fn resource(&self) -> String {
        format!("{}/v1/pots", self.group)
    }

    fn report(&self, name: &str, status: &str, generation: i64) {
        let condition = json!({"type": name, "status": status, "message": "too deep", "observedGeneration": generation});
        let patch = json!({"status": {"conditions": [condition]}});
        self.site.ns.patch(&self.resource(), "pot/status", patch);
    }
}

fn set_ready(site: &Site, pod: &str, status: &str) {
    let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    site.ns.patch("pods", &format!("{pod}/status"), patch);
}

#[test]
fn a_condition_of_an_earlier_spec_is_waited_out_and_a_refusal_needs_no_timeout() {
    let site = Site::new("stale");
    let pot = Pot::define(&site);
    site.create(&pot.sized(1));
    pot.report("Available", "True", 1);
    site.apply(&[&pot.sized(1)]).omits("not verified");

    let mut second = site.applying(&[&pot.sized(2)]).spawn();
    second.wait_until_it_says("its controller has not seen the change");
    pot.report("Reconciled", "False", 2);
    second
        .finish()
        .failed()
        .says("failed: its operator reports too deep");
}

#[test]
fn a_failed_job_stays_failed_after_its_time_to_live_and_holds_later_waves() {
    let site = Site::new("failed-job");
    let later = annotated(&config_map("later", json!({})), "wave", "1");
    let apply = |image: &str, time_to_live: u32| {
        let mut job = job(image);
        job["spec"]["ttlSecondsAfterFinished"] = time_to_live.into();
        site.applying(&[&job, &later]).unplanned()
    };
    let wait_until_gone = || {
        wait_for("the Job to go", || {
            site.ns.list(JOBS).is_empty().then_some(())
        });
    };

    let repot = apply("job:1", 3600).spawn();
    site.end_job("job:1", "Failed");
    repot.finish().failed();
    site.ns.delete(JOBS, "job", "Background");
    site.ns.kubectl(&["delete", "events", "--all"], "");
    apply("job:1", 3600)
        .run()
        .failed()
        .says("failed, and is gone: BackoffLimitExceeded");

    // This one ends and goes while nobody looks.
    let mut repot = apply("job:2", 0).spawn();
    repot.wait_until_it_says("not complete");
    site.crash(repot);
    site.end_job("job:2", "Failed");
    wait_until_gone();
    apply("job:2", 0)
        .run()
        .failed()
        .says("failed, and is gone: BackoffLimitExceeded");
    assert_eq!(site.ns.get("configmaps", "later"), None);

    let repot = apply("job:3", 0).spawn();
    site.end_job("job:3", "Succeeded");
    repot.finish().succeeded().says("later created");
}

#[test]
fn a_set_that_turns_unhealthy_shows_in_the_gitsync_and_the_metrics_at_no_cost_while_it_stays_so() {
    let tenant = Tenant::new("relapse");
    let site = &tenant.site;
    let sha = tenant.push(&Redis::new().text());
    let mut controller = tenant.start(&json!({}));
    let address = controller.address();
    let metric = |texts: &[&str]| http::metric(&address, texts);
    let gauges = || {
        [
            metric(&["repot_sync_unhealthy_objects"]),
            metric(&["repot_sync_phase", "Ready"]),
        ]
    };
    let verdicts = metric(&["repot_verdicts_total"]);

    set_ready(site, "redis-1", "False");
    let sync = tenant.wait_for_reason("app", "Unhealthy", "pod redis-1: running, but not ready");
    assert_eq!(sync["status"]["conditions"][0]["status"], "False");
    tenant.wait_for_event("Unhealthy", "redis-1");
    assert_eq!(gauges(), [1, 0]);

    let reads = || {
        let requests = site.ns.requests().into_iter();
        requests
            .filter(|request| ["get", "list"].contains(&&*request.verb))
            .count()
    };
    let (before, fetches) = (reads(), metric(&["repot_fetches_total"]));
    wait_for("more fetches", || {
        (metric(&["repot_fetches_total"]) >= fetches + 3).then_some(())
    });
    assert_eq!(reads(), before);

    set_ready(site, "redis-1", "True");
    tenant.wait_until_ready("app");
    assert_eq!(gauges(), [0, 1]);
    assert_eq!(metric(&["repot_verdicts_total"]), verdicts);
    assert_eq!(tenant.states(&sha), ["pending", "success"]);
}

#[test]
fn a_sidecar_stores_that_a_resource_or_its_workload_is_unhealthy_and_that_it_has_recovered() {
    let project = Project::new("relapse-sidecar");
    let site = &project.site;
    let pot = Pot::define(site);
    site.create(&pot.sized(1));
    pot.report("Ready", "True", 1);
    let owner = site.get(&pot.resource(), "pot");
    let mut web = deployment("web:1");
    web["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"], "kind": "Pot", "name": "pot", "uid": owner["metadata"]["uid"],
    }]);
    site.create(&web);
    let sha = project.push(&documents(&[&pot.sized(1)]));
    let mut sync = project.fetching().spawn();
    sync.wait_until_it_says("1 object is healthy");
    let wait_until = |phase: &str, words: &str| {
        wait_for(&format!("{phase}: {words}"), || {
            let status = site.repot(&["status", "-o", "json"]).run().stdout;
            let row = status.parse::<Value>().unwrap()["syncs"][0].take();
            assert_eq!(row["appliedRevision"], sha);
            (row["phase"] == phase && row["message"].as_str()?.contains(words)).then_some(())
        });
    };

    pot.report("Stalled", "True", 1);
    wait_until("Stalled", "/pot: failed: too deep");
    pot.report("Ready", "True", 1);
    wait_until("Ready", "1 object is healthy");

    site.ns.delete("apps/v1/deployments", "web", "Background");
    wait_until("Reconciling", "/web: it has vanished");
    site.create(&web);
    wait_until("Ready", "1 object is healthy");
    sync.wait_until_it_says("healthy again")
        .says("unhealthy: it has vanished");
}
