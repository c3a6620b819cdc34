//! The commit status API of Gitea and Forgejo.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::contract::{Contract, Page, Status, Subject, Words};
use crate::model::Json;

const WORDS: Words = Words(["pending", "success", "failure"]);

pub struct Gitea(pub Subject);

impl Contract for Gitea {
    fn read(&self, client: &Client, sha: &str, page: Page) -> RequestBuilder {
        client.get(format!(
            "{}/commits/{sha}/status?limit={}&page={}",
            self.0.base,
            Page::SIZE,
            page.number
        ))
    }

    fn entries<'a>(&self, answer: &'a Value) -> &'a [Value] {
        answer["statuses"].items()
    }

    fn newest(&self, entries: &[Value]) -> Option<Status> {
        let mut statuses = entries.iter();
        statuses
            .find(|entry| entry["context"] == self.0.context)
            .map(|entry| WORDS.read(entry, "status"))
    }

    fn post(&self, client: &Client, sha: &str, status: &Status) -> RequestBuilder {
        let Subject {
            base,
            context,
            target_url,
        } = &self.0;
        let body = json!({
            "state": WORDS.of(status),
            "description": status.description,
            "context": context,
            "target_url": target_url,
        });
        client.post(format!("{base}/statuses/{sha}")).json(&body)
    }
}
