//! The image and the bandwidth of movers, and the permissions of a move.

use std::fs;

use lab::{Port, wait_for};
use serde_json::json;

use crate::support::{ROOT, Repot, Site, Tenant, install, objects::object, page};

#[test]
fn a_bandwidth_that_is_no_size_or_zero_is_refused() {
    for command in ["plan", "apply", "sync", "controller", "guard"] {
        for size in ["0", "0Mi", "fast", "50MiB/s"] {
            Repot::new(&[command, "--mover-bandwidth", size])
                .run()
                .exited(2)
                .says("use a size above zero");
        }
    }
    let tenant = Tenant::new("bandwidth");
    let wrong = tenant.manifest("app", &json!({"moverBandwidth": "fast"}));
    let refusal = tenant
        .site
        .ns
        .try_kubectl(&["create", "-f", "-"], &wrong.to_string());
    assert!(format!("{:#}", refusal.unwrap_err()).contains("spec.moverBandwidth"));
    tenant.declare("app", &json!({"moverBandwidth": "0Mi"}));
    let _controller = tenant.controller().spawn();
    tenant.wait_for_reason(
        "app",
        "InvalidSpec",
        "spec.moverBandwidth: use a size above zero",
    );
}

#[test]
fn the_controller_and_the_guard_take_the_image_of_their_own_pod() {
    let tenant = Tenant::new("own-image");
    let containers =
        json!([{"name": "proxy", "image": "mesh:1"}, {"name": "repot", "image": "own:1"}]);
    tenant.site.create(&object(
        "v1",
        "Pod",
        "own",
        json!({"containers": containers}),
    ));
    let in_pod = |repot: Repot, name| {
        repot
            .env("POD_NAMESPACE", tenant.namespace())
            .env("POD_NAME", name)
    };
    let port = Port::reserve().unwrap();
    for repot in [tenant.controller(), tenant.site.guard(&port, &port)] {
        in_pod(repot, "own")
            .spawn()
            .wait_until_it_says("movers run the image own:1");
    }
    in_pod(
        tenant.controller().args(&["--mover-image", "flag:1"]),
        "own",
    )
    .spawn()
    .wait_until_it_says("movers run the image flag:1");
    for repot in [tenant.controller(), in_pod(tenant.controller(), "absent")] {
        repot.spawn().wait_until_it_says("listening").omits("mover");
    }
}

#[test]
fn the_guard_may_swap_volumes_and_read_a_movers_log() {
    let site = Site::new("guard-moves");
    install(&site);
    let guard = "--as=system:serviceaccount:repot-system:repot-guard";
    for request in [
        ["patch", "persistentvolumes", "-A"],
        ["delete", "persistentvolumeclaims", "-A"],
        ["get", "pods", "--subresource=log"],
    ] {
        site.ns
            .kubectl(&[&["auth", "can-i", guard], &request[..]].concat(), "");
    }
}

#[test]
fn the_example_policy_confines_a_tenant_to_its_own_volumes() {
    let tenant = Tenant::new("confined");
    let (site, own) = (&tenant.site, tenant.namespace());
    let claim = |namespace| json!({"namespace": namespace, "name": "data"});
    for (name, claim) in [
        ("own", claim(own)),
        ("other", claim("other")),
        ("free", json!(null)),
    ] {
        let spec = json!({
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": own,
            "csi": {"driver": "example.com", "volumeHandle": name}, "claimRef": claim,
        });
        site.create(&object(
            "v1",
            "PersistentVolume",
            &format!("{own}-{name}"),
            spec,
        ));
    }
    let patch = |name: &str, spec| {
        let (name, body) = (format!("{own}-{name}"), json!({"spec": spec}).to_string());
        let account = format!("--as=system:serviceaccount:{own}:default");
        let arguments = [
            "patch",
            "pv",
            &name,
            &account,
            "--dry-run=server",
            "-p",
            &body,
        ];
        let answer = site.ns.try_kubectl(&arguments, "");
        answer.map_or_else(|error| format!("{error:#}"), |_| "allowed".to_owned())
    };
    let delete = || json!({"persistentVolumeReclaimPolicy": "Delete"});
    assert!(patch("own", delete()).contains("Forbidden"));

    let example = fs::read_to_string(format!("{ROOT}/examples/controller/move.yaml")).unwrap();
    assert!(page::read("security.md").contains(example.split("\n---").next().unwrap()));
    site.ns
        .kubectl(&["create", "-f", "-"], &example.replace("shop", own));
    let denial = "must be, and stay, in the namespace";
    wait_for("the policy", || {
        patch("other", delete()).contains(denial).then_some(())
    });
    for (name, spec) in [
        ("other", json!({"claimRef": claim(own)})),
        ("free", json!({"claimRef": claim(own)})),
        ("own", json!({"claimRef": claim("other")})),
        ("own", json!({"claimRef": null})),
    ] {
        assert!(patch(name, spec).contains(denial), "{name}");
    }
    for spec in [delete(), json!({"claimRef": {"name": "next", "uid": null}})] {
        assert_eq!(patch("own", spec), "allowed");
    }
}
