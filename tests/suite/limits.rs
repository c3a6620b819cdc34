//! Renderers that hang, flood, grow or are too old.

use std::{fs, path::Path};

use lab::wait_for;
use serde_json::json;

use crate::support::{
    Repot, Site, Tenant,
    objects::config_map,
    tools::{borrowed, chart},
};

fn render_with(script: &str) -> Repot {
    Repot::new(&["render", "chart"])
        .file("chart/Chart.yaml", "name: a")
        .with_helm(script)
}

#[test]
fn a_renderer_has_no_environment_and_may_neither_hang_nor_flood() {
    for (script, timeout, words) in [
        ("/usr/bin/env >&2; exit 1", "80s", "HOME="),
        ("/bin/sleep 1000", "1s", "did not end within 1s"),
        ("/usr/bin/yes", "80s", "more than the limit of 64 MiB"),
    ] {
        render_with(script)
            .args(&["--render-timeout", timeout])
            .env("CLOUD_TOKEN", "hunter2")
            .run()
            .failed()
            .says(words)
            .omits("hunter2");
    }
}

#[test]
fn a_chart_that_outgrows_its_memory_is_told_so_and_renders_with_more() {
    let template = config_map("a", json!({"size": "{{ repeat 100000000 `x` | sha1sum }}"}));
    let render = |path: &str, limit: &str| {
        let repot = Repot::new(&["render", path, "--render-memory", limit]).equipped();
        let repot = repot.file("kustomization.yaml", "helmCharts: [{name: db}]");
        let files = chart("1.0.0", "", &template.to_string()).into_iter();
        files
            .fold(repot, |repot, (name, text)| {
                repot.file(&format!("charts/db/{name}"), text)
            })
            .run()
    };
    for (path, program) in [("charts/db", "helm"), (".", "kustomize")] {
        render(path, "80MiB")
            .failed()
            .says(&format!("{program} needs more memory than the limit of 80"))
            .says("raise --render-memory");
    }
    render("charts/db", "400MiB").succeeded();
}

#[test]
fn a_download_may_take_twice_the_memory_and_has_a_remedy_of_its_own() {
    Repot::new(&["render", ".", "--render-memory", "8MiB"])
        .args(&["--helm-repo", "http://127.0.0.1:1", "--helm-chart", "db"])
        .args(&["--helm-version", "1.0.0"])
        .with_helm("[ $1 = version ] || /usr/bin/tail /dev/zero")
        .run()
        .failed()
        .says("needs more memory than the limit of 16")
        .says("from an OCI registry");
}

#[test]
fn a_slow_render_of_a_single_sync_is_announced_once() {
    let (tenant, folder) = (Tenant::new("slow-once"), tempfile::tempdir().unwrap());
    let (repository, gate) = (&tenant.repository, folder.path().join("gate"));
    repository.push("Add", &borrowed(&chart("1.0.0", "", "")));
    let script = format!(
        "until [ -e {} ]; do /bin/sleep 0.1; done; echo '{}'",
        gate.display(),
        config_map("a", json!({}))
    );
    let mut sync = tenant
        .site
        .repot(&["sync", "--once", "--name", "app"])
        .args(&["--repo", &repository.work_tree().to_string_lossy()])
        .with_helm(&script)
        .spawn();
    sync.wait_until_it_says(": checking");
    fs::write(gate, "").unwrap();
    let output = sync.finish().succeeded().to_string();
    assert_eq!(output.matches(": checking").count(), 1, "{output}");
}

#[test]
fn a_helm_that_is_too_old_is_named() {
    let helm = |version: &str| {
        let object = config_map("a", json!({}));
        render_with(&format!(
            "if [ $1 = version ]; then echo {version}; else echo '{object}'; fi"
        ))
        .run()
    };
    for version in ["v3.14+unreleased+g820aa0c", "v3.16.4+g7877b45"] {
        helm(version)
            .failed()
            .says("needs Helm 3.17 or newer")
            .says(version);
    }
    for version in ["v3.17.0+g301108e", "v4.0.0-rc.1", "unknown"] {
        helm(version).succeeded();
    }
}

/// The real Helm, but for a chart with the file `loops`. For that it starts a child that never ends, as
/// Kustomize would its Helm, and writes down the child's id.
fn looping_helm(record: &Path) -> String {
    format!(
        "for last; do :; done\n\
         if [ -e \"$last/loops\" ]; then /bin/sleep 600 & echo $! >{}; wait; fi\n\
         exec {} \"$@\"",
        record.display(),
        lab::helm_program().unwrap().display()
    )
}

fn begun(record: &Path) -> String {
    let id = wait_for("the render to begin", || {
        fs::read_to_string(record)
            .ok()
            .filter(|id| id.ends_with('\n'))
    });
    fs::remove_file(record).unwrap();
    id.trim().to_owned()
}

#[track_caller]
fn wait_until_ended(id: &str) {
    wait_for("the renderer to end", || {
        let state = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        (!state.contains("(sleep) S")).then_some(())
    });
}

#[test]
fn a_chart_that_loops_is_pending_until_a_newer_commit_or_a_new_spec_ends_it() {
    let (tenant, folder) = (Tenant::new("loops"), tempfile::tempdir().unwrap());
    let record = folder.path().join("id");
    let template = config_map("a", json!({"k": "{{ .Values.k }}"})).to_string();
    let repository = &tenant.repository;
    repository.push("Add", &borrowed(&chart("1.0.0", "k: a", &template)));
    tenant.declare("app", &json!({}));
    let _controller = tenant
        .controller()
        .with_helm(&looping_helm(&record))
        .spawn();
    tenant.wait_until_ready("app");

    let looping = repository.push("Loop", &[("loops", "")]);
    let first = begun(&record);
    tenant.wait_for_reason("app", "Progressing", &looping[..8]);
    tenant.wait_until(&looping, "pending");
    tenant.declare("app", &json!({"prune": true}));
    wait_until_ended(&first);

    let second = begun(&record);
    fs::remove_file(repository.work_tree().join("loops")).unwrap();
    let mended = repository.push("Mend", &[("values.yaml", "k: b")]);
    tenant.wait_until(&mended, "success");
    wait_until_ended(&second);
    tenant.wait_until(&looping, "failure");
    tenant.wait_for_value("b");
}

#[test]
fn a_changed_folder_ends_its_render() {
    let (site, folder) = (Site::new("loops-dir"), tempfile::tempdir().unwrap());
    let record = folder.path().join("id");
    let template = config_map("a", json!({"k": "a"})).to_string();
    let files = crate::support::tools::folder(&chart("1.0.0", "", &template));
    fs::write(files.path().join("loops"), "").unwrap();
    let _sync = site
        .repot(&[
            "sync",
            "--name",
            "app",
            "--dir",
            &files.path().to_string_lossy(),
        ])
        .with_helm(&looping_helm(&record))
        .spawn();
    let id = begun(&record);
    fs::remove_file(files.path().join("loops")).unwrap();
    site.wait_until("configmaps", "a", "/data/k", "a");
    wait_until_ended(&id);
}

#[test]
fn a_signal_ends_a_render_with_all_that_it_has_started() {
    let folder = tempfile::tempdir().unwrap();
    let record = folder.path().join("id");
    let repot = render_with(&looping_helm(&record))
        .file("chart/loops", "")
        .spawn();
    let id = begun(&record);
    repot.terminate();
    repot.finish().failed().says("interrupted");
    wait_until_ended(&id);
}
