//! The build status APIs of Bitbucket Cloud and Bitbucket Data Center.

use reqwest::{Client, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::contract::{Contract, Page, Status, Subject, Words};
use crate::source::Login;

const WORDS: Words = Words(["INPROGRESS", "SUCCESSFUL", "FAILED"]);
const LONGEST_KEY: usize = 40;

pub struct Bitbucket {
    is_cloud: bool,
    subject: Subject,
    key: String,
    link: String,
}

impl Bitbucket {
    /// Both demand a link, which is `page` unless the sync has one.
    pub fn new(is_cloud: bool, subject: Subject, page: Option<String>) -> Self {
        let link = subject.target_url.clone().or(page);
        Self {
            is_cloud,
            // Contexts differ at their ends, so a cut one would not do.
            key: hex::encode(&Sha256::digest(&subject.context)[..LONGEST_KEY / 2]),
            link: link.unwrap_or_else(|| subject.base.clone()),
            subject,
        }
    }

    fn url(&self, sha: &str) -> String {
        if self.is_cloud {
            format!("{}/commit/{sha}/statuses/build", self.subject.base)
        } else {
            format!("{}/commits/{sha}/builds", self.subject.base)
        }
    }
}

impl Contract for Bitbucket {
    /// The user of a Secret that also serves Git may mean nothing to the API, which then takes the token alone.
    fn authorize(&self, request: RequestBuilder, login: &Login) -> RequestBuilder {
        let secret = login.secret.expose_secret();
        let is_known = |user: &&str| {
            if self.is_cloud {
                user.contains('@')
            } else {
                *user != "x-token-auth"
            }
        };
        let user = login.username.as_ref().map(ExposeSecret::expose_secret);
        let named = user.filter(is_known).map(|user| (user, secret));
        match named.or(secret.split_once(':')) {
            Some((user, token)) => request.basic_auth(user, Some(token)),
            None => request.bearer_auth(secret),
        }
    }

    fn read(&self, client: &Client, sha: &str, _: Page) -> RequestBuilder {
        let joint = if self.is_cloud { "/" } else { "?key=" };
        client.get(format!("{}{joint}{}", self.url(sha), self.key))
    }

    fn entries<'a>(&self, answer: &'a Value) -> &'a [Value] {
        if answer.is_null() {
            &[]
        } else {
            std::slice::from_ref(answer)
        }
    }

    fn newest(&self, entries: &[Value]) -> Option<Status> {
        let ours = entries.iter().find(|entry| entry["key"] == self.key);
        ours.map(|entry| WORDS.read(entry, "state"))
    }

    fn post(&self, client: &Client, sha: &str, status: &Status) -> RequestBuilder {
        let body = json!({
            "state": WORDS.of(status),
            "description": status.description,
            "key": self.key,
            "name": self.subject.context,
            "url": self.link,
        });
        client
            .post(self.url(sha))
            .header("X-Atlassian-Token", "no-check")
            .json(&body)
    }

    /// The commit has no status with this key yet.
    fn is_harmless(&self, is_post: bool, code: StatusCode, _: &str) -> bool {
        !is_post && code == StatusCode::NOT_FOUND
    }
}
