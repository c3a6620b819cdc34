//! Leaving repot, as `docs/leaving.md` tells it.

use serde_json::json;

use crate::support::{
    CLAIMS, SETS, Site, Tenant, managers, objects::config_map, page, redis::Redis,
};

/// Every object of the namespace that a sync or a migration could have touched.
#[track_caller]
fn assert_no_trace(site: &Site) {
    let all = site.ns.kubectl(
        &[
            "get",
            "all,configmaps,pvc,controllerrevisions,leases,secrets",
            "-o",
            "json",
            "--show-managed-fields",
        ],
        "",
    );
    let traces: Vec<_> = all
        .lines()
        .filter(|it| it.contains("repot") && !it.contains("repot.dev/strategy"))
        .collect();
    assert_eq!(traces, [""; 0]);
}

#[test]
fn after_the_documented_steps_nothing_has_restarted_and_kubectl_can_remove_a_field() {
    let tenant = Tenant::new("leave");
    let old = Redis::new()
        .label("tier", "db")
        .with(config_map("a", json!({"k": "1", "old": "1"})));
    tenant.push(&old.text());
    tenant.declare("shop", &json!({"prune": true}));
    let _controller = tenant.controller().spawn();
    tenant.wait_until_ready("shop");
    let migrated = old.size("2Gi").select("app", "cache").orphan();
    tenant.wait_until(&tenant.push(&migrated.text()), "success");
    let (witness, sets) = (tenant.site.ns.witness(), tenant.site.uids(SETS));
    tenant
        .site
        .repot(&["leave", "shop"])
        .run()
        .failed()
        .says("delete the GitSync");

    let work_tree = tenant.repository.work_tree();
    page::run(
        &tenant.site,
        &page::shell_blocks("leaving.md")[0],
        work_tree,
    );
    assert_no_trace(&tenant.site);

    let trimmed = migrated.edit(|it| it.others = vec![config_map("a", json!({"k": "1"}))]);
    tenant.repository.push(
        "Trim",
        &[("deploy/app.yaml", &format!("---\n{}", trimmed.text()))],
    );
    page::run(
        &tenant.site,
        &page::shell_blocks("leaving.md")[2],
        work_tree,
    );
    assert_eq!(
        tenant.site.get("configmaps", "a")["data"],
        json!({"k": "1"})
    );
    assert_eq!(
        (witness.finish().restarted_pods(), tenant.site.uids(SETS)),
        (vec![], sets)
    );
}

#[test]
fn leave_does_the_same_for_a_sync_without_a_gitsync_but_not_in_a_rollout() {
    let site = Redis::new().deploy("leave-command");
    let leave = || site.repot(&["leave", "app"]).run();
    let mut broken = site
        .applying(
            &Redis::new()
                .size("2Gi")
                .image("redis:broken")
                .orphan()
                .objects(),
        )
        .spawn();
    broken.wait_until_it_says("ImagePullBackOff");
    site.crash(broken);
    leave().failed().says("a rollout is still open");

    site.apply(&Redis::new().objects());
    site.ns.kubectl(
        &["annotate", "service", "redis", "repot.dev/paused=true"],
        "",
    );
    leave().failed().says("redis: paused");
    site.ns
        .kubectl(&["annotate", "service", "redis", "repot.dev/paused-"], "");
    leave().succeeded();
    assert_no_trace(&site);
    leave().failed().says("there is no sync");

    // Another sync takes the fields over from kubectl.
    site.repot(&["apply", "-", "--name", "other"])
        .stdin(&Redis::new().text())
        .run()
        .succeeded();
    assert_eq!(
        managers(&site.get(SETS, "redis")),
        [format!("repot/{}/other", site.ns.name())]
    );
}

#[test]
fn leave_keeps_its_hands_off_a_set_whose_name_holds_that_of_its_own() {
    let own = Redis::new().spec("replicas", 1);
    let site = own.deploy("leave-neighbour");
    let neighbour = own.named("my-redis").select("app", "other");
    site.create(&neighbour.set);
    site.wait_until(SETS, "my-redis", "/status/readyReplicas", 1);
    // As a migration of each would leave them.
    let parts = "pods,pvc,controllerrevisions";
    let mark = [
        "label",
        parts,
        "--all",
        "a=b",
        "--field-manager=repot/scratch",
    ];
    site.ns.kubectl(&mark, "");

    site.repot(&["leave", "app"]).run().succeeded();
    for resource in ["pods", CLAIMS, "apps/v1/controllerrevisions"] {
        for part in site.ns.list(resource) {
            let name = part["metadata"]["name"].as_str().unwrap();
            let is_marked = managers(&part).contains(&"repot/scratch");
            assert_eq!(is_marked, name.contains("my-redis"), "{name}");
        }
    }
}
