//! The commit status API of Gitea and Forgejo.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use url::Url;

use super::{Contract, Settings, State, Status};
use crate::{
    model::{finding::Finding, object::Json},
    source::git::Address,
};

pub struct Gitea {
    /// The repository in the API, without a slash at the end.
    base: String,
    context: String,
    target_url: Option<String>,
}

impl Gitea {
    pub fn new(settings: &Settings) -> Result<Self, Finding> {
        let address = settings.repository.to_string();
        let mut parts = address
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .rsplitn(3, '/');
        let (name, owner, site) = (parts.next(), parts.next(), parts.next());
        let derived = site
            .filter(|_| matches!(settings.repository, Address::Web(_)))
            .and_then(|it| Url::parse(it).ok());
        let (Some(name), Some(owner), Some(api)) =
            (name, owner, settings.api_url.clone().or(derived))
        else {
            return Err(
                Finding::new("the repository's address does not show where its forge is")
                    .remedy("set the forge's API URL, and end the address in OWNER/NAME"),
            );
        };
        let site = api
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/api/v1");
        Ok(Self {
            base: format!("{site}/api/v1/repos/{owner}/{name}"),
            context: settings.context.clone(),
            target_url: settings.target_url.clone().map(Url::into),
        })
    }
}

impl Contract for Gitea {
    fn limit(&self) -> usize {
        255
    }

    fn read(&self, client: &Client, token: &str, sha: &str) -> RequestBuilder {
        client
            .get(format!("{}/commits/{sha}/status?limit=50", self.base))
            .bearer_auth(token)
    }

    fn newest(&self, answer: &Value) -> Option<Status> {
        let status = answer["statuses"]
            .items()
            .iter()
            .find(|it| it["context"] == self.context)?;
        let state = match status["status"].text() {
            "pending" => State::Pending,
            "success" => State::Success,
            _ => State::Failure,
        };
        Some(Status {
            state,
            description: status["description"].text().to_owned(),
        })
    }

    fn post(&self, client: &Client, token: &str, sha: &str, status: &Status) -> RequestBuilder {
        let state = match status.state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure => "failure",
        };
        let body = json!({"state": state, "description": status.description, "context": self.context, "target_url": self.target_url});
        client
            .post(format!("{}/statuses/{sha}", self.base))
            .bearer_auth(token)
            .json(&body)
    }
}
