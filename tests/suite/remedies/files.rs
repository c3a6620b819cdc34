//! Faults in files, which need no cluster.

use std::os::unix::fs::symlink;

use crate::support::Repot;

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
const FLOW: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

fn render(text: impl AsRef<[u8]>) -> Repot {
    Repot::new(&["render", "."]).file("a.yaml", text)
}

#[test]
fn a_faulty_document_renders_once_it_is_mended_as_told() {
    let with = |rest: &str| format!("{HEAD}{rest}\n");
    let marked = |annotation: &str| with(&format!("  annotations: {{{annotation}}}"));
    let secret = |rest: &str| with(rest).replace("ConfigMap", "Secret");
    let other = HEAD.replace("name: a", "name: b");
    let spaced = |length| with(&format!("  namespace: {}", "a".repeat(length)));
    #[rustfmt::skip]
    let cases = [
        (marked("repot.dev/wave: first"), r#"such as "-1" or "2""#, vec![marked(r#"repot.dev/wave: "-1""#)]),
        (marked("repot.dev/stratgy: orphan"), "did you mean repot.dev/strategy?", vec![marked("repot.dev/strategy: orphan")]),
        (marked("repot.dev/xyz: all"), "use one of repot.dev/strategy, repot.dev/restart", vec![marked("repot.dev/restart: all")]),
        (marked("repot.dev/volumes: expnd"), "did you mean expand?", vec![marked("repot.dev/volumes: expand")]),
        (marked("repot.dev/prune: xyz"), "use one of disabled, enabled", vec![marked("repot.dev/prune: disabled")]),
        (with("  labels: {repot.dev/prune: enabled}"), "move it to the object's own metadata.annotations", vec![marked("repot.dev/prune: enabled")]),
        (format!("{HEAD}---\n{HEAD}"), "keep one of the two", vec![with("")]),
        (format!("{HEAD}{other}"), "keep one of the two, or put --- between", vec![with(""), format!("{HEAD}---\n{other}")]),
        (format!("- {FLOW}"), "separate objects with ---, or put them in a kind: List", vec![format!("---\n{FLOW}"), format!("kind: List\nitems:\n- {FLOW}")]),
        (HEAD.replace("name: a", "name: 12"), "put it in quotes", vec![HEAD.replace("name: a", "name: '12'")]),
        (HEAD.replace("apiVersion: v1\n", ""), "every object needs apiVersion, kind", vec![with("")]),
        (HEAD.replace("v1", "/v1"), "write GROUP/VERSION, or v1", vec![with(""), HEAD.replace("v1", "example.com/v1")]),
        (HEAD.replace("name: a", "name: a/b%c"), "leave out / and %", vec![HEAD.replace("name: a", "name: abc")]),
        (with("  namespace: My_Shop"), "lower-case letters, digits and inner hyphens", vec![with("  namespace: my-shop")]),
        (spaced(64), "use at most 63", vec![spaced(63)]),
        (secret("data: {a: b!}"), "encode it, or move it to stringData", vec![secret("data: {a: YiE=}"), secret("stringData: {a: b!}")]),
        (with("  labels: {a: 1.0}"), "put it in quotes", vec![with("  labels: {a: '1.0'}")]),
        (with("  labels: a=b"), "write one key: value on each line", vec![with("  labels:\n    a: b")]),
        (with("<<<<<<< HEAD\ndata: {}\n=======\n>>>>>>> theirs"), "resolve the conflict", vec![with("data: {}")]),
        (HEAD.replacen(' ', "\u{a0}", 1), "replace the no-break space on line 1", vec![with("")]),
        (with("data:\n  a: !b\n  c: d"), "put it in quotes", vec![with("data:\n  a: '!b'\n  c: d")]),
        (with("data:\n  a: {{ b }}"), "put it in quotes; a template has to be rendered", vec![with("data:\n  a: '{{ b }}'")]),
        (with("data: {a: .inf}"), "put the value in quotes", vec![with("data: {a: '.inf'}")]),
        (String::new(), "give repot at least one manifest", vec![with("")]),
    ];
    for (faulty, remedy, mended) in cases {
        render(faulty).run().failed().says(remedy);
        for text in mended {
            render(text).run().succeeded();
        }
    }
}

#[test]
fn a_file_in_another_encoding_renders_once_it_is_saved_as_utf_8() {
    let text = format!("{HEAD}data: {{a: café}}\n");
    let (latin, ..) = encoding_rs::WINDOWS_1252.encode(&text);
    render(latin).run().failed().says("save it as UTF-8");
    render(&text).run().succeeded().says("café");
}

#[test]
fn a_file_past_the_limit_renders_once_it_is_split() {
    let padding = format!("# {}\n", "x".repeat(8 << 20));
    let [first, second] =
        [HEAD.to_owned(), HEAD.replace("name: a", "name: b")].map(|manifest| manifest + &padding);
    let whole = render(format!("{first}---\n{second}"));
    whole.run().failed().says("split it into several files");
    render(first).file("b.yaml", second).run().succeeded();
}

#[test]
fn a_folder_past_the_limit_renders_once_it_is_split() {
    let render = |links: u32| {
        let repot = (0..500).fold(render(HEAD), |repot, number| {
            repot.file(&format!(".many/{number}.txt"), "")
        });
        for number in 0..links {
            symlink(".many", repot.folder().join(number.to_string())).unwrap();
        }
        repot.run()
    };
    render(200).failed().says("split it between several syncs");
    render(100).succeeded();
}
