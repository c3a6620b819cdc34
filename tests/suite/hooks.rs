//! Hooks as Helm and Argo CD run them, in a chart and outside one.

use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Repot, Site, documents,
    objects::{config_map, crd, job, marked, object},
    tools::chart,
};

const HELM: &str = "helm.sh/hook";
const ARGO: &str = "argocd.argoproj.io/hook";
const ALWAYS: &str = "pre-install,pre-upgrade";
const JOBS: &str = "batch/v1/jobs";

fn map(name: &str, value: &str) -> Value {
    config_map(name, json!({"k": value}))
}

fn named_job(name: &str) -> Value {
    let mut job = job(name);
    job["metadata"]["name"] = name.into();
    job
}

fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name, spec)
}

/// Applies a chart with these hooks, and a map with this value.
fn release(site: &Site, value: &str, hooks: &[&Value]) -> Repot {
    let template = documents(&[&[&map("app", value)], hooks].concat());
    site.applying_files(&chart("1.0.0", "", &template))
}

#[test]
fn a_hook_of_any_kind_is_created_anew_unless_data_would_go_with_it() {
    let site = Site::new("hooks-anew");
    let apply = |value: &str| {
        let mut frozen = map("frozen", value);
        frozen["immutable"] = true.into();
        let policy = "helm.sh/hook-delete-policy";
        let hooks = [
            frozen,
            map("owner", value),
            marked(&map("patched", value), policy, "hook-failed"),
            marked(
                &claim("data"),
                policy,
                "before-hook-creation,hook-succeeded",
            ),
        ];
        let hooks = hooks.map(|hook| marked(&hook, HELM, ALWAYS));
        release(&site, value, &hooks.each_ref()).run().succeeded();
        ["frozen", "owner", "patched"].map(|name| {
            let live = site.get("configmaps", name);
            assert_eq!(live["data"]["k"], value);
            live["metadata"]["uid"].clone()
        })
    };
    let first = apply("1");
    let mut owned = claim("owned");
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": first[1]}]);
    site.create(&owned);
    let claims = site.uids(CLAIMS);

    let second = apply("2");
    assert_ne!(second[0], first[0]);
    assert_eq!(second[1..], first[1..]);
    assert_eq!((claims.len(), site.uids(CLAIMS)), (2, claims));
}

#[test]
fn the_job_of_a_hooks_last_run_gives_up_its_claim() {
    let site = Site::new("hooks-job-claim");
    site.create(&job("last"));
    let uid = &site.get(JOBS, "job")["metadata"]["uid"];
    let mut owned = claim("owned");
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": uid}]);
    site.create(&owned);
    let mut repot = release(&site, "1", &[&marked(&job("next"), HELM, ALWAYS)]).spawn();
    repot.wait_until_it_says("job: run it as a hook");
    assert_eq!(
        site.get(CLAIMS, "owned")["metadata"]["ownerReferences"],
        Value::Null
    );
}

#[test]
fn hook_names_are_read_in_any_letter_case() {
    let site = Site::new("hooks-case");
    let hook = marked(&map("hook", "1"), HELM, "test, Pre-Install");
    let hook = marked(&hook, "helm.sh/hook-delete-policy", "Hook-Succeeded");
    release(&site, "1", &[&hook])
        .run()
        .succeeded()
        .says("hook: run it as a hook");
    assert_eq!(site.names("configmaps"), ["app"]);
}

#[test]
fn a_charts_crds_go_before_its_first_hook() {
    let site = Site::new("hooks-crds");
    let group = format!("{}.example.com", site.ns.name());
    let pot = object(&format!("{group}/v1"), "Pot", "pot", json!({"size": 1}));
    let other = format!("other.{group}");
    let mut repot = release(
        &site,
        "1",
        &[&pot, &job("job:1")]
            .map(|hook| marked(hook, HELM, ALWAYS))
            .each_ref(),
    )
    .file("deploy/crds/pots.json", crd(&group).to_string())
    .file("deploy/crds/other.json", crd(&other).to_string())
    .spawn();
    repot.wait_until_it_says("job: run it as a hook");
    site.ns.kubectl(&["get", &format!("crd/pots.{other}")], "");
    assert_eq!(site.names("configmaps"), [""; 0]);
    site.end_job("job:1", "Succeeded");
    repot.finish().succeeded().says("pot: run it as a hook");
}

#[test]
fn a_hook_with_generate_name_gets_a_new_name_for_each_run_and_keeps_it_after_a_crash() {
    let site = Site::new("hooks-generated");
    let hooks = ["first", "second"].map(|image| {
        let mut hook = job(image);
        hook["metadata"] = json!({"generateName": "migrate-"});
        marked(&hook, HELM, ALWAYS)
    });
    let mut killed = release(&site, "1", &hooks.each_ref()).spawn();
    killed.wait_until_it_says("run it as a hook");
    site.crash(killed);
    let repot = release(&site, "1", &hooks.each_ref()).spawn();
    site.end_job("first", "Succeeded");
    site.end_job("second", "Succeeded");
    repot.finish().succeeded();
    assert_eq!(site.names(JOBS).len(), 2);

    let repot = release(&site, "2", &[&hooks[0]]).spawn();
    site.end_job("first", "Succeeded");
    repot.finish().succeeded();
    let lengths: Vec<_> = (site.names(JOBS).iter())
        .map(|name| {
            name.as_str()
                .unwrap()
                .strip_prefix("migrate-")
                .map(str::len)
        })
        .collect();
    assert_eq!(lengths, [Some(5); 3]);
}

#[test]
fn argo_cds_hooks_run_before_the_objects_and_after_their_health() {
    let site = Site::new("hooks-argo");
    let objects = [
        marked(&named_job("before"), ARGO, "PreSync"),
        named_job("main"),
        marked(&map("after", "1"), ARGO, "PostSync"),
    ];
    let mut repot = site.applying(&objects.each_ref()).spawn();
    repot.wait_until_it_says("before: not complete");
    assert_eq!(site.names(JOBS), ["before"]);
    site.end_job("before", "Succeeded");
    repot.wait_until_it_says("main: not complete");
    assert_eq!(site.names("configmaps"), [""; 0]);
    site.end_job("main", "Succeeded");
    repot.finish().succeeded().says("after: run it as a hook");
    site.apply(&objects.each_ref()).omits("hook");
}

#[test]
fn a_hook_outside_a_chart_runs_at_each_change_unless_it_is_for_the_install() {
    let site = Site::new("hooks-loose");
    let apply = |value, flags: &[&str], hooks: &[&Value]| {
        let app = map("app", value);
        let applying = site.applying(&[&[&app], hooks].concat());
        applying.args(&["--prune"]).args(flags).run().succeeded()
    };
    let each = marked(&map("each", "1"), HELM, ALWAYS);
    let once = marked(&map("once", "1"), HELM, "post-install");
    apply("1", &[], &[&map("each", "1")]);
    let uid = site.get("configmaps", "each")["metadata"]["uid"].clone();
    apply("2", &[], &[&each, &once]).says("once: run it as a hook");
    assert_eq!(site.get("configmaps", "each")["metadata"]["uid"], uid);
    apply("3", &[], &[&each, &once])
        .says("each: run it as a hook")
        .omits("once");
    apply("4", &["--helm-hooks", "skip"], &[&each, &once]).says("each: the hook is skipped");
    apply("4", &[], &[&each, &once]).omits("hook");
}
