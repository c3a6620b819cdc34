//! A forge's pull requests, each with one comment and one status for a sync's plan.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Provider, Settings,
    api::Api,
    contract::{State, Status},
};
use crate::{
    model::{digest, prelude::*},
    plan::preview::Preview,
    report::{plan, printable},
};

/// Gitea's largest page.
const PAGE: usize = 50;
const MOST_PAGES: usize = 100;

/// One that comes from a branch of the repository itself.
pub struct Pull {
    pub number: u64,
    /// The branch that it goes into.
    pub base: String,
    pub branch: String,
    pub head: String,
}

/// Where a forge has things. `{}` stands for the number of a pull request.
struct Dialect {
    list: &'static str,
    comments: &'static str,
    /// The comment's id follows.
    edit: (Method, &'static str),
    /// In a pull request: its number, its base, its branch and its head.
    fields: [&'static str; 4],
    /// The ids of the repositories that it comes from and goes into.
    repositories: [&'static str; 2],
    /// The id of the author of a status, and of a comment.
    authors: [&'static str; 2],
}

const GITHUB: Dialect = Dialect {
    list: "pulls?state=open&",
    comments: "issues/{}/comments",
    edit: (Method::PATCH, "issues/comments/"),
    fields: ["/number", "/base/ref", "/head/ref", "/head/sha"],
    repositories: ["/head/repo/id", "/base/repo/id"],
    authors: ["/creator/id", "/user/id"],
};

const GITLAB: Dialect = Dialect {
    list: "merge_requests?state=opened&",
    comments: "merge_requests/{}/notes",
    edit: (Method::PUT, "merge_requests/{}/notes/"),
    fields: ["/iid", "/target_branch", "/source_branch", "/sha"],
    repositories: ["/source_project_id", "/target_project_id"],
    authors: ["/author/id", "/author/id"],
};

pub struct Pulls {
    api: Api,
    dialect: Dialect,
    context: String,
}

impl Pulls {
    pub fn new(settings: Settings) -> Result<Self, Finding> {
        let dialect = match settings.provider {
            Provider::Github | Provider::Gitea | Provider::Forgejo => GITHUB,
            Provider::Gitlab => GITLAB,
            _ => {
                return Err(Reason::InvalidSettings
                    .finding("pull requests are planned only on GitHub, GitLab, Gitea and Forgejo")
                    .remedy("run `repot plan -o markdown` in your CI"));
            }
        };
        let context = format!("{}/plan", settings.context);
        let settings = Settings {
            context: context.clone(),
            reference: None,
            ..settings
        };
        Ok(Self {
            api: settings.api("post the plan")?,
            dialect,
            context,
        })
    }

    /// Those of forks are left out: anyone can open one.
    pub async fn open(&mut self) -> Result<Vec<Pull>, Finding> {
        let listed = self.list(self.dialect.list).await?;
        let pull = |entry: &Value| {
            let [from, into] = self
                .dialect
                .repositories
                .map(|id| entry.pointer(id)?.as_u64());
            let [number, base, branch, head] =
                self.dialect.fields.map(|field| entry.pointer(field));
            (from? == into?).then_some(Pull {
                number: number?.as_u64()?,
                base: base?.as_str()?.to_owned(),
                branch: branch?.as_str()?.to_owned(),
                head: head?.as_str()?.to_owned(),
            })
        };
        Ok(listed.iter().filter_map(pull).collect())
    }

    /// A pull request that has never concerned the sync gets only the status.
    pub async fn report(&mut self, pull: &Pull, preview: &Preview) -> Result<(), Finding> {
        let is_sound = preview.blocked.is_empty() && preview.failures.is_empty();
        let status = Status {
            state: if is_sound {
                State::Success
            } else {
                State::Failure
            },
            description: self.api.contract.fit(&plan::summary(preview)),
        };
        let posted = self.api.post(&pull.head, &status).await;
        let posted = posted.map_err(|failure| failure.problem)?;
        // Anyone can write the marker, and not every kind of token may ask whose it is.
        let [of_status, of_comment] = self.dialect.authors;
        let own_id = posted.pointer(of_status).filter(|id| !id.is_null());
        let marker = format!("<!-- repot plan {} -->", digest(&self.context));
        let is_own = |comment: &&Value| {
            comment["body"].text().starts_with(&marker)
                && own_id.is_some_and(|id| comment.pointer(of_comment) == Some(id))
        };
        let name = printable(&self.context).replace('`', "'");
        let (plan, head) = (plan::markdown(preview), &pull.head);
        let body = format!("{marker}\n{plan}\n`{name}`, at {head:.8}");
        let path = |template: &str| template.replace("{}", &pull.number.to_string());
        let comments = self
            .list(&format!("{}?", path(self.dialect.comments)))
            .await?;
        let (method, path) = match comments.iter().find(is_own) {
            Some(own) if own["body"] == body => return Ok(()),
            Some(own) => {
                let (method, start) = &self.dialect.edit;
                (
                    method.clone(),
                    format!("{}{}", path(start), own["id"].number()),
                )
            }
            None if is_sound && !preview.has_changes() => return Ok(()),
            None if own_id.is_none() => {
                let cause = "the forge does not tell who has posted the status, so a comment would not be found again";
                return Err(Reason::StatusNotPosted.finding(cause));
            }
            None => (Method::POST, path(self.dialect.comments)),
        };
        self.api
            .call(method, &path, Some(&json!({"body": body})))
            .await
            .map(drop)
    }

    /// A server may have smaller pages than it is asked for, or none, so only an empty or repeated one is the end.
    async fn list(&mut self, start: &str) -> Result<Vec<Value>, Finding> {
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            let path = format!("{start}per_page={PAGE}&limit={PAGE}&page={page}");
            let answer = self.api.call(Method::GET, &path, None).await?;
            if all.ends_with(answer.items()) {
                break;
            }
            all.extend_from_slice(answer.items());
        }
        Ok(all)
    }
}
