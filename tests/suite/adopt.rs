//! Moving in from Helm, Flux and Argo CD.

use lab::wait_for;
use serde_json::{Value, json};

use crate::{
    charts::{database, password},
    support::{
        Project, SETS, Site, managers,
        objects::{config_map, crd, object},
        redis::Redis,
    },
};

#[test]
fn a_release_is_adopted_without_a_restart_or_a_new_password_and_helm_can_delete_nothing() {
    // Helm 3 writes as Helm 4 does without server-side apply.
    for mode in ["--server-side=true", "--server-side=false"] {
        let site = Site::new("adopt-helm");
        let installed = Redis::new().with(config_map("dropped", json!({"k": "1"})));
        site.helm(
            &["install", "app", ".", "--wait", mode],
            &database("1.0.0", &installed, "a"),
        )
        .succeeded();
        let (witness, first, sets) = (site.ns.witness(), password(&site), site.uids(SETS));
        let chart = database("1.0.0", &Redis::new(), "a");
        site.refuse_run(site.applying_files(&chart))
            .says("Helm deployed it")
            .says("--adopt");
        site.applying_files(&chart)
            .args(&["--adopt"])
            .run()
            .succeeded()
            .says("dropped: no longer in the manifests");
        assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);
        assert!(
            site.names("secrets").contains(
                &format!("repot.app.{}.sh.helm.release.v1.app.v1", site.ns.name()).into()
            )
        );
        site.helm(&["uninstall", "app"], &chart)
            .failed()
            .says("not found");
        assert_eq!(
            (witness.finish().restarted_pods(), site.uids(SETS)),
            (vec![], sets)
        );

        let (witness, next) = (
            site.ns.witness(),
            Redis::new()
                .select("app", "cache")
                .spec("serviceName", "peers")
                .orphan(),
        );
        site.applying_files(&database("2.0.0", &next, "b"))
            .args(&["--prune"])
            .run()
            .succeeded()
            .says("only the adopted Helm release had it");
        assert_eq!(
            (password(&site), witness.finish().min_endpoints("redis")),
            (first, 2)
        );
    }
}

/// Creates a custom resource, and its CRD.
fn claimant(site: &Site, api_version: &str, kind: &str, spec: Value) -> String {
    let (group, version) = api_version.split_once('/').unwrap();
    let (mut definition, plural) = (crd(group), format!("{}s", kind.to_lowercase()));
    definition["metadata"]["name"] = format!("{plural}.{group}").into();
    definition["spec"]["names"] = json!({"kind": kind, "plural": plural});
    definition["spec"]["versions"] = json!([{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]);
    site.apply_with_kubectl(&[&definition], &["--server-side"]);
    let resource = object(api_version, kind, site.ns.name(), spec).to_string();
    wait_for("the CRD", || {
        site.ns.try_kubectl(&["create", "-f", "-"], &resource).ok()
    });
    format!("{api_version}/{plural}")
}

pub fn application(site: &Site) -> String {
    claimant(
        site,
        "argoproj.io/v1alpha1",
        "Application",
        json!({"syncPolicy": {"automated": {"prune": true}}}),
    )
}

#[test]
fn objects_of_flux_and_argo_cd_are_adopted_once_those_let_go_and_lose_their_marks() {
    for tool in ["Flux", "Argo CD"] {
        let site = Site::new("adopt-gitops");
        let name = site.ns.name();
        let mut marked = Redis::new();
        let (resource, flags) = if tool == "Flux" {
            marked.set["metadata"]["labels"] = json!({"kustomize.toolkit.fluxcd.io/name": name, "kustomize.toolkit.fluxcd.io/namespace": name});
            (
                claimant(
                    &site,
                    "kustomize.toolkit.fluxcd.io/v1",
                    "Kustomization",
                    json!({}),
                ),
                &["--server-side", "--field-manager=kustomize-controller"][..],
            )
        } else {
            marked.set["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": format!("{name}:apps/StatefulSet:{name}/redis")});
            (
                application(&site),
                &["--field-manager=argocd-controller"][..],
            )
        };
        site.apply_with_kubectl(&marked.objects(), flags);
        site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
        let (witness, adopt) = (site.ns.witness(), || {
            site.applying(&Redis::new().objects()).args(&["--adopt"])
        });
        site.refuse(&Redis::new().objects())
            .says(&format!("{tool} deployed it"));
        site.refuse_run(adopt()).says("still claims it");
        if tool == "Flux" {
            site.ns
                .patch(&resource, name, json!({"spec": {"suspend": true}}));
        } else {
            site.ns.delete(&resource, name, "Background");
        }
        adopt().run().succeeded();
        let set = site.get(SETS, "redis");
        assert_eq!(
            (
                &set["metadata"]["labels"],
                &set["metadata"]["annotations"],
                managers(&set)
            ),
            (&Value::Null, &Value::Null, vec![&*site.manager()])
        );
        assert_eq!(witness.finish().restarted_pods(), [""; 0]);
    }
}

#[test]
fn helms_keep_policy_protects_from_pruning() {
    let site = Site::new("keep");
    let mut kept = config_map("kept", json!({"k": "1"}));
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    site.apply(&[&kept]);
    site.applying(&[&config_map("a", json!({"k": "1"}))])
        .args(&["--prune"])
        .run()
        .succeeded()
        .says("repot.dev/prune is disabled");
}

#[test]
fn an_adoption_changes_no_secret_and_runs_no_install_hook_even_after_a_kill() {
    let site = Site::new("adopt-kill");
    let template = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: {{ .Values.password }}}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: init, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}}";
    let chart = |password: &str| {
        crate::support::tools::chart("1.0.0", &format!("password: {password}"), template)
    };
    site.helm(
        &["install", "app", ".", "--set", "password=real"],
        &chart("default"),
    )
    .succeeded();
    let adopt = |password: &str| site.applying_files(&chart(password)).args(&["--adopt"]);
    site.refuse_run(adopt("default"))
        .says("would change or remove password");
    let proxy = lab::Proxy::start(site.lab, |it| {
        (it.line.starts_with("DELETE") && it.line.contains("sh.helm"))
            .then_some(lab::Fault::HoldReply)
    });
    let killed = adopt("real").env("KUBECONFIG", proxy.kubeconfig()).spawn();
    wait_for("the release to go", || proxy.struck().pop());
    site.crash(killed);
    adopt("real").run().succeeded().omits("run it as a hook");
}

#[test]
fn an_adoption_that_changes_no_object_still_ends_the_release_after_a_kill() {
    let site = Site::new("adopt-same");
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {k: v}";
    let chart = crate::support::tools::chart("1.0.0", "", template);
    site.helm(&["install", "app", "."], &chart).succeeded();
    let exported = site.get("configmaps", "a").to_string();
    let adopt = || site.applying_text(&exported).args(&["--adopt"]);
    let (killed, _proxy) = site.hold_at(adopt(), ["DELETE", "sh.helm"]);
    site.crash(killed);
    adopt().run().succeeded();
    assert_eq!(site.ns.get("secrets", "sh.helm.release.v1.app.v1"), None);
}

#[test]
fn a_sync_that_watches_its_objects_ends_a_release_that_came_back_despite_failures() {
    let project = Project::new("adopt-watched");
    let site = &project.site;
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {k: v}";
    let chart = crate::support::tools::chart("1.0.0", "", template);
    let install = || site.helm(&["install", "app", "."], &chart).succeeded();
    install();
    project.push(&site.get("configmaps", "a").to_string());
    let sync = || project.sync().args(&["--adopt"]);
    // Only the objects of an accepted revision are watched.
    sync().args(&["--once"]).run().succeeded();
    install();
    // A request is sent five times, so two rounds fail.
    let mut failures = 0..10;
    let proxy = lab::Proxy::start(site.lab, move |it| {
        (it.line.starts_with("DELETE") && it.line.contains("sh.helm")).then_some(())?;
        failures.next().map(|_| lab::Fault::Refuse(502))
    });
    let record = || site.ns.get("secrets", "sh.helm.release.v1.app.v1");
    assert!(record().is_some());
    let _sync = sync().env("KUBECONFIG", proxy.kubeconfig()).spawn();
    wait_for("the release to go", || record().is_none().then_some(()));
    assert_eq!(proxy.struck().len(), 10);
}
