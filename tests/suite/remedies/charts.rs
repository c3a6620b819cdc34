//! Charts, their hooks, and the releases that Helm made of them.

use serde_json::json;

use super::with_spec;
use crate::support::{
    Repot, Site,
    objects::{config_map, deployment, job},
    tools::{Files, chart},
};

const LOGIN: &str = "{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}-login}}";

fn planning(site: &Site, files: &Files, flags: &[&str]) -> Repot {
    let repot = site.repot(&["plan", ".", "--name", "app"]).equipped();
    repot.args(flags).files(files)
}

#[test]
fn values_are_given_to_a_chart_and_a_variable_is_set_through_its_own() {
    let mut web = deployment("web:1");
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([
        {"name": "A", "value": "{{ .Values.a }}"},
        {"name": "B", "value": "$(A)"},
        {"name": "{{ .Values.extra }}", "value": "2"},
    ]);
    let files = chart("1.0.0", "{a: one, extra: C}", &web.to_string());
    let render = |path: &str, file: &str, values: &str| {
        let repot = Repot::new(&["render", path, "--helm-values-files", file]).equipped();
        let repot = repot.file("db/mine.yaml", values);
        let repot = (files.iter()).fold(repot, |repot, (name, text)| {
            repot.file(&format!("db/{name}"), text)
        });
        repot.run()
    };
    (render(".", "db/mine.yaml", "a: two").failed())
        .says("point the path at a folder with Chart.yaml")
        .says("--helm-chart");
    (render("db", "mine.yaml", "extra: A").failed()).says("through the chart's own value");
    render("db", "mine.yaml", "a: two").succeeded().says("two");
}

#[test]
fn a_second_copy_takes_the_name_of_the_release_or_stands_beside_it() {
    let (site, login) = (Site::new("release-name"), chart("1.0.0", "", LOGIN));
    site.helm(&["install", "orders", "."], &login).succeeded();
    let plan = |flags: &[&str]| planning(&site, &login, flags);
    (plan(&[]).run().failed()).says("use the release name orders and adopt it; or");
    let beside = json!({"helm": {"beside": ["orders"]}});
    with_spec(plan(&[]), beside).run().succeeded();

    let named = ["--helm-release-name", "orders"];
    (plan(&named).run().failed()).says("with --adopt, or adopt: true");
    let adopting = site.applying_files(&login).args(&named);
    with_spec(adopting, json!({"adopt": true}))
        .run()
        .succeeded();
    (plan(&[]).run().failed()).says("use the release name orders; or");
    plan(&named).run().succeeded();
}

#[test]
fn a_release_is_adopted_once_helm_is_done_or_its_records_are_deleted() {
    let (site, login) = (Site::new("release-records"), chart("1.0.0", "", LOGIN));
    site.helm(&["install", "app", "."], &login).succeeded();
    let plan = || planning(&site, &login, &["--adopt"]).run();
    let record = |version: u32| format!("sh.helm.release.v1.app.v{version}");
    let set_status = |status: &str| {
        let labels = json!({"metadata": {"labels": {"status": status}}});
        site.ns.patch("secrets", &record(1), labels);
    };
    set_status("pending-upgrade");
    plan().failed().says("let it finish, or roll it back");
    set_status("deployed");
    plan().succeeded();
    set_status("pending-upgrade");
    site.helm(&["rollback", "app", "1"], &login).succeeded();
    plan().succeeded();

    let garbage = json!({"data": {"release": "AAAA"}});
    site.ns.patch("secrets", &record(2), garbage);
    plan().failed().says("copy and delete its Secrets by hand");
    for version in [1, 2] {
        site.ns.delete("secrets", &record(version), "Background");
    }
    plan().succeeded();
}

#[test]
fn what_only_the_adopted_release_had_is_deleted_or_annotated() {
    let site = Site::new("release-strays");
    let maps = |names: &[&str]| {
        let maps = names.iter().map(|name| config_map(name, json!({})));
        let maps: Vec<_> = maps.map(|map| map.to_string()).collect();
        chart("1.0.0", "", &maps.join("\n---\n"))
    };
    (site.helm(&["install", "app", "."], &maps(&["a", "b", "c"]))).succeeded();
    let apply = || {
        let repot = site.applying_files(&maps(&["a"]));
        repot.args(&["--adopt", "--prune"]).run().succeeded()
    };
    apply().says("delete it, or annotate it with repot.dev/prune=enabled");
    super::kubectl(&site, "annotate configmap b repot.dev/prune=enabled");
    site.ns.delete("configmaps", "c", "Background");
    apply().says("b pruned").omits("no longer in the manifests");
}

#[test]
fn a_failed_hook_runs_again_with_a_fix() {
    let site = Site::new("hook-fix");
    let run = |image: &str, phase: &str| {
        let mut hook = job(image);
        hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install,pre-upgrade"});
        let files = chart("1.0.0", "", &format!("{LOGIN}\n---\n{hook}"));
        let repot = site.applying_files(&files).spawn();
        site.end_job(image, phase);
        repot.finish()
    };
    run("job:1", "Failed").failed().says("then push a fix");
    run("job:2", "Succeeded").succeeded();
    site.get("secrets", "app-login");
}
