//! Commit statuses, on loopback servers that enforce each forge's documented contract.

use std::{fs, net::TcpListener};

use lab::{SshKey, wait_for};
use serde_json::json;

use crate::support::{
    Project, Repot, Tenant,
    forge::{Forge, Trouble},
    objects::config_map,
    redis::Redis,
};

const TOKEN: &str = "hunter2";

fn github(project: &Project, token: &str) -> Forge {
    let base = format!("/api/v3/repos/gardener/{}", project.site.ns.name());
    Forge::start("github", &base, token)
}

fn gitlab(project: &Project) -> Forge {
    let base = format!("/api/v4/projects/gardener%2F{}", project.site.ns.name());
    Forge::start("gitlab", &base, TOKEN)
}

fn posting(repot: Repot, provider: &str, api: &str, token: &str) -> Repot {
    repot
        .args(&[
            "--ref",
            "main",
            "--commit-status",
            provider,
            "--commit-status-api-url",
            api,
        ])
        .env("REPOT_COMMIT_STATUS_TOKEN", token)
}

/// A good commit twice, the second time with its status beyond the first page, a bad one with a long and awkward cause, and a wrong token.
fn keeps_the_contract(
    project: &Project,
    forge: &Forge,
    sync: impl Fn(&str) -> Repot,
    [pending, success, failure]: [&str; 3],
) {
    let token = forge.books().token.clone();
    let once = |token: &str| {
        forge.books().last_post = None;
        sync(token).args(&["--once"]).run()
    };
    let good = project.push_value("1");
    once(&token).succeeded();
    forge.books().crowd = 1100;
    once(&token).succeeded();
    assert_eq!(forge.states(&good), [pending, success]);
    forge.books().crowd = 0;

    let name = format!("🌱{0}/{0}.yaml", "x".repeat(200));
    let bad = project.repository.push("Break it", &[(&name, "a: [")]);
    once("wrong-token")
        .failed()
        .says("does not accept REPOT_COMMIT_STATUS_TOKEN")
        .omits("wrong-token");
    once(&token).failed().omits(&token);
    assert_eq!(forge.states(&bad), [pending, failure]);
    let description = forge.books().posts.pop().unwrap().1["description"].take();
    assert!(
        description.as_str().unwrap().ends_with("xx…"),
        "{description}"
    );
}

fn over_gitea(provider: &'static str, base: &str, token: &str, states: [&str; 3]) {
    let project = Project::new(provider);
    let forge = Forge::start(
        provider,
        &base.replace("NAME", project.site.ns.name()),
        token,
    );
    let sync = |token: &str| posting(project.fetching(), provider, &forge.url, token);
    keeps_the_contract(&project, &forge, sync, states);
}

#[test]
fn github_gets_short_plain_descriptions_a_second_apart() {
    over_gitea(
        "github",
        "/api/v3/repos/gardener/NAME",
        TOKEN,
        ["pending", "success", "failure"],
    );
}

#[test]
fn gitlab_gets_its_states_with_the_ref() {
    over_gitea(
        "gitlab",
        "/api/v4/projects/gardener%2FNAME",
        TOKEN,
        ["pending", "success", "failed"],
    );
}

#[test]
fn bitbucket_cloud_gets_a_short_key_and_a_link() {
    over_gitea(
        "bitbucket-cloud",
        "/2.0/repositories/gardener/NAME",
        "me@example.com:hunter2",
        ["INPROGRESS", "SUCCESSFUL", "FAILED"],
    );
}

#[test]
fn bitbucket_data_center_gets_builds() {
    over_gitea(
        "bitbucket-data-center",
        "/rest/api/latest/projects/gardener/repos/NAME",
        TOKEN,
        ["INPROGRESS", "SUCCESSFUL", "FAILED"],
    );
}

#[test]
fn azure_devops_gets_a_genre_and_its_sign_in_page_is_no_success() {
    let (project, folder) = (Project::new("azure"), tempfile::tempdir().unwrap());
    // The project has the repository's name, so the URL leaves it out.
    let collection = folder.path().join("DefaultCollection");
    let repository = collection.join("_git/shop");
    fs::create_dir_all(collection.join("_git")).unwrap();
    std::os::unix::fs::symlink(project.repository.work_tree(), &repository).unwrap();
    let base = format!("{}/shop/_apis/git/repositories/shop", collection.display());
    let forge = Forge::start("azure-devops", &base, TOKEN);
    let sync = |token: &str| {
        let repot = project.site.repot(&[
            "sync",
            "--name",
            "app",
            "--repo",
            repository.to_str().unwrap(),
        ]);
        posting(repot, "azure-devops", &forge.url, token)
    };
    keeps_the_contract(&project, &forge, sync, ["pending", "succeeded", "failed"]);
}

#[test]
fn gitlab_may_refuse_a_repeated_state_or_answer_with_a_conflict() {
    let project = Project::new("transition");
    let forge = gitlab(&project);
    let sha = project.push_value("1");
    let earlier = json!({"state": "pending", "name": "prod", "description": "waiting"});
    forge.books().posts.push((sha.clone(), earlier));
    let sync = || {
        posting(project.fetching(), "gitlab", &forge.url, TOKEN).args(&[
            "--once",
            "--commit-status-context",
            "prod",
        ])
    };
    sync().run().succeeded().omits("cannot post");
    assert_eq!(forge.states(&sha), ["pending", "success"]);
    assert_eq!(forge.books().repeats, 1);

    let sha = project.push_value("2");
    forge.books().troubles.extend([Trouble::Code(409); 3]);
    sync().run().succeeded();
    assert_eq!(forge.states(&sha).last().unwrap(), "success");
}

#[test]
fn a_renamed_repository_gets_its_statuses_where_the_api_redirects() {
    let project = Project::new("moved");
    let name = project.site.ns.name();
    for (provider, former, base) in [
        (
            "github",
            format!("/api/v3/repos/gardener/{name}"),
            "/api/v3/repositories/7",
        ),
        (
            "gitlab",
            format!("/api/v4/projects/gardener%2F{name}"),
            "/api/v4/projects/7",
        ),
    ] {
        let (forge, sha) = (Forge::start(provider, base, TOKEN), project.push_value("1"));
        forge.books().former = Some(former);
        posting(project.fetching(), provider, &forge.url, TOKEN)
            .args(&["--once"])
            .run()
            .succeeded();
        assert_eq!(forge.states(&sha), ["pending", "success"]);
    }
}

#[test]
fn a_refused_status_is_given_up_until_there_is_another_token() {
    let project = Project::new("refused");
    let forge = gitlab(&project);
    forge.books().troubles.extend([Trouble::Code(422); 100]);
    let refused = project.repository.push("Break it", &[("app.yaml", "a: [")]);
    let mut repot = posting(project.fetching(), "gitlab", &forge.url, "")
        .env("REPOT_COMMIT_STATUS_TOKEN_FILE", "token")
        .file("token", TOKEN)
        .spawn();
    repot.wait_until_it_says("422 Unprocessable");
    wait_for("both states to be refused", || {
        (forge.books().troubled >= 2).then_some(())
    });
    forge.books().troubles.clear();

    // Whatever is still due is sent before this commit's statuses.
    forge.wait_until(&project.push_value("1"), "success");
    assert_eq!(forge.states(&refused), [""; 0]);
    repot.output().says("is sent again only with another token");

    forge.books().token = "new".into();
    fs::write(repot.folder().join("next"), "new").unwrap();
    fs::rename(repot.folder().join("next"), repot.folder().join("token")).unwrap();
    forge.wait_until(&project.push_value("2"), "success");
    assert_eq!(forge.states(&refused), ["failed"]);
}

#[test]
fn bitbucket_cloud_takes_the_secret_that_serves_git() {
    let tenant = Tenant::new("one-secret");
    let (token, sha) = (tenant.gitea.token(), tenant.push_value("1"));
    let base = format!("/2.0/repositories/gardener/{}", tenant.namespace());
    let secrets = [
        (
            json!({"username": "x-token-auth", "password": token}),
            token.to_owned(),
        ),
        (
            json!({"username": "x-bitbucket-api-token-auth", "password": token}),
            token.to_owned(),
        ),
        (json!({"password": token}), token.to_owned()),
        (json!({"bearerToken": token}), token.to_owned()),
        (
            json!({"username": "me@example.com", "password": token}),
            format!("me@example.com:{token}"),
        ),
    ];
    let forges = (0..).zip(secrets).map(|(number, (keys, expected))| {
        let (name, forge) = (
            format!("s{number}"),
            Forge::start("bitbucket-cloud", &base, &expected),
        );
        tenant.secret(&name, keys);
        let secret = json!({"name": name});
        let status =
            json!({"provider": "bitbucket-cloud", "secretRef": secret, "apiUrl": forge.url});
        // A path that is not there gives each a verdict, and none an object to fight over.
        tenant.declare(
            &name,
            &json!({"path": "absent", "secretRef": secret, "commitStatus": status}),
        );
        forge
    });
    let forges: Vec<_> = forges.collect();
    let _controller = tenant.controller().spawn();
    for forge in forges {
        forge.wait_until(&sha, "FAILED");
    }
}

#[test]
fn a_rate_limit_is_obeyed_and_the_final_status_arrives_after_it() {
    let project = Project::new("limit");
    let forge = github(&project, TOKEN);
    for trouble in [Trouble::RetryAfter(3), Trouble::Exhausted(4)] {
        let sha = project.push_value("1");
        forge.books().troubles.push_back(trouble);
        forge.books().last_post = None;
        let sync = posting(project.fetching(), "github", &forge.url, TOKEN);
        sync.args(&["--once"])
            .run()
            .succeeded()
            .says("it limits the rate");
        assert_eq!(forge.states(&sha).last().unwrap(), "success");
    }
}

#[test]
fn a_forge_that_is_limited_or_silent_delays_no_commit() {
    let project = Project::new("undelayed");
    let (forge, silent) = (
        github(&project, TOKEN),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    forge.books().troubles.push_back(Trouble::RetryAfter(3000));
    for api in [
        forge.url.clone(),
        format!("http://{}", silent.local_addr().unwrap()),
    ] {
        let _repot = posting(project.fetching(), "github", &api, TOKEN).spawn();
        for value in ["1", "2", "3"] {
            project.push_value(value);
            project.wait_for_value(value);
        }
    }
    assert!(forge.books().troubles.is_empty());
    assert_eq!(forge.books().posts, []);
}

#[test]
fn each_commit_gets_its_verdict_when_the_forge_is_back() {
    let project = Project::new("back");
    let forge = gitlab(&project);
    forge.books().is_down = true;
    let broken = project.push(
        &Redis::new()
            .spec("replicas", 1)
            .image("redis:broken")
            .text(),
    );
    let mut repot = posting(project.fetching(), "gitlab", &forge.url, TOKEN).spawn();
    repot.wait_until_it_says("ImagePullBackOff");
    let good = project.push_value("1");
    repot.wait_until_it_says("1 object is healthy");

    forge.books().is_down = false;
    forge.wait_until(&good, "success");
    forge.wait_until(&broken, "failed");
}

#[test]
fn a_github_app_fetches_and_posts_with_one_token() {
    let project = Project::new("app");
    let forge = github(&project, project.gitea.token());
    let [key, other] =
        [(); 2].map(|()| SshKey::new(&["-t", "rsa", "-b", "2048", "-m", "PEM"]).private());
    forge.books().app.0.clone_from(&key);
    let sha = project.push_value("1");
    let sync = |key: &str| {
        posting(project.fetching(), "github", &forge.url, "")
            .args(&["--once"])
            .env("REPOT_GIT_PASSWORD", "")
            .env("REPOT_GITHUB_APP_ID", "7")
            .env("REPOT_GITHUB_APP_INSTALLATION_ID", "42")
            .env(
                "REPOT_GITHUB_APP_BASE_URL",
                format!("{}/api/v3/", forge.url),
            )
            .env("REPOT_GITHUB_APP_PRIVATE_KEY_FILE", "key")
            .file("key", format!("\u{feff}{}", key.replace('\n', "\r\n")))
    };
    sync(&other)
        .run()
        .failed()
        .says("does not accept REPOT_GITHUB_APP_PRIVATE_KEY");
    sync("junk")
        .run()
        .failed()
        .says("is not an RSA private key");
    sync(&key)
        .env("REPOT_GITHUB_APP_ID", "")
        .run()
        .exited(2)
        .says("REPOT_GITHUB_APP_ID");

    sync(&key).run().succeeded().omits(project.gitea.token());
    assert_eq!(forge.states(&sha), ["pending", "success"]);
    assert_eq!(forge.books().app.1, 1);
}

#[test]
fn a_flux_secret_of_a_github_app_serves_a_tenant_within_its_allowed_hosts() {
    let tenant = Tenant::new("flux-app");
    let forge = github(&tenant, tenant.gitea.token());
    let key = SshKey::new(&["-t", "rsa", "-b", "2048", "-m", "PEM"]).private();
    forge.books().app.0.clone_from(&key);
    let sha = tenant.push(&config_map("a", json!({})).to_string());
    let api = format!("{}/api/v3", forge.url);
    tenant.secret("app", json!({"githubAppID": "7", "githubAppInstallationID": "42", "githubAppPrivateKey": key, "githubAppBaseURL": api}));
    let secret = json!({"name": "app"});
    tenant.declare("app", &json!({"secretRef": secret, "commitStatus": {"provider": "github", "secretRef": secret, "apiUrl": api}}));

    let host = tenant.gitea.url().trim_start_matches("http://");
    let confined = tenant.controller().args(&["--allow-host", host]).spawn();
    tenant.wait_for_reason("app", "SourceFailed", "is not allowed");
    assert_eq!(forge.books().app.1, 0);
    confined.terminate();
    confined.finish().succeeded();

    let _controller = tenant.controller().spawn();
    forge.wait_until(&sha, "success");
    wait_for("the ConfigMap", || tenant.site.ns.get("configmaps", "a"));
}

#[test]
fn gitlab_is_told_the_command_that_approves_a_change() {
    let project = Project::new("gitlab-held");
    let forge = gitlab(&project);
    let once = || {
        posting(project.fetching(), "gitlab", &forge.url, TOKEN)
            .args(&["--once"])
            .run()
    };
    let old = Redis::new()
        .spec("replicas", 1)
        .annotate("approval", "required");
    project.push(&old.text());
    once().succeeded();
    let held = project.push(&old.image("redis:8").text());
    once().failed();
    once().failed();
    assert_eq!(forge.states(&held).last().unwrap(), "running");
    let description = forge.books().posts.pop().unwrap().1["description"].to_string();
    assert!(description.contains("`repot approve app "), "{description}");
    assert_eq!(forge.books().repeats, 0);
}
