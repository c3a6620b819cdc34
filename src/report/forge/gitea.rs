//! The commit status API of Gitea and Forgejo.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Contract, Status, Subject, Words};
use crate::model::object::Json;

const WORDS: Words = Words(["pending", "success", "failure"]);

pub struct Gitea(pub Subject);

impl Contract for Gitea {
    fn read(&self, client: &Client, sha: &str) -> RequestBuilder {
        client.get(format!("{}/commits/{sha}/status?limit=50", self.0.base))
    }

    fn newest(&self, answer: &Value) -> Option<Status> {
        let mut statuses = answer["statuses"].items().iter();
        statuses
            .find(|it| it["context"] == self.0.context)
            .map(|it| WORDS.read(it, "status"))
    }

    fn post(&self, client: &Client, sha: &str, status: &Status) -> RequestBuilder {
        let Subject {
            base,
            context,
            target_url,
        } = &self.0;
        let body = json!({"state": WORDS.of(status), "description": status.description, "context": context, "target_url": target_url});
        client.post(format!("{base}/statuses/{sha}")).json(&body)
    }
}
