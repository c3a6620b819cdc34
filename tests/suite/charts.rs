//! Charts, rendered by the real Helm.

use std::path::Path;

use lab::Gitea;
use serde_json::{Value, json};

use crate::support::{
    Project, Repot, SETS, Site, Tenant, documents, http,
    objects::{config_map, job},
    redis::Redis,
    tools::{self, Files, borrowed, chart},
};

const PASSWORD: &str = r"{{- $password := randAlphaNum 16 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ $password | quote }}}
---
";

/// A database with a random password, a checksum of it, and a pod template that knows of upgrades.
pub fn database(version: &str, redis: &Redis, note: &str) -> Files {
    let redis = redis.container("env", json!([{"name": "STATE", "value": "{{ ternary `existing` `new` .Release.IsUpgrade }}"}]))
        .edit(|it| it.set["spec"]["template"]["metadata"]["annotations"] = json!({"checksum": "{{ sha256sum $password }}"}))
        .with(config_map("note", json!({"k": "{{ .Values.note }}"})));
    chart(
        version,
        &format!("note: {note}"),
        &format!("{PASSWORD}{}", redis.text()),
    )
}

pub fn password(site: &Site) -> Value {
    site.get("secrets", "db")["data"]["password"].clone()
}

#[test]
fn a_random_password_stays_and_only_a_changed_input_renders_again() {
    let project = Project::new("steady");
    let (site, sync) = (&project.site, || {
        project
            .fetching()
            .equipped()
            .args(&["--once", "--path", "."])
            .run()
            .succeeded()
    });
    project
        .repository
        .push("Add", &borrowed(&database("1.0.0", &Redis::new(), "a")));
    sync().says("Git does not change data.password");
    let (first, pods) = (password(site), site.uids("pods"));
    project.repository.push("Nothing", &[]);
    sync().omits("configured");
    assert_eq!(
        (
            site.uids("pods"),
            site.get(SETS, "redis")["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]
                .clone()
        ),
        (pods.clone(), json!("new"))
    );

    project
        .repository
        .push("Change", &[("values.yaml", "note: b")]);
    sync()
        .says("note configured")
        .omits("db configured")
        .says("keep the form of the first install");
    assert_eq!(site.uids("pods"), pods);
    project.repository.push(
        "Upgrade",
        &borrowed(&database("1.1.0", &Redis::new().image("redis:8"), "b")),
    );
    sync();
    assert_eq!(
        site.get(SETS, "redis")["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"],
        "existing"
    );
    site.ns.delete("secrets", "db", "Background");
    sync();
    assert_eq!(password(site), first);
}

#[test]
fn a_chart_sees_the_server_and_looks_up_as_the_tenant() {
    let tenant = Tenant::new("lookup");
    let template = |namespace: &str| {
        config_map("a", json!({
        "version": "{{ .Capabilities.KubeVersion.Minor }}",
        "has": "{{ .Capabilities.APIVersions.Has `repot.dev/v1alpha1/GitSync` }}",
        "found": format!("{{{{ dig `metadata` `name` `nothing` (lookup `v1` `Secret` {namespace} `git`) }}}}"),
        "values": "{{ .Release.Name }} {{ .Values.a }} {{ .Values.b }}",
    })).to_string()
    };
    tenant.repository.push(
        "Add",
        &[
            borrowed(&chart("1.0.0", "", &template(".Release.Namespace"))),
            vec![("prod.yaml", "\u{feff}a: file\r\nb: file\r\n")],
        ]
        .concat(),
    );
    tenant.declare("app", &json!({"helm": {"releaseName": "shop", "valuesFiles": ["prod.yaml"], "values": {"b": "inline"}}}));
    let _controller = tenant.controller().equipped().spawn();
    tenant.wait_until_ready("app");
    let minor = serde_json::from_str::<Value>(&tenant.kubectl(&["get", "--raw", "/version"]))
        .unwrap()["minor"]
        .clone();
    let data =
        json!({"version": minor, "has": "true", "found": "git", "values": "shop file inline"});
    assert_eq!(tenant.site.get("configmaps", "a")["data"], data);

    tenant.repository.push(
        "Peek",
        &[("templates/all.yaml", &template("`repot-system`"))],
    );
    tenant.wait_for_reason("app", "NotApplied", "cannot get resource \"secrets\"");
    tenant.site.ns.delete("configmaps", "a", "Background");
    tenant.site.wait_until("configmaps", "a", "/data", data);
}

#[test]
fn a_chart_brings_its_crds_and_its_repeated_keys_and_names_count_once() {
    let site = Site::new("chart-crds");
    let group = format!("{}.example.com", site.ns.name());
    let env = |second: &str| {
        Redis::new().container("env", json!([{"name": "A", "value": "1"}, {"name": "B", "value": second}, {"name": "A", "value": "2"}])).text()
    };
    let pot = format!(
        "apiVersion: {group}/v1\nkind: Pot\nmetadata: {{name: pot}}\nspec: {{size: 1, size: 2}}\nstatus: {{conditions: [{{type: Ready, status: 'True'}}]}}\n---\n"
    );
    let files = |second| {
        [
            chart("1.0.0", "", &(pot.clone() + &env(second))),
            vec![(
                "crds/pot.yaml",
                crate::support::objects::crd(&group).to_string(),
            )],
        ]
        .concat()
    };
    site.refuse_run(site.applying_files(&files("$(A)")))
        .says("db/templates/all.yaml")
        .says("$(A) refers to the first");
    site.applying_files(&files("b"))
        .run()
        .succeeded()
        .says("env has A twice, so the last is kept");
    assert_eq!(
        site.get(&format!("{group}/v1/pots"), "pot")["spec"]["size"],
        2
    );
    assert_eq!(
        site.get(SETS, "redis")["spec"]["template"]["spec"]["containers"][0]["env"][1],
        json!({"name": "A", "value": "2"})
    );
}

fn hook(name: &str, events: &str, policy: &str) -> Value {
    let mut job = job(name);
    job["metadata"] = json!({"name": name, "annotations": {"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy}});
    job
}

#[test]
fn hooks_run_in_order_once_for_each_change_and_test_hooks_never() {
    let site = Site::new("hooks");
    let hooks = [
        hook("before", "pre-install,pre-upgrade", "before-hook-creation"),
        hook("after", "post-install", "hook-succeeded"),
        hook("probe", "test", ""),
        hook("goodbye", "pre-delete", ""),
    ];
    let apply = |value: &str| {
        site.applying_files(&chart(
            "1.0.0",
            "",
            &documents(
                &[
                    &[&config_map("a", json!({"k": value}))][..],
                    &hooks.each_ref(),
                ]
                .concat(),
            ),
        ))
    };
    let mut first = apply("1").spawn();
    first.wait_until_it_says("before: run it as a hook");
    site.crash(first);
    let second = apply("1").spawn();
    assert_eq!(site.names("configmaps"), [""; 0]);
    site.end_job("before", "Succeeded");
    site.end_job("after", "Succeeded");
    assert_eq!(site.names("configmaps"), ["a"]);
    second.finish().succeeded().omits("before: run it");
    assert_eq!(site.names("batch/v1/jobs"), ["before"]);
    apply("1").run().succeeded().omits("hook");

    let failing = apply("2").spawn();
    site.end_job("before", "Failed");
    failing.finish().failed().says("the hook failed");
    apply("2").run().failed().says("the hook failed");
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "1");
    site.ns.kubectl(&["delete", "job", "before"], "");
    apply("2")
        .args(&["--timeout", "2s"])
        .run()
        .failed()
        .says("run it as a hook");
    site.ns.kubectl(&["delete", "job", "before"], "");
    apply("2")
        .args(&["--timeout", "2s"])
        .run()
        .failed()
        .says("run it as a hook")
        .omits("a configured");
    apply("2")
        .args(&["--helm-hooks", "skip"])
        .run()
        .succeeded()
        .says("skipped the hooks")
        .says("a configured");
}

#[test]
fn the_plan_is_made_again_after_a_hook_that_orphans_the_set() {
    let site = Site::new("hook-orphans");
    let apply = |redis: &Redis| {
        site.applying_files(&chart(
            "1.0.0",
            "",
            &redis.with(hook("orphan", "pre-upgrade", "")).text(),
        ))
    };
    apply(&Redis::new()).run().succeeded();
    let (witness, next) = (
        site.ns.witness(),
        Redis::new().spec("serviceName", "peers").orphan(),
    );
    let mut repot = apply(&next).spawn();
    repot.wait_until_it_says("run it as a hook");
    site.ns
        .kubectl(&["delete", "sts", "redis", "--cascade=orphan"], "");
    site.end_job("orphan", "Succeeded");
    repot.finish().succeeded();
    assert_eq!(site.column("pods", "/spec/subdomain")[1..], ["peers"; 3]);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

/// Publishes the chart `db` in both registries of a private organisation, and gives their URLs.
pub fn publish(gitea: &Gitea, owner: &str, version: &str) -> [String; 2] {
    let address = gitea.url().trim_start_matches("http://");
    let send = |path: &str, body: &[u8]| {
        let head = format!(
            "POST {path} HTTP/1.0\r\nAuthorization: token {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            gitea.token(),
            body.len()
        );
        http::send(address, &[head.as_bytes(), body].concat()).0
    };
    send(
        "/api/v1/orgs",
        json!({"username": owner, "visibility": "private"})
            .to_string()
            .as_bytes(),
    );
    let folder = tools::folder(&chart(
        version,
        "k: default",
        &config_map("a", json!({"k": "{{ .Chart.Version }} {{ .Values.k }}", "revision": "{{ .Release.Revision }}"})).to_string(),
    ));
    let (archive, registry) = (
        format!("db-{version}.tgz"),
        format!("oci://{address}/{owner}"),
    );
    tools::run("helm", &["package", "."], folder.path(), Path::new("")).succeeded();
    tools::run(
        "helm",
        &[
            "push",
            &archive,
            &registry,
            "--plain-http",
            "--username",
            gitea.user(),
            "--password",
            gitea.token(),
        ],
        folder.path(),
        Path::new(""),
    )
    .succeeded();
    assert_eq!(
        send(
            &format!("/api/packages/{owner}/helm/api/charts"),
            &std::fs::read(folder.path().join(archive)).unwrap()
        ),
        201
    );
    [
        format!("{}/api/packages/{owner}/helm", gitea.url()),
        registry,
    ]
}

#[test]
fn charts_and_locked_dependencies_come_from_http_and_oci_repositories() {
    let gitea = Gitea::shared();
    publish(gitea, "charts", "1.1.0");
    for repo in publish(gitea, "charts", "1.0.0") {
        let render = |password: &str| {
            Repot::new(&["render", "deploy", "--helm-repo", &repo])
                .equipped()
                .env("REPOT_HELM_USERNAME", gitea.user())
                .env("REPOT_HELM_PASSWORD", password)
        };
        let remote = |password: &str, version: &str| {
            render(password)
                .args(&[
                    "--helm-chart",
                    "db",
                    "--helm-version",
                    version,
                    "--helm-values-files",
                    "prod.yaml",
                ])
                .file("deploy/prod.yaml", "k: mine")
                .run()
        };
        remote(gitea.token(), "1.0.0")
            .succeeded()
            .says("1.0.0 mine")
            .omits("skipped");
        remote(gitea.token(), "2.0.0")
            .failed()
            .says("cannot fetch the chart db 2.0.0");
        remote("hunter2", "1.0.0")
            .failed()
            .says("cannot fetch the chart")
            .omits("hunter2");

        let dependencies = |version: &str| {
            format!("dependencies: [{{name: db, version: '{version}', repository: '{repo}'}}]\n")
        };
        let umbrella = |version: &str| {
            render(gitea.token())
                .file(
                    "deploy/Chart.yaml",
                    format!(
                        "apiVersion: v2\nname: all\nversion: 1.0.0\n{}",
                        dependencies(version)
                    ),
                )
                .file("deploy/Chart.lock", dependencies("1.0.0"))
                .run()
        };
        umbrella("1.x").succeeded().says("1.0.0 default");
        umbrella("1.1.0").failed().says("Chart.lock has 1.0.0");
    }
}

#[test]
fn a_chart_that_cannot_be_rendered_is_named() {
    let render = |files: &Files| {
        Repot::new(&["render", "."])
            .equipped()
            .files(files)
            .run()
            .failed()
    };
    render(&chart(
        "1.0.0",
        "",
        "a: {{ required `set the size` .Values.size }}",
    ))
    .says("Chart.yaml: helm failed")
    .says("db/templates/all.yaml:1")
    .says("set the size");
    render(&chart("1.0.0", "", "apiVersion: v1\nkind: Secret"))
        .says("db/templates/all.yaml: the Secret has no metadata.name");
    render(&vec![(
        "Chart.yaml",
        "apiVersion: v2\nname: a\nversion: 1.0.0\ndependencies: [{name: b}]".to_owned(),
    )])
    .says("its dependency b is not in charts/");
    Repot::new(&["render", ".", "--helm-values-files", "a.yaml"])
        .file("a.yaml", "a: b")
        .run()
        .failed()
        .says("it is no chart");
    Repot::new(&["render", ".", "--helm-values-files", "a.yaml"])
        .equipped()
        .files(&chart("1.0.0", "", ""))
        .file("a.yaml", "a: b\nc:\u{a0}d\ne: f\n")
        .run()
        .failed()
        .says("a.yaml:")
        .says("no-break space on line 2");
}

#[test]
fn a_real_change_beside_a_random_value_still_changes_the_checksum() {
    let site = Site::new("checksum");
    let apply = |level: &str| {
        let mut files = database("1.0.0", &Redis::new().spec("replicas", 1), level);
        files[2].1 = files[2]
            .1
            .replace("stringData: {", "stringData: {level: {{ .Values.note }}, ");
        site.applying_files(&files).run().succeeded();
        (password(&site), site.uids("pods"))
    };
    let (first, second) = (apply("a"), apply("b"));
    assert!(first.0 == second.0 && first.1 != second.1);
}

#[test]
fn a_tenants_schema_reaches_no_other_host() {
    let (tenant, listener) = (
        Tenant::new("schema"),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let schema =
        json!({"$ref": format!("http://{}/a.json", listener.local_addr().unwrap())}).to_string();
    tenant.repository.push(
        "Add",
        &[
            borrowed(&chart("1.0.0", "", &config_map("a", json!({})).to_string())),
            vec![("values.schema.json", &schema)],
        ]
        .concat(),
    );
    tenant.declare("app", &json!({}));
    let _controller = tenant.controller().equipped().spawn();
    tenant.wait_until_ready("app");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}
