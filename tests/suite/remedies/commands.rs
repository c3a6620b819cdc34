//! Flags, variables and the commands that steer a sync.

use std::fs;

use lab::SshKey;
use serde_json::{Value, json};

use super::{between, kubectl, with_spec};
use crate::support::{
    Project, Repot, Site, Tenant, documents,
    objects::{config_map, object},
};

fn map() -> Value {
    config_map("a", json!({}))
}

#[test]
fn one_of_several_gitsyncs_is_chosen_by_its_name_in_every_command() {
    let site = Site::new("chosen");
    let syncs = ["a", "b"].map(|name| {
        let spec = json!({"repo": ".", "targetNamespace": format!("for-{name}")});
        object("repot.dev/v1alpha1", "GitSync", name, spec)
    });
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "for-b"}});
    for command in ["render", "plan"] {
        let repot = || {
            site.repot(&[command, "-", "--spec", "syncs.yaml"])
                .file("syncs.yaml", documents(&syncs.each_ref()))
                .stdin(&documents(&[&namespace, &map()]))
        };
        repot().run().failed().says("choose one with --name");
        repot().args(&["--name", "b"]).run().succeeded();
    }
}

#[test]
fn a_spec_gives_a_plan_its_repository_and_a_flag_gives_the_signers() {
    let (project, key) = (Project::new("signers-flag"), SshKey::new(&[]));
    let (site, local) = (&project.site, project.repository.work_tree());
    super::git::commit(&project, &[("a.yaml", &map().to_string())]);
    let plan = site.repot(&["plan", "--name", "app"]);
    plan.run().exited(2).says("give a PATH, --repo or --spec");

    let spec = json!({"repo": local, "verify": {"secretRef": {"name": "signers"}}});
    let sync = object("repot.dev/v1alpha1", "GitSync", "app", spec);
    let repot = |command: &[&str]| {
        (site.repot(command).args(&["--spec", "sync.json"]))
            .file("sync.json", sync.to_string())
            .file("keys", key.public())
    };
    let verifying = |command: &[&str]| repot(command).args(&["--verify", "keys"]).run();
    let (remedy, once) = ("give the signers' keys with --verify", ["sync", "--once"]);
    repot(&["plan"]).run().succeeded().says(remedy);
    repot(&once).run().exited(2).says(remedy);
    (verifying(&once).failed()).says("push one that is signed with a key in");

    project.repository.sign_with_ssh(&key);
    super::git::commit(&project, &[]);
    verifying(&["plan"]).succeeded().omits(remedy);
    verifying(&once).succeeded();
}

#[test]
fn an_image_ends_the_warning_of_a_placeholder() {
    let remedy = "name it with --image";
    Repot::new(&["manifests"]).run().succeeded().says(remedy);
    let named = Repot::new(&["manifests", "--image", "mine:1"]).run();
    named.succeeded().says("mine:1").omits(remedy);
}

#[test]
fn a_login_is_given_whole_and_in_one_way() {
    let render = |variables: &[&str]| {
        let repot = Repot::new(&["render", "-"]).stdin(&map().to_string());
        let repot = repot.file("word", "word");
        (variables.iter()).fold(repot, |repot, name| repot.env(name, "word"))
    };
    let [user, password] = ["REPOT_HELM_USERNAME", "REPOT_HELM_PASSWORD"];
    let file = "REPOT_HELM_PASSWORD_FILE";
    render(&[user]).run().failed().says("set both");
    (render(&[user, password, file]).run().failed()).says("unset one of them");
    for variables in [&[][..], &[user, password], &[user, file]] {
        render(variables).run().succeeded();
    }
}

#[test]
fn recreate_is_given_by_a_rule_whose_match_is_corrected() {
    let site = Site::new("rule");
    let frozen = |value: &str| {
        let mut map = config_map("a", json!({"k": value}));
        map["immutable"] = true.into();
        map
    };
    site.apply(&[&frozen("1")]);
    let plan = |value, fields| with_spec(site.planning(&[&frozen(value)]), fields).run();
    let rule = |kind| json!({"rules": [{"match": {"kind": kind}, "strategy": "recreate"}]});
    let remedy = "correct its match, or remove it";
    (plan("2", json!({"strategy": "recreate"})).failed()).says("use an annotation or a rule");
    plan("1", rule("ConfigMop")).succeeded().says(remedy);
    plan("1", json!({})).succeeded().omits(remedy);
    plan("2", rule("ConfigMap")).succeeded().omits(remedy);
}

#[test]
fn a_gitsync_is_found_by_the_status_and_resumed_once_its_misspelt_pause_is_gone() {
    let (tenant, elsewhere) = (Tenant::new("misspelt-pause"), Site::new("elsewhere"));
    tenant.declare("app", &json!({}));
    let absent = elsewhere.repot(&["resume", "app"]).run().failed();
    let command = between(&absent.stderr, "`repot ", "`");
    let status = elsewhere.repot(&command.split(' ').collect::<Vec<_>>());
    status.run().succeeded().says(tenant.namespace());

    let resume = || tenant.site.repot(&["resume", "app"]).run();
    kubectl(&tenant.site, "annotate gitsync app repot.dev/pause=true");
    let key = between(&resume().failed().stderr, "remove its ", " annotation");
    kubectl(&tenant.site, &format!("annotate gitsync app {key}-"));
    resume().succeeded();
}

#[test]
fn a_sync_is_left_once_it_is_stopped() {
    let (site, folder) = (Site::new("still-running"), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("a.yaml"), map().to_string()).unwrap();
    let path = folder.path().to_str().unwrap();
    let sync = [
        "sync",
        "--name",
        "app",
        "--interval",
        "200ms",
        "--dir",
        path,
    ];
    let mut sync = site.repot(&sync).spawn();
    sync.wait_until_it_says("1 object is healthy");
    let leave = || site.repot(&["leave", "app"]).run();
    leave().failed().says("stop it first");

    sync.terminate();
    sync.finish().succeeded();
    leave().succeeded();
}
