//! What a chart makes by chance, and what it makes from its values.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::support::{
    Site,
    tools::{self, Files, chart},
};

const LOGINS: &str = r#"
{{- $root := randAscii 24 }}
{{- $found := dig "data" "found" "" (lookup "v1" "Secret" .Release.Namespace "db") | b64dec | default (randAlphaNum 12) }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  note: {{ .Values.note }}
  hash: {{ htpasswd "app" .Values.password }}
  root: {{ $root | quote }}
  root-hash: {{ htpasswd .Values.user $root }}
  found: {{ $found | quote }}
  found-hash: {{ bcrypt $found }}
  url: {{ printf "db://%s:%s@%s/orders" .Values.user $root .Values.host | quote }}
  settings: |
    id = {{ uuidv4 }}
    admin = {{ .Values.password | bcrypt }}
  {{- if eq .Values.host "new" }}
  copy: {{ $root | quote }}
  {{- end }}
"#;

const CERTIFICATES: &str = r#"
{{- $ca := genCA "ca" 365 }}
{{- $server := genSignedCertWithKey "db" nil (list .Values.host) 365 $ca (genPrivateKey "ed25519") }}
{{- $client := genSignedCertWithKey "client" nil nil 365 $ca (genPrivateKey "ecdsa") }}
{{- $apart := genSelfSignedCertWithKey "apart" nil nil (int .Values.days) (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  note: {{ .Values.note | b64enc }}
  password: {{ randAlphaNum 16 | b64enc }}
  ca.crt: {{ $ca.Cert | b64enc }}
  ca.key: {{ $ca.Key | b64enc }}
  server.crt: {{ $server.Cert | b64enc }}
  server.key: {{ $server.Key | b64enc }}
  client.pem: {{ print $client.Cert $client.Key | b64enc }}
  apart.crt: {{ $apart.Cert | b64enc }}
  apart.key: {{ $apart.Key | b64enc }}
"#;

/// Applies a chart, and gives the keys of its Secret that this has changed.
fn changes(site: &Site, files: &[(&str, impl AsRef<[u8]>)]) -> Vec<String> {
    let data = || {
        let secret = site.ns.get("secrets", "db");
        secret.map_or(Value::Null, |mut secret| secret["data"].take())
    };
    let before = data();
    site.applying_files(files).run().succeeded();
    let after = data();
    let keys = after.as_object().unwrap().keys();
    keys.filter(|key| before[key] != after[key])
        .cloned()
        .collect()
}

fn text(site: &Site, key: &str) -> String {
    let encoded = site.get("secrets", "db")["data"][key].take();
    String::from_utf8(STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn a_hash_and_the_text_around_a_random_password_follow_their_values_and_the_password_stays() {
    let site = Site::new("derived");
    let apply = |[note, password, user, host]: [&str; 4]| {
        let values = format!("{{note: {note}, password: {password}, user: {user}, host: {host}}}");
        changes(&site, &chart("1.0.0", &values, LOGINS))
    };
    apply(["a", "one", "root", "old"]);
    let (root, root_hash, settings) = (
        text(&site, "root"),
        text(&site, "root-hash"),
        text(&site, "settings"),
    );

    assert_eq!(apply(["b", "one", "root", "old"]), ["note"]);
    assert_eq!(apply(["b", "two", "root", "old"]), ["hash", "settings"]);
    assert_eq!(
        text(&site, "settings").lines().next(),
        settings.lines().next()
    );

    assert_eq!(
        apply(["b", "two", "boss", "new"]),
        ["copy", "root-hash", "url"]
    );
    assert_eq!(text(&site, "url"), format!("db://boss:{root}@new/orders"));
    assert_eq!(
        text(&site, "root-hash"),
        root_hash.replacen("root", "boss", 1)
    );
    assert_eq!(text(&site, "copy"), root);
}

#[test]
fn a_certificate_follows_its_host_name_together_with_its_key_and_its_authority() {
    let site = Site::new("certificates");
    let apply = |note: &str, host: &str, days: u32| {
        let values = format!("{{note: {note}, host: {host}, days: {days}}}");
        changes(&site, &chart("1.0.0", &values, CERTIFICATES))
    };
    apply("a", "old.example.com", 30);

    assert_eq!(
        apply("b", "old.example.com", 60),
        ["apart.crt", "apart.key", "note"]
    );
    assert_eq!(
        apply("b", "new.example.com", 60),
        ["ca.crt", "ca.key", "client.pem", "server.crt", "server.key"]
    );
    let body: String = text(&site, "server.crt")
        .lines()
        .filter(|line| !line.starts_with('-'))
        .collect();
    assert!(String::from_utf8_lossy(&STANDARD.decode(body).unwrap()).contains("new.example.com"));
}

#[test]
fn a_hash_in_a_packed_subchart_follows_its_password() {
    let site = Site::new("packed");
    let template = "{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {hash: {{ bcrypt .Values.password | b64enc }}}}";
    let folder = tools::folder(&chart("1.0.0", "", template));
    tools::run("helm", &["package", "."], folder.path(), "".as_ref()).succeeded();
    let archive = std::fs::read(folder.path().join("db-1.0.0.tgz")).unwrap();
    let apply = |values: &str| {
        let files = [
            (
                "Chart.yaml",
                &b"{apiVersion: v2, name: shop, version: 1.0.0}"[..],
            ),
            ("values.yaml", values.as_bytes()),
            ("charts/db-1.0.0.tgz", &archive),
        ];
        changes(&site, &files)
    };
    apply("db: {password: one}");

    assert_eq!(apply("db: {password: one, unused: 1}"), [""; 0]);
    assert_eq!(apply("db: {password: two}"), ["hash"]);
}

#[test]
fn a_change_that_would_lose_a_random_password_is_blocked() {
    let site = Site::new("lost");
    let files = |fields: &str| -> Files {
        let head =
            "{{- $p := randAlphaNum 12 }}\napiVersion: v1\nkind: Secret\nmetadata: {name: db}";
        chart("1.0.0", "", &format!("{head}\nstringData: {{{fields}}}"))
    };
    changes(&site, &files(r#"users: "a={{ $p }}""#));

    for (fields, field) in [
        (r#"users: "b={{ uuidv4 }} c={{ randAlpha 9 }}""#, "users"),
        (r#"users: "a={{ $p }}", hash: "{{ bcrypt $p }}""#, "hash"),
    ] {
        site.refuse_run(site.applying_files(&files(fields)))
            .says(&format!(
                "data.{field} is to change, but its random part cannot be carried over"
            ));
    }
}
