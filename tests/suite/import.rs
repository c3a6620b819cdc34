//! `repot import`, and the syncs that it prints.

use serde_json::{Value, json};

use crate::support::{
    GITSYNCS, Repot, Tenant, documents,
    objects::{config_map, object},
    tools::{chart, encrypt},
};

const SOURCE: &str = "source.toolkit.fluxcd.io/v1";

fn placed(mut object: Value, namespace: &str) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

#[test]
fn a_repository_of_flux_is_imported_from_its_cluster_folder_and_synced_in_order() {
    let tenant = Tenant::new("import");
    let (own, url) = (tenant.namespace(), tenant.repository.url());
    let source = json!({"kind": "GitRepository", "name": "fleet"});
    let kustomization = |name: &str, mut spec: Value| {
        (spec["sourceRef"], spec["path"]) = (source.clone(), format!("./{name}").into());
        (spec["targetNamespace"], spec["serviceAccountName"]) = (own.into(), "default".into());
        placed(
            object(
                "kustomize.toolkit.fluxcd.io/v1",
                "Kustomization",
                name,
                spec,
            ),
            own,
        )
    };
    let git = json!({"url": url, "interval": "1s", "ref": {"branch": "main"}, "secretRef": {"name": "git"}});
    let cluster = documents(&[
        &placed(object(SOURCE, "GitRepository", "fleet", git), own),
        &kustomization(
            "infra",
            json!({"wait": true, "postBuild": {"substitute": {"env": "prod"}}}),
        ),
        &kustomization("apps", json!({"dependsOn": [{"name": "infra"}]})),
    ]);
    let release = json!({
        "serviceAccountName": "default",
        "chart": {"spec": {"chart": "charts/db", "sourceRef": source}},
        "values": {"env": "${env}"},
        "upgrade": {"remediation": {"retries": 3}},
    });
    let release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "db", release).to_string();
    let [settings, app] = ["settings", "app"].map(|name| config_map(name, json!({})).to_string());
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {env: {{ .Values.env }} }}";
    let charts = chart("1.0.0", "", template)
        .into_iter()
        .map(|(name, text)| (format!("charts/db/{name}"), text));
    let charts: Vec<_> = charts.collect();
    let mut files = vec![
        ("clusters/prod/all.yaml", &*cluster),
        ("infra/db.yaml", &release),
        ("infra/settings.yaml", &settings),
        ("apps/a.yaml", &app),
    ];
    files.extend(charts.iter().map(|(name, text)| (&**name, &**text)));
    tenant.repository.push("Set up Flux", &files);

    let folder = tenant.repository.work_tree().join("clusters/prod");
    let imported = Repot::new(&["import", folder.to_str().unwrap()])
        .equipped()
        .run()
        .succeeded();
    let imported = imported
        .says("not carried: spec.upgrade.remediation")
        .omits(tenant.gitea.token());
    tenant
        .site
        .ns
        .kubectl(&["apply", "--server-side", "-f", "-"], &imported.stdout);
    tenant.kubectl(&["label", "gitsyncs", "--all", &format!("shard={own}")]);
    let needs = tenant.site.column(GITSYNCS, "/spec/dependsOn");
    assert_eq!(
        needs,
        [
            json!([{"name": "infra"}, {"name": "db"}]),
            json!([{"name": "infra"}]),
            Value::Null
        ]
    );
    let mut controller = tenant.controller().equipped().spawn();
    tenant.wait_until_ready("apps");
    assert_eq!(tenant.site.get("configmaps", "db")["data"]["env"], "prod");
    controller.output().says("skipped: the sync excludes it");
}

#[test]
fn an_app_of_apps_gives_a_sync_for_each_application_that_repot_can_render() {
    let url = "https://git.example.com/apps.git";
    let application = |name: &str| {
        let spec = json!({"source": {"repoURL": url, "path": name}, "syncPolicy": {"automated": {"prune": true}}});
        placed(
            object("argoproj.io/v1alpha1", "Application", name, spec),
            "argocd",
        )
    };
    let files = [
        ("root.yaml", application("children").to_string()),
        (
            "children/all.yaml",
            documents(&[&application("plain"), &application("computed")]),
        ),
        ("plain/a.yaml", config_map("a", json!({})).to_string()),
        ("computed/a.jsonnet", "{}".to_owned()),
    ];
    let output = Repot::new(&["import", "root.yaml", "--repo", url])
        .files(&files)
        .run()
        .failed();
    let output = output
        .says("Application argocd/computed: not imported: repot does not run Jsonnet")
        .says("Application argocd/children: it needs no sync");
    assert_eq!(output.stdout.matches("kind: GitSync").count(), 1);
    output.says("name: plain").says("/plain/*/");
}

#[test]
fn an_import_prints_nothing_decrypted_and_moves_nothing_to_another_cluster() {
    let (key, recipient) = lab::age_key().unwrap();
    let source = json!({"kind": "GitRepository", "name": "flux-system"});
    let release = json!({"chart": {"spec": {"chart": "db", "sourceRef": source}}, "values": {"password": "hunter2"}});
    let release = placed(
        object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "db", release),
        "flux-system",
    );
    let sealed = encrypt(
        "db.json",
        &release.to_string(),
        &recipient,
        &["--encrypted-regex", "^password$"],
    );
    let import = |kubeconfig: Value| {
        let spec = json!({"sourceRef": source, "path": "apps", "kubeConfig": kubeconfig});
        let parent = placed(
            object(
                "kustomize.toolkit.fluxcd.io/v1",
                "Kustomization",
                "apps",
                spec,
            ),
            "flux-system",
        );
        let repot = Repot::new(&[
            "import",
            "parent.json",
            "--repo",
            "https://git.example.com/a",
        ])
        .equipped();
        let repot = repot
            .file("parent.json", parent.to_string())
            .file("apps/db.yaml", &sealed);
        repot
            .env("REPOT_AGE_KEY", &key)
            .run()
            .succeeded()
            .omits("hunter2")
    };
    import(Value::Null)
        .says("not carried: a value that is encrypted in Git, so the sync is paused");
    import(json!({"secretRef": {"name": "edge"}}))
        .says("it still deploys to its cluster: HelmRelease flux-system/db")
        .omits("releaseName");
}

#[test]
fn a_release_is_found_among_variables_and_a_folder_that_cannot_be_read_fails_the_import() {
    let source = json!({"kind": "GitRepository", "name": "flux-system"});
    let spec =
        json!({"sourceRef": source, "path": "apps", "postBuild": {"substitute": {"APP": "shop"}}});
    let parent = placed(
        object(
            "kustomize.toolkit.fluxcd.io/v1",
            "Kustomization",
            "apps",
            spec,
        ),
        "flux-system",
    );
    let release = json!({"chart": {"spec": {"chart": "db", "sourceRef": source}}});
    let release = placed(
        object(
            "helm.toolkit.fluxcd.io/v2",
            "HelmRelease",
            "${APP}-db",
            release,
        ),
        "flux-system",
    );
    let import = |more: &str| {
        let repot = Repot::new(&[
            "import",
            "parent.json",
            "--repo",
            "https://git.example.com/a",
        ]);
        let files = [
            ("parent.json", parent.to_string()),
            (
                "apps/all.yaml",
                documents(&[&release, &config_map("${UNKNOWN}", json!({}))]),
            ),
            ("apps/unread.json", config_map("a", json!({})).to_string()),
            ("apps/more.yaml", more.to_owned()),
        ];
        repot.files(&files).run()
    };
    import("")
        .succeeded()
        .says("releaseName: shop-db")
        .says("/apps/unread.json")
        .omits("paused");
    import("a: b: c")
        .failed()
        .says("what the Kustomization flux-system/apps deploys is not imported")
        .says("repot.dev/paused");
}
