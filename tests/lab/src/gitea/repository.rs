//! A repository in Gitea, and a work tree from which to push to it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::{Gitea, SshKey, USER};
use crate::object::Object;
use crate::process::run;
use crate::wait_for;

pub struct Repository<'a> {
    gitea: &'a Gitea,
    api_path: String,
    url: String,
    work_tree: PathBuf,
    pub(super) gnupg_home: Mutex<Option<PathBuf>>,
}

/// A commit status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// `pending`, `success`, `failure`, `error` or `warning`.
    pub state: String,
    pub description: String,
    pub context: String,
}

impl<'a> Repository<'a> {
    pub(super) fn create(gitea: &'a Gitea, name: &str) -> Result<Self> {
        let settings = json!({"name": name, "private": true, "default_branch": "main"});
        gitea.call(Method::POST, "user/repos", Some(&settings))?;
        // Each of these starts Gitea's program at every push, to guard branches that are not protected here.
        let hooks = format!("data/gitea-repositories/{USER}/{name}.git/hooks");
        for hook in ["pre-receive", "update"] {
            fs::remove_file(gitea.folder.path().join(&hooks).join(hook))?;
        }
        let repository = Self {
            gitea,
            api_path: format!("repos/{USER}/{name}"),
            url: format!("{}/{USER}/{name}.git", gitea.url),
            work_tree: gitea.folder.path().join("work").join(name),
            gnupg_home: Mutex::default(),
        };
        fs::create_dir_all(&repository.work_tree)?;
        repository.try_git(&["init", "--initial-branch=main"])?;

        let credentials = format!("://{USER}:{}@", gitea.token);
        let remote = repository.url.replacen("://", &credentials, 1);
        repository.try_git(&["remote", "add", "origin", &remote])?;
        // A person who pushes from here has settings of their own. These win over them, and keep
        // the token out of that person's credential store.
        for (key, value) in [
            ("branch.main.remote", "origin"),
            ("branch.main.merge", "refs/heads/main"),
            ("push.default", "current"),
            ("user.name", USER),
            ("user.email", &format!("{USER}@example.com")),
            ("commit.gpgSign", "false"),
            ("credential.helper", ""),
            ("http.proxy", ""),
        ] {
            repository.try_git(&["config", key, value])?;
        }
        if let Some(ca_file) = gitea.ca_file() {
            repository.try_git(&["config", "http.sslCAInfo", &ca_file.to_string_lossy()])?;
        }
        Ok(repository)
    }

    /// The clone URL, without credentials.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn ssh_url(&self) -> String {
        let server = self.gitea.ssh().port.address();
        self.url
            .replace(&self.gitea.url, &format!("ssh://git@{server}"))
    }

    #[track_caller]
    pub fn add_deploy_key(&self, key: &SshKey) {
        let key = json!({"title": key.path(), "key": key.public(), "read_only": true});
        let added = self
            .gitea
            .call(Method::POST, &format!("{}/keys", self.api_path), Some(&key));
        added.expect("cannot add a deploy key");
    }

    /// Gitea redirects from the old name, which [`Self::url`] keeps.
    #[track_caller]
    pub fn rename(&mut self, name: &str) {
        let settings = json!({"name": name});
        let renamed = self
            .gitea
            .call(Method::PATCH, &self.api_path, Some(&settings));
        renamed.expect("cannot rename the repository");
        self.api_path = format!("repos/{USER}/{name}");
    }

    /// A plain `git push` works from here.
    pub fn work_tree(&self) -> &Path {
        &self.work_tree
    }

    /// Runs the real git in the work tree, and returns its trimmed output.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        self.try_git(args).expect("git failed")
    }

    fn try_git(&self, args: &[&str]) -> Result<String> {
        let folder = &self.gitea.folder;
        let output = run(folder
            .command(&self.gitea.git)
            .current_dir(&self.work_tree)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .envs(
                self.gnupg_home
                    .lock()
                    .expect("poisoned")
                    .iter()
                    .map(|it| ("GNUPGHOME", it)),
            )
            .args(args)
            .stdin(folder.lease()?))?;
        Ok(output.trim().to_owned())
    }

    /// Writes `files`, commits the whole work tree, pushes the current branch and returns the SHA.
    #[track_caller]
    pub fn push(&self, message: &str, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            let file = self.work_tree.join(name);
            fs::create_dir_all(file.parent().unwrap_or(&self.work_tree))
                .and_then(|()| fs::write(&file, content))
                .expect("cannot write to the work tree");
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message", message]);
        self.git(&["push"]);
        // Gitea notes a first push in the background, and until then its API knows no commits.
        wait_for("Gitea to note the push", || {
            let answer = self.gitea.call(Method::GET, &self.api_path, None);
            (answer.expect("cannot read the repository")["empty"] == false).then_some(())
        });
        self.git(&["rev-parse", "HEAD"])
    }

    /// Has Gitea post each push to `url`, signed with `secret`.
    #[track_caller]
    pub fn add_webhook(&self, url: &str, secret: &str) {
        let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": {"url": url, "content_type": "json", "secret": secret}});
        let added = self.gitea.call(
            Method::POST,
            &format!("{}/hooks", self.api_path),
            Some(&hook),
        );
        added.expect("cannot add a webhook");
    }

    /// Every status that was set on the commit, oldest first.
    #[track_caller]
    pub fn statuses(&self, sha: &str) -> Vec<Status> {
        let path = format!("{}/statuses/{sha}", self.api_path);
        let answer = self.gitea.call(Method::GET, &path, None);
        let mut statuses = answer.expect("cannot read statuses").items("").to_vec();
        // Their times have whole seconds only.
        statuses.sort_by_key(|status| status["id"].as_u64());
        statuses
            .iter()
            .map(|status| Status {
                state: status.text("/status").to_owned(),
                description: status.text("/description").to_owned(),
                context: status.text("/context").to_owned(),
            })
            .collect()
    }
}
