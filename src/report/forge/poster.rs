//! Posts statuses in the background, so that a slow or absent forge never delays a rollout.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    State, Status,
    api::{Api, Failure},
};
use crate::model::event::{Event, Party, Sink};

/// How many commits' statuses are kept, for a forge that is down and to know what it has.
const MEMORY: usize = 50;
/// The time between the tries before an exit.
const LAST_RETRIES: Duration = Duration::from_secs(2);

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

/// The statuses that a poster has given up to its successor.
pub struct Backlog(oneshot::Receiver<Vec<Wish>>);

enum Message {
    Wish(Wish),
    Inherit(Backlog),
    HandOver(oneshot::Sender<Vec<Wish>>),
    Finish(Instant, oneshot::Sender<bool>),
}

pub struct Poster(mpsc::UnboundedSender<Message>);

impl Poster {
    pub fn start(api: Api, events: Sink) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        tokio::spawn(
            Worker {
                api,
                events,
                wishes: Vec::new(),
                newest: HashMap::new(),
            }
            .run(messages),
        );
        Self(sender)
    }

    pub fn want(&self, sha: &str, status: Status, condition: When) {
        let _ = self.0.send(Message::Wish(Wish {
            sha: sha.to_owned(),
            status,
            condition,
        }));
    }

    /// Ends the poster, without waiting for a post that is under way.
    pub fn hand_over(&self) -> Backlog {
        let (sender, wishes) = oneshot::channel();
        let _ = self.0.send(Message::HandOver(sender));
        Backlog(wishes)
    }

    pub fn inherit(&self, backlog: Backlog) {
        let _ = self.0.send(Message::Inherit(backlog));
    }

    pub async fn finish(&self, patience: Duration) -> bool {
        let (sender, answer) = oneshot::channel();
        let _ = self
            .0
            .send(Message::Finish(Instant::now() + patience, sender));
        answer.await.unwrap_or_default()
    }
}

struct Worker {
    api: Api,
    events: Sink,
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
                Some(Some(Message::Inherit(Backlog(wishes)))) => {
                    for wish in wishes.await.unwrap_or_default() {
                        self.add(wish);
                    }
                }
                Some(Some(Message::HandOver(successor))) => {
                    return successor.send(self.wishes).unwrap_or_default();
                }
                Some(Some(Message::Finish(deadline, answer))) => {
                    while self.post_all().await.is_some_and(|it| it.is_passing)
                        && Instant::now() < deadline
                    {
                        tokio::time::sleep(LAST_RETRIES).await;
                    }
                    return answer.send(self.wishes.is_empty()).unwrap_or_default();
                }
                Some(None) => return,
                None => {}
            }
            (retry_at, delays) = if self.post_all().await.is_none() {
                (None, backoff())
            } else {
                (delays.next().map(|it| Instant::now() + it), delays)
            };
        }
    }

    fn add(&mut self, mut wish: Wish) {
        wish.status.description = self.api.contract.fit(&wish.status.description);
        if matches!(wish.condition, When::Changed | When::OtherState) {
            self.wishes.retain(|it| it.sha != wish.sha);
        }
        self.wishes.push(wish);
        self.wishes
            .drain(..self.wishes.len().saturating_sub(MEMORY));
    }

    /// A commit that the forge refuses holds up no other.
    async fn post_all(&mut self) -> Option<Failure> {
        let mut failure = None;
        for wish in std::mem::take(&mut self.wishes) {
            let is_behind = self.wishes.iter().any(|it| it.sha == wish.sha);
            if is_behind
                || self
                    .post(&wish)
                    .await
                    .map_err(|it| failure = Some(it))
                    .is_err()
            {
                self.wishes.push(wish);
            }
        }
        let problem = failure.as_ref().map(|it| it.problem.clone());
        (self.events)(Event::Reachability(Party::Forge, problem));
        failure
    }

    async fn post(&mut self, wish: &Wish) -> Result<(), Failure> {
        // It is forgotten during the post, whose answer may be lost.
        let newest = match self.newest.remove(&wish.sha) {
            Some(known) => known,
            None => self.api.newest(&wish.sha).await?,
        };
        let is_due = match (wish.condition, &newest) {
            (_, None) => true,
            (When::Absent, _) => false,
            (When::Pending, Some(it)) => it.state == State::Pending && *it != wish.status,
            (When::OtherState, Some(it)) => it.state != wish.status.state,
            (When::Changed, Some(it)) => *it != wish.status,
        };
        if is_due {
            self.api.post(&wish.sha, &wish.status).await?;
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
}
