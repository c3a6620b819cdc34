//! A set's data is copied to claims of another class, size or access mode.

use lab::{Behaviour, Run};
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, SETS, Site,
    database::Database,
    guard::{example, hasty, with},
    managers,
    moving::{DATA, IMAGE, is_last},
    objects::{annotated, budget},
    redis::Redis,
};

pub const KEPT: [&str; 3] = [
    "data-redis-0-old-1",
    "data-redis-1-old-1",
    "data-redis-2-old-1",
];

fn one() -> Redis {
    Redis::new().spec("replicas", 1)
}

#[test]
fn a_new_class_moves_one_replica_at_a_time_and_its_revert_carries_todays_data_back() {
    let old = Redis::new().deleting_claims().with(budget("redis", 1));
    let (site, new) = (old.deploy_with_data("move"), old.class("late").moving());
    let refusal = site.refuse(&old.class("late").orphan().objects());
    refusal.says("set repot.dev/volumes: move to copy the data");
    let plan = site
        .planning(&new.objects())
        .args(&["--mover-image", IMAGE]);
    plan.run()
        .says(
            r#"copied from 1Gi of the class "standard" (ReadWriteOnce) to 1Gi of the class "late""#,
        )
        .says("that takes 3Gi more storage")
        .says("down for the last copy: redis-0, redis-1, redis-2")
        .omits("outage");
    // What a replica writes after its warm copy is on its volume when the last one begins.
    let folders = DATA.map(|claim| site.ns.volume(claim));
    site.ns.on_run(move |mover| {
        let name = mover["metadata"]["name"].as_str().unwrap();
        let folder = &folders[name.rsplit('-').next().unwrap().parse::<usize>().unwrap()];
        std::fs::write(folder.join("newest"), is_last(mover).to_string()).unwrap();
        Run::Program
    });

    let witness = site.ns.witness();
    let output = site.moving(&new.objects()).run().succeeded();
    output.says(&format!("kept as the claims {}", KEPT.join(", ")));
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    assert_eq!(site.evictions(), ["redis-2", "redis-1", "redis-0"]);
    site.assert_is(&new);
    site.assert_data(&DATA, &DATA, &KEPT);
    assert_eq!(site.classes(&DATA), ["late"; 3]);
    assert_eq!(DATA.map(|claim| site.read(claim, "newest")), ["true"; 3]);
    assert_eq!(site.read(KEPT[0], "origin"), DATA[0]);
    let claim = site.get(CLAIMS, DATA[0]);
    assert_eq!(claim["metadata"]["labels"], json!({"app": "redis"}));
    assert_eq!(
        claim["metadata"]["ownerReferences"][0]["uid"],
        site.uids(SETS)[0]
    );
    assert_eq!(
        site.get(CLAIMS, KEPT[0])["metadata"]["ownerReferences"],
        Value::Null
    );

    site.ns.on_run(|_| Run::Program);
    site.write(DATA[1], "today", "written after the move");
    let witness = site.ns.witness();
    site.moving(&old.objects())
        .run()
        .succeeded()
        .says("data-redis-0-old-2");
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
    assert_eq!(site.classes(&DATA), ["standard"; 3]);
    assert_eq!(site.read(DATA[1], "today"), "written after the move");
    assert_eq!(site.names(CLAIMS).len(), 9);
}

#[test]
fn two_templates_and_an_image_take_one_restart_with_the_leader_last() {
    let old = Redis::new().volumes(&["data", "log"]).class("fixed").led();
    let site = old.deploy_with_data("move-all");
    let database = Database::led_by("redis-2", &site);
    let new = old
        .size("2Gi")
        .image("redis:8")
        .select("tier", "db")
        .moving()
        .edit(|it| {
            it.set["spec"]["volumeClaimTemplates"][1]["spec"]["resources"]["requests"]["storage"] =
                "500Mi".into();
        });

    let witness = site.ns.witness();
    site.moving(&new.objects()).run().succeeded();
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
    assert_eq!(site.evictions(), ["redis-1", "redis-0", "redis-2"]);
    assert_eq!(database.members().handovers, ["redis-2"]);
    assert_eq!(site.images(), ["redis:8"; 3]);
    site.assert_is_given_back("redis");
    assert_eq!(site.capacities()[..2], ["2Gi", "1Gi"]);
    assert_eq!(site.capacities()[10..], ["500Mi", "1Gi"]);
    assert_eq!(site.read("log-redis-2", "origin"), "log-redis-2");
    assert_eq!(
        site.get(CLAIMS, DATA[0])["metadata"]["labels"]["tier"],
        "db"
    );
}

#[test]
fn a_new_image_alone_waits_for_each_replicas_copy() {
    let old = Redis::new().spec("replicas", 2);
    let site = old.deploy_with_data("move-image");
    let witness = site.ns.witness();
    site.moving(&old.class("fast").image("redis:8").moving().objects())
        .run()
        .succeeded();
    witness.finish();
    let pods = site.ns.kubectl(
        &[
            "get",
            "events",
            "--field-selector=reason=SuccessfulDelete",
            "-o",
            "name",
        ],
        "",
    );
    assert_eq!(
        (site.evictions(), pods),
        (
            vec!["redis-1".to_owned(), "redis-0".to_owned()],
            String::new()
        )
    );
    assert_eq!(site.images(), ["redis:8"; 2]);
    assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);
}

#[test]
fn claims_that_can_grow_or_that_fit_are_not_copied_and_scaled_down_ones_are() {
    let old = Redis::new().spec("replicas", 2);
    let site = old.deploy_with_data("move-idle");
    let grown = one().size("2Gi").moving();
    site.apply(&grown.objects());
    assert_eq!(
        (site.capacities(), site.evictions()),
        (vec![json!("2Gi"); 2], vec![])
    );

    let witness = site.ns.witness();
    let output = site
        .moving(&grown.class("fast").objects())
        .run()
        .succeeded();
    output.says("an outage: no other replica serves while its data moves, which stops redis-0");
    witness.finish();
    site.assert_data(&DATA[..2], &DATA[..2], &KEPT[..2]);
    assert_eq!(site.classes(&DATA[..2]), ["fast"; 2]);
    assert_eq!(site.evictions(), ["redis-0"]);
}

#[test]
fn a_claim_that_someone_has_grown_keeps_its_size_until_git_lowers_it() {
    let old = one().moving();
    let site = old.deploy_with_data("move-grown");
    site.ns.patch(
        CLAIMS,
        DATA[0],
        json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}}),
    );
    site.wait_until(CLAIMS, DATA[0], "/status/capacity/storage", "3Gi");
    site.moving(&old.objects())
        .run()
        .succeeded()
        .says("stay larger");
    site.moving(&old.class("fast").objects()).run().succeeded();
    assert_eq!(site.capacities(), ["3Gi"; 2]);

    site.moving(&old.class("fast").size("512Mi").objects())
        .run()
        .succeeded();
    assert_eq!(site.capacities(), ["512Mi", "3Gi", "3Gi"]);
    assert_eq!(site.read(DATA[0], "origin"), DATA[0]);
}

#[test]
fn a_volume_for_one_pod_is_copied_cold() {
    let old = one().claim("accessModes", json!(["ReadWriteOncePod"]));
    let site = old.deploy_with_data("move-cold");
    site.ns.on_run(|mover| {
        if is_last(mover) {
            Run::Program
        } else {
            Run::Exit(1, "warm".into())
        }
    });
    let witness = site.ns.witness();
    let output = site.moving(&one().moving().objects()).run().succeeded();
    output.says("down for its whole copy, since only one pod may mount its volume");
    witness.finish();
    site.assert_data(&DATA[..1], &DATA[..1], &KEPT[..1]);
    assert_eq!(
        site.get(CLAIMS, DATA[0])["spec"]["accessModes"],
        json!(["ReadWriteOnce"])
    );
}

#[test]
fn movers_run_beside_the_pod_or_where_its_next_one_can() {
    let old = one().deleting_claims();
    let site = old.deploy_with_data("move-placed");
    let (sender, movers) = std::sync::mpsc::channel();
    site.ns.on_run(move |mover| {
        sender.send(mover.clone()).unwrap();
        Run::Program
    });
    let new = old.class("fast").moving().edit(|it| {
        it.set["spec"]["volumeClaimTemplates"][0]["metadata"]["annotations"] = json!({"key": "a"});
    });
    site.moving(&new.objects()).run().succeeded();
    let node = site.get("pods", "redis-0")["spec"]["nodeName"].to_string();
    let is_pinned = |mover: &Value| mover["spec"]["affinity"].to_string().contains(&node);
    let first: Vec<_> = movers.try_iter().collect();
    assert_eq!(first.iter().map(is_pinned).collect::<Vec<_>>(), [true; 2]);
    let claim = |mover: &Value, side: usize| {
        mover["spec"]["volumes"][side]["persistentVolumeClaim"].clone()
    };
    assert_eq!(claim(&first[1], 0)["readOnly"], true);
    site.wait_until(CLAIMS, DATA[0], "/metadata/ownerReferences/0/name", "redis");

    let away = new.class("late").edit(|it| {
        let pod = &mut it.set["spec"]["template"]["spec"];
        pod["nodeSelector"] = json!({"disk": "ssd"});
        let term =
            json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "redis"}}});
        pod["affinity"] =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    });
    let (repot, _proxy) = site.hold_at(site.moving(&away.objects()), ["PATCH", "/pods/redis-0"]);
    let trial = site.get("pods", "repot-mover-redis-0");
    assert!(trial["spec"]["nodeName"].is_string() && !is_pinned(&trial));
    assert_eq!(trial["spec"]["nodeSelector"]["disk"], "ssd");
    let apart = trial["spec"]["affinity"]["podAntiAffinity"].to_string();
    assert!(apart.contains(r#""operator":"NotIn","values":["redis-0"]"#));
    let copy = site.copy_of(DATA[0]);
    assert_ne!(claim(&first[1], 1)["claimName"], copy);
    assert_eq!(
        site.get(CLAIMS, &copy)["metadata"]["annotations"]["key"],
        "a"
    );
    site.crash(repot);
    site.moving(&away.objects()).run().succeeded();
    assert_eq!(site.read(DATA[0], "origin"), DATA[0]);
}

#[test]
fn a_mistyped_class_is_named_by_the_plan_and_its_correction_renews_the_empty_claims() {
    let site = one().deploy_with_data("move-mistyped");
    let class = |class| one().spec("replicas", 2).class(class).moving();
    let mistyped = site
        .moving(&class("fsat").objects())
        .args(&["--timeout", "2s"]);
    mistyped.run().failed();
    site.wait_until(CLAIMS, DATA[1], "/spec/storageClassName", "fsat");
    let plan = site
        .planning(&class("fsat").objects())
        .args(&["--mover-image", IMAGE]);
    plan.run().says("the class \"fsat\" does not exist yet");
    site.moving(&class("fast").objects()).run().succeeded();
    site.assert_data(&DATA[..2], &[DATA[0], ""], &KEPT[..1]);
    assert_eq!(site.classes(&DATA[..2]), ["fast"; 2]);
}

#[test]
fn a_partition_holds_the_claims_with_their_pods() {
    let old = Redis::new().spec("replicas", 2).partition(1);
    let site = old.deploy_with_data("move-partition");
    let output = site
        .moving(&old.class("fast").moving().objects())
        .run()
        .succeeded();
    output.says("keep another storageClassName than their template: data-redis-0");
    assert_eq!(site.classes(&DATA[..2]), ["standard", "fast"]);
}

#[test]
fn pods_that_crash_on_a_full_disk_move_although_their_budget_is_spent() {
    let old = Redis::new()
        .spec("replicas", 2)
        .spec("podManagementPolicy", "Parallel")
        .class("fixed");
    let old = old.with(budget("redis", 1));
    let site = old.deploy_with_data("move-crashing");
    let crashing = json!({"status": {
        "conditions": [{"type": "Ready", "status": "False"}],
        "containerStatuses": [{"name": "redis", "image": "redis:7", "imageID": "", "ready": false, "restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}],
    }});
    for pod in ["redis-0", "redis-1"] {
        site.ns.kubectl(
            &[
                "patch",
                "pod",
                pod,
                "--subresource=status",
                "--type=merge",
                "-p",
                &crashing.to_string(),
            ],
            "",
        );
    }
    site.wait_until(
        "policy/v1/poddisruptionbudgets",
        "guard",
        "/status/currentHealthy",
        0,
    );
    site.moving(&old.size("2Gi").moving().objects())
        .run()
        .succeeded();
    site.assert_data(&DATA[..2], &DATA[..2], &KEPT[..2]);
}

#[test]
fn what_cannot_end_well_is_refused_before_any_write() {
    let site = one().deploy_with_data("move-refused");
    let new = one().class("fast").moving();
    let refuse = |redis: &Redis| site.refuse_run(site.moving(&redis.objects()));
    site.refuse(&new.objects()).says("give --mover-image");
    refuse(&new.annotate("restart", "manual")).says("those restarts are left to you");
    refuse(&new.claim("volumeMode", "Block")).says("changes volumeMode");
    let taken = site.get(CLAIMS, DATA[0])["spec"]["volumeName"].clone();
    refuse(&new.claim("volumeName", taken))
        .says("its volumeName is that of the claim data-redis-0");

    let quota = |hard: Value| {
        let quota =
            crate::support::objects::object("v1", "ResourceQuota", "room", json!({"hard": hard}));
        site.apply_with_kubectl(&[&quota], &[]);
        site.wait_until("resourcequotas", "room", "/status/hard", hard);
    };
    quota(json!({"requests.storage": "2Gi"}));
    refuse(&new).says("has 1Gi of requests.storage left, and the migration needs 2Gi");
    quota(json!({"pods": "1"}));
    refuse(&new)
        .says("the pod that copies its data is refused")
        .says("exceeded quota");
    site.ns.kubectl(&["delete", "quota", "room"], "");

    let enforce = |level: &str| {
        let label = format!("pod-security.kubernetes.io/enforce={level}");
        site.ns.kubectl(
            &["label", "--overwrite", "namespace", site.ns.name(), &label],
            "",
        );
    };
    enforce("restricted");
    refuse(&new).says("violates PodSecurity");
    enforce("baseline");
    site.ns.kubectl(&["create", "serviceaccount", "tenant"], "");
    let account = format!("--serviceaccount={}:tenant", site.ns.name());
    site.ns.kubectl(
        &[
            "create",
            "rolebinding",
            "tenant",
            "--clusterrole=admin",
            &account,
        ],
        "",
    );
    let kubeconfig = site.ns.kubeconfig_of(site.ns.name(), "tenant");
    let tenant = || {
        site.moving(&new.objects())
            .unplanned()
            .env("KUBECONFIG", &kubeconfig)
    };
    tenant()
        .run()
        .failed()
        .says("bind the ClusterRole repot-move");
    assert_eq!(site.names(CLAIMS), [DATA[0]]);

    crate::support::install(&site);
    site.ns.kubectl(
        &[
            "create",
            "clusterrolebinding",
            site.ns.name(),
            "--clusterrole=repot-move",
            &account,
        ],
        "",
    );
    lab::wait_for("the binding", || {
        let user = format!("--as=system:serviceaccount:{}:tenant", site.ns.name());
        site.ns
            .try_kubectl(&["auth", "can-i", "patch", "pv", &user], "")
            .ok()
    });
    tenant().run().succeeded();
    site.assert_data(&DATA[..1], &DATA[..1], &KEPT[..1]);
}

#[test]
fn a_raw_block_volume_is_not_copied() {
    let old = one()
        .claim("volumeMode", "Block")
        .container("volumeMounts", json!([]));
    let old = old.container(
        "volumeDevices",
        json!([{"name": "data", "devicePath": "/dev/data"}]),
    );
    let site = old.deploy("move-block");
    let refusal = site.refuse_run(site.moving(&old.class("fast").moving().objects()));
    refusal.says("a raw block volume has no files");
}

#[test]
fn the_guard_moves_the_data_of_a_set_that_kubectl_writes() {
    let site = Site::new("move-guard");
    let _guard = site.guarded();
    let send = |redis: &Redis| site.apply_with_kubectl(&redis.objects(), &["--server-side"]);
    send(&Redis::new());
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    site.fill();

    let partial = Redis::new().class("fast").partition(1).moving().text();
    let refusal = site
        .ns
        .try_kubectl(&["apply", "--server-side", "-f", "-"], &partial);
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("set the partition to 0")
    );
    let renamed = Redis::new().renamed("cache").text();
    let refusal = site.ns.try_kubectl(&["apply", "-f", "-"], &renamed);
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("only a sync follows")
    );
    let witness = site.ns.witness();
    site.ns.on_run(|_| Run::Hang);
    send(&Redis::new().class("fast").image("redis:8").moving());
    lab::wait_for("the stage", || {
        let status = site.repot(&["status"]).run();
        status.has("the warm copy of redis-2 runs").then_some(())
    });
    site.ns.on_run(|_| Run::Program);
    site.ns.delete("pods", "repot-mover-redis-2", "Background");
    site.wait_until_settled();
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    site.assert_data(&DATA, &DATA, &KEPT);
    assert_eq!(
        (site.classes(&DATA), site.images()),
        (vec![json!("fast"); 3], vec![json!("redis:8"); 3])
    );
    site.assert_is_given_back("redis");
}

#[test]
fn a_profile_moves_the_data_of_an_operator_that_drops_the_change() {
    let (site, dragonfly) = (Site::new("move-profile"), example("dragonfly-storage"));
    let _operator = site.operator(Behaviour::Dragonfly);
    hasty(site.applying(&[&dragonfly])).run().succeeded();
    site.fill();
    let claims = site.names(CLAIMS);
    let class = "/spec/snapshot/persistentVolumeClaimSpec/storageClassName";
    let changed = annotated(&with(&dragonfly, class, "fast"), "volumes", "move");

    let pods = site.uids("pods");
    hasty(site.moving(&[&changed]))
        .run()
        .failed()
        .says("those restarts are left to its operator")
        .says("set repot.dev/restart: auto");
    assert_eq!(site.uids("pods"), pods);

    let witness = site.ns.witness();
    hasty(site.moving(&[&annotated(&changed, "restart", "auto")]))
        .run()
        .succeeded()
        .says("are kept as the claims");
    witness.finish();
    for claim in claims.iter().map(|claim| claim.as_str().unwrap()) {
        assert_eq!(
            (site.classes(&[claim]), site.read(claim, "origin")),
            (vec![json!("fast")], claim.to_owned())
        );
    }
}
