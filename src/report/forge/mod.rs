//! Commit statuses. Each forge is a [`Contract`]; what to say and when is the same for all.

mod api;
mod azure;
mod bitbucket;
mod contract;
mod gitea;
mod github;
mod gitlab;
mod limits;
mod place;
mod poster;
mod pulls;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use url::Url;

use self::{
    api::Api,
    contract::{Contract, State, Status, Subject},
    poster::{Poster, When},
};
use super::{printable, verdict};
use crate::{
    model::{Conclusion, Outcome, prelude::*},
    source::{Access, git::Address},
};

pub use contract::Provider;
pub use poster::Backlog;
pub use pulls::{Pull, Pulls};

pub struct Settings<'a> {
    pub provider: Provider,
    pub repository: &'a Address,
    pub reference: Option<&'a str>,
    pub api_url: Option<Url>,
    pub context: String,
    /// What the status links to.
    pub target_url: Option<Url>,
    pub access: Access,
}

impl Settings<'_> {
    /// `purpose` is what its errors say cannot be done.
    fn api(self, purpose: &'static str) -> Result<Api, Finding> {
        if self
            .api_url
            .as_ref()
            .is_some_and(|url| url.authority().contains('@'))
        {
            let cause = "the forge's API URL holds credentials";
            let remedy = "move them to REPOT_COMMIT_STATUS_TOKEN, or to the Secret of commitStatus";
            return Err(Reason::InvalidSettings.finding(cause).remedy(remedy));
        }
        let base = place::locate(self.provider, self.repository, self.api_url.as_ref())?;
        (self.access.admit)(&base)?;
        let subject = Subject {
            base: base.to_string(),
            context: self.context,
            target_url: self.target_url.map(Url::into),
        };
        let page = place::site(self.repository);
        let contract: Box<dyn Contract> = match self.provider {
            Provider::Github => Box::new(github::Github(subject)),
            Provider::Gitlab => Box::new(gitlab::Gitlab::new(subject, self.reference)),
            Provider::Gitea | Provider::Forgejo => Box::new(gitea::Gitea(subject)),
            Provider::BitbucketCloud => Box::new(bitbucket::Bitbucket::new(true, subject, page)),
            Provider::BitbucketDataCenter => {
                Box::new(bitbucket::Bitbucket::new(false, subject, page))
            }
            Provider::AzureDevops => Box::new(azure::Azure(subject)),
        };
        Ok(Api::new(contract, base.into(), self.access, purpose))
    }
}

pub struct Forge {
    poster: Poster,
    /// The newest commit, and whether the engine has taken it on.
    newest: Mutex<Option<(Revision, bool)>>,
    /// The closed gate that a pending status names.
    gate: Mutex<Option<String>>,
}

impl Forge {
    /// The forge's own troubles go to `events`.
    pub fn start(settings: Settings, events: Sink) -> Result<Arc<Self>, Finding> {
        Ok(Arc::new(Self {
            poster: Poster::start(settings.api("post the commit status")?, events),
            newest: Mutex::default(),
            gate: Mutex::default(),
        }))
    }

    pub fn sink(self: &Arc<Self>) -> Sink {
        let forge = self.clone();
        Arc::new(move |event| forge.show(&event))
    }

    fn show(&self, event: &Event) {
        let mut newest = self.newest.lock();
        if let (
            Some((newest, is_taken_on)),
            Event::Accepted { revision, .. } | Event::Concluded(Conclusion { revision, .. }),
        ) = (&mut *newest, event)
        {
            *is_taken_on |= newest == revision;
        }
        let overtake = |old: &Revision, new: &Revision| {
            self.set(
                old,
                State::Failure,
                &format!("overtaken by {new} before it was healthy"),
                When::Pending,
            );
        };
        match event {
            Event::Started(revision) | Event::Held(revision, _) => {
                if let Some((old, false)) = newest.replace((revision.clone(), false))
                    && old != *revision
                {
                    overtake(&old, revision);
                }
                // After a restart, a commit keeps its verdict until it has another.
                match event {
                    Event::Held(_, hold) => {
                        self.set(revision, State::Pending, &hold.message, When::Pending);
                    }
                    _ => self.set(revision, State::Pending, APPLYING, When::Absent),
                }
            }
            Event::Accepted {
                revision,
                overtaken,
            } => {
                if let Some(old) = overtaken {
                    overtake(old, revision);
                }
                self.set(revision, State::Pending, APPLYING, When::Changed);
            }
            Event::Gate(revision, gate) => self.name_gate(revision, gate.as_ref()),
            Event::Overdue(problem) => {
                if let Some((revision, _)) = &*newest {
                    self.set(revision, State::Failure, &problem.brief(), When::OtherState);
                }
            }
            // Another path of the newest commit may be the fallback, and says nothing of this one.
            Event::Concluded(conclusion) | Event::AwaitsPerson(conclusion)
                if !(conclusion.is_fallback
                    && newest
                        .as_ref()
                        .is_some_and(|(newest, _)| *newest == conclusion.revision)) =>
            {
                self.conclude(conclusion);
            }
            _ => {}
        }
    }

    /// Stops posting, and gives up what the forge has not taken.
    pub fn hand_over(&self) -> Backlog {
        self.poster.hand_over()
    }

    pub fn inherit(&self, backlog: Backlog) {
        self.poster.inherit(backlog);
    }

    /// Posts what is left, and tells whether the forge has taken all of it. A slow forge does not hold up an exit.
    pub async fn finish(&self) -> bool {
        let last = self.poster.finish(Duration::ZERO);
        tokio::time::timeout(Duration::from_secs(4), last).await == Ok(true)
    }

    /// As `finish`, but outwaits a short outage or rate limit, for a run that no other follows.
    pub async fn insist(&self) -> bool {
        self.poster.finish(Duration::from_secs(90)).await
    }

    fn name_gate(&self, revision: &Revision, gate: Option<&Finding>) {
        let words = gate.map(|gate| format!("waiting: {}", gate.brief()));
        if std::mem::replace(&mut *self.gate.lock(), words.clone()) != words {
            let description = words.as_deref().unwrap_or(APPLYING);
            self.set(revision, State::Pending, description, When::Pending);
        }
    }

    fn conclude(&self, conclusion: &Conclusion) {
        let (state, condition) = match conclusion.outcome {
            Outcome::Healthy(_) => (State::Success, When::OtherState),
            Outcome::Failed { .. } | Outcome::TimedOut { .. } => (State::Failure, When::Changed),
            Outcome::AwaitingPerson(_) => (State::Pending, When::Changed),
        };
        let (words, findings) = verdict(conclusion);
        let description = match if state == State::Success {
            &conclusion.notes
        } else {
            findings
        } {
            [] => words,
            [only] => format!("{words}: {}", only.brief()),
            [first, more @ ..] => format!(
                "{words} (1 of {} findings): {}",
                more.len() + 1,
                first.brief()
            ),
        };
        let is_held = findings.first().is_some_and(|first| first.reason.is_hold());
        *self.gate.lock() = is_held.then(|| description.clone());
        self.set(&conclusion.revision, state, &description, condition);
    }

    fn set(&self, revision: &Revision, state: State, description: &str, condition: When) {
        if let Revision::Commit(sha) = revision {
            self.poster.want(
                sha,
                Status {
                    state,
                    description: printable(description),
                },
                condition,
            );
        }
    }
}

const APPLYING: &str = "applying";
