//! What is posted, and what repot has to know of a forge to post it.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{model::Json, report::cut, source::Login};

#[derive(Clone, Copy, Debug, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Provider {
    Github,
    Gitlab,
    Gitea,
    Forgejo,
    BitbucketCloud,
    BitbucketDataCenter,
    AzureDevops,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    Success,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: State,
    pub description: String,
}

/// A forge's words for pending, success and failure.
pub struct Words(pub [&'static str; 3]);

impl Words {
    pub fn of(&self, status: &Status) -> &'static str {
        self.0[status.state as usize]
    }

    pub fn read(&self, status: &Value, key: &str) -> Status {
        let state = match self.0.iter().position(|word| status[key] == *word) {
            Some(0) => State::Pending,
            Some(1) => State::Success,
            _ => State::Failure,
        };
        Status {
            state,
            description: status["description"].text().to_owned(),
        }
    }
}

/// Whose statuses these are.
pub struct Subject {
    /// The repository in the API, without a slash at the end.
    pub base: String,
    pub context: String,
    pub target_url: Option<String>,
}

/// A part of a commit's statuses.
#[derive(Clone, Copy)]
pub struct Page {
    /// The first is 1.
    pub number: usize,
    /// How many statuses the earlier pages had.
    pub skipped: usize,
}

impl Page {
    pub const SIZE: usize = 100;
}

/// How one forge's API reads and writes the status of a commit in one repository and context.
pub trait Contract: Send + Sync {
    fn read(&self, client: &Client, sha: &str, page: Page) -> RequestBuilder;
    /// The statuses in the answer to `read`, of whichever context.
    fn entries<'a>(&self, answer: &'a Value) -> &'a [Value];
    fn newest(&self, entries: &[Value]) -> Option<Status>;
    fn post(&self, client: &Client, sha: &str, status: &Status) -> RequestBuilder;

    fn authorize(&self, request: RequestBuilder, login: &Login) -> RequestBuilder {
        request.bearer_auth(login.secret.expose_secret())
    }

    /// As much of a description as the forge takes.
    fn fit(&self, description: &str) -> String {
        cut(description, 255)
    }

    /// The least time between two posts.
    fn pace(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether a refusal means only that there is nothing to read, or nothing to change.
    fn is_harmless(&self, _is_post: bool, _: StatusCode, _body: &str) -> bool {
        false
    }
}
