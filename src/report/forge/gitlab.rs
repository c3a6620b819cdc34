//! The commit status API of GitLab.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::contract::{Contract, Page, State, Status, Subject, Words};
use crate::{model::Json, rollout::permit::APPROVE};

const WORDS: Words = Words(["pending", "success", "failed"]);
const RUNNING: &str = "running";

pub struct Gitlab {
    subject: Subject,
    /// The branch or tag whose pipeline gets the status. Without it, GitLab picks one that has the commit.
    reference: Option<String>,
}

impl Gitlab {
    pub fn new(subject: Subject, reference: Option<&str>) -> Self {
        let name = reference.map(|name| {
            name.trim_start_matches("refs/heads/")
                .trim_start_matches("refs/tags/")
        });
        Self {
            subject,
            reference: name.filter(|name| *name != "HEAD").map(str::to_owned),
        }
    }
}

impl Contract for Gitlab {
    fn read(&self, client: &Client, sha: &str, page: Page) -> RequestBuilder {
        let Subject { base, context, .. } = &self.subject;
        let name = utf8_percent_encode(context, NON_ALPHANUMERIC);
        client.get(format!(
            "{base}/repository/commits/{sha}/statuses?name={name}&per_page={}&page={}",
            Page::SIZE,
            page.number
        ))
    }

    fn entries<'a>(&self, answer: &'a Value) -> &'a [Value] {
        answer.items()
    }

    fn newest(&self, entries: &[Value]) -> Option<Status> {
        let ours = entries
            .iter()
            .filter(|entry| entry["name"] == self.subject.context);
        ours.max_by_key(|entry| entry["id"].as_u64()).map(|entry| {
            match WORDS.read(entry, "status") {
                status if entry["status"] == RUNNING => Status {
                    state: State::Pending,
                    ..status
                },
                status => status,
            }
        })
    }

    fn post(&self, client: &Client, sha: &str, status: &Status) -> RequestBuilder {
        let Subject {
            base,
            context,
            target_url,
        } = &self.subject;
        // A description changes only with the state, and `running` is the one step that an open status has left.
        let is_held = status.state == State::Pending && status.description.contains(APPROVE);
        let state = if is_held { RUNNING } else { WORDS.of(status) };
        let mut body = json!({"state": state, "description": status.description, "name": context});
        let reference = self
            .reference
            .as_ref()
            .filter(|name| !sha.starts_with(&name.to_lowercase()));
        for (key, value) in [("ref", reference), ("target_url", target_url.as_ref())] {
            value.inspect(|value| body[key] = json!(value));
        }
        client.post(format!("{base}/statuses/{sha}")).json(&body)
    }

    /// It refuses to repeat the state that a status has.
    fn is_harmless(&self, is_post: bool, code: StatusCode, body: &str) -> bool {
        is_post && code == StatusCode::BAD_REQUEST && body.contains("Cannot transition status")
    }
}
