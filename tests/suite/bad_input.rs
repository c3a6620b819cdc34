//! Bad input gives exit status 1 with its file and line, and changes nothing.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{Repot, Site};

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";

#[test]
fn each_fault_is_named_at_its_line_and_nothing_is_applied() {
    let site = Site::new("bad");
    let deployment = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec:\n  selector: {matchLabels: {a: b}}\n  template:\n    metadata:\n      labels:\n        a: b\n";
    let container =
        format!("{deployment}    spec:\n      containers:\n      - name: a\n        image: a\n");
    #[rustfmt::skip]
    let cases = [
        (format!("{HEAD}data:\n  a: b: c\n"), 6, "syntax error"),
        (format!("{HEAD}data:\n\ta: b\n"), 6, "syntax error"),
        (HEAD.replacen(' ', "\u{a0}", 1), 2, "no-break space on line 1"),
        (format!("{HEAD}<<<<<<< HEAD\ndata: {{}}\n=======\n>>>>>>> theirs\n"), 5, "merge conflict marker"),
        ("# a\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  generateName: a\n".to_owned(), 4, "the ConfigMap has no metadata.name"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: 12\n".to_owned(), 4, "metadata.name is a number"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: ../secrets/a\n".to_owned(), 4, "is not valid"),
        ("kind: ConfigMap\nmetadata: {name: a}\n".to_owned(), 1, "has no apiVersion"),
        (format!("{HEAD}---\ndata: {{a: b}}\n"), 6, "has no apiVersion"),
        (format!("{HEAD}  labels:\n    a: b\n    app.io/version: 1.0\n"), 7, "metadata.labels[app.io/version] is a number, not a string"),
        (format!("{HEAD}  annotations:\n    a: yes\n"), 6, "metadata.annotations[a] is a boolean"),
        (format!("{deployment}        c: 1\n"), 10, "spec.template.metadata.labels[c] is a number"),
        (format!("{HEAD}data:\n  a: b\n  a: c\n"), 7, "duplicate key \"a\": it is also on line 6"),
        (format!("{HEAD}data:\n  $serde_json::private::RawValue: b\n"), 6, "is reserved"),
        (format!("{HEAD}---\n{HEAD}"), 6, "duplicate object: it is also at bad.yaml:1"),
        (format!("{HEAD}---\n{HEAD}  namespace: {}\n", site.ns.name()), 6, "duplicate object: it is also at bad.yaml:1"),
        (HEAD.replace("ConfigMap", "ConfigMop"), 2, "did you mean ConfigMap?"),
        (HEAD.replace("v1", "example.com/v9"), 2, "unknown kind"),
        (format!("{HEAD}  annotations:\n    repot.dev/stratgy: orphan\n"), 6, "did you mean repot.dev/strategy?"),
        (format!("{HEAD}  annotations:\n    repot.dev/strategy: orpan\n"), 6, "did you mean orphan?"),
        (format!("{HEAD}  labels:\n    repot.dev/strategy: orphan\n"), 6, "has no effect in metadata.labels"),
        (format!("{HEAD}  lables: {{a: b}}\n"), 5, "unknown field metadata.lables"),
        (format!("{HEAD}data:\n  port: 80\n"), 6, "data.port: expected string"),
        (format!("{container}        imagePolicy: Always\n"), 14, "unknown field spec.template.spec.containers[0].imagePolicy"),
        (format!("{container}        resources:\n          limits: {{memory: 1GB}}\n"), 15, "limits.memory: \"1GB\" is not a quantity"),
        (format!("{container}        imagePullPolicy: Often\n"), 14, "Unsupported value: \"Often\""),
    ];
    for (text, line, words) in cases {
        let good = HEAD.replace("name: a", "name: good");
        site.refuse_run(site.applying_text(&good).file("bad.yaml", &text))
            .says(&format!("error: bad.yaml:{line}: "))
            .says(words);
    }
    assert_eq!(site.writes(), []);
}

#[test]
fn all_faults_are_named_at_once() {
    let repot = Repot::new(&["render", "."])
        .file("a.yaml", "a: [")
        .file("b.yaml", format!("{HEAD}  labels: {{a: 1, b: 2}}\n"));
    repot
        .run()
        .failed()
        .says("a.yaml:")
        .says("labels[a]")
        .says("labels[b]");
}

#[test]
fn input_past_a_limit_is_refused() {
    let bomb: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [{0}, {0}, {0}, {0}]\n", format!("*a{}", n - 1)))
        .collect::<Vec<_>>()
        .concat();
    let nested_aliases = (1..200)
        .map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1))
        .collect::<Vec<_>>()
        .concat();
    for (text, words) in [
        (
            format!("{HEAD}# {}", "x".repeat(16 << 20)),
            "larger than the limit of 16 MiB",
        ),
        (
            format!("{HEAD}a: {}", "[".repeat(100_000)),
            "limit of 100 levels",
        ),
        (
            format!("{HEAD}a:\n{}b", "- ".repeat(150)),
            "limit of 100 levels",
        ),
        (
            format!("{{\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000)),
            "limit of 100 levels",
        ),
        (
            format!("a0: &a0 x\n{nested_aliases}"),
            "limit of 100 levels",
        ),
        (format!("a0: &a0 x\n{bomb}"), "limit of 100000 values"),
        (
            format!(
                "a: &a {}\nb: [{}]",
                "x".repeat(100_000),
                "*a, ".repeat(1000)
            ),
            "or 8 MiB",
        ),
        ("a: &a [*a]".to_owned(), "a value that contains it"),
        ("a: !hunter2\nb: c".to_owned(), "is read as a tag"),
    ] {
        Repot::new(&["render", "a.yaml"])
            .file("a.yaml", text)
            .run()
            .failed()
            .says("error: a.yaml")
            .says(words);
    }
}

#[test]
fn no_error_repeats_a_secret() {
    let site = Site::new("secret");
    let head = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";
    let immutable = format!("{head}immutable: true\nstringData: {{a: hunter2}}\n");
    site.applying_text(&immutable).run().succeeded();
    for text in [
        format!("{head}stringData:\n  a: hunter2: [\n"),
        format!("{head}stringData: {{a: 2222}}\n"),
        format!("{head}stringData: {{a: [hunter2]}}\n"),
        format!("{head}stringData: hunter2\n"),
        format!("{head}data: {{a: hunter2!}}\n"),
        format!("{head}stringData: {{a: hunter2, 'a b': hunter2}}\n"),
        format!("{head}stringData: {{a: hunter2}}\nimmutable: hunter2\n"),
        immutable.replace("hunter2", "hunter22"),
    ] {
        site.refuse_run(site.applying_text(&text).args(&["--verbose"]))
            .omits("hunter2")
            .omits("aHVudGVy")
            .omits("2222}")
            .omits(":2222");
    }
}

#[test]
fn a_secret_that_an_admission_policy_quotes_is_masked() {
    let site = Site::new("quoted");
    site.forbid(
        "CREATE",
        "secrets",
        "'not ' + string(object.data.a)",
        &["create", "secret", "generic", "probe", "--from-literal=a=b"],
    );
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {a: hunter2}\n";
    site.refuse_run(site.applying_text(secret))
        .says("not ***")
        .omits("hunter2")
        .omits("aHVudGVy");
}

#[test]
fn users_text_cannot_act_on_a_terminal() {
    let text = HEAD.replace("name: a", "name: \"a\\e[2J\\nok\"\n  labels: {a: 1}");
    Repot::new(&["render", "-"])
        .stdin(&text)
        .run()
        .failed()
        .omits("\u{1b}")
        .omits("\nok");
}

#[test]
fn an_unreachable_cluster_and_a_wrong_token_each_give_one_line() {
    let lab = lab::Lab::shared();
    let config: serde_json::Value =
        serde_json::from_slice(&std::fs::read(lab.kubeconfig()).unwrap()).unwrap();
    let run = |config: &serde_json::Value| {
        let repot = Repot::new(&["apply", "-", "--name", "app", "--kubeconfig", "config"]);
        let output = repot
            .file("config", config.to_string())
            .stdin(HEAD)
            .run()
            .failed();
        assert_eq!(
            (output.stderr.lines().count(), output.stdout.as_str()),
            (1, "")
        );
        output
    };

    let mut wrong = config.clone();
    wrong["users"][0]["user"] = json!({"token": "hunter2"});
    run(&wrong)
        .says("does not accept the credentials")
        .omits("hunter2");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || drop(listener.accept()));
    let mut unreachable = config;
    unreachable["clusters"][0]["cluster"]["server"] = server.as_str().into();
    run(&unreachable).says(&format!("error: cannot reach the cluster at {server}: "));
}

#[test]
fn a_missing_or_broken_kubeconfig_is_named_and_not_quoted() {
    let apply = || Repot::new(&["apply", "-", "--name", "app"]).stdin(HEAD);
    apply().run().failed().says("cannot read the kubeconfig");
    apply()
        .env("KUBECONFIG", "config")
        .file("config", "users: [hunter2: {")
        .run()
        .failed()
        .says("not valid YAML")
        .omits("hunter2");
}

#[test]
fn wrong_usage_gives_status_2() {
    let sync = ["sync", "--name", "a", "--once", "--repo"];
    for (repot, words) in [
        (Repot::new(&["apply", "."]), "--name"),
        (
            Repot::new(&["apply", ".", "--name", &"a".repeat(53)]),
            "at most 52",
        ),
        (
            Repot::new(&["apply", ".", "--name", "a", "--timeout", "10"]),
            "such as 30s",
        ),
        (
            Repot::new(&["apply", ".", "--name", "a", "--strategy", "recreate"]),
            "block, ignore, orphan",
        ),
        (
            Repot::new(&sync).args(&["https://me:hunter2@git.invalid/a/b.git"]),
            "REPOT_GIT_PASSWORD",
        ),
        (
            Repot::new(&sync).args(&["ftp://git.invalid/a/b.git"]),
            "HTTPS",
        ),
        (
            Repot::new(&sync).args(&[".", "--path", "../up"]),
            "leads out of the repository",
        ),
        (
            Repot::new(&sync).args(&[".", "--commit-status", "gitea"]),
            "REPOT_COMMIT_STATUS_TOKEN",
        ),
    ] {
        repot.run().exited(2).says(words).omits("hunter2");
    }
}

#[test]
fn symlinks_that_multiply_a_folder_are_refused() {
    let repot = Repot::new(&["render", "0"]).file("20/a.txt", "");
    for level in 0..20 {
        let folder = repot.folder().join(level.to_string());
        std::fs::create_dir(&folder).unwrap();
        for name in ["a", "b"] {
            std::os::unix::fs::symlink(
                repot.folder().join((level + 1).to_string()),
                folder.join(name),
            )
            .unwrap();
        }
    }
    repot.run().failed().says("the limit of 100000 entries");
}
