//! Kustomize and SOPS, through the real programs.

use serde_json::json;

use crate::support::{
    Project, Repot, Site, Tenant,
    objects::config_map,
    tools::{chart, encrypt},
};

const SECRET: &str =
    "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n  password: hunter2-plain\n";
const DATA_ALONE: [&str; 2] = ["--encrypted-regex", "^(data|stringData)$"];

fn base() -> [(&'static str, String); 2] {
    [
        ("base/kustomization.yaml", "resources: [a.json]".to_owned()),
        (
            "base/a.json",
            config_map("a", json!({"k": "base"})).to_string(),
        ),
    ]
}

#[test]
fn an_overlay_is_built_with_its_encrypted_files_and_a_wrong_key_changes_nothing() {
    let (tenant, (key, recipient)) = (Tenant::new("overlay"), lab::age_key().unwrap());
    let overlay = "resources: [../base, secret.yaml]\nnamePrefix: prod-\nsecretGenerator: [{name: env, envs: [a.env], files: [cert=tls.pem], options: {disableNameSuffixHash: true}}]";
    tenant.repository.push(
        "Add",
        &[
            (base()[0].0, &base()[0].1),
            (base()[1].0, &base()[1].1),
            ("prod/kustomization.yaml", overlay),
            (
                "prod/secret.yaml",
                &encrypt("a.yaml", SECRET, &recipient, &DATA_ALONE).replace('\n', "\r\n"),
            ),
            (
                "prod/a.env",
                &encrypt("a.env", "TOKEN=t\n", &recipient, &[]),
            ),
            ("prod/tls.pem", &encrypt("a.pem", "pem", &recipient, &[])),
        ],
    );
    tenant.secret("age", json!({"identity.agekey": lab::age_key().unwrap().0}));
    tenant.declare(
        "app",
        &json!({"path": "prod", "decryption": {"secretRef": {"name": "age"}}}),
    );
    let mut controller = tenant.controller().equipped().spawn();
    tenant.wait_for_reason("app", "NotApplied", "age does not decrypt it");
    assert_eq!(tenant.site.names("configmaps"), [""; 0]);

    tenant.secret(
        "age",
        json!({"identity.agekey": lab::age_key().unwrap().0, "second.agekey": key}),
    );
    tenant.wait_until_ready("app");
    assert_eq!(
        tenant.site.get("secrets", "prod-db")["data"]["password"],
        "aHVudGVyMi1wbGFpbg=="
    );
    assert_eq!(
        tenant.site.get("secrets", "prod-env")["data"],
        json!({"TOKEN": "dA==", "cert": "cGVt"})
    );
    controller.output().omits("hunter2").omits("AGE-SECRET");
}

#[test]
fn an_encrypted_secret_is_never_applied_as_it_is() {
    let (site, (key, recipient)) = (Site::new("sealed"), lab::age_key().unwrap());
    let sealed = encrypt("a.yaml", SECRET, &recipient, &DATA_ALONE);
    site.refuse_run(site.applying_files(&[("a.yaml", &sealed)]))
        .says("a.yaml: it is encrypted with SOPS");
    let apply = |text: &str| {
        site.applying_files(&[("a.yaml", text)])
            .env("REPOT_AGE_KEY", &key)
    };
    site.refuse_run(apply(sealed.split("sops:").next().unwrap()))
        .says("it is still encrypted");
    site.refuse_run(apply(&sealed.replace("name: db", "name: other")))
        .says("it was changed after it was encrypted");
    apply(&sealed).run().succeeded().omits("hunter2");
}

#[test]
fn sops_asks_no_other_key_source_that_a_file_names() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let vault = json!([{"vault_address": format!("http://{}", listener.local_addr().unwrap()), "engine_path": "a", "key_name": "b", "created_at": "2020-01-01T00:00:00Z", "enc": "c"}]);
    let sealed = encrypt("a.yaml", SECRET, &lab::age_key().unwrap().1, &[])
        .replace("sops:\n", &format!("sops:\n    hc_vault: {vault}\n"));
    Repot::new(&["render", ".", "--render-timeout", "20s"])
        .equipped()
        .file("a.yaml", sealed)
        .env("REPOT_AGE_KEY", lab::age_key().unwrap().0)
        .run()
        .failed()
        .says("does not decrypt it");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn encrypted_values_reach_a_chart_and_none_of_its_errors() {
    let (key, recipient) = lab::age_key().unwrap();
    let render = |template: &str| {
        let repot = Repot::new(&["render", ".", "--helm-values-files", "secret.yaml"])
            .equipped()
            .files(&chart("1.0.0", "", template));
        repot
            .file(
                "secret.yaml",
                encrypt("a.yaml", "password: hunter2-plain", &recipient, &[]),
            )
            .env("REPOT_AGE_KEY", &key)
            .run()
    };
    render(&config_map("a", json!({"k": "{{ .Values.password }}"})).to_string())
        .succeeded()
        .says("hunter2-plain");
    render("{{ fail .Values.password }}")
        .failed()
        .says("***")
        .omits("hunter2");
}

#[test]
fn a_kustomization_inflates_charts_steadily_and_takes_remote_bases() {
    let project = Project::new("inflate");
    project.repository.push(
        "Add",
        &[(base()[0].0, &base()[0].1), (base()[1].0, &base()[1].1)],
    );
    let remote =
        project
            .repository
            .url()
            .replacen("://", &format!("://git:{}@", project.gitea.token()), 1);
    let apply = |label: &str| {
        let kustomization = format!(
            "resources: ['{remote}//base?ref=main']\nhelmCharts: [{{name: db, releaseName: db}}]\nlabels: [{{pairs: {{a: {label}}}}}]"
        );
        let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: a{{ randAlphaNum 16 }}}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: probe, annotations: {helm.sh/hook: test}}";
        let repot = chart("1.0.0", "", secret).into_iter().fold(
            project
                .site
                .applying_files(&[("kustomization.yaml", kustomization)]),
            |repot, (name, text)| repot.file(&format!("deploy/charts/db/{name}"), text),
        );
        repot.run().succeeded()
    };
    apply("one");
    let first = crate::charts::password(&project.site);
    apply("two").says("db configured");
    assert_eq!(
        (
            crate::charts::password(&project.site),
            project.site.names("configmaps")
        ),
        (first, vec![json!("a")])
    );
}

#[test]
fn nothing_leads_out_of_the_checkout_and_a_tenant_has_no_remote_reference() {
    let (tenant, outside) = (
        Tenant::new("escape"),
        crate::support::tools::folder(&[("secret", "hunter2")]),
    );
    let file = outside.path().join("secret");
    std::os::unix::fs::symlink(&file, tenant.repository.work_tree().join("link")).unwrap();
    tenant.repository.push(
        "Add",
        &[
            ("kustomization.yaml", "resources: [a.json]"),
            ("a.json", &base()[1].1),
        ],
    );
    tenant.declare("app", &json!({}));
    let _controller = tenant.controller().equipped().spawn();
    tenant.wait_until_ready("app");
    let generator = |path: &str| format!("configMapGenerator: [{{name: b, files: ['k={path}']}}]");
    let plugin = format!(
        "{{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {{name: b}}, Files: ['{}']}}",
        file.display()
    );
    for (kustomization, words) in [
        (
            generator(&file.to_string_lossy()),
            "leads out of the repository",
        ),
        (generator("link"), "link: it leads out of the repository"),
        ("resources: [../..]".to_owned(), "../.. leads out"),
        ("generators: [plugin.yaml]".to_owned(), "plugin.yaml: "),
        (
            format!("resources: ['{}']", tenant.repository.url()),
            "may not have a remote reference",
        ),
        (
            "helmCharts: [{name: a}]".to_owned(),
            "may not use helmCharts",
        ),
    ] {
        tenant.repository.push(
            "Escape",
            &[
                ("kustomization.yaml", &kustomization),
                ("plugin.yaml", &plugin),
            ],
        );
        tenant.wait_for_reason("app", "NotApplied", words);
    }
    std::fs::remove_file(tenant.repository.work_tree().join("kustomization.yaml")).unwrap();
    tenant.repository.push(
        "A chart",
        &[("Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0")],
    );
    tenant.wait_for_reason("app", "NotApplied", "link: it leads out of the repository");
    assert_eq!(tenant.site.names("configmaps"), ["a"]);
}

#[test]
fn ciphertext_in_a_chart_is_refused_and_plaintext_is_in_no_refusal() {
    let (site, (key, recipient)) = (Site::new("sealed-chart"), lab::age_key().unwrap());
    let apply = |value: &str, key: &str| {
        let mut files = chart("1.0.0", "", &crate::support::objects::object("v1", "ConfigMap", "a", json!(null)).to_string().replace(r#""spec":null"#, r#""immutable":true,"data":{"url":"{{ print `u:` (.Files.Get `a.yaml` | fromYaml).password | b64enc }}","k":"{{ (.Files.Get `a.yaml` | fromYaml).password | trunc 3 }} {{ .Values.password }}"}"#));
        files.push((
            "a.yaml",
            encrypt("a.yaml", "password: hunter2", &recipient, &[]),
        ));
        files[1].1 = if value.is_empty() {
            String::new()
        } else {
            encrypt("a.yaml", &format!("password: {value}"), &recipient, &[])
        };
        site.applying_files(&files).env("REPOT_AGE_KEY", key)
    };
    site.refuse_run(apply("", &lab::age_key().unwrap().0))
        .says("a.yaml: REPOT_AGE_KEY does not decrypt it");
    apply("first-secret", &key).run().succeeded();
    site.refuse_run(apply("second-secret", &key))
        .says("forbids changing data")
        .omits("-secret");
}
