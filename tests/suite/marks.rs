//! The annotations, labels and files by which Argo CD, Flux, Helm and Kustomize steer an apply.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    Output, Project, Repot, Site, documents, managers,
    objects::{annotated, config_map, deployment, job, marked, object},
};

const OPTIONS: &str = "argocd.argoproj.io/sync-options";
const HOOK: &str = "argocd.argoproj.io/hook";
const PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
const SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
const RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
const FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
const LOCAL: &str = "config.kubernetes.io/local-config";
const AS_FLUX: [&str; 2] = ["--server-side", "--field-manager=kustomize-controller"];

fn map(name: &str, value: &str) -> Value {
    config_map(name, json!({"k": value}))
}

fn labelled(object: &Value, key: &str, value: &str) -> Value {
    let mut object = object.clone();
    object["metadata"]["labels"][key] = value.into();
    object
}

/// As a Kustomization that is gone has left it.
fn of_flux(object: &Value) -> Value {
    let named = labelled(object, "kustomize.toolkit.fluxcd.io/name", "gone");
    labelled(&named, "kustomize.toolkit.fluxcd.io/namespace", "default")
}

fn prune(site: &Site, objects: &[&Value]) -> Output {
    site.applying(objects).args(&["--prune"]).run().succeeded()
}

fn render(objects: &[&Value]) -> Output {
    let repot = Repot::new(&["render", "-", "-o", "json"]);
    repot.stdin(&documents(objects)).run()
}

#[track_caller]
fn names(rendered: Output) -> Vec<String> {
    let list: Value = serde_json::from_str(&rendered.succeeded().stdout).unwrap();
    let items = list["items"].as_array().unwrap().iter();
    items
        .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_mark_against_pruning_holds_in_git_and_on_the_live_object() {
    let site = Site::new("marks-prune");
    let plain = |name| map(name, "1");
    let objects = [
        marked(&plain("argo"), OPTIONS, "Validate=false, Prune=false"),
        marked(&plain("argo-confirm"), OPTIONS, "Prune=confirm"),
        annotated(&plain("argo-live"), "prune", "enabled"),
        marked(&plain("flux"), PRUNE, "Disabled"),
        labelled(&plain("flux-label"), PRUNE, "disabled"),
        plain("flux-live"),
        plain("flux-suspended"),
        marked(&plain("helm"), "helm.sh/resource-policy", "Keep"),
        marked(&plain("kpt"), "cli-utils.sigs.k8s.io/on-remove", "keep"),
        marked(&plain("x-argo"), OPTIONS, "Delete=false,PruneLast=true"),
        marked(&plain("x-flux"), PRUNE, "enabled"),
    ];
    site.apply(&objects.each_ref());
    for (name, field, key, value) in [
        ("argo-live", "annotations", OPTIONS, "Prune=false"),
        ("flux-live", "labels", PRUNE, "disabled"),
        ("flux-suspended", "annotations", RECONCILE, "disabled"),
    ] {
        let patch = json!({"metadata": {field: {key: value}}});
        site.ns.patch("configmaps", name, patch);
    }
    let pruned = prune(&site, &[&plain("z")]);
    let kept = objects[..9].iter().map(|it| it["metadata"]["name"].clone());
    assert_eq!(
        site.names("configmaps"),
        kept.chain(["z".into()]).collect::<Vec<_>>()
    );
    pruned
        .says(&format!("it has {OPTIONS}: Prune=false"))
        .says(&format!("it has {PRUNE}: disabled"));
}

#[test]
fn a_mark_against_pruning_that_only_flux_added_outlives_the_adoption() {
    let site = Site::new("marks-adopt-prune");
    let deployed = of_flux(&marked(&map("a", "1"), PRUNE, "disabled"));
    site.apply_with_kubectl(&[&deployed], &AS_FLUX);
    let adopting = site.applying(&[&map("a", "1")]).args(&["--adopt"]);
    adopting.run().succeeded();
    prune(&site, &[&map("b", "1")]);
    assert_eq!(
        site.get("configmaps", "a")["metadata"]["labels"],
        Value::Null
    );
}

#[test]
fn a_sync_wave_is_a_wave_unless_repots_own_says_otherwise() {
    let site = Site::new("marks-wave");
    let wave = |name, wave| marked(&map(name, "1"), "argocd.argoproj.io/sync-wave", wave);
    let objects = [
        wave("a", "2"),
        wave("b", "-1"),
        annotated(&wave("c", "-5"), "wave", "1"),
    ];
    let plan = site.plan(&objects.each_ref());
    let waves = [0, 1, 2].map(|index| plan["changes"][index]["wave"].clone());
    assert_eq!(waves, [2, -1, 1]);
    site.apply(&objects.each_ref());
    prune(&site, &[&map("z", "1")]);
    let mut writes = site.writes();
    writes.retain(|write| write.resource == "configmaps");
    let order: String = writes.into_iter().map(|write| write.name).collect();
    assert_eq!(order, "bcazacb");
}

#[test]
fn if_not_present_creates_an_object_and_changes_none() {
    let site = Site::new("marks-absent");
    let seed = |name, value| labelled(&map(name, value), SSA, "ifnotpresent");
    site.create(&map("theirs", "0"));
    site.apply(&[&seed("ours", "1"), &seed("theirs", "1")]);
    let changed = [seed("ours", "2"), seed("theirs", "2")];
    assert_eq!(site.plan(&changed.each_ref())["changes"], json!([]));
    site.apply(&changed.each_ref()).says("it is left as it is");
    assert_eq!(site.column("configmaps", "/data/k")[1..], ["1", "0"]);

    site.apply(&[&map("ours", "2"), &changed[1]]);
    assert_eq!(site.get("configmaps", "ours")["data"]["k"], "2");
    prune(&site, &[&map("z", "1")]);
    assert_eq!(site.names("configmaps"), ["theirs", "z"]);
}

#[test]
fn if_not_present_is_adopted_from_flux_as_it_is() {
    let site = Site::new("marks-adopt-absent");
    let seed = |value| marked(&map("a", value), SSA, "IfNotPresent");
    site.apply_with_kubectl(&[&of_flux(&seed("rotated"))], &AS_FLUX);
    site.refuse(&[&seed("first")]).says("Flux deployed it");
    let adopting = site.applying(&[&seed("first")]).args(&["--adopt"]);
    adopting.run().succeeded();
    let live = site.get("configmaps", "a");
    assert_eq!(live["data"]["k"], "rotated");
    assert_eq!(live["metadata"]["labels"], Value::Null);
    assert_eq!(managers(&live), [site.manager()]);
}

#[test]
fn drift_is_left_where_a_mark_says_so_and_repaired_once_that_is_gone() {
    let site = Site::new("marks-drift");
    let tolerant = "helm.toolkit.fluxcd.io/driftDetection";
    let objects = [
        marked(&map("a", "1"), SSA, "IfNotPresent"),
        marked(&map("b", "1"), tolerant, "disabled"),
        map("c", "1"),
        map("d", "1"),
    ];
    let arguments = ["sync", "--name", "app", "--interval", "1h"];
    let folder = tempfile::tempdir().unwrap();
    let text = documents(&objects.each_ref());
    std::fs::write(folder.path().join("app.yaml"), text).unwrap();
    let sync = site.repot(&arguments);
    let mut sync = sync
        .args(&["--dir", folder.path().to_str().unwrap()])
        .spawn();
    sync.wait_until_it_says("are healthy");

    let suspend = |value: Value| {
        let patch = json!({"metadata": {"annotations": {RECONCILE: value}}});
        site.ns.patch("configmaps", "c", patch);
    };
    suspend("disabled".into());
    for name in ["a", "b", "c", "d"] {
        site.ns
            .patch("configmaps", name, json!({"data": {"k": "edit"}}));
    }
    site.wait_until("configmaps", "d", "/data/k", "1");
    let values = ["a", "b", "c"].map(|name| site.get("configmaps", name)["data"]["k"].clone());
    assert_eq!(values, ["edit"; 3]);

    suspend(Value::Null);
    site.wait_until("configmaps", "c", "/data/k", "1");
    site.ns.delete("configmaps", "a", "Background");
    wait_for("it to be created", || site.ns.get("configmaps", "a"));
}

#[test]
fn what_git_marks_as_ignored_is_neither_written_nor_pruned() {
    let site = Site::new("marks-ignore");
    site.apply(&[&map("a", "1"), &map("b", "1"), &map("c", "1")]);
    let objects = [
        marked(&map("a", "2"), SSA, "Ignore"),
        labelled(&map("b", "2"), RECONCILE, "disabled"),
        marked(&map("c", "2"), HOOK, "Skip"),
        marked(&map("d", "2"), SSA, "Ignore"),
        marked(&job("teardown:1"), HOOK, "PostDelete"),
    ];
    assert_eq!(site.plan(&objects.each_ref())["changes"], json!([]));
    prune(&site, &objects.each_ref())
        .says(&format!(
            "ConfigMap d: it is not applied or run: it has {SSA}: Ignore"
        ))
        .says(&format!(
            "Job job: it is not applied or run: it has {HOOK}: PostDelete"
        ));
    let values = ["a", "b", "c"].map(|name| site.get("configmaps", name)["data"]["k"].clone());
    assert_eq!(values, ["1"; 3]);
    assert_eq!(site.names("configmaps"), ["a", "b", "c"]);
    assert_eq!(site.names("batch/v1/jobs"), [""; 0]);
}

#[test]
fn a_hook_for_another_occasion_is_left_out_and_named() {
    let mut generated = job("teardown:1");
    generated["metadata"] = json!({"generateName": "teardown-"});
    let cases = [
        (HOOK, "PostDelete"),
        (HOOK, "PreDelete"),
        (HOOK, "Skip"),
        (HOOK, "Someday"),
        ("helm.sh/hook", "pre-delete"),
        ("helm.sh/hook", "Post-Rollback"),
        ("helm.sh/hook", "test"),
    ];
    let is_missed = |(key, value): &&(&str, &str)| {
        let hooks = [&job("teardown:1"), &generated].map(|hook| marked(hook, key, value));
        let output = render(&[&map("a", "1"), &hooks[0], &hooks[1]]);
        !output.has(&format!("{key}: {value}")) || names(output) != ["a"]
    };
    let missed: Vec<_> = cases.iter().filter(is_missed).collect();
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn local_config_is_no_object() {
    let input = marked(
        &object("fn.example.com/v1", "Input", "b", json!({})),
        LOCAL,
        "true",
    );
    let twin = marked(&map("a", "2"), LOCAL, "true");
    let real = marked(&map("a", "1"), LOCAL, "false");
    assert_eq!(names(render(&[&input, &real, &twin])), ["a"]);
    render(&[&input]).failed().says("it holds no objects");
}

#[test]
fn a_mark_that_repot_cannot_follow_is_refused_by_name_and_a_harmless_one_is_not() {
    let refused = [
        ("argocd.argoproj.io/sync-wave", "early", "a whole number"),
        (
            "argocd.argoproj.io/sync-waves",
            "1",
            "mean argocd.argoproj.io/sync-wave?",
        ),
        (OPTIONS, "Prune=false,Teleport=yes", "Teleport=yes"),
        (SSA, "IfAbsent", "IfAbsent"),
        (PRUNE, "false", "remove it"),
        (
            "kustomize.toolkit.fluxcd.io/decrypt",
            "disabled",
            "remove it",
        ),
        (
            "config.kubernetes.io/depends-on",
            "/Namespace/a",
            "repot.dev/wave",
        ),
        (
            "config.kubernetes.io/apply-time-mutation",
            "[]",
            "remove it",
        ),
        ("fluxcd.io/ignore", "true", "ssa: Ignore"),
    ];
    let is_missed = |(key, value, words): &&(&str, &str, &str)| {
        let output = render(&[&marked(&map("a", "1"), key, value)]);
        output.code != Some(1) || !output.has(key) || !output.has(words)
    };
    let missed: Vec<_> = refused.iter().filter(is_missed).collect();
    assert!(missed.is_empty(), "{missed:?}");

    let harmless = [
        (
            OPTIONS,
            "ServerSideApply=true,SkipDryRunOnMissingResource=true,",
        ),
        ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
        (
            "link.argocd.argoproj.io/external-link",
            "https://example.com",
        ),
        (SSA, "merge"),
        ("kustomize.toolkit.fluxcd.io/substitute", "disabled"),
        ("helm.sh/hook", "crd-install"),
    ];
    let harmless =
        (harmless.iter()).fold(map("a", "1"), |map, (key, value)| marked(&map, key, value));
    let application = object("argoproj.io/v1alpha1", "Application", "b", json!({}));
    let application = marked(&application, "argocd.argoproj.io/refresh", "hard");
    assert_eq!(names(render(&[&harmless, &application])), ["a", "b"]);
}

#[test]
fn a_mark_that_replaces_an_object_blocks_until_a_strategy_stands_in_for_it() {
    let site = Site::new("marks-replace");
    let objects = [
        marked(&map("a", "1"), OPTIONS, "Replace=true"),
        marked(&map("b", "1"), OPTIONS, "Force=true"),
        marked(&map("c", "1"), HOOK, "Sync"),
        labelled(&deployment("web:1"), FORCE, "enabled"),
    ];
    site.refuse(&objects.each_ref())
        .says(&format!("does not follow {OPTIONS}: Replace=true"))
        .says(&format!("does not follow {OPTIONS}: Force=true"))
        .says(&format!("does not follow {FORCE}: enabled"))
        .says("repot.dev/strategy: orphan");

    let rules = json!([{"match": {"kind": "ConfigMap"}, "strategy": "recreate"}]);
    let spec = json!({"repo": ".", "rules": rules});
    let spec = object("repot.dev/v1alpha1", "GitSync", "app", spec);
    let [a, b, c, web] = &objects;
    site.applying(&[a, b, c, &annotated(web, "strategy", "orphan")])
        .file(".spec.json", spec.to_string())
        .args(&["--spec", ".spec.json"])
        .run()
        .succeeded();
}

#[test]
fn fluxs_force_recreates_what_holds_no_data() {
    let site = Site::new("marks-force");
    for value in ["1", "2"] {
        let mut frozen = marked(&map("a", value), FORCE, "Enabled");
        frozen["immutable"] = true.into();
        site.apply(&[&frozen]);
        assert_eq!(site.get("configmaps", "a")["data"]["k"], value);
    }
}

#[test]
fn health_that_argo_cd_ignores_is_named_and_not_awaited() {
    let site = Site::new("marks-health");
    let endless = marked(
        &job("job:1"),
        "argocd.argoproj.io/ignore-healthcheck",
        "true",
    );
    let applying = site.applying(&[&endless]).args(&["--timeout", "5s"]);
    applying
        .run()
        .succeeded()
        .says("its health is not verified");
}

#[test]
fn a_variable_that_flux_filled_in_blocks_the_adoption_and_a_scripts_own_does_not() {
    let site = Site::new("marks-variables");
    let secret = |value: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"url": value}});
    let script = map("script", "for x in 1 2; do echo ${x} $$; done");
    let running = [
        map("host", "db.example.com"),
        map("escaped", "echo ${x}"),
        secret("pg://hunter2@db"),
        script.clone(),
    ];
    site.apply_with_kubectl(&running.each_ref().map(of_flux).each_ref(), &AS_FLUX);
    let adopting = |objects: &[&Value]| site.applying(objects).args(&["--adopt"]);
    let (host, escaped) = (
        map("host", "db.${domain:=local}"),
        map("escaped", "echo $${x}"),
    );
    site.refuse_run(adopting(&[&host, &escaped, &script]))
        .says("has filled in ${domain}")
        .says("has filled in $${x}")
        .omits("script");
    site.refuse_run(adopting(&[&secret("pg://${password}@db")]))
        .says("has filled in ${password}")
        .omits("hunter2");

    let exempt = "kustomize.toolkit.fluxcd.io/substitute";
    let escaped = marked(&escaped, exempt, "disabled");
    adopting(&[&running[0], &escaped, &running[2], &script])
        .run()
        .succeeded();
    assert_eq!(
        managers(&site.get("configmaps", "script")),
        [site.manager()]
    );
}

#[test]
fn a_variable_in_a_name_or_a_secrets_data_is_named() {
    let role = object(
        "rbac.authorization.k8s.io/v1",
        "Role",
        "${env}-reader",
        json!({}),
    );
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"k": "${token}"}});
    render(&[&role, &secret])
        .failed()
        .says("${env}")
        .says("is the variable ${token}");
}

/// `repot render` of a path in a folder with these files. One without a text holds a map of its name.
fn rendering(path: &str, files: &[(&str, &str)]) -> Output {
    let repot = Repot::new(&["render", path, "-o", "json"]).equipped();
    let add = |repot: Repot, (file, text): &(&str, &str)| {
        let name = file.rsplit('/').next().unwrap().split('.').next().unwrap();
        let manifest = map(name, "1").to_string();
        repot.file(file, if text.is_empty() { &manifest } else { *text })
    };
    files.iter().fold(repot, add).run()
}

#[test]
fn sourceignore_leaves_files_out_as_flux_does() {
    let files = [
        (
            ".sourceignore",
            "# All but one\r\n/*\r\n!/apps/prod/\r\n*.draft.yaml\r\n",
        ),
        (
            "apps/prod/.sourceignore",
            "old/\n!old/b.yaml\n!c.draft.yaml\n/d.yaml\n[\n",
        ),
        ("apps/dev/x.yaml", ""),
        ("apps/prod/a.yaml", ""),
        ("apps/prod/c.draft.yaml", ""),
        ("apps/prod/d.yaml", ""),
        ("apps/prod/y.draft.yaml", ""),
        ("apps/prod/old/b.yaml", ""),
        ("apps/prod/old/kustomization.yaml", "resources: [z.yaml]"),
        ("apps/prod/old/z.yaml", ""),
        ("apps/prod/sub/d.yaml", ""),
    ];
    assert_eq!(names(rendering("apps", &files)), ["a", "c", "b", "d"]);
    assert_eq!(names(rendering("apps/dev/x.yaml", &files)), ["x"]);
    rendering("apps/dev", &files)
        .failed()
        .says(".sourceignore leaves its files out");
}

#[test]
fn a_sourceignore_at_the_root_of_a_repository_counts_in_the_syncs_path() {
    let project = Project::new("marks-sourceignore");
    let [a, b] = ["a", "b"].map(|name| map(name, "1").to_string());
    let files = [
        (".sourceignore", "b.yaml"),
        ("apps/prod/a.yaml", &a),
        ("apps/prod/b.yaml", &b),
    ];
    project.repository.push("Add", &files);
    let sync = project.fetching().args(&["--path", "apps/prod", "--once"]);
    sync.run().succeeded();
    assert_eq!(project.site.names("configmaps"), ["a"]);
}

#[test]
fn sourceignore_reaches_into_charts_and_kustomizations() {
    let mut files = [
        (".sourceignore", "b.yaml\n"),
        (
            "chart/Chart.yaml",
            "{apiVersion: v2, name: c, version: 1.0.0}",
        ),
        ("chart/templates/a.yaml", ""),
        ("chart/templates/b.yaml", ""),
        ("base/kustomization.yaml", "resources: [b.yaml]"),
        ("base/b.yaml", ""),
    ];
    assert_eq!(names(rendering("chart", &files)), ["a"]);
    rendering("base", &files)
        .failed()
        .says("base/b.yaml: cannot read it: .sourceignore leaves it out");
    files[0].1 = "b.yaml\n!/base/b.yaml\n";
    assert_eq!(names(rendering("base", &files)), ["b"]);
}

#[test]
fn jsonnet_is_named() {
    let mut files = vec![
        ("a.yaml", ""),
        ("app/main.jsonnet", "{}"),
        ("k.libsonnet", "{}"),
    ];
    rendering(".", &files)
        .succeeded()
        .says("app/main.jsonnet: skipped: repot does not evaluate Jsonnet")
        .omits("libsonnet");
    files.push((".sourceignore", "main.jsonnet"));
    rendering(".", &files).succeeded().omits("jsonnet");
}

#[test]
fn a_file_that_argo_cd_skips_is_skipped_and_named() {
    let skipped = format!("# +argocd:skip-file-rendering\n{}", map("b", "1"));
    let output = rendering(".", &[("a.yaml", ""), ("b.yaml", &skipped)]);
    assert_eq!(names(output.says("b.yaml: skipped")), ["a"]);
}

#[test]
fn argo_cds_parameter_overrides_block() {
    let mut files = vec![
        ("a.yaml", ""),
        (".argocd-source-shop.yaml", "kustomize: {}"),
    ];
    rendering(".", &files)
        .failed()
        .says(".argocd-source-shop.yaml: repot does not follow");
    files.push((".sourceignore", ".argocd-source-shop.yaml"));
    rendering(".", &files).succeeded();
}
