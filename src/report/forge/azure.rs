//! The commit status API of Azure DevOps.

use reqwest::{Client, RequestBuilder};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::contract::{Contract, Page, Status, Subject, Words};
use crate::{model::Json, source::Login};

const WORDS: Words = Words(["pending", "succeeded", "failed"]);
/// That of Azure DevOps Server 2019. A server refuses a newer version than its own, and takes an older one.
const VERSION: &str = "5.0";

pub struct Azure(pub Subject);

impl Azure {
    fn url(&self, sha: &str) -> String {
        format!(
            "{}/commits/{sha}/statuses?api-version={VERSION}",
            self.0.base
        )
    }

    /// It is shown as `GENRE/NAME`.
    fn context(&self) -> Value {
        let halves = self.0.context.rsplit_once('/');
        let (genre, name) = halves.unwrap_or(("repot", &self.0.context));
        json!({"genre": genre, "name": name})
    }
}

impl Contract for Azure {
    fn authorize(&self, request: RequestBuilder, login: &Login) -> RequestBuilder {
        request
            .basic_auth("", Some(login.secret.expose_secret()))
            // It asks for 401 in place of a redirect to a page to sign in on.
            .header("X-TFS-FedAuthRedirect", "Suppress")
    }

    fn read(&self, client: &Client, sha: &str, page: Page) -> RequestBuilder {
        client.get(format!(
            "{}&latestOnly=true&top={}&skip={}",
            self.url(sha),
            Page::SIZE,
            page.skipped
        ))
    }

    fn entries<'a>(&self, answer: &'a Value) -> &'a [Value] {
        answer["value"].items()
    }

    fn newest(&self, entries: &[Value]) -> Option<Status> {
        let ours = entries
            .iter()
            .filter(|entry| entry["context"] == self.context());
        ours.max_by_key(|entry| entry["id"].as_u64())
            .map(|entry| WORDS.read(entry, "state"))
    }

    fn post(&self, client: &Client, sha: &str, status: &Status) -> RequestBuilder {
        let body = json!({
            "state": WORDS.of(status),
            "description": status.description,
            "context": self.context(),
            "targetUrl": self.0.target_url,
        });
        client.post(self.url(sha)).json(&body)
    }
}
