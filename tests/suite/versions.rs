//! Which version of a chart is rendered, and as which revision.

use std::{fs, path::Path};

use lab::wait_for;
use serde_json::json;

use crate::{
    charts::publish,
    support::{
        GITSYNCS, Repot, Site, Tenant,
        objects::config_map,
        tools::{self, chart},
    },
};

fn umbrella(range: &str, more: &str) -> String {
    let dependency = format!("{{name: db, version: '{range}', repository: 'file://../db'{more}}}");
    format!("apiVersion: v2\nname: all\nversion: 1.0.0\ndependencies: [{dependency}]\n")
}

#[test]
fn a_lock_that_disagrees_with_its_chart_is_refused_until_helm_has_updated_it() {
    let template = config_map("a", json!({"k": "db {{ .Chart.Version }}"})).to_string();
    let folder = tools::folder(&[
        ("db/templates/a.yaml", template),
        ("all/Chart.yaml", umbrella("1.x.x", "")),
    ]);
    let all = folder.path().join("all");
    let release = |version: &str| {
        fs::write(
            folder.path().join("db/Chart.yaml"),
            &chart(version, "", "")[0].1,
        )
        .unwrap();
    };
    let ask = |range, more| fs::write(all.join("Chart.yaml"), umbrella(range, more)).unwrap();
    let update = || tools::run("helm", &["dependency", "update"], &all, Path::new("")).succeeded();
    let render = || {
        Repot::new(&["render", &all.to_string_lossy()])
            .equipped()
            .run()
    };
    let unvendor = || fs::remove_dir_all(all.join("charts")).unwrap();
    release("1.0.0");
    update();
    ask("2.x.x", "");
    let vendored = render();
    unvendor();
    let built = render();
    ask("1.x.x", ", alias: other");
    let changed = render();
    ask("1.x.x", "");
    release("2.0.0");
    let outgrown = render();
    let outputs = [&vendored, &built, &changed, &outgrown];
    assert_eq!(outputs.map(|output| output.code), [Some(1); 4]);
    for output in [vendored, built] {
        output
            .says("it asks for db 2.x.x, and Chart.lock has 1.0.0")
            .says("run `helm dependency update`");
    }
    changed.says("have changed since Chart.lock was written");
    outgrown.says("it asks for db 1.x.x, and ../db has 2.0.0");

    ask(">=2.0.0 <3", "");
    update();
    unvendor();
    render().succeeded().says("db 2.0.0");
}

#[test]
fn a_range_is_resolved_at_each_interval_and_shown_in_the_status() {
    let tenant = Tenant::new("range");
    let (gitea, owner) = (tenant.gitea, format!("{}-charts", tenant.namespace()));
    let [_, registry] = publish(gitea, &owner, "1.0.0");
    tenant.secret(
        "charts",
        json!({"username": gitea.user(), "password": gitea.token()}),
    );
    tenant.push(&config_map("beside", json!({})).to_string());
    let helm =
        json!({"repo": registry, "chart": "db", "version": "1.x", "secretRef": {"name": "charts"}});
    tenant.declare("app", &json!({"helm": helm}));
    let _controller = tenant.controller().equipped().spawn();
    tenant.wait_for_value("1.0.0 default");

    publish(gitea, &owner, "1.1.0");
    let data = json!({"k": "1.1.0 default", "revision": "2"});
    tenant.site.wait_until("configmaps", "a", "/data", data);
    let charts = json!([{"name": "db", "repo": registry, "range": "1.x", "version": "1.1.0"}]);
    tenant
        .site
        .wait_until(GITSYNCS, "app", "/status/charts", charts);
    tenant.wait_until_ready("app");
    let status = tenant.site.repot(&["status", "app"]).run();
    status
        .succeeded()
        .says("the chart db is at 1.1.0, the newest of 1.x");
}

#[test]
fn a_range_that_misses_the_tags_with_a_v_has_a_remedy_that_works() {
    let tenant = Tenant::new("prefixed");
    let (gitea, owner) = (tenant.gitea, format!("{}-charts", tenant.namespace()));
    let [_, registry] = publish(gitea, &owner, "v1.0.0");
    let login = json!({"username": gitea.user(), "password": gitea.token()});
    tenant.secret("charts", login);
    tenant.push(&config_map("beside", json!({})).to_string());
    let ask = |version: &str| {
        let helm = json!({"repo": registry, "chart": "db", "version": version, "secretRef": {"name": "charts"}});
        tenant.declare("app", &json!({"helm": helm}));
    };
    ask("1.x");
    let mut controller = tenant.controller().equipped().spawn();
    controller.wait_until_it_says("name an exact version");
    ask("v1.0.0");
    tenant.wait_for_value("v1.0.0 default");
}

#[test]
fn a_range_of_a_dependency_or_of_a_kustomization_moves_too() {
    let site = Site::new("ranges");
    let (gitea, owner) = (lab::Gitea::shared(), format!("{}-charts", site.ns.name()));
    let [repo, _] = publish(gitea, &owner, "1.0.0");
    let make = |visibility: &str| {
        let body = json!({"visibility": visibility}).to_string();
        let head = format!(
            "PATCH /api/v1/orgs/{owner} HTTP/1.0\r\nAuthorization: token {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            gitea.token(),
            body.len()
        );
        crate::support::http::send(gitea.url().trim_start_matches("http://"), head.as_bytes());
    };
    make("public");
    let forms = [
        ("Chart.yaml", format!("apiVersion: v2\nname: all\nversion: 1.0.0\ndependencies: [{{name: db, version: 1.x, repository: '{repo}'}}]")),
        ("kustomization.yaml", format!("helmCharts: [{{name: db, releaseName: db, version: 1.x, repo: '{repo}'}}]")),
    ]
    .map(|file| (Site::new("ranges"), tools::folder(&[file])));
    let applying = |site: &Site, path: &Path| {
        let repot = site.repot(&["apply", &path.to_string_lossy(), "--name", "app"]);
        repot.equipped().run().succeeded()
    };
    let apply = || {
        forms.each_ref().map(|(site, folder)| {
            applying(site, folder.path());
            site.get("configmaps", "a")["data"]["k"].clone()
        })
    };
    assert_eq!(apply(), ["1.0.0 default"; 2]);
    publish(gitea, &owner, "1.1.0");
    assert_eq!(apply(), ["1.1.0 default"; 2]);

    make("private");
    for (site, folder) in &forms {
        applying(site, folder.path()).says("the chart db stays at 1.1.0: cannot fetch");
    }
}

/// `form` is 0 for an index, and 1 for a registry.
fn checks_download_nothing_and_hold_up_no_commit(form: usize) {
    let (tenant, folder) = (Tenant::new("outage"), tempfile::tempdir().unwrap());
    let (gitea, owner) = (tenant.gitea, format!("{}-charts", tenant.namespace()));
    let repo = &publish(gitea, &owner, "1.0.0")[form];
    let login = json!({"username": gitea.user(), "password": gitea.token()});
    tenant.secret("charts", login);
    let beside = |value: &str| config_map("beside", json!({"k": value})).to_string();
    tenant.push(&beside("a"));
    let helm =
        json!({"repo": repo, "chart": "db", "version": "1.x", "secretRef": {"name": "charts"}});
    tenant.declare("app", &json!({"helm": helm}));
    let [log, hangs] = ["log", "hangs"].map(|name| folder.path().join(name));
    let script = format!(
        "if [ -e {hangs} ]; then echo hung >>{log}; exec /bin/sleep 600; fi\n\
         {helm} \"$@\"; code=$?; echo $1 $code >>{log}; exit $code",
        hangs = hangs.display(),
        log = log.display(),
        helm = lab::helm_program().unwrap().display()
    );
    let controller = tenant.controller().args(&["--render-timeout", "40m"]);
    let mut controller = controller.with_helm(&script).spawn();
    let count = |line: &str| {
        fs::read_to_string(&log)
            .unwrap_or_default()
            .matches(line)
            .count()
    };
    let checks = || count(["search 0", "pull 1"][form]);
    wait_for("two checks", || {
        (checks() > 1 || count("pull 0") > 1).then_some(())
    });
    assert_eq!(count("pull 0"), 1);
    assert!(!controller.output().has("stays at"));

    fs::write(&hangs, "").unwrap();
    wait_for("a check to hang", || (count("hung") > 0).then_some(()));
    tenant.push(&beside("b"));
    tenant
        .site
        .wait_until("configmaps", "beside", "/data/k", "b");
    controller.wait_until_it_says("the chart db stays at 1.0.0");
}

#[test]
fn checks_of_an_index_download_nothing_and_hold_up_no_commit() {
    checks_download_nothing_and_hold_up_no_commit(0);
}

#[test]
fn checks_of_a_registry_download_nothing_and_hold_up_no_commit() {
    checks_download_nothing_and_hold_up_no_commit(1);
}

#[test]
fn the_revision_goes_on_from_helms_and_counts_changes_alone() {
    let site = Site::new("revision");
    let files = |value: &str| {
        let counter = |name| {
            config_map(
                name,
                json!({"k": "{{ .Release.Revision }}", "value": "{{ .Values.k }}"}),
            )
            .to_string()
        };
        let mut files = chart("1.0.0", &format!("k: {value}"), &counter("a"));
        files.push((
            "charts/sub/Chart.yaml",
            "name: sub\nversion: 1.0.0".to_owned(),
        ));
        files.push(("charts/sub/templates/z/z.yaml", counter("b")));
        files
    };
    for command in ["install", "upgrade"] {
        site.helm(&[command, "app", "."], &files("a")).succeeded();
    }
    let apply = |value: &str| {
        let repot = site.applying_files(&files(value)).args(&["--adopt"]);
        repot.run().succeeded();
        ["a", "b"].map(|name| site.get("configmaps", name)["data"]["k"].clone())
    };
    assert_eq!(
        ["a", "b", "b # a comment"].map(apply),
        [["2"; 2], ["3"; 2], ["3"; 2]]
    );
}

#[test]
fn a_chart_that_asks_for_set_is_answered_with_a_remedy_that_works() {
    let template = config_map(
        "a",
        json!({"k": "{{ required `add --set size=SIZE` .Values.size }}"}),
    );
    let render = || {
        let files = chart("1.0.0", "", &template.to_string());
        Repot::new(&["render", "."]).equipped().files(&files)
    };
    render().run().failed().says("--helm-values-files");
    render()
        .args(&["--helm-values-files", "mine.yaml"])
        .file("mine.yaml", "size: large")
        .run()
        .succeeded()
        .says("k: large");
}

/// The keys are those that Helm's registry client looks up. No registry is asked.
#[test]
fn the_login_of_docker_hub_is_under_the_key_that_helm_looks_for() {
    let script =
        "[ $1 = version ] || { /bin/cat $HELM_CONFIG_HOME/registry/config.json >&2; exit 1; }";
    for (host, is_hub) in [
        ("registry-1.docker.io", true),
        ("docker.io", true),
        ("hub.example", false),
    ] {
        let output = Repot::new(&[
            "render",
            ".",
            "--helm-chart",
            "db",
            "--helm-version",
            "1.0.0",
        ])
        .args(&["--helm-repo", &format!("oci://{host}/acme")])
        .with_helm(script)
        .env("REPOT_HELM_USERNAME", "me")
        .env("REPOT_HELM_PASSWORD", "hunter2")
        .run()
        .failed()
        .says(&format!("\"{host}\":"));
        assert_eq!(output.has("\"https://index.docker.io/v1/\":"), is_hub);
    }
}
