//! Secret values are bytes, and no output shows them in any form.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::{
    Output, Repot, Site, documents,
    objects::config_map,
    tools::{self, Files, chart, encrypt},
};

/// Kustomize breaks its base64 into two lines.
const LONG: &str = "a-value-that-is-long-enough-for-kustomize-to-break-its-base64-in-two";

fn secret(name: &str, data: Value) -> Value {
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
    secret["stringData"] = data;
    secret
}

fn generator() -> [(&'static str, &'static str); 2] {
    let kustomization =
        "secretGenerator: [{name: db, files: [key], options: {disableNameSuffixHash: true}}]";
    [("kustomization.yaml", kustomization), ("key", LONG)]
}

#[test]
fn a_generated_secret_with_the_same_bytes_is_adopted() {
    let site = Site::new("bytes-adopt");
    let mut live = secret("db", Value::Null);
    live["data"] = json!({"key": STANDARD.encode(LONG)});
    site.apply_with_kubectl(
        &[&live],
        &["--server-side", "--field-manager=kustomize-controller"],
    );
    let adopt = site.applying_files(&generator()).args(&["--adopt"]);
    adopt.run().succeeded();
}

#[test]
fn a_generated_secret_is_in_no_refusal_of_the_server() {
    let site = Site::new("bytes-refusal");
    let message = "has(object.data) ? 'no ' + string(object.data.key) : 'no'";
    site.forbid(
        "CREATE",
        "secrets",
        message,
        &["create", "secret", "generic", "probe"],
    );
    site.applying_files(&generator())
        .run()
        .failed()
        .says("no ***")
        .omits(&STANDARD.encode(LONG)[..20]);
}

#[test]
fn a_secret_is_in_no_error_of_kustomize() {
    let in_two = |namespace: &str| {
        let mut object = secret("db", json!({"key": LONG}));
        object["metadata"]["namespace"] = namespace.into();
        object
    };
    let outputs = [
        "namespace: c\nsecretGenerator: [{name: db, namespace: a, files: [key]}, {name: db, namespace: b, files: [key]}]".to_owned(),
        "namespace: c\nresources: [two.yaml]".to_owned(),
        format!("secretGenerator: [{{name: db, literals: [a={LONG}, b]}}]"),
    ]
    .map(|kustomization| {
        Repot::new(&["render", "."])
            .equipped()
            .files(&generator())
            .file("two.yaml", documents(&[&in_two("a"), &in_two("b")]))
            .file("kustomization.yaml", kustomization)
            .run()
            .failed()
            .says("kustomize failed")
    });
    let leaks =
        |output: &Output| output.has(&LONG[..20]) || output.has(&STANDARD.encode(LONG)[..20]);
    assert_eq!(outputs.each_ref().map(leaks), [false; 3]);
}

fn planning(site: &Site, files: &Files, format: &str) -> Output {
    let repot = site.repot(&["plan", ".", "--name", "app", "-o", format]);
    repot.equipped().files(files).run()
}

const LOOKUP: &str =
    "{{ $s := (lookup `v1` `Secret` .Release.Namespace `db`).data }}{{ $p := b64dec $s.password }}";

#[test]
fn what_a_chart_makes_of_a_live_secret_is_in_no_plan() {
    let site = Site::new("lookup-plan");
    let set = |password: &str| {
        let data = json!({"password": password, "pin": "739"});
        site.apply_with_kubectl(&[&secret("db", data)], &["--server-side"]);
    };
    let copies = config_map(
        "a",
        json!({
            "raw": "{{ $s.password }}", "url": "db://me:{{ $p }}@host", "upper": "{{ upper $p }}",
            "basic": "{{ print `me:` $p | b64enc }}", "pin": "{{ b64dec $s.pin }}", "key-{{ $p }}": "a",
            "listed": "{{ range (lookup `v1` `Secret` .Release.Namespace ``).items }}{{ if eq .metadata.name `db` }}{{ b64dec .data.password | trunc 6 }}{{ end }}{{ end }}",
            "open": "{{ .Values.open }}",
        }),
    );
    let files = |open: &str| {
        chart(
            "1.0.0",
            &format!("open: {open}"),
            &format!("{LOOKUP}\n{copies}"),
        )
    };
    let is_clean = |mut output: Output| {
        for password in ["hunter2-first", "hunter2-second"] {
            let forms =
                [password.to_owned(), format!("me:{password}")].map(|text| STANDARD.encode(text));
            output = forms.iter().fold(output, |output, form| output.omits(form));
        }
        output
            .succeeded()
            .omits("hunter")
            .omits("HUNTER")
            .omits("\"739")
    };
    set("hunter2-first");
    is_clean(planning(&site, &files("one"), "markdown"))
        .says("open: one")
        .says("pin: \"***");
    is_clean(site.applying_files(&files("one")).run());
    assert_eq!(
        site.get("configmaps", "a")["data"]["upper"],
        "HUNTER2-FIRST"
    );

    set("hunter2-second");
    is_clean(planning(&site, &files("two"), "json")).says("open: two");
    let plain = config_map("a", json!({"url": "none"})).to_string();
    is_clean(planning(&site, &chart("1.0.0", "", &plain), "text")).says("url: none");
}

#[test]
fn what_a_chart_has_from_a_live_secret_is_in_no_error_or_warning() {
    let site = Site::new("lookup-errors");
    site.create(&secret(
        "db",
        json!({"password": "{\"token\": \"hunter2!token\"}"}),
    ));
    let token = "(fromJson $p).token";
    let mut invalid = config_map("a", json!({}));
    invalid["metadata"]["labels"] = json!({"a": format!("{{{{ required `` {token} }}}}")});
    // The server warns of paths that overlap, and quotes them.
    let mut warned = crate::support::objects::deployment("web");
    let name = format!("{{{{ {token} | replace `!` `-` }}}}");
    warned["spec"]["template"]["spec"]["volumes"] = json!([{"name": "a", "projected": {"sources": [
        {"configMap": {"name": "a", "items": [{"key": "a", "path": name}]}},
        {"downwardAPI": {"items": [{"path": format!("{name}/a"), "fieldRef": {"fieldPath": "metadata.name"}}]}},
    ]}}]);
    let outputs = [
        format!("{{{{ fail {token} }}}}"),
        invalid.to_string(),
        warned.to_string(),
    ]
    .map(|template| {
        planning(
            &site,
            &chart("1.0.0", "", &format!("{LOOKUP}\n{template}")),
            "text",
        )
    });
    let shown = outputs
        .each_ref()
        .map(|output| (output.has("hunter2"), output.has("***")));
    assert_eq!(
        shown,
        [(false, true); 3],
        "{}{}{}",
        outputs[0],
        outputs[1],
        outputs[2]
    );
}

#[test]
fn a_part_of_a_secret_that_a_parser_quotes_or_a_key_that_is_made_of_it_is_masked() {
    let site = Site::new("lookup-parts");
    site.create(&secret("db", json!({"password": "*hunter2"})));
    let config = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name:";
    for rest in [
        "a\ndata:\n  a: {{ $p }}",
        "a\ndata:\n  {{ upper (substr 1 8 $p) }}: x",
        "a-{{ sha256sum $p | trunc 8 }}\ndata:\n  a: {{ upper $p | quote }}",
    ] {
        let chart = chart("1.0.0", "", &format!("{LOOKUP}\n{config} {rest}"));
        let output = planning(&site, &chart, "text");
        output.says("***").omits("hunter2").omits("HUNTER2");
    }
}

#[test]
fn a_random_password_beside_its_secret_is_in_no_plan() {
    let site = Site::new("random-plan");
    let objects = [
        secret("db", json!({"password": "{{ $p }}"})),
        config_map("a", json!({"url": "db://me:{{ $p }}@{{ .Values.host }}"})),
    ];
    let template = format!(
        "{{{{ $p := randAlphaNum 16 }}}}\n{}",
        documents(&objects.each_ref())
    );
    let files = |host: &str| chart("1.0.0", &format!("host: {host}"), &template);
    site.applying_files(&files("one")).run().succeeded();
    planning(&site, &files("two"), "text")
        .succeeded()
        .says("url:")
        .omits("db://me:");
}

#[test]
fn random_fields_and_times_beside_a_live_secret_are_no_secrets() {
    let site = Site::new("random-open");
    let fields = json!({
        "rollme": "{{ randAlphaNum 5 }}", "at": "{{ now | unixEpoch }}", "image": "{{ .Values.image }}",
    });
    let template = documents(&[
        &secret("db", json!({"password": "hunter2"})),
        &config_map("a", fields),
    ]);
    let files = |image: &str| chart("1.0.0", &format!("image: {image}"), &template);
    site.applying_files(&files("one")).run().succeeded();
    planning(&site, &files("two"), "text")
        .succeeded()
        .says("image: one")
        .says("image: two")
        .omits("***");
}

/// What a `configMapGenerator` makes of these files.
fn generate(files: &[(String, String)], keys: &str) -> Output {
    let names: Vec<_> = files.iter().map(|(name, _)| name).collect();
    let kustomization = json!({"configMapGenerator": [{"name": "a", "files": names}]});
    let repot = Repot::new(&["render", ".", "-o", "json"]).equipped();
    (files.iter())
        .fold(repot, |repot, (name, text)| repot.file(name, text))
        .file("kustomization.yaml", kustomization.to_string())
        .env("REPOT_AGE_KEY", keys)
        .run()
}

const FORMATS: [(&str, &str); 5] = [
    ("ini", "[db]\npassword = hunter2\n"),
    ("env", "PASSWORD=hunter2\n"),
    ("json", "{\n\t\"password\": \"hunter2\"\n}\n"),
    ("yaml", "password: hunter2\n"),
    ("bin", "hunter2"),
];

#[test]
fn every_format_of_sops_is_decrypted_under_any_name_and_with_key_groups() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let keys = [(); 3].map(|()| lab::age_key().unwrap());
    let groups = keys
        .each_ref()
        .map(|(_, recipient)| json!({"age": [recipient]}));
    let rules =
        json!({"creation_rules": [{"shamir_threshold": 2, "key_groups": groups}]}).to_string();
    let files = FORMATS.map(|(ending, plain)| {
        let name = format!("a.{ending}");
        let folder = tools::folder(&[(".sops.yaml", &*rules), (&name, plain)]);
        let sealed = tools::run("sops", &["encrypt", &name], folder.path(), Path::new(""));
        // In the flat formats, the first group comes to have a Vault and no age key.
        let vault = "list_0__map_hc_vault__list_0__map_";
        let sealed = (sealed.succeeded().stdout)
            .replace("list_0__map_age__list_0__map_", vault)
            .replace(
                &format!("{vault}recipient"),
                &format!("{vault}vault_address"),
            );
        let address = format!("http://{}", listener.local_addr().unwrap());
        (format!("{name}.enc"), sealed.replace(&keys[0].1, &address))
    });
    let output = generate(&files, &[&*keys[1].0, &keys[2].0].concat()).succeeded();
    let data = &serde_json::from_str::<Value>(&output.stdout).unwrap()["items"][0]["data"];
    for (ending, plain) in FORMATS {
        assert_eq!(data[format!("a.{ending}.enc")], plain);
    }
    generate(&files, &keys[1].0)
        .failed()
        .says("a.ini.enc: REPOT_AGE_KEY does not decrypt it")
        .says("key groups");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_sops_file_that_was_changed_or_has_lost_its_block_is_an_error() {
    let (key, recipient) = lab::age_key().unwrap();
    let ini = encrypt(
        "a.ini",
        "[db]\nhost_unencrypted = one\npassword = hunter2\n",
        &recipient,
        &[],
    );
    let cases = [
        (
            ini.replace("= one", "= two"),
            "a.ini: it was changed after it was encrypted",
        ),
        (
            ini.split("[sops]").next().unwrap().to_owned(),
            "still encrypted, at data.a.ini",
        ),
        (
            ini.replace("age__list", "pgp__list"),
            "a.ini: it has no age recipient",
        ),
    ];
    let is_refused = |(text, words): (String, &str)| {
        let output = generate(&[("a.ini".to_owned(), text)], &key);
        output.code == Some(1) && output.has(words)
    };
    assert_eq!(cases.map(is_refused), [true; 3]);
    let manual = "Values look like ENC[AES256_GCM,data:...,iv:...,tag:...,type:str]";
    generate(&[("a.md".to_owned(), manual.to_owned())], &key).succeeded();
}
