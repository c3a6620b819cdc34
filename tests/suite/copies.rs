//! A chart under another release name than the one that runs.

use serde_json::json;

use crate::support::{
    Site,
    tools::{Files, chart},
};

const LOGIN: &str = "
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-login}
stringData: {user: app}
";

fn login() -> Files {
    chart("1.0.0", "", LOGIN)
}

#[test]
fn a_release_of_helm_is_not_copied_under_another_name_unless_that_is_asked_for() {
    let site = Site::new("copy-helm");
    let mut unrelated = login();
    unrelated[0].1 = unrelated[0].1.replace("name: db", "name: queue");
    site.helm(&["install", "jobs", "."], &unrelated).succeeded();
    site.helm(&["install", "orders", "."], &login()).succeeded();
    let apply = |flags: &[&str]| site.applying_files(&login()).args(flags);

    for flags in [&[][..], &["--adopt"], &["--helm-beside", "jobs"]] {
        site.refuse_run(apply(flags))
            .says("the release orders of this chart exists, and app would be a second copy")
            .says("orders-login")
            .omits("release jobs");
    }
    apply(&["--helm-beside", "orders"]).run().succeeded();
    site.get("secrets", "app-login");

    // Of two releases, either may be adopted.
    site.helm(&["install", "stock", "."], &login()).succeeded();
    site.repot(&["apply", ".", "--name", "stock", "--adopt"])
        .equipped()
        .files(&chart(
            "1.1.0",
            "",
            &format!("{LOGIN}---{}", LOGIN.replace("-login", "-more")),
        ))
        .run()
        .succeeded();
}

#[test]
fn a_release_whose_record_is_out_of_reach_is_known_by_its_objects() {
    let site = Site::new("copy-flux");
    let by_flux = json!({
        "name": "shop-orders-login",
        "labels": {"helm.toolkit.fluxcd.io/name": "orders", "helm.toolkit.fluxcd.io/namespace": "flux-system"},
        "annotations": {"meta.helm.sh/release-name": "shop-orders", "meta.helm.sh/release-namespace": site.ns.name()},
    });
    let by_template = |name: &str, chart: &str| json!({"name": name, "labels": {"helm.sh/chart": chart, "app.kubernetes.io/instance": name}});
    for metadata in [
        by_flux,
        by_template("stock", "db-0.9.0-rc.1"),
        by_template("proxy", "db-proxy-1.0.0"),
    ] {
        site.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}));
    }

    site.refuse_run(site.applying_files(&login()))
        .says("the release shop-orders of this chart exists")
        .says("the release stock of this chart exists")
        .omits("proxy");
}

#[test]
fn a_sync_does_not_copy_its_own_release_by_a_new_name_but_may_add_a_second() {
    let site = Site::new("copy-own");
    let apply = |folders: &[&str], template: &str| {
        let files = folders.iter().flat_map(|folder| {
            let files = chart("1.0.0", "", template).into_iter();
            files.map(move |(name, text)| (format!("deploy/{folder}/{name}"), text))
        });
        let repot = site.repot(&["apply", "deploy", "--name", "app", "--prune"]);
        files.fold(repot.equipped(), |repot, (name, text)| {
            repot.file(&name, text)
        })
    };
    apply(&["orders"], LOGIN).run().succeeded();
    site.refuse_run(apply(&["stock"], LOGIN))
        .says("the release orders of this chart exists")
        .says("use the release name orders;");
    apply(&["orders", "stock"], LOGIN).run().succeeded();

    let stateless = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}}";
    apply(&["web"], stateless).run().succeeded();
    apply(&["site"], stateless).run().succeeded();
    assert_eq!(site.names("configmaps"), ["site"]);
}
