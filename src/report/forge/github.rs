//! The commit status API of GitHub and GitHub Enterprise.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::contract::{Contract, Page, Status, Subject, Words};
use crate::{model::Json, report::cut};

const WORDS: Words = Words(["pending", "success", "failure"]);

pub struct Github(pub Subject);

impl Contract for Github {
    /// It refuses characters of four bytes.
    fn fit(&self, description: &str) -> String {
        cut(
            &description.replace(|c: char| c.len_utf8() == 4, "\u{fffd}"),
            140,
        )
    }

    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn read(&self, client: &Client, sha: &str, page: Page) -> RequestBuilder {
        client.get(format!(
            "{}/commits/{sha}/status?per_page={}&page={}",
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
        let ours = statuses.find(|entry| {
            entry["context"]
                .text()
                .eq_ignore_ascii_case(&self.0.context)
        });
        ours.map(|entry| WORDS.read(entry, "state"))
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
