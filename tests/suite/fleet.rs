//! Syncs share clones and watches, and what is skipped for their sake hides no change.

use std::fs;

use lab::Tap;
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, GITSYNCS, Output, Project, Repot, Running, SETS, Site, Tenant,
    objects::{config_map, maps},
    redis::Redis,
    tools::{borrowed, chart},
};

fn map(name: &str, value: &str) -> String {
    config_map(name, json!({"k": value})).to_string()
}

#[track_caller]
fn wait_until_applied(tenant: &Tenant, names: &[&str], sha: &str) {
    for name in names {
        (tenant.site).wait_until(GITSYNCS, name, "/status/appliedRevision", sha);
    }
}

#[test]
fn syncs_with_the_same_credentials_download_once_and_render_only_what_a_commit_touches() {
    let (tenant, folder) = (Tenant::new("fleet"), tempfile::tempdir().unwrap());
    let (tap, repository) = (Tap::start(tenant.gitea).unwrap(), &tenant.repository);
    let first = repository.push(
        "Add",
        &[
            ("a/kustomization.yaml", "resources: [../base/a]"),
            ("b/kustomization.yaml", "resources: [../base/b]"),
            ("base/a/kustomization.yaml", "resources: [map.yaml]"),
            ("base/b/kustomization.yaml", "resources: [map.yaml]"),
            ("base/a/map.yaml", &map("a", "1")),
            ("base/b/map.yaml", &map("b", "1")),
        ],
    );
    tenant.secret("same", json!({"password": tenant.gitea.token()}));
    tenant.secret("wrong", json!({"password": "guess"}));
    for (name, path, secret) in [("a", "a", "git"), ("b", "b", "same"), ("c", "a", "wrong")] {
        let (repo, secret) = (tap.url(repository), json!({"name": secret}));
        let spec = json!({"repo": repo, "path": path, "secretRef": secret, "interval": "1h", "commitStatus": null});
        tenant.declare(name, &spec);
    }
    let log = folder.path().join("builds");
    let mut real = std::env::split_paths(&lab::renderers_path().unwrap()).collect::<Vec<_>>();
    real.retain(|it| it.join("kustomize").exists());
    let (shown, real) = (log.display(), real[0].display());
    let script = format!("echo \"${{2##*/}}\" >>{shown}; exec {real}/kustomize \"$@\"");
    let _controller = tenant
        .controller()
        .with_program("kustomize", &script)
        .spawn();
    wait_until_applied(&tenant, &["a", "b"], &first);
    tenant.wait_for_reason("c", "SourceFailed", "/wrong");
    assert_eq!(tap.downloads(), 1);

    fs::write(&log, "").unwrap();
    let second = repository.push("Change", &[("base/b/map.yaml", &map("b", "2"))]);
    tenant.kubectl(&["annotate", "gitsync", "a", "request.repot.dev/fetch=now"]);
    wait_until_applied(&tenant, &["a", "b"], &second);
    assert_eq!(tenant.site.get("configmaps", "b")["data"]["k"], "2");
    assert_eq!(fs::read_to_string(&log).unwrap(), "b\n");
    assert_eq!(tap.downloads(), 2);
    let stranger = tenant.wait_for_reason("c", "SourceFailed", "/wrong");
    assert_eq!(stranger["status"]["attemptedRevision"], Value::Null);
}

#[test]
fn a_commit_is_rendered_anew_for_whatever_its_render_has_read() {
    let project = Project::new("footprint");
    let (site, repository) = (&project.site, &project.repository);
    let template = map("a", "{{ .Values.k }}{{ .Values.more }}");
    for (name, text) in borrowed(&chart("1.0.0", "k: own", &template)) {
        let file = repository.work_tree().join("app").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    site.create(&config_map("values", json!({"values.yaml": "more: x"})));
    let helm = json!({"valuesFiles": ["../values/prod.yaml"], "valuesFrom": [{"kind": "ConfigMap", "name": "values"}]});
    let spec = json!({"apiVersion": "repot.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": "app"}, "spec": {"repo": repository.url(), "path": "app", "helm": helm}});
    repository.push("Add", &[("values/prod.yaml", "k: a")]);
    let sync = project.fetching().args(&["--spec", "spec.json"]).equipped();
    let _sync = sync.file("spec.json", spec.to_string()).spawn();
    project.wait_for_value("ax");

    repository.push("Change", &[("values/prod.yaml", "k: b")]);
    project.wait_for_value("bx");
    let more = json!({"data": {"values.yaml": "more: z"}});
    site.ns.patch("configmaps", "values", more);
    repository.push("Change something else", &[("README.md", "")]);
    project.wait_for_value("bz");
}

#[test]
fn a_clone_has_no_more_history_than_it_takes_to_tell_a_force_push() {
    let project = Project::new("shallow");
    let (tap, repository) = (Tap::start(project.gitea).unwrap(), &project.repository);
    let once = |limit| {
        let sync = [
            "sync",
            "--once",
            "--name=app",
            "--prune",
            "--max-repo-size",
            limit,
        ];
        let repot = project
            .site
            .repot(&sync)
            .args(&["--repo", &tap.url(repository)]);
        let before = tap.downloads();
        let output = repot.env("REPOT_GIT_PASSWORD", project.gitea.token()).run();
        (output.succeeded(), tap.downloads() - before)
    };
    let noise: String = (0..300_000).map(|_| fastrand::alphanumeric()).collect();
    let only = |name: &str| map(name, "1");
    repository.push("Add", &[("noise", &noise), ("app.yaml", &only("a"))]);
    repository.push("Remove the noise", &[("noise", "")]);
    repository.git(&["branch", "early"]);
    project.push(&only("first"));
    assert_eq!(once("100KiB").1, 1);

    repository.git(&["checkout", "early"]);
    repository.push("Branch off", &[("README.md", "")]);
    repository.git(&["checkout", "main"]);
    repository.git(&["merge", "--no-commit", "early"]);
    project.push(&only("merged"));
    assert_eq!(once("100KiB").1, 1);
    assert_eq!(project.site.names("configmaps"), ["merged"]);

    project.push(&only("skipped"));
    project.push(&only("b"));
    assert_eq!(once("1MiB").1, 2);
    assert_eq!(project.site.names("configmaps"), ["b"]);

    repository.git(&["commit", "--amend", "--message", "Rewrite"]);
    repository.git(&["push", "--force"]);
    project.push(&only("c"));
    once("1MiB").0.says("it went with a force-push");
    assert_eq!(project.site.names("configmaps"), ["b", "c"]);
}

fn stop(controller: Running) -> Output {
    controller.terminate();
    controller.finish().succeeded()
}

fn has_planned(site: &Site, since: usize) -> bool {
    let mut requests = site.ns.requests().into_iter().skip(since);
    requests.any(|it| it.resource == "leases" && it.verb == "create")
}

#[test]
fn a_restart_plans_only_if_something_has_happened_in_the_meantime() {
    let tenant = Tenant::new("resume");
    let (site, redis) = (&tenant.site, Redis::new());
    tenant.push(&redis.with(config_map("a", json!({"k": "1"}))).text());
    let start = |words| {
        let mut controller = tenant.controller().spawn();
        controller.wait_until_it_says(words);
        controller
    };
    let edit = || (site.ns).patch("configmaps", "a", json!({"data": {"k": "edited"}}));
    stop(tenant.start(&json!({"interval": "1h", "commitStatus": null})));

    let before = site.ns.requests().len();
    stop(start("objects are healthy"));
    tenant.secret("git", json!({"password": "outdated"}));
    let controller = start("objects are healthy");
    assert!(!has_planned(site, before));
    edit();
    tenant.wait_for_value("1");
    tenant.wait_until_gone("coordination.k8s.io/v1/leases", "repot.app");
    stop(controller);
    tenant.secret("git", json!({"password": tenant.gitea.token()}));

    edit();
    stop(start("objects are healthy"));
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "1");

    let before = site.ns.requests().len();
    tenant.kubectl(&[
        "annotate",
        "gitsync",
        "app",
        "request.repot.dev/reconcile=again",
    ]);
    stop(start("objects are healthy"));
    assert!(has_planned(site, before));

    site.ns.delete(CLAIMS, "data-redis-0", "Background");
    stop(start("objects are healthy")).says("claims are being deleted");
}

#[test]
fn another_build_of_the_same_version_plans_anew() {
    let tenant = Tenant::new("upgrade");
    tenant.push(&map("a", "1"));
    stop(tenant.start(&json!({"interval": "1h", "commitStatus": null})));
    let plans = |controller: Repot| {
        let before = tenant.site.ns.requests().len();
        let mut controller = controller.spawn();
        controller.wait_until_it_says("is healthy");
        stop(controller);
        has_planned(&tenant.site, before)
    };
    assert!(!plans(tenant.controller()));
    assert!(plans(tenant.controller().rebuilt()));
}

#[test]
fn a_set_that_has_lost_a_pod_is_not_green_after_a_restart() {
    let tenant = Tenant::new("resume-ill");
    let site = &tenant.site;
    tenant.push(&Redis::new().text());
    stop(tenant.start(&json!({"interval": "1h", "commitStatus": null})));
    let crashing = json!({"spec": {"containers": [{"name": "redis", "image": "crash"}]}});
    tenant.kubectl(&["patch", "pod", "redis-0", "-p", &crashing.to_string()]);
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    tenant.kubectl(&[
        "patch",
        "pod",
        "redis-0",
        "--subresource=status",
        "-p",
        &unready.to_string(),
    ]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 2);
    let mut controller = tenant.controller().spawn();
    controller
        .wait_until_it_says("2 of 3 pods")
        .omits("objects are healthy");
}

#[test]
fn among_many_neighbours_no_object_is_read_on_its_own_and_none_is_mistaken_for_absent() {
    let site = Site::new("crowd");
    let others = (0..200).map(|it| config_map(&format!("a{it}"), json!({})));
    site.create(&json!({"apiVersion": "v1", "kind": "List", "items": others.collect::<Vec<_>>()}));
    let mut own = maps("1")[..9].to_vec();
    for map in &mut own {
        map["metadata"]["labels"] = json!({"app": map["metadata"]["name"]});
    }
    let apply = || site.applying(&own.iter().collect::<Vec<_>>()).unplanned();
    let mut of_helm = own[8].clone();
    of_helm["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "old"});
    site.create(&of_helm);
    apply().run().failed().says("Helm");
    site.ns.delete("configmaps", "m8", "Background");

    let requests = || {
        let before = site.ns.requests().len();
        apply().run().succeeded();
        let mut requests = site.ns.requests().split_off(before);
        requests.retain(|it| it.resource == "configmaps" && it.name != "repot-guard");
        ["list", "get", "patch"].map(|verb| requests.iter().filter(|it| it.verb == verb).count())
    };
    assert_eq!(requests(), [1, 0, 2 * 9]);
    assert_eq!(requests(), [1, 0, 0]);
    (site.ns).patch("configmaps", "m3", json!({"metadata": {"labels": null}}));
    for map in &mut own {
        map["data"]["k"] = "2".into();
    }
    let apply = site.applying(&own.iter().collect::<Vec<_>>());
    apply.run().succeeded().says("m3 configured");
}

#[test]
fn many_refs_share_a_clone_that_has_none_of_their_history() {
    let tenant = Tenant::new("refs");
    let (tap, repository) = (Tap::start(tenant.gitea).unwrap(), &tenant.repository);
    let noise: String = (0..600_000).map(|_| fastrand::alphanumeric()).collect();
    repository.push("Add", &[("noise", &noise)]);
    repository.push("Remove the noise", &[("noise", "")]);
    let names: Vec<_> = (0..21).map(|number| format!("r{number}")).collect();
    let syncs = names.iter().map(|name| {
        fs::write(repository.work_tree().join("app.yaml"), map(name, "1")).unwrap();
        repository.git(&["add", "--all"]);
        repository.git(&["commit", "--message", name]);
        repository.git(&["tag", "--annotate", "--message", name, name]);
        let spec = json!({"repo": tap.url(repository), "ref": name, "interval": "1h", "commitStatus": null});
        tenant.manifest(name, &spec)
    });
    (tenant.site)
        .create(&json!({"apiVersion": "v1", "kind": "List", "items": syncs.collect::<Vec<_>>()}));
    repository.git(&["push", "--tags"]);
    let _controller = tenant
        .controller()
        .args(&["--max-repo-size", "300KiB"])
        .spawn();
    for name in &names {
        tenant.wait_until_ready(name);
    }
    assert_eq!(tap.downloads(), names.len());
}
