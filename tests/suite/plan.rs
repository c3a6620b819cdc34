//! `repot plan`

use serde_json::{Value, json};

use crate::support::{Site, Tenant, objects::config_map, redis::Redis};

/// Everything that was sent is a read or a dry run.
#[track_caller]
fn assert_reads_only<T>(site: &Site, work: impl FnOnce() -> T) -> T {
    let (before, result) = (site.ns.requests().len(), work());
    let requests = site.ns.requests().split_off(before);
    assert!(
        !requests.is_empty()
            && requests
                .iter()
                .all(|it| it.dry_run || ["get", "list"].contains(&&*it.verb)),
        "{requests:?}"
    );
    result
}

#[test]
fn a_plan_shows_a_migration_whole_and_writes_nothing() {
    let site = Redis::new().deploy("plan");
    let plan = |redis: &Redis, flags: &[&str]| {
        assert_reads_only(&site, || site.planning(&redis.objects()).args(flags).run())
    };
    plan(&Redis::new(), &["--exit-code"])
        .succeeded()
        .says("Plan: no changes");
    plan(&Redis::new().size("2Gi"), &[])
        .failed()
        .says("Blocked")
        .says("storage: 1Gi -> 2Gi")
        .says("repot.dev/strategy: orphan");

    let hardest = Redis::new().hardest();
    let text = plan(&hardest, &["--exit-code"]).exited(3).omits("\x1b");
    for words in [
        "+ storage: 2Gi",
        "restarted by repot, for a new volume: redis-0, redis-1, redis-2",
        "claims grow from 1Gi to 2Gi: data-redis-0",
        "new claims of 1Gi: log-redis-0",
        "selects app=redis, then bridge.repot.dev/redis=true, then app=cache",
        "delete it and keep its pods",
    ] {
        assert!(
            text.stdout
                .split_whitespace()
                .collect::<String>()
                .contains(&words.replace(' ', "")),
            "no {words}"
        );
    }
    let terminal = || site.planning(&hardest.objects()).env("TERM", "xterm");
    assert!(terminal().on_terminal().contains("\x1b[32m+"));
    let bare = terminal().env("NO_COLOR", "1").on_terminal();
    assert!(bare.contains("Plan: ") && !bare.contains('\x1b'), "{bare}");
    plan(&Redis::new().size("2Gi").orphan(), &[])
        .succeeded()
        .says("no pod restarts");
    site.migrate(&hardest);
}

/// Each key in the JSON, at any depth.
fn keys(value: &Value) -> Vec<String> {
    let inner = value.as_array().into_iter().flatten().flat_map(keys);
    inner
        .chain(
            value
                .as_object()
                .into_iter()
                .flatten()
                .flat_map(|(key, it)| [key.clone()].into_iter().chain(keys(it))),
        )
        .collect()
}

#[test]
fn the_json_has_the_documented_keys() {
    let site = Redis::new().deploy("plan-json");
    let (plan, page) = (
        site.plan(&Redis::new().hardest().objects()),
        crate::support::page::read("plans.md"),
    );
    let blocked = site.plan(&Redis::new().size("2Gi").objects());
    for key in [keys(&plan), keys(&blocked)].concat() {
        assert!(
            page.contains(&format!("`{key}`")),
            "docs/plans.md lacks {key}"
        );
    }
    assert_eq!(
        plan["migrations"][0]["workloads"][0]["claims"][0],
        json!({"name": "data-redis-0", "from": "1Gi", "to": "2Gi"})
    );
    assert_eq!(
        (
            &plan["version"],
            &plan["changes"][0]["action"],
            &blocked["blocked"][0]["origin"]["file"]
        ),
        (&json!(1), &json!("replace"), &json!("app.yaml"))
    );
}

#[test]
fn no_form_of_a_plan_shows_a_secret_or_lets_text_out_of_its_block() {
    let site = Site::new("plan-secret");
    let secret = |data: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": data});
    let mut old = secret(json!({"same": "hunter1", "changed": "hunter2", "gone": "hunter3"}));
    old["metadata"]["annotations"] = json!({"example.com/copy": "hunter1"});
    site.apply_with_kubectl(&[&old], &[]);
    let objects = [
        &secret(json!({"same": "hunter1", "changed": "hunter4", "new": "hunter5"})),
        &config_map("a", json!({"k": "```\n<img>\n\u{1b}[2J"})),
    ];
    for format in ["text", "json", "markdown"] {
        // `aHVudGVy` is the start of each in base64.
        site.planning(&objects)
            .args(&["-o", format])
            .run()
            .succeeded()
            .says("*** (new)")
            .omits("hunter")
            .omits("aHVudGVy")
            .omits("\x1b");
    }
    site.planning(&objects)
        .args(&["-o", "markdown"])
        .run()
        .says("````diff\n# create ConfigMap");
}

#[test]
fn what_sops_has_decrypted_stays_masked_also_when_it_leaves_the_manifest() {
    let site = Site::new("plan-sops");
    let (key, recipient) = lab::age_key().unwrap();
    let data = json!({"secret1": "hunter7", "secret2": "hunter\\8", "secret3": "example", "size": "large", "host": "example.com"});
    let sealed = crate::support::tools::encrypt(
        "a.json",
        &config_map("b", data).to_string(),
        &recipient,
        &["--encrypted-regex", "^secret"],
    );
    site.create(&config_map(
        "b",
        json!({"secret1": "hunter6", "size": "small"}),
    ));
    let run = |command: &str, text: &str| {
        let repot = site
            .repot(&[command, "b.json", "--name", "app"])
            .file("b.json", text);
        repot
            .equipped()
            .env("REPOT_AGE_KEY", &key)
            .run()
            .succeeded()
            .omits("hunter")
            .omits("example")
    };
    run("plan", &sealed).says("*** (old)").says("size: large");
    run("apply", &sealed);
    run(
        "plan",
        &config_map("b", json!({"size": "large"})).to_string(),
    )
    .says("-  secret2: ");
}

#[test]
fn a_plan_names_an_object_that_it_leaves_to_another_sync() {
    let site = Site::new("plan-release");
    let [a, b] = ["a", "b"].map(|it| config_map(it, json!({"k": "1"})));
    site.apply(&[&a, &b]);
    site.repot(&["apply", "-", "--name", "other"])
        .stdin(&b.to_string())
        .run()
        .succeeded();
    site.planning(&[&a])
        .args(&["--exit-code"])
        .run()
        .exited(3)
        .says("1 to release");
}

#[test]
fn a_plan_of_a_branch_uses_the_settings_of_the_running_gitsync() {
    let tenant = Tenant::new("plan-branch");
    let old = Redis::new().with(config_map("a", json!({"k": "1"})));
    tenant
        .repository
        .push("Add", &[("prod/app.yaml", &old.text())]);
    drop(tenant.start(&json!({"path": "prod", "prune": true, "rules": [{"match": {"kind": "StatefulSet"}, "strategy": "orphan"}]})));
    tenant.repository.git(&["switch", "--create", "grow"]);
    tenant.repository.push(
        "Grow",
        &[("prod/app.yaml", &Redis::new().size("2Gi").text())],
    );
    let plan = |flags: &[&str]| {
        tenant
            .site
            .repot(&["plan", "--ref", "grow"])
            .args(flags)
            .env(
                "REPOT_GIT_PASSWORD",
                if flags.contains(&"--repo") {
                    tenant.gitea.token()
                } else {
                    "not for that host"
                },
            )
            .run()
    };
    assert_reads_only(&tenant.site, || plan(&["--name", "app"]))
        .succeeded()
        .says("1 to replace, 1 to prune");
    plan(&["--name", "other", "--repo", tenant.repository.url()])
        .failed()
        .says("Kubernetes forbids");
    plan(&["--name", "other"])
        .exited(2)
        .says("there is nothing to plan");
}

#[test]
fn a_plan_for_a_namespace_that_does_not_exist_creates_none() {
    let site = Site::new("plan-new");
    let name = format!("{}-new", site.ns.name());
    let repot = crate::support::Repot::new(&["plan", "-", "--name", "app", "-n", &name])
        .env("KUBECONFIG", site.lab.kubeconfig());
    repot
        .stdin(&Redis::new().text())
        .run()
        .succeeded()
        .says("3 to create")
        .says("can be validated only once Namespace");
    assert!(
        site.ns
            .try_kubectl(&["get", "namespace", &name], "")
            .is_err()
    );
}
