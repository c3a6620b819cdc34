//! Variables, overlays, values from the cluster, several charts, and a chart without Git.

use serde_json::{Value, json};

use crate::support::{
    Output, Repot, Site, Tenant, documents,
    objects::{config_map, deployment, job, marked, object},
    tools::chart,
};

const SHOWING: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, \
    data: {values: {{ toJson .Values | quote }} }}";

fn with_spec(repot: Repot, fields: &Value) -> Repot {
    let sync = object("repot.dev/v1alpha1", "GitSync", "app", fields.clone());
    repot
        .args(&["--spec", ".spec.json"])
        .file(".spec.json", sync.to_string())
}

fn render(files: &[(&str, String)], fields: &Value) -> Output {
    let repot = Repot::new(&["render", "deploy", "-o", "json"]).equipped();
    with_spec(repot.files(files), fields).run()
}

#[track_caller]
fn items(output: Output) -> Vec<Value> {
    let mut list: Value = serde_json::from_str(&output.succeeded().stdout).unwrap();
    serde_json::from_value(list["items"].take()).unwrap()
}

fn values_of(site: &Site, release: &str) -> Value {
    serde_json::from_str(
        site.get("configmaps", release)["data"]["values"]
            .as_str()
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn variables_are_filled_in_plain_files_and_in_a_kustomization_alike() {
    let mut web = deployment("web:${tag:=1}");
    web["spec"]["replicas"] = "${count}".into();
    web["metadata"]["name"] = "web-${env}".into();
    let script = config_map("script", json!({"run": "echo ${HOME}"}));
    let script = marked(
        &script,
        "kustomize.toolkit.fluxcd.io/substitute",
        "disabled",
    );
    let port = config_map("port", json!({"port": "${count}", "text": "$${env}"}));
    let plain = ("deploy/all.yaml", documents(&[&port, &script, &web]));
    let kustomization = (
        "deploy/kustomization.yaml",
        "resources: [all.yaml]".to_owned(),
    );
    let fields = json!({"postBuild": {"substitute": {"count": "3", "env": "prod"}}});
    for files in [&[plain.clone()][..], &[plain.clone(), kustomization]] {
        let [port, script, web] = &items(render(files, &fields))[..] else {
            panic!("not three objects");
        };
        assert_eq!(port["data"], json!({"port": "3", "text": "${env}"}));
        assert_eq!(script["data"]["run"], "echo ${HOME}");
        assert_eq!(
            (&web["metadata"]["name"], &web["spec"]["replicas"]),
            (&json!("web-prod"), &json!(3))
        );
        assert_eq!(
            web["spec"]["template"]["spec"]["containers"][0]["image"],
            "web:1"
        );
    }
    let text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  class: ${clas}\n";
    render(&[("deploy/a.yaml", text.to_owned())], &fields)
        .failed()
        .says("a.yaml:5: ConfigMap a: class has the variable \"${clas}\", which is not defined");
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: 'a${hunter2}'}}";
    render(&[("deploy/a.yaml", secret.to_owned())], &fields)
        .failed()
        .says("k has a variable")
        .omits("hunter2");
}

#[test]
fn an_overlay_edits_the_paths_own_kustomization_or_stands_in_for_one() {
    let patch = "- {op: add, path: /spec/minReadySeconds, value: 7}";
    let fields = json!({
        "kustomize": {
            "images": [{"name": "web", "newTag": "3"}],
            "patches": [{"patch": patch, "target": {"kind": "Deployment", "name": "web"}}],
            "components": ["../extra"],
        },
        "exclude": [{"name": "excluded"}],
        "ignore": ["/deploy/old/"],
    });
    let map = |name| config_map(name, json!({})).to_string();
    let component =
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [a.yaml]}";
    let mut files = vec![
        ("deploy/web.yaml", deployment("web:1").to_string()),
        ("deploy/notes.yaml", "a: b".to_owned()),
        ("deploy/sub/b.yaml", map("excluded")),
        ("deploy/old/c.yaml", map("ignored")),
        ("extra/kustomization.yaml", component.to_owned()),
        ("extra/a.yaml", map("extra")),
    ];
    let own = "{resources: [web.yaml, sub/b.yaml], images: [{name: web, newName: mirror/web, newTag: '2'}]}";
    for image in ["web:3", "mirror/web:3"] {
        let objects =
            items(render(&files, &fields).says("excluded: skipped: the sync excludes it"));
        let names: Vec<_> = objects.iter().map(|it| &it["metadata"]["name"]).collect();
        assert_eq!(names, ["extra", "web"]);
        assert_eq!(objects[1]["spec"]["minReadySeconds"], 7);
        assert_eq!(
            objects[1]["spec"]["template"]["spec"]["containers"][0]["image"],
            image
        );
        files.push(("deploy/kustomization.yaml", own.to_owned()));
    }
}

#[test]
fn each_chart_has_its_own_values_and_a_secrets_never_show() {
    let site = Site::new("charts");
    let secret =
        json!({"values.yaml": "auth: {password: hunter2-first}", "token": "a,b=c", "port": "5432"});
    site.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "private"}, "stringData": secret}));
    site.create(&config_map(
        "shared",
        json!({"values.yaml": "size: 1\nenv: none"}),
    ));
    let from_secret = |key: &str, path: &str| json!({"kind": "Secret", "name": "private", "valuesKey": key, "targetPath": path});
    let patch = json!({"patch": "- {op: add, path: /data/patched, value: sure}", "target": {"kind": "ConfigMap"}});
    let fields = |last: Value| {
        json!({
            "postBuild": {"substitute": {"env": "prod"}},
            "charts": [
                {"path": "db", "releaseName": "first", "values": {"env": "${env}", "port": 1}, "valuesFrom": [
                    {"kind": "ConfigMap", "name": "shared"},
                    {"kind": "ConfigMap", "name": "absent", "optional": true},
                    {"kind": "Secret", "name": "private"},
                    from_secret("port", "port"),
                    last,
                ]},
                {"path": "db", "releaseName": "second", "postRenderers": [{"kustomize": {"patches": [patch]}}]},
            ],
        })
    };
    let run = |command: &str, last: Value| {
        let repot = site.repot(&[command, "deploy"]).equipped();
        let files = chart("1.0.0", "", SHOWING).into_iter();
        let repot = files.fold(repot, |repot, (name, text)| {
            repot.file(&format!("deploy/db/{name}"), text)
        });
        with_spec(repot, &fields(last)).run()
    };
    let token = from_secret("token", "auth.token");
    run("plan", token.clone())
        .succeeded()
        .says("***")
        .omits("hunter2");
    run("apply", token.clone()).succeeded();
    let expected = json!({"size": 1, "env": "prod", "port": 5432, "auth": {"password": "hunter2-first", "token": "a,b=c"}});
    assert_eq!(
        (values_of(&site, "first"), values_of(&site, "second")),
        (expected, json!({}))
    );
    assert_eq!(site.get("configmaps", "second")["data"]["patched"], "sure");

    site.ns.patch(
        "configmaps",
        "shared",
        json!({"data": {"values.yaml": "size: 2"}}),
    );
    run("apply", token).succeeded();
    assert_eq!(values_of(&site, "first")["size"], 2);
    run("plan", from_secret("token", "a=/etc/hostname,b"))
        .failed()
        .says("the targetPath");
    run("plan", from_secret("tokn", "a"))
        .failed()
        .says("it has no key tokn");
}

#[test]
fn the_controller_follows_a_variable_as_its_tenant_may_read_it() {
    let (tenant, stranger) = (Tenant::new("variables"), Site::new("stranger"));
    tenant.secret("vars", json!({"value": "first"}));
    tenant.push_value("${value}");
    let from = |namespace: &str| json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars", "namespace": namespace}]}});
    let _controller = tenant.start(&from(tenant.namespace()));
    tenant.wait_for_value("first");
    tenant.secret("vars", json!({"value": "second"}));
    tenant.wait_for_value("second");

    stranger.ns.kubectl(
        &[
            "create",
            "secret",
            "generic",
            "vars",
            "--from-literal=value=theirs",
        ],
        "",
    );
    tenant.declare("app", &from(stranger.ns.name()));
    tenant.wait_for_reason("app", "NotApplied", "forbidden");
    assert_eq!(tenant.site.get("configmaps", "a")["data"]["k"], "second");
}

#[test]
fn a_namespace_is_created_only_where_it_is_absent() {
    let (site, other) = (Site::new("creating"), Site::new("existing"));
    let absent = format!("{}-new", site.ns.name());
    for (namespace, count) in [
        (&*absent, "2 objects"),
        (&absent, "2 objects"),
        (other.ns.name(), "1 object"),
    ] {
        let fields = json!({"targetNamespace": namespace, "createNamespace": true});
        let repot = site
            .repot(&["apply", "a.yaml"])
            .file("a.yaml", config_map("a", json!({})).to_string());
        with_spec(repot, &fields).run().succeeded().says(count);
    }
}

#[test]
fn a_created_namespace_comes_before_a_hook_of_any_wave() {
    let site = Site::new("early-namespace");
    for (number, phase) in ["Sync", "PreSync"].into_iter().enumerate() {
        let mut hook = marked(
            &marked(&job("job:1"), "argocd.argoproj.io/hook", phase),
            "argocd.argoproj.io/sync-wave",
            "-1",
        );
        hook["spec"]["suspend"] = true.into();
        let mut amid = marked(&hook, "argocd.argoproj.io/hook", "Sync");
        amid["metadata"]["name"] = "amid".into();
        let fields = json!({"targetNamespace": format!("{}-{number}", site.ns.name()), "createNamespace": true, "timeout": "30s"});
        let text = documents(&[&config_map("a", json!({})), &hook, &amid]);
        with_spec(
            site.repot(&["apply", "a.yaml"]).file("a.yaml", text),
            &fields,
        )
        .run()
        .succeeded();
    }
}

#[test]
fn what_is_made_of_a_secrets_variable_is_masked_and_a_charts_values_have_flux_types() {
    let site = Site::new("derived");
    site.ns.kubectl(
        &[
            "create",
            "secret",
            "generic",
            "vars",
            "--from-literal=pw=s3cret!pass",
        ],
        "",
    );
    let variables = json!({"substitute": {"flag": "false"}, "substituteFrom": [{"kind": "Secret", "name": "vars"}]});
    let map = config_map("a", json!({"url": "u:${pw//!/%21}@db", "loud": "${pw^^}"}));
    let plan = site
        .repot(&["plan", "a.yaml"])
        .file("a.yaml", map.to_string());
    with_spec(plan, &json!({"postBuild": variables}))
        .run()
        .succeeded()
        .omits("s3cret")
        .omits("S3CRET");

    let fields = json!({"postBuild": variables, "helm": {"values": {"kind": "a", "data": {"enabled": "${flag}"}}}});
    with_spec(site.applying_files(&chart("1.0.0", "", SHOWING)), &fields)
        .run()
        .succeeded();
    assert_eq!(values_of(&site, "app")["data"]["enabled"], false);
}
