//! What a `GitSync` outside the controller's namespace may do.

use lab::{Gitea, Lab, wait_for};
use serde_json::json;

use crate::support::{
    GITSYNCS, Project, Repot, Site, Tenant, documents, objects::config_map, redis::Redis,
};

#[test]
fn a_tenant_with_the_admin_role_runs_a_full_migration_by_a_rule() {
    let tenant = Tenant::new("tenant");
    let old = Redis::new().deleting_claims();
    tenant.push(&old.text());
    let rules = json!([{"match": {"kind": "StatefulSet"}, "strategy": "ignore"}, {"match": {"kind": "StatefulSet", "name": "redis"}, "strategy": "orphan"}, {"match": {"kind": "StatefulSet", "name": "other"}, "strategy": "block"}]);
    let _controller = tenant.start(&json!({"rules": rules}));
    let witness = tenant.site.ns.witness();

    let next = old
        .hardest()
        .edit(|it| it.set["metadata"] = json!({"name": "redis"}));
    let blocked = tenant.push(&next.annotate("strategy", "block").text());
    assert!(
        tenant
            .wait_until(&blocked, "failure")
            .description
            .contains("Kubernetes forbids")
    );
    tenant.wait_until(&tenant.push(&next.text()), "success");

    tenant.site.assert_is(&next);
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    assert_eq!(
        tenant.site.capacities(),
        ["2Gi", "2Gi", "2Gi", "1Gi", "1Gi", "1Gi"]
    );
    tenant.wait_for_event("Step", "delete it and keep its pods");
    assert!(tenant.site.get(GITSYNCS, "app")["metadata"]["finalizers"].is_null());
    let account = format!("system:serviceaccount:{}:default", tenant.namespace());
    for request in tenant.site.ns.requests() {
        assert_eq!(
            request.acting_as == account,
            !["gitsyncs", "events"].contains(&&*request.resource),
            "{request:?}"
        );
    }
}

#[test]
fn what_a_tenant_may_not_write_fails_the_revision_before_its_first_write() {
    let (tenant, other) = (Tenant::new("confined"), Site::new("elsewhere"));
    tenant.push_value("1");
    let _controller = tenant.start(&json!({}));
    let mut abroad = config_map("b", json!({}));
    abroad["metadata"]["namespace"] = other.ns.name().into();
    let mut late = crate::support::objects::annotated(&abroad, "wave", "1");
    late["metadata"]["name"] = "late".into();
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "more"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    });
    let quota = crate::support::objects::object("v1", "ResourceQuota", "readable", json!({}));
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "annex"}});

    for (object, words) in [
        (abroad, "ConfigMap elsewhere"),
        (late, "/late"),
        (binding, "not currently held"),
        (quota, "resourcequotas"),
        (namespace, "Namespace annex"),
    ] {
        tenant.push(&documents(&[&config_map("a", json!({"k": "2"})), &object]));
        tenant.wait_for_reason("app", "NotApplied", words);
        assert_eq!(tenant.site.get("configmaps", "a")["data"]["k"], "1");
    }
    tenant.push_value("2");
    tenant.declare("app", &json!({"targetNamespace": other.ns.name()}));
    tenant.wait_for_reason(
        "app",
        "NotApplied",
        &format!("ConfigMap {}/a", other.ns.name()),
    );
    assert_eq!(other.writes(), []);
}

#[test]
fn a_tenant_reads_its_secrets_and_state_as_the_account_that_it_names() {
    let tenant = Tenant::new("account");
    tenant.push_value("1");
    tenant.declare("app", &json!({"serviceAccountName": "nobody"}));
    let _controller = tenant.controller().spawn();
    tenant.wait_for_reason(
        "app",
        "ClusterFailed",
        ":nobody\" cannot get resource \"secrets\"",
    );

    let account = format!("--serviceaccount={}:nobody", tenant.namespace());
    tenant.kubectl(&[
        "create",
        "rolebinding",
        "nobody",
        "--clusterrole=admin",
        &account,
    ]);
    tenant.wait_until_ready("app");
}

#[test]
fn a_tenant_may_use_neither_a_local_path_nor_a_host_that_is_not_allowed() {
    let tenant = Tenant::new("hosts");
    tenant.push_value("1");
    let unlisted = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    unlisted.set_nonblocking(true).unwrap();
    let url = format!("http://{}", unlisted.local_addr().unwrap());
    let _controller = tenant
        .controller()
        .args(&[
            "--allow-host",
            tenant.gitea.url().trim_start_matches("http://"),
        ])
        .spawn();

    let local = tenant.repository.work_tree().to_str().unwrap();
    for (repo, words) in [
        (local.to_owned(), "may use a local path"),
        (format!("file://{local}"), "may use a local path"),
        (format!("{url}/a/b.git"), "is not allowed"),
    ] {
        tenant.declare("app", &json!({"repo": repo}));
        tenant.wait_for_reason("app", "SourceFailed", words);
    }
    assert_eq!(tenant.site.names("configmaps"), [""; 0]);

    tenant.declare("app", &json!({"commitStatus": {"provider": "gitea", "secretRef": {"name": "git"}, "apiUrl": url}}));
    let degraded = tenant.wait_for_reason("app", "Healthy", "")["status"]["conditions"][1].take();
    assert!(
        degraded["type"] == "Degraded"
            && degraded["message"]
                .as_str()
                .unwrap()
                .contains("is not allowed"),
        "{degraded}"
    );
    assert!(unlisted.accept().is_err());
}

#[test]
fn a_sync_in_the_controllers_namespace_acts_as_the_controller() {
    let (tenant, other) = (Tenant::new("platform"), Site::new("platform-target"));
    tenant.push_value("1");
    tenant.declare("app", &json!({"repo": tenant.repository.work_tree(), "targetNamespace": other.ns.name(), "commitStatus": null}));
    let _controller = tenant
        .controller()
        .args(&["-n", tenant.namespace()])
        .spawn();

    tenant.wait_until_ready("app");
    assert_eq!(other.names("configmaps"), ["a"]);
}

#[test]
fn a_namespace_only_installation_needs_nothing_outside_its_namespace() {
    let tenant = Tenant::new("namespace-only");
    let Project { site, .. } = &*tenant;
    let manifests = Repot::new(&[
        "manifests",
        "--namespace-only",
        "--image",
        "repot:test",
        "-n",
        site.ns.name(),
    ])
    .run()
    .stdout;
    site.applying_text(&manifests)
        .args(&["--target-namespace", "absent"])
        .run()
        .succeeded();
    let arguments = site.get("apps/v1/deployments", "repot")["spec"]["template"]["spec"]["containers"][0]["args"].take();
    let arguments: Vec<_> = arguments
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap())
        .filter(|it| !it.starts_with("--listen"))
        .collect();
    let mut controller = Repot::new(&arguments)
        .env("KUBECONFIG", site.ns.kubeconfig_of(site.ns.name(), "repot"))
        .spawn();

    let first = tenant.push(&Redis::new().text());
    tenant.declare("shop", &json!({}));
    tenant.wait_until(&first, "success");
    tenant.wait_until(
        &tenant.push(&Redis::new().size("2Gi").orphan().text()),
        "success",
    );
    site.ns.delete("services", "redis", "Background");
    tenant.wait_for_event("DriftRepaired", "it was deleted");
    controller.output().omits("forbidden");

    tenant.push(
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "annex"}})
            .to_string(),
    );
    tenant.wait_for_reason("shop", "NotApplied", "forbidden");
}

/// It has a lab of its own, whose other readers could not parse these either.
#[test]
fn a_gitsync_that_cannot_be_parsed_whole_is_invalid_and_stops_no_other() {
    let lab = Lab::start().unwrap();
    let tenant = Tenant::on(&lab, Gitea::shared(), "unreadable");
    let nest = |depth, inner| (0..depth).fold(inner, |inner, _| json!({"a": inner}));
    let reserved = |text: String| json!({"$serde_json::private::RawValue": text});
    let unfolding = nest(10, reserved(nest(120, json!(1)).to_string()));
    let declare = |name: &str, values| {
        let sync = tenant.manifest(name, &json!({"helm": {"values": values}}));
        let ns = &tenant.site.ns;
        ns.kubectl(&["create", "-f", "-"], &sync.to_string());
    };
    tenant.push(&documents(&[&config_map("a", json!({}))]));
    declare("listed", nest(130, json!(1)));
    let mut controller = tenant.start(&json!({}));
    declare("reserved", reserved("hello".to_owned()));
    declare("unfolding", unfolding);

    for name in ["listed", "reserved", "unfolding"] {
        let path = "jsonpath={.status.conditions[0].reason} {.status.conditions[0].message}";
        let ready = wait_for("a condition", || {
            let ready = tenant.kubectl(&["get", "gitsync", name, "-o", path]);
            ready.starts_with("InvalidSpec").then_some(ready)
        });
        assert!(ready.contains("spec.helm"), "{ready}");
        assert!(ready.contains("nested too deeply, or has a reserved key"));
    }
    tenant.declare("app", &json!({"interval": "2s"}));
    tenant.wait_until_ready("app");
    let status = tenant.site.repot(&["status"]).run();
    status.says("unfolding").says("app");
    controller.output().omits("cannot w");
}
