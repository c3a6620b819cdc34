//! Commit statuses. Each forge is a [`Contract`]; what to say and when is the same for all.

mod gitea;
mod poster;

use std::sync::{Mutex, PoisonError};

use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::Url;

use super::{printable, verdict};
use crate::{
    model::{
        event::{Conclusion, Event, Outcome, Sink},
        finding::Finding,
        manifest::Revision,
    },
    source::{Credential, git::Address},
};
use poster::{Poster, When};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Provider {
    Gitea,
    Forgejo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Pending,
    Success,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Status {
    state: State,
    description: String,
}

/// How one forge's API reads and writes the status of a commit in one repository and context.
trait Contract: Send + Sync {
    /// The longest description, in characters.
    fn limit(&self) -> usize;
    fn read(&self, client: &Client, token: &str, sha: &str) -> RequestBuilder;
    /// The newest status in the answer to `read`.
    fn newest(&self, answer: &Value) -> Option<Status>;
    fn post(&self, client: &Client, token: &str, sha: &str, status: &Status) -> RequestBuilder;
}

pub struct Settings<'a> {
    pub provider: Provider,
    pub repository: &'a Address,
    pub api_url: Option<Url>,
    pub context: String,
    pub token: Credential,
}

pub struct Forge {
    poster: Poster,
    /// The newest commit, and whether the engine has taken it on.
    newest: Mutex<Option<(Revision, bool)>>,
}

impl Forge {
    /// The forge's own troubles go to `events`.
    pub fn start(settings: Settings, events: Sink) -> Result<Self, Finding> {
        let contract = match settings.provider {
            Provider::Gitea | Provider::Forgejo => Box::new(gitea::Gitea::new(&settings)?),
        };
        Ok(Self {
            poster: Poster::start(contract, settings.token, events)?,
            newest: Mutex::default(),
        })
    }

    pub fn show(&self, event: &Event) {
        let mut newest = self.newest.lock().unwrap_or_else(PoisonError::into_inner);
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
            Event::Started(revision) => {
                if let Some((old, false)) = newest.replace((revision.clone(), false)) {
                    overtake(&old, revision);
                }
                // After a restart, a commit keeps its verdict until it has another.
                self.set(revision, State::Pending, APPLYING, When::Absent);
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
            Event::AwaitsPerson(revision, wait) => {
                let outcome = Outcome::AwaitingPerson(vec![wait.clone()]);
                self.conclude(&Conclusion {
                    revision: revision.clone(),
                    outcome,
                    notes: Vec::new(),
                });
            }
            Event::Overdue(problem) => {
                if let Some((revision, _)) = &*newest {
                    self.set(revision, State::Failure, &brief(problem), When::OtherState);
                }
            }
            Event::Concluded(conclusion) => self.conclude(conclusion),
            _ => {}
        }
    }

    /// Posts what is left, and tells whether the forge has taken all of it.
    pub async fn finish(&self) -> bool {
        self.poster.finish().await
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
            [only] => format!("{words}: {}", brief(only)),
            [first, more @ ..] => format!(
                "{words} (1 of {} findings): {}",
                more.len() + 1,
                brief(first)
            ),
        };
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

/// The remedy comes last, where a forge's limit cuts least.
fn brief(finding: &Finding) -> String {
    [finding.headline()]
        .into_iter()
        .chain(finding.remedy.clone())
        .collect::<Vec<_>>()
        .join("; ")
}
