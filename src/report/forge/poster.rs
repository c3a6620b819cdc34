//! Posts statuses in the background, so that a slow or absent forge never delays a rollout.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use secrecy::{ExposeSecret, SecretString};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    api::{Api, Failure, Kind},
    contract::{State, Status},
};
use crate::model::{Party, prelude::*};

/// How many commits' statuses are kept, for a forge that is down and to know what it has.
const MEMORY: usize = 50;
/// The time between the tries before an exit.
const LAST_RETRIES: Duration = Duration::from_secs(2);
/// The time between the looks for another token, while only refused statuses are left.
const TOKEN_CHECKS: Duration = Duration::from_secs(5);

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

/// The forge's answers to one state of one commit. They outlast a wish, which a sync repeats.
struct RefusedPost {
    sha: String,
    state: State,
    problem: Finding,
    tries_left: u8,
    /// Whether it was the status that was refused, and not the look before it.
    was_posted: bool,
}

impl RefusedPost {
    fn is_of(&self, wish: &Wish) -> bool {
        self.sha == wish.sha && self.state == wish.status.state
    }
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
                secret: api.secret(),
                api,
                events,
                refusals: Vec::new(),
                latest: String::new(),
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
    refusals: Vec<RefusedPost>,
    /// The token that the refusals were for.
    secret: Option<SecretString>,
    /// The commit of the last wish.
    latest: String,
}

impl Worker {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let backoff = || {
            ExponentialBuilder::new()
                .with_max_delay(Duration::from_secs(30))
                .without_max_times()
                .build()
        };
        let (mut delays, mut retry_at, mut is_down) = (backoff(), None, false);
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
                    if is_down {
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
                    while self.post_all().await == Some(Kind::Passing) && Instant::now() < deadline
                    {
                        tokio::time::sleep(LAST_RETRIES).await;
                    }
                    return answer.send(self.wishes.is_empty()).unwrap_or_default();
                }
                Some(None) => return,
                None => {}
            }
            is_down = self.post_all().await.is_some();
            let delay = if is_down {
                delays.next()
            } else {
                delays = backoff();
                (!self.wishes.is_empty()).then_some(TOKEN_CHECKS)
            };
            retry_at = delay.map(|delay| Instant::now() + delay);
        }
    }

    fn add(&mut self, mut wish: Wish) {
        wish.status.description = self.api.contract.fit(&wish.status.description);
        if matches!(wish.condition, When::Changed | When::OtherState) {
            self.wishes.retain(|other| other.sha != wish.sha);
        }
        self.latest.clone_from(&wish.sha);
        self.wishes.push(wish);
        self.wishes
            .drain(..self.wishes.len().saturating_sub(MEMORY));
    }

    /// The refusal for which a wish is no longer sent. A look at the latest commit harms nobody, and goes on.
    fn last_word(&self, wish: &Wish) -> Option<&RefusedPost> {
        self.refusals.iter().find(|refusal| {
            refusal.is_of(wish)
                && refusal.tries_left == 0
                && (refusal.was_posted || wish.sha != self.latest)
        })
    }

    fn note(&mut self, wish: &Wish, failure: &Failure, was_posted: bool) {
        let Kind::Refused(tries) = failure.kind else {
            return;
        };
        let refused = self.refusals.extract_if(.., |refusal| refusal.is_of(wish));
        let earlier = refused.last();
        let earlier = earlier.filter(|refusal| refusal.was_posted == was_posted);
        self.refusals.push(RefusedPost {
            sha: wish.sha.clone(),
            state: wish.status.state,
            problem: failure.problem.clone(),
            tries_left: earlier
                .map_or(tries, |refusal| refusal.tries_left)
                .saturating_sub(1),
            was_posted,
        });
        self.refusals
            .drain(..self.refusals.len().saturating_sub(3 * MEMORY));
    }

    /// Gives the kind of the last failure. A commit that the forge refuses holds up no other.
    async fn post_all(&mut self) -> Option<Kind> {
        let old = std::mem::replace(&mut self.secret, self.api.secret());
        if old.as_ref().map(ExposeSecret::expose_secret)
            != self.secret.as_ref().map(ExposeSecret::expose_secret)
        {
            self.refusals.clear();
        }
        let mut failure = None;
        for wish in std::mem::take(&mut self.wishes) {
            let is_ahead = |other: &Wish| other.sha == wish.sha && self.last_word(other).is_none();
            if self.wishes.iter().any(is_ahead) || self.last_word(&wish).is_some() {
                self.wishes.push(wish);
            } else if let Err(new) = self.post(&wish).await {
                failure = Some(new)
                    .filter(|_| self.last_word(&wish).is_none())
                    .or(failure);
                self.wishes.push(wish);
            }
        }
        let latest = self.wishes.iter().filter(|wish| wish.sha == self.latest);
        let given_up = latest.filter_map(|wish| self.last_word(wish)).next_back().map(|refusal| {
            refusal.problem.clone().remedy(
                "this status is sent again only with another token, after `repot reconcile`, or after a restart",
            )
        });
        let problem = failure.as_ref().map(|failure| failure.problem.clone());
        (self.events)(Event::Reachability(Party::Forge, problem.or(given_up)));
        failure.map(|failure| failure.kind)
    }

    async fn post(&mut self, wish: &Wish) -> Result<(), Failure> {
        // It is forgotten during the post, whose answer may be lost.
        let newest = if let Some(known) = self.newest.remove(&wish.sha) {
            known
        } else {
            let read = self.api.newest(&wish.sha).await;
            read.inspect_err(|failure| self.note(wish, failure, false))?
        };
        if (self.refusals.iter()).any(|refusal| refusal.is_of(wish) && !refusal.was_posted) {
            // What has refused this look is mended, perhaps for the older commits too.
            self.refusals.retain(|refusal| refusal.was_posted);
        }
        let is_due = match (wish.condition, &newest) {
            (_, None) => true,
            (When::Absent, _) => false,
            (When::Pending, Some(status)) => {
                status.state == State::Pending && *status != wish.status
            }
            (When::OtherState, Some(status)) => status.state != wish.status.state,
            (When::Changed, Some(status)) => *status != wish.status,
        };
        if is_due {
            let posted = self.api.post(&wish.sha, &wish.status).await;
            posted.inspect_err(|failure| self.note(wish, failure, true))?;
            // What was given up before it must not follow it later.
            self.wishes.retain(|earlier| earlier.sha != wish.sha);
            self.refusals.retain(|refusal| refusal.sha != wish.sha);
        }
        self.refusals.retain(|refusal| !refusal.is_of(wish));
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
