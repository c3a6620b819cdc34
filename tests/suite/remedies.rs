//! Each remedy that repot prints is followed: a test provokes the message, does what it says, and
//! sees success. Those that the tests of their own subject follow are not repeated.

mod charts;
mod commands;
mod files;
mod git;
mod gitsyncs;
mod guard;
mod migrations;
mod objects;
mod operators;
mod pruning;
mod runs;
mod storage;
mod traffic;

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{Output, Repot, Site, objects::object, redis::Redis};

const RBAC: &str = "rbac.authorization.k8s.io";

fn lone_redis() -> Redis {
    Redis::new().spec("replicas", 1)
}

#[track_caller]
fn blocked(site: &Site, objects: &[&Value], remedy: &str) -> Output {
    site.planning(objects).run().failed().says(remedy)
}

#[track_caller]
fn passes(site: &Site, objects: &[&Value]) -> Output {
    site.planning(objects).run().succeeded()
}

/// One revision is blocked with the remedy, and each that follows it passes.
#[track_caller]
fn follow(site: &Site, refused: &Redis, remedy: &str, mended: &[&Redis]) {
    blocked(site, &refused.objects(), remedy);
    for revision in mended {
        passes(site, &revision.objects());
    }
}

/// The server's authorizer and admission learn of a change a moment after it is stored.
#[track_caller]
fn soon(repot: impl Fn() -> Repot, holds: impl Fn(&Output) -> bool) -> Output {
    let mut last = String::new();
    wait_for("the change to take effect", || {
        let output = repot().run();
        if last != output.to_string() {
            last = output.to_string();
            eprintln!("{last}");
        }
        holds(&output).then_some(output)
    })
}

#[track_caller]
fn soon_succeeds(repot: impl Fn() -> Repot) -> Output {
    soon(repot, |output| output.code == Some(0))
}

#[track_caller]
fn soon_says(repot: impl Fn() -> Repot, words: &str) -> Output {
    soon(repot, |output| output.has(words))
}

/// The part of a message that a person would copy.
#[track_caller]
fn between(text: &str, before: &str, after: &str) -> String {
    let found = (text.split_once(before)).and_then(|(_, rest)| rest.split_once(after));
    let (part, _) = found.unwrap_or_else(|| panic!("no {before:?} in {text}"));
    part.to_owned()
}

/// Lets the namespace's account `default` use these verbs on these resources. `kind` is `Role` or
/// `ClusterRole`.
fn grant(site: &Site, kind: &str, verbs: &str, resources: &str) {
    let name = format!("{}-{}", site.ns.name(), fastrand::u32(..));
    let [verbs, resources] = [verbs, resources].map(|list| list.split(',').collect::<Vec<_>>());
    let head = |kind: &str| json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": name}});
    let (mut role, mut binding) = (head(kind), head(&format!("{kind}Binding")));
    role["rules"] = json!([{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]);
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": kind, "name": name});
    binding["subjects"] =
        json!([{"kind": "ServiceAccount", "name": "default", "namespace": site.ns.name()}]);
    site.create(&json!({"apiVersion": "v1", "kind": "List", "items": [role, binding]}));
}

/// Makes repot act as the namespace's account `default`.
fn as_account(site: &Site) -> impl Fn(Repot) -> Repot + use<> {
    let kubeconfig = site.ns.kubeconfig_of(site.ns.name(), "default");
    move |repot| repot.env("KUBECONFIG", &kubeconfig)
}

/// Gives repot the settings of a `GitSync` with these fields.
fn with_spec(repot: Repot, mut fields: Value) -> Repot {
    fields["repo"] = ".".into();
    let sync = object("repot.dev/v1alpha1", "GitSync", "app", fields);
    (repot.args(&["--spec", ".spec.json"])).file(".spec.json", sync.to_string())
}

/// Runs kubectl with the words of a line.
#[track_caller]
fn kubectl(site: &Site, line: &str) -> String {
    site.ns.kubectl(&line.split(' ').collect::<Vec<_>>(), "")
}

#[track_caller]
fn wait_until_gone(site: &Site, resource: &str, name: &str) {
    wait_for(&format!("{name} to go"), || {
        site.ns.get(resource, name).is_none().then_some(())
    });
}
