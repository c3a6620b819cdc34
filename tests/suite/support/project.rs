//! A namespace with a repository in Gitea.

use lab::{Gitea, Lab, Repository, Status, wait_for};
use serde_json::json;

use super::{Repot, Site, objects::config_map};

pub struct Project<'a> {
    pub site: Site<'a>,
    pub gitea: &'a Gitea,
    pub repository: Repository<'a>,
}

impl Project<'static> {
    pub fn new(prefix: &str) -> Self {
        Self::on(Lab::shared(), Gitea::shared(), prefix)
    }
}

impl<'a> Project<'a> {
    pub fn on(lab: &'a Lab, gitea: &'a Gitea, prefix: &str) -> Self {
        let site = Site::on(lab, prefix);
        Self {
            repository: gitea.repository(site.ns.name()),
            site,
            gitea,
        }
    }

    /// A sync with the Git token, and without commit statuses.
    pub fn fetching(&self) -> Repot {
        let repot = self.site.repot(&[
            "sync",
            "--name",
            "app",
            "--interval",
            "300ms",
            "--repo",
            self.repository.url(),
        ]);
        repot.env("REPOT_GIT_PASSWORD", self.gitea.token())
    }

    pub fn sync(&self) -> Repot {
        self.fetching()
            .args(&["--commit-status", "gitea"])
            .env("REPOT_COMMIT_STATUS_TOKEN", self.gitea.token())
    }

    pub fn push(&self, text: &str) -> String {
        self.repository
            .push("Change the app", &[("app.yaml", text)])
    }

    pub fn push_value(&self, value: &str) -> String {
        self.push(&config_map("a", json!({"k": value})).to_string())
    }

    #[track_caller]
    pub fn wait_until(&self, sha: &str, state: &str) -> Status {
        wait_for(&format!("{state} on {sha}"), || {
            self.repository
                .statuses(sha)
                .pop()
                .filter(|it| it.state == state)
        })
    }

    pub fn states(&self, sha: &str) -> Vec<String> {
        self.repository
            .statuses(sha)
            .into_iter()
            .map(|it| it.state)
            .collect()
    }

    #[track_caller]
    pub fn wait_for_value(&self, value: &str) {
        wait_for(&format!("the value {value}"), || {
            (self.site.ns.get("configmaps", "a")?["data"]["k"] == value).then_some(())
        });
    }
}
