//! `config/`, `deploy/` and the example pods, checked by the programs that read them.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{Project, ROOT, Repot, Site, Tenant, http, objects::config_map, page};

fn output(command: &mut Command) -> String {
    let home = tempfile::tempdir().unwrap();
    let output = command
        .env_clear()
        .env("HOME", home.path())
        .current_dir(ROOT)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn objects(text: &str) -> Vec<Value> {
    let list = Repot::new(&["render", "-", "-o", "json"])
        .stdin(text)
        .run()
        .stdout;
    let mut objects = serde_json::from_str::<Value>(&list).unwrap()["items"]
        .as_array()
        .unwrap()
        .clone();
    objects.sort_by_key(|it| (it["kind"].to_string(), it["metadata"]["name"].to_string()));
    objects
}

fn manifests(flags: &[&str]) -> String {
    Repot::new(&["manifests"]).args(flags).run().stdout
}

#[test]
fn the_crd_in_config_is_that_of_the_types() {
    let file = fs::read_to_string(format!("{ROOT}/config/gitsync.yaml")).unwrap();
    assert!(
        file == manifests(&["--crds"]),
        "run: cargo run -- manifests --crds > config/gitsync.yaml"
    );
}

#[test]
fn the_base_the_chart_and_the_command_give_the_same_objects() {
    let base =
        output(Command::new(lab::kubectl_program().unwrap()).args(["kustomize", "deploy/base"]));
    assert_eq!(objects(&base), objects(&manifests(&[])));

    let helm = |flags: &[&str]| {
        objects(&output(
            Command::new(lab::helm_program().unwrap())
                .args([
                    "template",
                    "any",
                    "deploy/chart",
                    "-n",
                    "ops",
                    "--set",
                    "image=a/b:1",
                ])
                .args(flags),
        ))
    };
    let mut whole = objects(&manifests(&["-n", "ops", "--image", "a/b:1"]));
    assert!(!json!(whole).to_string().contains("repot-system"));
    whole.retain(|it| it["kind"] != "Namespace");
    assert_eq!(helm(&["--include-crds"]), whole);
    assert_eq!(
        helm(&["--set", "namespaceOnly=true"]),
        objects(&manifests(&[
            "-n",
            "ops",
            "--image",
            "a/b:1",
            "--namespace-only"
        ]))
    );

    let guarded =
        output(Command::new(lab::kubectl_program().unwrap()).args(["kustomize", "deploy/guard"]));
    assert_eq!(objects(&guarded), objects(&manifests(&["--guard"])));
    let mut whole = objects(&manifests(&["-n", "ops", "--image", "a/b:1", "--guard"]));
    whole.retain(|it| it["kind"] != "Namespace");
    assert_eq!(helm(&["--include-crds", "--set", "guard=true"]), whole);
    let tuned = helm(&[
        "--set",
        "replicas=0,args={--allow-host=a},resources.limits.memory=2Gi,imagePullSecrets[0].name=a",
    ]);
    let spec = &tuned.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"];
    let pod = &spec["template"]["spec"];
    assert_eq!(
        json!([
            spec["replicas"],
            pod["containers"][0]["args"][3],
            pod["containers"][0]["resources"],
            pod["imagePullSecrets"]
        ]),
        json!([0, "--allow-host=a", {"limits": {"memory": "2Gi"}}, [{"name": "a"}]])
    );
}

#[test]
fn the_charts_mover_values_reach_the_controller_and_the_guard() {
    for (size, expected) in [(json!("50Mi"), "50Mi"), (json!(52_428_800), "52428800")] {
        let chart = output(
            Command::new(lab::helm_program().unwrap())
                .args(["template", "any", "deploy/chart"])
                .args(["--set", "image=a:1,guard=true,moverImage=b:1"])
                .args(["--set-json", &format!("moverBandwidth={size}")]),
        );
        for flag in [
            &format!("--mover-bandwidth={expected}\n"),
            "--mover-image=b:1\n",
        ] {
            assert_eq!(chart.matches(flag).count(), 2, "{flag}");
        }
    }
}

#[test]
fn the_controllers_pods_are_admitted_as_restricted_and_the_example_tenant_is_valid() {
    let tenant = Tenant::new("installed");
    let level = tenant.kubectl(&[
        "get",
        "namespace",
        "repot-system",
        "-o",
        r"jsonpath={.metadata.labels.pod-security\.kubernetes\.io/enforce}",
    ]);
    let roots = tenant.kubectl(&[
        "get",
        "pods",
        "-n",
        "repot-system",
        "-o",
        "jsonpath={..securityContext.readOnlyRootFilesystem}",
    ]);
    assert_eq!([level, roots], ["restricted", "true true true true"]);

    let admin = format!("--as=system:serviceaccount:{}:default", tenant.namespace());
    tenant.kubectl(&[
        "apply",
        "--dry-run=server",
        &admin,
        "-f",
        &format!("{ROOT}/examples/controller/tenant.yaml"),
    ]);
}

/// Creates an example's pod, and gives its command line with its service account, for this machine.
fn sidecar(site: &Site, name: &str, [from, to]: [&str; 2]) -> Repot {
    site.ns.kubectl(
        &[
            "label",
            "namespace",
            site.ns.name(),
            "pod-security.kubernetes.io/enforce=restricted",
        ],
        "",
    );
    site.ns.kubectl(
        &[
            "apply",
            "-f",
            &format!("{ROOT}/examples/sidecar/{name}.yaml"),
        ],
        "",
    );
    let spec = site.get("pods", &format!("repot-{name}"))["spec"].take();
    let arguments = spec["containers"][0]["args"].as_array().unwrap().iter();
    let arguments: Vec<_> = arguments
        .map(|it| {
            it.as_str()
                .unwrap()
                .replace(from, to)
                .replace(":8080", "127.0.0.1:0")
        })
        .collect();
    let kubeconfig = site
        .ns
        .kubeconfig_of(site.ns.name(), spec["serviceAccountName"].as_str().unwrap());
    Repot::new(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
        .env("KUBECONFIG", kubeconfig)
}

#[test]
fn each_example_sidecar_repairs_drift_with_its_own_rbac() {
    for name in ["repo", "dir"] {
        let project = Project::new("sidecar");
        project.push_value("1");
        let source = match name {
            "repo" => [
                "https://git.example.com/acme/deploy.git",
                project.repository.url(),
            ],
            _ => [
                "/manifests",
                project.repository.work_tree().to_str().unwrap(),
            ],
        };
        let mut repot = sidecar(&project.site, name, source)
            .env("REPOT_GIT_PASSWORD", project.gitea.token())
            .spawn();
        repot.wait_until_it_says("is healthy");
        project.site.ns.delete("configmaps", "a", "Background");
        repot
            .wait_until_it_says("drift: it was deleted")
            .omits("cannot");
        assert!(
            !project
                .site
                .ns
                .requests()
                .iter()
                .any(|it| it.resource == "gitsyncs")
        );
    }
}

#[test]
fn promtool_passes_the_metrics_the_alerts_and_the_dashboard_and_the_manual_has_them_all() {
    let tenant = Tenant::new("metrics");
    tenant.push(&config_map("a", json!({})).to_string());
    let address = &mut tenant.start(&json!({}));
    let address = address.address();
    http::post(&address, "/hooks/a/b", &[], "");
    let (text, folder) = (
        http::get(&address, "/metrics").1,
        tempfile::tempdir().unwrap(),
    );
    assert_eq!(http::metric(&address, &["repot_sync_phase", "Ready"]), 1);
    let promtool = || Command::new(lab::promtool_program().unwrap());
    fs::write(folder.path().join("metrics"), &text).unwrap();
    output(
        promtool()
            .args(["check", "metrics"])
            .stdin(fs::File::open(folder.path().join("metrics")).unwrap()),
    );
    output(promtool().args(["check", "rules", "deploy/monitoring/alerts.yaml"]));
    output(promtool().args(["test", "rules", "deploy/monitoring/alerts.test.yaml"]));

    let [alerts, dashboard] = ["alerts.yaml", "dashboard.json"]
        .map(|it| fs::read_to_string(format!("{ROOT}/deploy/monitoring/{it}")).unwrap());
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    let queries: Value = panels
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!({"record": format!("panel{}", it["id"]), "expr": it["targets"][0]["expr"]}))
        .collect();
    fs::write(
        folder.path().join("rules"),
        json!({"groups": [{"name": "a", "rules": queries}]}).to_string(),
    )
    .unwrap();
    output(
        promtool()
            .args(["check", "rules"])
            .arg(folder.path().join("rules")),
    );

    let names = |text: &str| {
        text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .filter(|it| it.starts_with("repot_"))
            .map(str::to_owned)
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert!(names(&alerts).is_subset(&names(&text)));
    assert_eq!(
        [names(&dashboard), names(&page::read("monitoring.md"))],
        [names(&text), names(&text)]
    );
}
