//! Git LFS pointers, which stand where their files would.

use serde_json::json;

use super::submodules::{link, neighbour};
use crate::support::{Project, Repot, objects::config_map};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\n\
    oid sha256:4d7a214614ab2935c943f9e0ff69d22eadbb8f32b1258daaa5e2ca24d17e2393\nsize 12345\n";
const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

/// Renders these files and a pointer.
fn render(files: &[(&str, &str)], pointer: &str) -> Repot {
    Repot::new(&["render", "."])
        .equipped()
        .files(files)
        .file(pointer, POINTER)
}

fn chart(value: &str, pointer: &str) -> Repot {
    let template = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  k: {{{{ {value} | quote }}}}\n"
    );
    let files = [
        ("Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}"),
        ("templates/a.yaml", &template),
    ];
    render(&files, pointer)
}

#[test]
fn a_pointer_that_is_read_is_an_error_that_names_it() {
    let plain = |pointer| (pointer, render(&[("a.yaml", MAP)], pointer));
    let overlay = |text, pointer| (pointer, render(&[("kustomization.yaml", text)], pointer));
    let chart = |value, pointer| (pointer, chart(value, pointer));
    let cases = [
        plain("crds/large.json"),
        overlay("resources: [big.yaml]", "big.yaml"),
        overlay(
            "configMapGenerator: [{name: a, files: [logo.png]}]",
            "logo.png",
        ),
        overlay(
            "secretGenerator: [{name: a, files: [k=store.jks]}]",
            "store.jks",
        ),
        chart(r#".Files.Get "files/a.txt""#, "files/a.txt"),
        chart(r#"print "x" (.Files.Get "a.bin") | b64enc"#, "a.bin"),
        chart(r#"(.Files.Glob "files/*").AsSecrets"#, "files/b.bin"),
        chart(r#".Files.Get "c.bin" | sha256sum"#, "c.bin"),
        chart(r#"(.Files.Get "d.json" | fromJson).size"#, "d.json"),
        chart("1", "charts/sub-1.0.0.tgz"),
        chart("1", "values.yaml"),
        chart("1", "crds/all.yaml"),
    ];
    let missed = cases.into_iter().filter_map(|(pointer, repot)| {
        let output = repot.run();
        let is_named = output.has(&format!("{pointer}: it is a Git LFS pointer"));
        (output.code != Some(1) || !is_named).then(|| format!("{pointer}: {output}\n"))
    });
    let missed: String = missed.collect();
    assert!(missed.is_empty(), "{missed}");
}

#[test]
fn a_pointer_that_nothing_reads_is_no_error() {
    let overlay = [
        ("kustomization.yaml", "resources: [a.yaml]"),
        ("a.yaml", MAP),
    ];
    for repot in [
        render(&[("a.yaml", MAP)], "diagram.png"),
        render(&overlay, "unused.yaml"),
        chart("1", "docs/example.json"),
        chart(r#"(.Files.Get "a.json" | fromJson).k"#, "icon.png").file("a.json", r#"{"k": 1}"#),
    ] {
        repot.run().succeeded().omits("LFS");
    }
}

#[test]
fn a_pointer_in_a_remote_base_is_an_error() {
    let project = Project::new("lfs-base");
    let generator = "secretGenerator: [{name: a, files: [store.jks]}]";
    (project.repository).push(
        "Add",
        &[("kustomization.yaml", generator), ("store.jks", POINTER)],
    );
    let base = format!(
        "resources: ['file://{}']",
        project.repository.work_tree().display()
    );
    render(&[("kustomization.yaml", &base)], "unused.png")
        .run()
        .failed()
        .says("its key store.jks is a Git LFS pointer");
}

#[test]
fn a_commit_with_a_pointer_in_a_submodule_is_invalid_until_the_file_is_committed() {
    let project = Project::new("lfs");
    let (module, url) = neighbour(&project, "module");
    let pin = |text: &str| {
        let pinned = module.push("Change", &[("b.json", text), ("logo.png", POINTER)]);
        link(&project.repository, &url, &pinned);
        project.fetching().args(&["--once"]).run()
    };
    project.push_value("1");
    pin(POINTER)
        .failed()
        .says("vendor/b.json: it is a Git LFS pointer");
    pin(&config_map("b", json!({})).to_string()).succeeded();
}
