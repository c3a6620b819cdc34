//! The image of `deploy/Dockerfile`, installed on the real node, with all the work done in its pods.

use std::net::TcpListener;
use std::{fs, thread};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Gitea, Image, Reader, RealNode, Record, wait_for};
use serde_json::json;

use crate::moves::KEPT;
use crate::real_node::{NAME_KEY, assert_keys, careful_redis, wait_for_every_pod, write_keys};
use crate::support::{
    CLAIMS, GITSYNCS, ROOT, Repot, SETS, Site, Tenant,
    moving::DATA,
    objects::config_map,
    tools::{self, encrypt},
};

const IMAGE: Image = Image::Dockerfile(env!("CARGO_BIN_EXE_repot"));
const SYSTEM: &str = "repot-system";

#[test]
#[ignore = "needs root, containerd and buildah: see docs/real-node.md"]
fn installed_from_the_manifests_it_renders_migrates_moves_and_guards() -> Result<()> {
    install_and_use(|site| {
        let manifests = Repot::new(&["manifests", "--guard", "--image", IMAGE.name()]);
        let apply = ["apply", "-n", SYSTEM, "--server-side", "-f", "-"];
        site.ns.kubectl(&apply, &manifests.run().stdout);
    })
}

#[test]
#[ignore = "needs root, containerd and buildah: see docs/real-node.md"]
fn installed_from_the_chart_it_renders_migrates_moves_and_guards() -> Result<()> {
    install_and_use(|site| {
        let values = format!("--set=guard=true,image={}", IMAGE.name());
        let install = ["install", "repot", "deploy/chart", "--create-namespace"];
        let arguments = [&install[..], &["-n", SYSTEM, &values]].concat();
        tools::run("helm", &arguments, ROOT.as_ref(), site.lab.kubeconfig()).succeeded();
    })
}

fn install_and_use(install: fn(&Site)) -> Result<()> {
    // These install their programs, which cannot be done from inside.
    let (gitea, age_key) = (Gitea::start()?, lab::age_key()?);
    RealNode::run(&[IMAGE, Image::Redis], |node| {
        let guarded = Site::on(&node.lab, "guarded");
        let _autopsy = Autopsy(&guarded);
        install(&guarded);
        let pods = ready_pods(&guarded);
        for pod in &pods {
            assert_confined(&guarded, pod);
        }

        let tenant = Tenant::on(&node.lab, &gitea, "shop");
        let server = node.publish("git", gitea.url());
        let repo = tenant.repository.url().replace(gitea.url(), &server);
        render_and_decrypt(&tenant, &repo, &age_key);
        fetch_a_remote_base(node, &tenant, &repo);
        for pod in &pods {
            wait_until_reaped(&guarded, pod);
        }
        migrate_and_move_from_git(&tenant);
        migrate_and_move_through_the_guard(&guarded);

        assert_eq!(ready_pods(&guarded), pods);
        // A pod that SIGTERM did not reach would take its grace period of two minutes.
        guarded.ns.kubectl(
            &["delete", "pods", "--all", "-n", SYSTEM, "--timeout=90s"],
            "",
        );
    })
}

/// Prints what the pods know if the test fails, since the node ends with it.
struct Autopsy<'a>(&'a Site<'a>);

impl Drop for Autopsy<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for command in [
            "get pods --all-namespaces",
            "events --all-namespaces --types=Warning",
            "logs -n repot-system -l app.kubernetes.io/name --prefix --tail=20",
        ] {
            let arguments: Vec<_> = command.split(' ').collect();
            let output = self.0.ns.try_kubectl(&arguments, "");
            eprintln!("{}", output.unwrap_or_else(|error| error.to_string()));
        }
    }
}

/// Those of the controller and the guard. None may have restarted.
fn ready_pods(site: &Site) -> Vec<String> {
    let columns = "-o=custom-columns=:.metadata.name,:..ready,:..restartCount";
    let list = ["get", "pods", "-n", SYSTEM, "--no-headers", columns];
    wait_for("four ready pods that have never restarted", || {
        let rows = site.ns.kubectl(&list, "");
        let ready = rows.lines().filter_map(|row| {
            let cells: Vec<_> = row.split_whitespace().collect();
            (cells[1..] == ["true", "0"]).then(|| cells[0].to_owned())
        });
        Some(ready.collect::<Vec<_>>()).filter(|pods| pods.len() == 4)
    })
}

fn exec(site: &Site, pod: &str, script: &str) -> Result<String> {
    let arguments = ["exec", "-n", SYSTEM, pod, "--", "sh", "-ec", script];
    site.ns.try_kubectl(&arguments, "")
}

/// Asks the kernel, and not the pod's spec.
fn assert_confined(site: &Site, pod: &str) {
    let status = exec(site, pod, "cat /proc/1/status").unwrap();
    for line in [
        "Uid:\t65532\t65532\t65532\t65532",
        "Gid:\t65532\t65532\t65532\t65532",
        "CapBnd:\t0000000000000000",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
    ] {
        assert!(status.contains(line), "{pod} lacks {line}:\n{status}");
    }
    // Anybody may write to this folder, so only the mount can refuse.
    let write = exec(site, pod, "touch /var/tmp/file").unwrap_err();
    assert!(format!("{write:#}").contains("Read-only file system"));
}

fn wait_until_reaped(site: &Site, pod: &str) {
    wait_for(&format!("{pod} to have no zombie"), || {
        // A process may end before it is read.
        let states = exec(site, pod, "grep -h ^State: /proc/[0-9]*/status").ok()?;
        (!states.contains("zombie")).then_some(())
    });
}

fn render_and_decrypt(tenant: &Tenant, repo: &str, (key, recipient): &(String, String)) {
    let template = config_map("chart", json!({"k": "{{ .Values.word | upper }}"}));
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {k: plain}}";
    let only_data = ["--encrypted-regex", "^stringData$"];
    let secret = encrypt("secret.yaml", secret, recipient, &only_data);
    let kustomization = "{namePrefix: shop-, resources: [secret.yaml]}";
    let files = [
        (
            "chart/Chart.yaml",
            "{apiVersion: v2, name: a, version: 1.0.0}",
        ),
        ("chart/values.yaml", "word: rendered"),
        ("chart/templates/all.yaml", &template.to_string()),
        ("overlay/kustomization.yaml", kustomization),
        ("overlay/secret.yaml", &secret),
    ];
    let sha = tenant.repository.push("Add a chart and an overlay", &files);
    tenant.secret("age", json!({"key.agekey": key}));
    let decryption = json!({"secretRef": {"name": "age"}});
    tenant.declare("app", &json!({"repo": repo, "decryption": decryption}));
    tenant.wait_until_ready("app");
    tenant.wait_until(&sha, "success");

    let value = |resource, name| tenant.site.get(resource, name)["data"]["k"].take();
    assert_eq!(value("configmaps", "chart"), "RENDERED");
    assert_eq!(
        value("secrets", "shop-login"),
        BASE64_STANDARD.encode("plain")
    );
}

/// Kustomize runs git for it, which no tenant may ask for. The first base never answers, so the
/// next commit has that render killed, with all that it has started.
fn fetch_a_remote_base(node: &RealNode, tenant: &Tenant, repo: &str) {
    let login = format!("://{}:{}@", tenant.gitea.user(), tenant.gitea.token());
    let overlays = tenant.gitea.repository("overlays");
    let url = repo.replace(tenant.namespace(), "overlays");
    let push = |base: &str| {
        // Without the prefix, Kustomize first asks for it as a file, by itself.
        let overlay = json!({"resources": [format!("git::{base}//base?ref=main&timeout=600")]});
        let files = [
            ("overlay/kustomization.yaml", &*overlay.to_string()),
            ("base/kustomization.yaml", "resources: [map.yaml]"),
            ("base/map.yaml", &config_map("base", json!({})).to_string()),
        ];
        overlays.push("Change the base", &files);
    };
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let address = format!("http://{}", silent.local_addr().unwrap());
    push(&format!("{}/a/b.git", node.publish("silent", &address)));

    let fields = json!({"repo": url, "path": "overlay", "targetNamespace": tenant.namespace()});
    let password = format!("--from-literal=password={}", tenant.gitea.token());
    tenant.kubectl(&[
        "create", "-n", SYSTEM, "secret", "generic", "git", &password,
    ]);
    let mut sync = tenant.manifest("overlay", &fields);
    sync["spec"]["commitStatus"].take();
    let create = ["create", "-n", SYSTEM, "-f", "-"];
    tenant.site.ns.kubectl(&create, &sync.to_string());
    let _connection = wait_for("git to ask for the base", || silent.accept().ok());

    push(&url.replace("://", &login));
    wait_for("the base", || tenant.site.ns.get("configmaps", "base"));
}

/// The controller is given no mover image, and the node has no other that has rsync.
fn migrate_and_move_from_git(tenant: &Tenant) {
    let site = &tenant.site;
    let wait_until_applied = |sha: &str| {
        site.wait_until(GITSYNCS, "app", "/status/appliedRevision", sha);
    };
    let redis = careful_redis();
    wait_until_applied(&tenant.push(&redis.text()));
    let service = write_keys(site);

    let relabelled = redis.select("app", "cache").orphan();
    let record = while_reading("selector change from Git", site, &service, || {
        wait_until_applied(&tenant.push(&relabelled.text()));
    });
    assert_eq!(record.restarted_pods(), ["redis-2", "redis-1", "redis-0"]);
    site.assert_is(&relabelled);

    let access = fs::read_to_string(format!("{ROOT}/examples/controller/move.yaml")).unwrap();
    let access = access.replace("shop", tenant.namespace());
    site.ns.kubectl(&["apply", "-f", "-"], &access);
    while_reading("move from Git", site, &service, || {
        let sha = tenant.push(&relabelled.class("late").moving().text());
        wait_for_swaps(site);
        wait_until_applied(&sha);
    });
    site.assert_data(&DATA, &DATA, &KEPT);
}

fn migrate_and_move_through_the_guard(site: &Site) {
    let label = [
        "label",
        "namespace",
        site.ns.name(),
        "repot.dev/guard=enabled",
    ];
    site.ns.kubectl(&label, "");
    site.wait_for_guard();
    let registration = "mutatingwebhookconfiguration/repot-guard.repot-system";
    let name = "-o=jsonpath={.webhooks[0].clientConfig.service.name}";
    assert_eq!(
        site.ns.kubectl(&["get", registration, name], ""),
        "repot-guard"
    );

    let redis = careful_redis().moving();
    site.apply_with_kubectl(&redis.objects(), &[]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    let service = write_keys(site);

    // Without the guard, the API server refuses both changes.
    let changed = redis.select("app", "cache").class("late");
    while_reading(
        "selector change and move by the guard",
        site,
        &service,
        || {
            site.apply_with_kubectl(&changed.objects(), &[]);
            wait_for_swaps(site);
            site.wait_until_settled();
        },
    );
    site.assert_is(&changed);
    site.assert_data(&DATA, &DATA, &KEPT);
}

/// One at a time, so that each has the patience of a wait.
fn wait_for_swaps(site: &Site) {
    for claim in DATA.iter().rev() {
        site.wait_until(CLAIMS, claim, "/spec/storageClassName", "late");
    }
}

/// The change may fail no request through the Service, and lose no key.
fn while_reading(what: &str, site: &Site, service: &str, change: impl FnOnce()) -> Record {
    site.fill();
    let (witness, reader) = (site.ns.witness(), Reader::start(service, NAME_KEY));
    change();
    wait_for_every_pod(&reader);
    let (tally, record) = (reader.finish(), witness.finish());
    eprintln!("image, {what}: {tally}");
    assert_eq!(tally.failed(), 0);
    assert_eq!(record.min_endpoints("redis"), 2);
    assert_keys(site);
    record
}
