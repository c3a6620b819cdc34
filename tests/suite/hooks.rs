//! Hooks as Helm and Argo CD run them, in a chart and outside one.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Repot, Site, documents,
    objects::{annotated, config_map, crd, deployment, job, marked, object, service},
    tools::chart,
};

const HELM: &str = "helm.sh/hook";
const ARGO: &str = "argocd.argoproj.io/hook";
const ALWAYS: &str = "pre-install,pre-upgrade";
const JOBS: &str = "batch/v1/jobs";
const DEPLOYMENTS: &str = "apps/v1/deployments";
const WAVE: &str = "argocd.argoproj.io/sync-wave";
const RUNS: &str = "run it as a hook";

fn map(name: &str, value: &str) -> Value {
    config_map(name, json!({"k": value}))
}

fn named_job(name: &str) -> Value {
    let mut job = job(name);
    job["metadata"]["name"] = name.into();
    job
}

/// A hook that ends at once.
fn instant(name: &str) -> Value {
    let mut job = named_job(name);
    job["spec"]["suspend"] = true.into();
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
        marked(&instant("after"), ARGO, "PostSync"),
    ];
    let mut repot = site.applying(&objects.each_ref()).spawn();
    repot.wait_until_it_says("before: not complete");
    assert_eq!(site.names(JOBS), ["before"]);
    site.end_job("before", "Succeeded");
    repot.wait_until_it_says("main: not complete");
    assert_eq!(site.names(JOBS), ["before", "main"]);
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
    let each = marked(&instant("each"), HELM, ALWAYS);
    let once = marked(&instant("once"), HELM, "post-install");
    apply("1", &[], &[&instant("each")]);
    apply("2", &[], &[&each, &once]).says("once: run it as a hook");
    assert_eq!(site.names(JOBS), ["each", "once"]);
    apply("3", &[], &[&each, &once])
        .says("each: run it as a hook")
        .omits("once");
    apply("4", &["--helm-hooks", "skip"], &[&each, &once]).says("each: the hook is skipped");
    apply("4", &[], &[&each, &once]).omits("hook");
}

#[test]
fn what_flux_deployed_with_a_hooks_annotation_is_adopted_like_any_object() {
    let site = Site::new("hooks-flux");
    let hooks = |value: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"pw": value}});
        let mut job = instant("migrate");
        job["spec"]["template"]["spec"]["containers"][0]["args"] = json!([value]);
        [secret, job].map(|hook| marked(&hook, HELM, "pre-install"))
    };
    let as_flux = ["--server-side", "--field-manager=kustomize-controller"];
    site.apply_with_kubectl(&hooks("hunter2").each_ref(), &as_flux);
    for hook in &hooks("${db_pw}") {
        site.refuse(&[hook]).says("Flux deployed it");
        site.refuse_run(site.applying(&[hook]).args(&["--adopt"]))
            .says("has filled in ${db_pw}");
    }
}

#[test]
fn what_lasts_is_an_object_that_comes_in_turn_with_the_hooks() {
    let site = Site::new("hooks-lasting");
    let apply = |value| {
        let early = |object: &Value, wave| marked(&marked(object, ARGO, "PreSync"), WAVE, wave);
        site.apply(&[
            &map("app", value),
            &early(&map("late", "1"), "2"),
            &early(&instant("migrate"), "1"),
            &early(&map("input", value), "1"),
            &early(&deployment("db:1"), "0"),
            &early(&service("db", json!({"app": "web"})), "0"),
        ]);
        [DEPLOYMENTS, "services", "configmaps"].map(|resource| site.uids(resource))
    };
    let first = apply("1");
    let mut order: Vec<_> = site.writes().into_iter().map(|write| write.name).collect();
    order.retain(|name| ["db", "web", "input", "migrate", "late", "app"].contains(&&**name));
    assert_eq!(order, ["db", "web", "input", "migrate", "late", "app"]);
    assert_eq!(apply("2"), first);
}

#[test]
fn a_hook_waits_for_the_health_of_an_earlier_object() {
    let site = Site::new("hooks-health");
    let mut pending = claim("data");
    pending["spec"]["storageClassName"] = "absent".into();
    let objects = [marked(&pending, WAVE, "-1"), instant("migrate")];
    let objects = objects.map(|object| marked(&object, ARGO, "PreSync"));
    let mut repot = site.applying(&objects.each_ref()).spawn();
    repot.wait_until_it_says("not bound");
    assert_eq!(site.names(JOBS), [""; 0]);
}

#[test]
fn a_charts_hook_that_serves_is_used_or_is_protected_is_not_deleted() {
    let site = Site::new("hooks-used");
    let hooks = |volume: Value| {
        let mut web = deployment("web:1");
        let pod = &mut web["spec"]["template"]["spec"];
        pod["serviceAccountName"] = "web".into();
        pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        pod["volumes"] = json!([{"name": "used", "configMap": {"name": "used"}}, volume]);
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web"}});
        let hooks = [
            marked(&web, "helm.sh/hook-weight", "1"),
            service("web", json!({"app": "web"})),
            account,
            claim("data"),
            map("used", "1"),
            annotated(&map("kept", "1"), "prune", "disabled"),
            marked(
                &map("argo", "1"),
                "argocd.argoproj.io/sync-options",
                "Prune=false",
            ),
        ];
        hooks.map(|hook| marked(&hook, HELM, ALWAYS))
    };
    let stored = hooks(json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}}));
    let apply = |value| {
        release(&site, value, &stored.each_ref()).run().succeeded();
        [DEPLOYMENTS, "services", "serviceaccounts", "configmaps"]
            .map(|resource| site.uids(resource))
    };
    assert_eq!(apply("1"), apply("2"));
    let emptied = hooks(json!({"name": "data", "emptyDir": {}}));
    site.refuse_run(release(&site, "2", &emptied.each_ref()))
        .says("repot.dev/volumes");
}

#[test]
fn a_hook_whose_last_run_is_paused_or_ignored_waits() {
    let site = Site::new("hooks-held");
    for (name, key, value, words) in [
        ("a", "repot.dev/paused", "true", "a: paused"),
        (
            "b",
            "kustomize.toolkit.fluxcd.io/ssa",
            "Ignore",
            "ssa: Ignore",
        ),
    ] {
        site.create(&marked(&instant(name), key, value));
        let uids = site.uids(JOBS);
        let hook = marked(&instant(name), ARGO, "PreSync");
        let mut repot = site.applying(&[&hook]).spawn();
        repot.wait_until_it_says(words);
        site.crash(repot);
        assert_eq!(site.uids(JOBS), uids);
    }
}

#[test]
fn a_workflow_is_awaited_and_runs_again_and_another_custom_kind_is_named() {
    let site = Site::new("hooks-workflow");
    let group = format!("{}.example.com", site.ns.name());
    let mut workflows = crd("argoproj.io");
    workflows["metadata"]["name"] = "workflows.argoproj.io".into();
    workflows["spec"]["names"] = json!({"kind": "Workflow", "plural": "workflows"});
    site.apply_with_kubectl(&[&workflows, &crd(&group)], &[]);
    let pots = format!("crd/pots.{group}");
    let wait = [
        "wait",
        "--for=condition=Established",
        "crd/workflows.argoproj.io",
        &pots,
    ];
    site.ns.kubectl(&wait, "");
    let workflow = object("argoproj.io/v1", "Workflow", "flow", json!({"size": 1}));
    let pot = object(&format!("{group}/v1"), "Pot", "pot", json!({"size": 1}));
    let hooks = [
        marked(&workflow, ARGO, "PreSync"),
        marked(&pot, HELM, ALWAYS),
    ];
    let run = |value, status: Value| {
        let mut repot = release(&site, value, &hooks.each_ref()).spawn();
        repot.wait_until_it_says("flow: the hook is running");
        site.ns.patch(
            "argoproj.io/v1/workflows",
            "flow",
            json!({"status": status}),
        );
        repot.finish()
    };
    run("1", json!({"phase": "Succeeded"}))
        .succeeded()
        .says("pot: the outcome of a hook of this kind is not verified");
    run("2", json!({"phase": "Error", "message": "no disk"}))
        .failed()
        .says("the hook failed: no disk");
    assert_eq!(site.get("configmaps", "app")["data"]["k"], "1");
}

#[test]
fn a_charts_argo_cd_hook_runs_only_when_that_chart_changes() {
    let site = Site::new("hooks-chart-argo");
    let hook = marked(&instant("migrate"), ARGO, "PreSync");
    let files = |value| chart("1.0.0", "", &documents(&[&map("app", value), &hook]));
    site.helm(&["install", "db", "."], &files("1")).succeeded();
    let apply = |value, other| {
        let files = files(value).into_iter();
        let files: Vec<_> = files
            .map(|(name, text)| (format!("db/{name}"), text))
            .collect();
        let files: Vec<_> = files.iter().map(|(name, text)| (&**name, text)).collect();
        site.applying_files(&files)
            .file("deploy/other.json", map("other", other).to_string())
            .args(&["--adopt", "--helm-release-name", "db"])
            .run()
            .succeeded()
    };
    apply("1", "1").omits(RUNS);
    apply("2", "1").says(RUNS);
    apply("2", "2").omits(RUNS);
}

#[test]
fn a_hook_that_the_last_revision_settled_does_not_run_after_a_sweep() {
    let site = Site::new("hooks-sweep");
    let hook = marked(&instant("migrate"), ARGO, "PreSync");
    let applying = || site.applying(&[&hook, &deployment("web:1")]);
    applying().args(&["--helm-hooks", "skip"]).run().succeeded();
    let holder = json!({"holderIdentity": site.manager()});
    site.create(&object(
        "coordination.k8s.io/v1",
        "Lease",
        "repot.deployment.web",
        holder,
    ));
    applying()
        .run()
        .succeeded()
        .says("a lost migration")
        .omits(RUNS);
}

#[test]
fn two_hooks_of_one_name_are_duplicates_unless_it_is_generated() {
    let render = |metadata: Value| {
        let add = |repot: Repot, image: &&str| {
            let mut hook = job(image);
            hook["metadata"] = metadata.clone();
            repot.file(
                &format!("{image}.json"),
                marked(&hook, ARGO, "PreSync").to_string(),
            )
        };
        ["a", "b"]
            .iter()
            .fold(Repot::new(&["render", "."]), add)
            .run()
    };
    render(json!({"name": "job"}))
        .failed()
        .says("duplicate object");
    render(json!({"generateName": "job-"})).succeeded();
}

#[test]
fn a_sync_hook_runs_in_its_wave_and_a_failure_runs_its_own_hook_once() {
    let site = Site::new("sync-hooks");
    let in_wave = |object: &Value, wave| marked(object, WAVE, wave);
    let amid = marked(
        &marked(&named_job("amid"), ARGO, "Sync"),
        "argocd.argoproj.io/hook-delete-policy",
        "HookFailed",
    );
    let applying = |value: &str| {
        site.applying(&[
            &config_map("early", json!({"k": value})),
            &in_wave(&amid, "1"),
            &in_wave(&config_map("late", json!({"k": value})), "2"),
            &marked(&instant("alarm"), ARGO, "SyncFail"),
        ])
    };
    let values = || {
        ["early", "late"].map(|name| {
            site.ns
                .get("configmaps", name)
                .map(|it| it["data"]["k"].clone())
        })
    };
    let jobs = || site.names(JOBS);

    let running = applying("1").spawn();
    wait_for("the hook", || site.ns.get(JOBS, "amid"));
    assert_eq!(values(), [Some(json!("1")), None]);
    site.end_job("amid", "Succeeded");
    running.finish().succeeded();
    assert_eq!(
        (values(), jobs()),
        ([Some(json!("1")), Some(json!("1"))], vec![json!("amid")])
    );

    let running = applying("2").spawn();
    site.end_job("amid", "Failed");
    running.finish().failed().says("the hook failed");
    assert_eq!(
        (values(), jobs()),
        ([Some(json!("2")), Some(json!("1"))], vec![json!("alarm")])
    );
    let alarm = site.uids(JOBS);
    applying("2")
        .run()
        .failed()
        .says("was deleted as its policy asks");
    assert_eq!(site.uids(JOBS), alarm);
}
