//! Posts statuses in the background, so that a slow or absent forge never delays a rollout.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::{Client, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::{Contract, State, Status};
use crate::{
    model::{
        event::{Event, Party, Sink},
        finding::{Finding, root_cause},
    },
    report::cut,
    source::Credential,
};

/// How many commits' statuses are kept, for a forge that is down and to know what it has.
const MEMORY: usize = 50;

/// When a status is worth posting, given the commit's newest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Absent,
    Pending,
    OtherState,
    Changed,
}

#[derive(PartialEq, Eq)]
struct Wish {
    sha: String,
    status: Status,
    condition: When,
}

enum Message {
    Wish(Wish),
    Finish(oneshot::Sender<bool>),
}

pub struct Poster(mpsc::UnboundedSender<Message>);

impl Poster {
    pub fn start(
        contract: Box<dyn Contract>,
        token: Credential,
        events: Sink,
    ) -> Result<Self, Finding> {
        // A redirect would turn a POST into a GET, which succeeds.
        let client = Client::builder()
            .user_agent("repot")
            .timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        let client = client.build().map_err(|error| {
            Finding::new(format!("cannot set up HTTPS: {}", root_cause(&error)))
        })?;
        let (sender, messages) = mpsc::unbounded_channel();
        tokio::spawn(
            Worker {
                contract,
                token,
                events,
                client,
                wishes: Vec::new(),
                newest: HashMap::new(),
            }
            .run(messages),
        );
        Ok(Self(sender))
    }

    pub fn want(&self, sha: &str, status: Status, condition: When) {
        let _ = self.0.send(Message::Wish(Wish {
            sha: sha.to_owned(),
            status,
            condition,
        }));
    }

    pub async fn finish(&self) -> bool {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send(Message::Finish(sender));
        answer.await.unwrap_or_default()
    }
}

struct Worker {
    contract: Box<dyn Contract>,
    token: Credential,
    events: Sink,
    client: Client,
    wishes: Vec<Wish>,
    newest: HashMap<String, Option<Status>>,
}

impl Worker {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let backoff = || {
            ExponentialBuilder::new()
                .with_max_delay(Duration::from_secs(30))
                .without_max_times()
                .build()
        };
        let (mut delays, mut retry_at) = (backoff(), None);
        loop {
            let message = match retry_at {
                Some(deadline) => tokio::time::timeout_at(deadline, messages.recv())
                    .await
                    .ok(),
                None => Some(messages.recv().await),
            };
            match message {
                Some(Some(Message::Wish(wish))) => {
                    self.add(wish);
                    if retry_at.is_some() {
                        continue;
                    }
                }
                Some(Some(Message::Finish(answer))) => {
                    return answer.send(self.post_all().await).unwrap_or_default();
                }
                Some(None) => return,
                None => {}
            }
            (retry_at, delays) = if self.post_all().await {
                (None, backoff())
            } else {
                (
                    delays.next().map(|it| tokio::time::Instant::now() + it),
                    delays,
                )
            };
        }
    }

    fn add(&mut self, mut wish: Wish) {
        wish.status.description = cut(&wish.status.description, self.contract.limit());
        if matches!(wish.condition, When::Changed | When::OtherState) {
            self.wishes.retain(|it| it.sha != wish.sha);
        }
        self.wishes.push(wish);
        self.wishes
            .drain(..self.wishes.len().saturating_sub(MEMORY));
    }

    /// A commit that the forge refuses holds up no other.
    async fn post_all(&mut self) -> bool {
        let mut problem = None;
        for wish in std::mem::take(&mut self.wishes) {
            let is_behind = self.wishes.iter().any(|it| it.sha == wish.sha);
            if is_behind
                || self
                    .post(&wish)
                    .await
                    .map_err(|it| problem = Some(it))
                    .is_err()
            {
                self.wishes.push(wish);
            }
        }
        (self.events)(Event::Reachability(Party::Forge, problem));
        self.wishes.is_empty()
    }

    async fn post(&mut self, wish: &Wish) -> Result<(), Finding> {
        let token = self.token.read()?;
        // It is forgotten during the post, whose answer may be lost.
        let newest = match self.newest.remove(&wish.sha) {
            Some(known) => known,
            None => self.contract.newest(
                &self
                    .send(
                        self.contract
                            .read(&self.client, token.expose_secret(), &wish.sha),
                    )
                    .await?,
            ),
        };
        let is_due = match (wish.condition, &newest) {
            (_, None) => true,
            (When::Absent, _) => false,
            (When::Pending, Some(it)) => it.state == State::Pending && *it != wish.status,
            (When::OtherState, Some(it)) => it.state != wish.status.state,
            (When::Changed, Some(it)) => *it != wish.status,
        };
        if is_due {
            self.send(self.contract.post(
                &self.client,
                token.expose_secret(),
                &wish.sha,
                &wish.status,
            ))
            .await?;
        }
        if self.newest.len() >= MEMORY {
            self.newest.clear();
        }
        self.newest.insert(
            wish.sha.clone(),
            if is_due {
                Some(wish.status.clone())
            } else {
                newest
            },
        );
        Ok(())
    }

    /// The errors quote no answer, since a forge may repeat the token in one.
    async fn send(&self, request: RequestBuilder) -> Result<Value, Finding> {
        let failed = |site: &str, cause: &str| {
            Finding::new(format!("cannot post the commit status{site}: {cause}"))
        };
        let request = request
            .build()
            .map_err(|_| failed("", &format!("{} is not a valid token", self.token.origin)))?;
        let site = format!(" to {}", request.url().origin().ascii_serialization());
        let response = self
            .client
            .execute(request)
            .await
            .map_err(|error| failed(&site, &root_cause(&error)))?;
        match response.status() {
            status if status.is_success() => response
                .json()
                .await
                .map_err(|_| failed(&site, "its answer is not JSON; check the API URL")),
            StatusCode::UNAUTHORIZED => Err(failed(
                &site,
                &format!("it does not accept {}", self.token.origin),
            )),
            status @ (StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => Err(failed(
                &site,
                &format!(
                    "{status}; check the API URL, and that the token may write to the repository"
                ),
            )),
            status => Err(failed(&site, &status.to_string())),
        }
    }
}
