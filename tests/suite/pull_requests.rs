//! Plans on pull requests: in Gitea, and against the documented APIs of GitHub and GitLab.

use std::sync::Arc;

use lab::wait_for;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Server, Tenant, objects::config_map};

fn planning(provider: &str) -> Value {
    json!({"commitStatus": {"provider": provider, "secretRef": {"name": "git"}, "context": "cd", "planPullRequests": true}})
}

fn map(name: &str, value: &str) -> String {
    config_map(name, json!({"k": value})).to_string()
}

impl Tenant<'_> {
    fn repository_path(&self) -> String {
        format!("repos/{}/{}", self.gitea.user(), self.namespace())
    }

    fn propose(&self, branch: &str, files: &[(&str, &str)]) -> String {
        self.repository.git(&["checkout", "-B", branch]);
        self.repository.push("Propose", files)
    }

    fn open(&self, head: &str) -> u64 {
        let line = format!("POST {}/pulls", self.repository_path());
        let pull = self.gitea.api(
            &line,
            &json!({"title": "Change", "head": head, "base": "main"}),
        );
        pull["number"].as_u64().unwrap()
    }

    fn comments(&self, number: u64) -> Vec<String> {
        let line = format!("GET {}/issues/{number}/comments", self.repository_path());
        let comments = self.gitea.api(&line, &Value::Null);
        let comments = comments.as_array().unwrap().iter();
        comments
            .map(|it| it["body"].as_str().unwrap().to_owned())
            .collect()
    }

    fn wait_for_comment(&self, number: u64, words: &str) -> String {
        let comments = wait_for(&format!("a comment with {words}"), || {
            Some(self.comments(number)).filter(|all| all.iter().any(|it| it.contains(words)))
        });
        assert_eq!(comments.len(), 1, "{comments:?}");
        comments[0].clone()
    }
}

#[test]
fn a_pull_request_has_one_comment_with_the_plan_of_its_merge_and_a_fork_has_none() {
    let tenant = Tenant::new("pulls");
    tenant.push_value("1");
    let first = tenant.propose("change", &[("b.yaml", &map("b", "proposed"))]);
    tenant.repository.git(&["checkout", "main"]);
    tenant.push_value("2");
    // Its branch has the same name and the same commit as one of the repository's own.
    let organization = format!("{}-fork", tenant.namespace());
    tenant
        .gitea
        .api("POST orgs", &json!({"username": organization}));
    let line = format!("POST {}/forks", tenant.repository_path());
    tenant
        .gitea
        .api(&line, &json!({"organization": organization}));
    let (own, fork) = (
        tenant.open("change"),
        tenant.open(&format!("{organization}:change")),
    );

    let controller = tenant.start(&json!({}));
    tenant.wait_until(&tenant.push_value("3"), "success");
    assert_eq!(tenant.comments(own), [""; 0]);
    tenant.declare("app", &planning("gitea"));
    let comment = tenant.wait_for_comment(own, "1 to create");
    assert!(
        comment.contains("+  k: proposed") && !comment.contains("update"),
        "{comment}"
    );
    assert_eq!(tenant.wait_until(&first, "success").context, "cd/plan");

    drop(controller);
    let _successor = tenant.controller().spawn();
    tenant.repository.git(&["checkout", "change"]);
    let broken = tenant.propose("change", &[("b.yaml", "kind: ConfigMap\ndata: a: b\n")]);
    tenant.wait_for_comment(own, "b.yaml:2: syntax error");
    tenant.wait_until(&broken, "failure");
    tenant.propose("change", &[("app.yaml", &map("a", "other"))]);
    tenant.wait_for_comment(own, "conflicts with its base branch");
    assert_eq!(tenant.comments(fork), [""; 0]);
    assert!(tenant.site.ns.get("configmaps", "b").is_none());
}

/// Answers the routes that the vendor documents, and no other. Someone else has copied repot's comment.
fn forge(is_gitlab: bool, head: Arc<Mutex<String>>, comments: Arc<Mutex<Vec<Value>>>) -> Server {
    let author = if is_gitlab { "author" } else { "user" };
    Server::start(move |request| {
        let (method, address) = request.line.split_once(' ').unwrap();
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let is_first_page = query.ends_with("page=1");
        let page = |all: Vec<Value>| (200, json!(if is_first_page { all } else { Vec::new() }));
        let (head, mut comments) = (head.lock().clone(), comments.lock());
        let route = path
            .split('/')
            .skip_while(|step| !step.contains("contract"));
        let route: Vec<_> = route.skip(1).collect();
        match (is_gitlab, method, &route[..]) {
            (false, "GET", ["pulls"]) => page([(7, json!({"id": 1})), (8, json!({"id": 2})), (9, Value::Null)].map(|(number, repo)| {
                json!({"number": number, "head": {"ref": "change", "sha": head, "repo": repo}, "base": {"ref": "main", "repo": {"id": 1}}})
            }).into()),
            (true, "GET", ["merge_requests"]) => page([(7, 1), (8, 2)].map(|(number, project)| {
                json!({"id": 100, "iid": number, "source_branch": "change", "target_branch": "main", "sha": head, "source_project_id": project, "target_project_id": 1})
            }).into()),
            (false, "GET", ["commits", _, "status"]) => (200, json!({"statuses": []})),
            (true, "GET", ["repository", "commits", _, "statuses"]) => (200, json!([])),
            (_, "POST", ["statuses", _]) => (201, json!({if is_gitlab { "author" } else { "creator" }: {"id": 5}})),
            (false, "GET", ["issues", "7", "comments"]) | (true, "GET", ["merge_requests", "7", "notes"]) => page(comments.clone()),
            (false, "POST", ["issues", "7", "comments"]) | (true, "POST", ["merge_requests", "7", "notes"]) => {
                let body = &request.json()["body"];
                comments.extend([(30, 6), (31, 5)].map(|(id, user)| json!({"id": id, "body": body, author: {"id": user}})));
                (201, comments[1].clone())
            }
            (false, "PATCH", ["issues", "comments", "31"]) | (true, "PUT", ["merge_requests", "7", "notes", "31"]) => {
                comments[1]["body"] = request.json()["body"].take();
                (200, comments[1].clone())
            }
            _ => (404, Value::Null),
        }
    })
}

#[test]
fn github_and_gitlab_get_the_plan_in_repots_own_comment() {
    for provider in ["github", "gitlab"] {
        let tenant = Tenant::new("pull-contract");
        tenant.push_value("1");
        let (head, comments) = (
            Arc::<Mutex<String>>::default(),
            Arc::<Mutex<Vec<Value>>>::default(),
        );
        let server = forge(provider == "gitlab", head.clone(), comments.clone());
        let mut fields = planning(provider);
        fields["commitStatus"]["apiUrl"] = server.url.clone().into();
        let mut controller = tenant.start(&fields);
        for value in ["proposed", "amended"] {
            let sha = tenant.propose("change", &[("app.yaml", &map("a", value))]);
            *head.lock() = sha;
            wait_for("the comment", || {
                comments.lock().get(1)?["body"]
                    .as_str()?
                    .contains(value)
                    .then_some(())
            });
        }
        assert_eq!(comments.lock().len(), 2);
        controller.output().omits("404 Not Found");
    }
}
