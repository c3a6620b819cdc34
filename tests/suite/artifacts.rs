//! Artifacts and charts in Gitea's OCI registry, without any Git repository.

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use lab::Gitea;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Project, Server, Site, Tenant, http, objects::config_map, tools};

const FLUX: [&str; 2] = [
    "application/vnd.cncf.flux.config.v1+json",
    "application/vnd.cncf.flux.content.v1.tar+gzip",
];
const HELM: [&str; 2] = [
    "application/vnd.cncf.helm.config.v1+json",
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
];

/// That of a private organization.
struct Registry<'a> {
    gitea: &'a Gitea,
    owner: &'a str,
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn archive(files: &[(String, String)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        builder
            .append_data(&mut header, name, text.as_bytes())
            .unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

impl<'a> Registry<'a> {
    fn new(gitea: &'a Gitea, owner: &'a str) -> Self {
        gitea.api(
            "POST orgs",
            &json!({"username": owner, "visibility": "private"}),
        );
        Self { gitea, owner }
    }

    fn host(&self) -> &str {
        self.gitea.url().trim_start_matches("http://")
    }

    fn url(&self) -> String {
        format!("oci://{}/{}", self.host(), self.owner)
    }

    fn login(&self) -> String {
        STANDARD.encode(format!("{}:{}", self.gitea.user(), self.gitea.token()))
    }

    fn send(&self, method: &str, path: &str, kind: &str, body: &[u8]) {
        let head = format!(
            "{method} /v2/{}/{path} HTTP/1.0\r\nHost: {}\r\nAuthorization: Basic {}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
            self.owner,
            self.host(),
            self.login(),
            body.len()
        );
        let (code, answer) = http::send(self.host(), &[head.as_bytes(), body].concat());
        assert_eq!(code, 201, "{answer}");
    }

    /// Gives the digest.
    fn push(
        &self,
        name: &str,
        tag: &str,
        kinds: [&str; 2],
        config: &Value,
        files: &[(String, String)],
    ) -> String {
        let blob = |kind: &str, bytes: &[u8]| {
            let path = format!("{name}/blobs/uploads?digest={}", digest(bytes));
            self.send("POST", &path, "application/octet-stream", bytes);
            json!({"mediaType": kind, "digest": digest(bytes), "size": bytes.len()})
        };
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": kind,
            "config": blob(kinds[0], config.to_string().as_bytes()),
            "layers": [blob(kinds[1], &archive(files))],
        })
        .to_string();
        self.send(
            "PUT",
            &format!("{name}/manifests/{tag}"),
            kind,
            manifest.as_bytes(),
        );
        digest(manifest.as_bytes())
    }

    fn push_value(&self, tag: &str, value: &str) -> String {
        let file = (
            "deploy/a.yaml".to_owned(),
            config_map("a", json!({"k": value})).to_string(),
        );
        self.push("app", tag, FLUX, &json!({}), &[file])
    }

    fn push_chart(&self, version: &str) {
        let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: '{{ .Chart.Version }} {{ .Values.word }}'}}";
        let files = tools::chart(version, "", template).into_iter();
        let files: Vec<_> = files
            .map(|(name, text)| (format!("db/{name}"), text))
            .collect();
        self.push(
            "db",
            version,
            HELM,
            &json!({"name": "db", "version": version, "apiVersion": "v2"}),
            &files,
        );
    }
}

#[test]
fn an_artifact_is_followed_by_its_range_its_tag_or_its_digest() {
    let tenant = Tenant::new("artifact");
    let registry = Registry::new(tenant.gitea, tenant.namespace());
    let first = registry.push_value("1.0.0", "one");
    registry.push_value("2.0.0", "two");
    let repo = format!("{}/app", registry.url());
    let fields = |key: &str, value: &str| json!({"repo": repo, "path": "deploy", "secretRef": {"name": "pull"}, "commitStatus": null, key: value});
    let config = |login: String| json!({".dockerconfigjson": json!({"auths": {registry.host(): {"auth": login}}}).to_string()});
    tenant.secret("pull", config(STANDARD.encode("someone:wrong")));
    tenant.declare("app", &fields("semver", "1.x"));
    let mut controller = tenant.controller().spawn();
    tenant.wait_for_reason("app", "SourceFailed", "it refuses the pull");

    tenant.secret("pull", config(registry.login()));
    let sync = tenant.wait_for_reason("app", "Healthy", "");
    assert_eq!(sync["status"]["appliedRevision"], first["sha256:".len()..]);
    registry.push_value("1.10.0", "ten");
    tenant.wait_for_value("ten");

    tenant.declare("app", &fields("ref", "stable"));
    tenant.wait_for_reason("app", "SourceFailed", "has no manifests/stable");
    for value in ["stable", "moved"] {
        registry.push_value("stable", value);
        tenant.wait_for_value(value);
    }
    tenant.declare("app", &fields("ref", &first));
    tenant.wait_for_value("one");
    controller.output().omits(tenant.gitea.token());
}

#[test]
fn a_chart_needs_no_git_repository() {
    let tenant = Tenant::new("only-chart");
    let registry = Registry::new(tenant.gitea, tenant.namespace());
    registry.push_chart("1.0.0");
    tenant.secret(
        "charts",
        json!({"username": tenant.gitea.user(), "password": tenant.gitea.token()}),
    );
    let fields = |word: &str| {
        let helm = json!({"repo": registry.url(), "chart": "db", "version": "1.x", "values": {"word": word}, "secretRef": {"name": "charts"}});
        json!({"repo": null, "secretRef": null, "commitStatus": null, "helm": helm})
    };
    tenant.declare("app", &fields("a"));
    let _controller = tenant.controller().equipped().spawn();
    tenant.wait_for_value("1.0.0 a");
    registry.push_chart("1.1.0");
    tenant.wait_for_value("1.1.0 a");
    for word in ["b", "a"] {
        tenant.declare("app", &fields(word));
        tenant.wait_for_value(&format!("1.1.0 {word}"));
    }
    tenant.wait_until_ready("app");
    let plan = tenant.site.repot(&["plan", "--name", "app"]).equipped();
    plan.run().succeeded().says("no changes");
}

#[test]
fn content_with_another_digest_is_refused() {
    let manifest = json!({"layers": [{"digest": digest(b"expected")}]});
    let (honest, site) = (digest(manifest.to_string().as_bytes()), Site::new("forged"));
    let server = Server::start(move |_| (200, manifest.clone()));
    let repo = format!("{}/app", server.url.replace("http", "oci"));
    for (pinned, forged) in [
        (digest(b"other"), digest(b"other")),
        (honest, digest(b"expected")),
    ] {
        let plan = site.repot(&["plan", "--name", "app", "--repo", &repo, "--ref", &pinned]);
        plan.run()
            .failed()
            .says(&format!("what it sends for {forged} has another digest"));
    }
}

#[test]
fn a_range_follows_the_highest_tag_in_git_too() {
    let project = Project::new("git-range");
    for tag in ["v1.2.0", "v1.10.0", "v2.0.0"] {
        project.push_value(tag);
        project.repository.git(&["tag", "-a", "-m", tag, tag]);
    }
    project.repository.git(&["push", "--tags"]);
    project
        .fetching()
        .args(&["--once", "--semver", "^1.0.0"])
        .run()
        .succeeded();
    project.wait_for_value("v1.10.0");
}
