//! `repot render`, measured against the real kubectl.

use std::{fs, os::unix::fs::symlink, process::Command};

use serde_json::{Value, json};

use crate::support::Repot;

const HEAD: &str = "apiVersion: example.com/v1\nkind: Pot\nmetadata:\n  name: a\n";

fn named(name: &str) -> String {
    HEAD.replace("name: a", &format!("name: {name}"))
}

fn items(repot: Repot) -> Vec<Value> {
    let list: Value =
        serde_json::from_str(&repot.args(&["-o", "json"]).run().succeeded().stdout).unwrap();
    assert_eq!(list["kind"], "List");
    list["items"].as_array().unwrap().clone()
}

fn by_repot(text: impl AsRef<[u8]>) -> Vec<Value> {
    items(Repot::new(&["render", "file"]).file("file", text))
}

fn by_kubectl(text: impl AsRef<[u8]>) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file.yaml"), text).unwrap();
    let mut kubectl = Command::new(lab::kubectl_program().unwrap());
    kubectl
        .env_clear()
        .env("HOME", folder.path())
        .current_dir(folder.path());
    let output = kubectl
        .args([
            "label",
            "--local",
            "-f",
            "file.yaml",
            "-o",
            "json",
            "absent-",
        ])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let json = &output.stdout[..];
    let printed = serde_json::Deserializer::from_slice(json)
        .into_iter::<Value>()
        .map(Result::unwrap);
    let mut objects: Vec<_> = printed.collect();
    for object in &mut objects {
        assert_eq!(
            object["metadata"].as_object_mut().unwrap().remove("labels"),
            Some(json!({}))
        );
    }
    objects
}

const SCALARS: &[&str] = &[
    "yes",
    "No",
    "on",
    "OFF",
    "y",
    "n",
    "Y",
    "yEs",
    "true",
    "True",
    "tRUE",
    "~",
    "null",
    "Null",
    "",
    "0644",
    "0o644",
    "0x1F",
    "-0x1F",
    "0b101",
    "-017",
    "08",
    "0",
    "-0",
    "+1",
    "00",
    "1_000",
    "_1",
    "1e3",
    "1E3",
    "1e-3",
    "1.0",
    "1.5",
    "1.",
    ".5",
    "-.5",
    "+.5",
    ".",
    "-1e+3",
    "1.2.3",
    "1e",
    "0x",
    "0x+1",
    "-inf",
    "+nan",
    "1:30",
    "12:30:45",
    "2001-12-14",
    "2001-12-14T21:59:43Z",
    "9223372036854775807",
    "-9223372036854775808",
    "1e400",
    "500m",
    "1Gi",
    "=",
    "a#b",
    "a #b",
    "'yes'",
    "\"0644\"",
    "'it''s'",
    r#""\t\u00e9\x41\N\0""#,
    "!!str 12",
    "!!str",
    "!!int '12'",
    "!!float 1",
    "!!bool 'yes'",
    "!!binary aGk=",
    "!custom 12",
    "! 12",
    "http://a/b?c=d",
    "é😀",
    "[kubectl, -f, -]",
    "[-, -,-]",
    "{a: -}",
    "'[a, -]'",
    "[a, b, ]",
    "{a, b: }",
    "[a: b]",
    "{\"a\":1}",
    "{1: a, on: b, 0x10: c, 1.5: d}",
    "[]",
    "{}",
    "a\n    b\n\n    c",
    "|\n    a\n     b\n",
    "|-\n    a\n",
    "|+\n    a\n\n",
    ">\n    a\n    b\n\n    c\n",
    "|2\n      a\n",
    "\"a \\\n    b\"",
    "[a,\n  b\n  ]",
    "' a '",
    "\"a\\n\\n\"",
    "\" a\\nb\"",
    "\"a\\r\\nb\"",
    "'- a'",
    "'a: b'",
    "'<<'",
    "{'<<': {a: b}}",
];

fn scalars() -> String {
    let lines = SCALARS
        .iter()
        .enumerate()
        .map(|(n, scalar)| format!("  k{n}: {scalar}\n"));
    format!("{HEAD}spec:\n{}", lines.collect::<Vec<_>>().concat())
}

#[track_caller]
fn assert_same_scalars(ours: &[Value], theirs: &[Value]) {
    let differing = SCALARS.iter().enumerate().map(|(n, scalar)| {
        (
            scalar,
            &ours[0]["spec"][format!("k{n}")],
            &theirs[0]["spec"][format!("k{n}")],
        )
    });
    assert_eq!(
        differing
            .filter(|(_, ours, theirs)| ours != theirs)
            .collect::<Vec<_>>(),
        []
    );
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    assert_same_scalars(&by_repot(scalars()), &by_kubectl(scalars()));
}

#[test]
fn kubectl_reads_the_yaml_output_as_it_reads_the_input() {
    let quoted = SCALARS
        .iter()
        .enumerate()
        .map(|(n, it)| (format!("k{n}"), json!({*it: it})));
    let strings = json!({"apiVersion": "v1", "kind": "Pot", "metadata": {"name": "a"}, "spec": quoted.collect::<Value>()});
    for text in [scalars(), strings.to_string()] {
        let output = Repot::new(&["render", "-"])
            .stdin(&text)
            .run()
            .succeeded()
            .stdout;
        assert_same_scalars(&by_kubectl(output), &by_kubectl(text));
    }
}

/// Older versions of kubectl refuse this.
#[test]
fn json_objects_may_be_yaml_documents() {
    let objects = ["a", "b"]
        .map(|name| json!({"apiVersion": "v1", "kind": "Pot", "metadata": {"name": name}}));
    assert_eq!(
        by_repot(format!("{}\n---\n{}", objects[0], objects[1])),
        objects
    );
}

#[test]
fn files_mean_what_they_mean_to_kubectl() {
    let (a, b) = (named("a"), named("b"));
    let json = |name: &str| json!({"apiVersion": "v1", "kind": "Pot", "metadata": {"name": name}, "spec": {"a": 1e3, "b": "é"}});
    let utf16 = format!("\u{feff}{a}spec: é\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    let texts = [
        format!("--- # comment\n{a}---\n---\n# nothing\n---\n{b}---\n"),
        format!("{a}...\n---\n{b}"),
        format!("{a}spec: |\n  a\n  b\n---\n{b}").replace('\n', "\r\n"),
        format!("\u{feff}{a}"),
        format!("{a}spec: |\n  no line break"),
        format!("{a}spec:\t# tabs\n  a:\tb\t\n  c: d\u{a0}\n"),
        format!(
            "{a}spec:\n  a: &x {{p: 1, q: 1}}\n  b: &y {{q: 2, r: 2}}\n  c: {{<<: *x, q: 3}}\n  d: {{q: 3, <<: *x}}\n  e: {{<<: [*x, *y]}}\n  f: *y\n  g: &z k\n  *z : 1\n"
        ),
        format!(
            "apiVersion: v1\nkind: List\nitems:\n- {}\n- {}\n",
            json("a"),
            json("b")
        ),
        "apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a}\n".to_owned(),
        format!("{}{}\n{:#}", json("a"), json("b"), json("c")),
        format!("{:#}", json("a"))
            .replace("  ", "\t")
            .replace('é', r"\ud83d\ude00\/"),
        "{apiVersion: v1, kind: Pot, metadata: {name: a}}".to_owned(),
    ];
    for text in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            by_repot(&text),
            by_kubectl(&text),
            "{}",
            String::from_utf8_lossy(&text)
        );
    }
}

#[test]
fn a_folder_is_read_whole_but_for_hidden_entries_and_what_is_no_manifest() {
    let folder = || {
        let repot = Repot::new(&["render", "."])
            .file("b/deep/b.yml", named("b"))
            .file("a.yaml", named("a"))
            .file(
                "c.JSON",
                json!({"apiVersion": "v1", "kind": "Pot", "metadata": {"name": "c"}}).to_string(),
            )
            .file("..data/linked.yaml", named("d"))
            .file(".github/workflow.yaml", "on: [")
            .file(".hidden.yaml", named("hidden"))
            .file("README.md", "a: [")
            .file("empty.yaml", "# nothing\n")
            .file("values.yaml", "replicas: 3\n")
            .file("list.json", "[1]");
        symlink("..data/linked.yaml", repot.folder().join("d.yaml")).unwrap();
        symlink("absent", repot.folder().join(".#a.yaml")).unwrap();
        repot
    };
    assert_eq!(
        items(folder())
            .iter()
            .map(|it| &it["metadata"]["name"])
            .collect::<Vec<_>>(),
        ["a", "b", "c", "d"]
    );
    let notices = folder().run().stderr;
    assert_eq!(
        notices,
        "warning: list.json: skipped: it has neither apiVersion nor kind\nwarning: values.yaml: skipped: it has neither apiVersion nor kind\n"
    );
}

#[test]
fn what_cannot_be_rendered_is_named() {
    let render = |path: &str| Repot::new(&["render", path]);
    render("absent")
        .run()
        .failed()
        .says("absent: cannot read it");
    render(".").run().failed().says("holds no objects");
    render("values.yaml")
        .file("values.yaml", "replicas: 3")
        .run()
        .failed()
        .says("values.yaml:1: the object has no apiVersion");
    render(".")
        .file("a.yaml", HEAD)
        .file("kustomization.yaml", "resources: [a.yaml]")
        .run()
        .failed()
        .says("kustomization.yaml: it needs the program kustomize");
    render(".")
        .file("a.yaml", [HEAD.as_bytes(), b"spec: caf\xe9\n"].concat())
        .run()
        .failed()
        .says("a.yaml:5: it is not valid UTF-8");
    render("-")
        .stdin(&format!("{HEAD}spec: {{{{ .Values.a }}}}"))
        .run()
        .failed()
        .says("<stdin>:5: a key is not text");
}

#[test]
fn a_number_keeps_its_last_digit() {
    Repot::new(&["render", "-"])
        .stdin(&format!("{HEAD}spec: {{share: 0.09090909090909091}}"))
        .run()
        .says("share: 0.09090909090909091");
}
