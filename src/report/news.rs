//! Picks from the stream of events what is worth a line. A sync reconciles over and over, and most
//! of what it finds has been said.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::verdict;
use crate::model::{Conclusion, Outcome, Party, Relapse, prelude::*};

/// A wait that ends sooner is not worth a line.
const NOTABLE: Duration = Duration::from_millis(700);
/// The bytes of a copy change every second.
const BETWEEN_COUNTS: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Progress,
    Result,
    Note,
    Waiting,
    /// A wait that only a person can end.
    Request,
    Warning,
    Error,
}

#[derive(Default)]
pub struct News {
    /// The present waits, and when each began. It is `None` for one that has been told.
    waits: HashMap<Finding, Option<Instant>>,
    warned: HashSet<Finding>,
    /// What has been said to be unhealthy.
    unhealthy: Vec<Finding>,
    outages: HashMap<Party, Finding>,
    /// The last verdict on each revision, in its own right and as the fallback.
    verdicts: HashMap<(Revision, bool), Conclusion>,
}

impl News {
    pub fn of(&mut self, event: &Event) -> Vec<(Tone, Finding)> {
        let line = |tone, text: String| vec![(tone, Reason::Progressing.finding(text))];
        match event {
            Event::Started(revision) => {
                self.warned.clear();
                self.verdicts.retain(|(_, is_fallback), _| *is_fallback);
                line(Tone::Progress, format!("{revision}: checking"))
            }
            Event::Held(revision, hold) => {
                line(Tone::Progress, format!("{revision}: {}", hold.message))
            }
            Event::Accepted {
                revision,
                overtaken,
            } => {
                self.verdicts.clear();
                let overtakes = overtaken
                    .as_ref()
                    .map(|metadata| format!(", and overtakes {metadata}"))
                    .unwrap_or_default();
                line(Tone::Progress, format!("{revision}: is valid{overtakes}"))
            }
            Event::Changed(object, change) => line(Tone::Result, format!("{object} {change}")),
            Event::Drifted(drift) => vec![(Tone::Warning, drift.clone().after("drift"))],
            Event::Acted(object, words) => {
                vec![(
                    Tone::Progress,
                    Reason::Progressing.finding(words).on(object.clone()),
                )]
            }
            Event::Passed(object, words) => {
                tracing::debug!("step done: {object}: {words}");
                Vec::new()
            }
            Event::Waiting(waits) => self.wait(waits),
            Event::Warning(finding) | Event::Overdue(finding)
                if self.warned.insert(finding.clone()) =>
            {
                vec![(Tone::Warning, finding.clone())]
            }
            Event::Reachability(party, Some(finding))
                if self.outages.insert(*party, finding.clone()).as_ref() != Some(finding) =>
            {
                vec![(Tone::Error, finding.clone())]
            }
            Event::Reachability(party, None) if self.outages.remove(party).is_some() => {
                line(Tone::Progress, format!("the {party} answers again"))
            }
            Event::Concluded(conclusion) => self.conclude(conclusion),
            Event::Relapsed(relapse) => self.relapse(relapse),
            Event::Warning(_)
            | Event::Overdue(_)
            | Event::Reachability(..)
            | Event::AwaitsPerson(_)
            | Event::Gate(..)
            | Event::Charts(_)
            | Event::Migrated(_)
            | Event::Migrations(_) => Vec::new(),
        }
    }

    fn relapse(&mut self, relapse: &Relapse) -> Vec<(Tone, Finding)> {
        // The next verdict is news, even if it is the one before.
        self.verdicts
            .retain(|_, told| !matches!(told.outcome, Outcome::Healthy(_)));
        let told = std::mem::replace(&mut self.unhealthy, relapse.findings.clone());
        if relapse.findings.is_empty() {
            return vec![(
                Tone::Result,
                Reason::Progressing.finding("all objects are healthy again"),
            )];
        }
        let warn = |finding: &Finding| {
            let cause = format!("unhealthy: {}", finding.cause);
            (Tone::Warning, finding.clone().with_cause(cause))
        };
        let unhealthy = relapse.findings.iter();
        let new = unhealthy.filter(|finding| !told.contains(finding));
        new.map(warn).collect()
    }

    fn conclude(&mut self, conclusion: &Conclusion) -> Vec<(Tone, Finding)> {
        self.unhealthy.clear();
        self.waits.clear();
        let Conclusion {
            revision,
            is_fallback,
            outcome,
            notes,
        } = conclusion;
        let key = (revision.clone(), *is_fallback);
        if self.verdicts.get(&key).is_some_and(|told| {
            told.outcome == *outcome && notes.iter().all(|finding| told.notes.contains(finding))
        }) {
            return Vec::new();
        }
        self.verdicts.insert(key, conclusion.clone());
        let (words, findings) = verdict(conclusion);
        let tone = if matches!(outcome, Outcome::AwaitingPerson(_)) {
            Tone::Request
        } else {
            Tone::Error
        };
        let role = if *is_fallback {
            ", the last that passed, stays enforced"
        } else {
            ""
        };
        let notes = notes.iter().map(|finding| (Tone::Note, finding.clone()));
        let findings = findings.iter().map(|finding| (tone, finding.clone()));
        notes
            .chain(findings)
            .chain([(
                Tone::Result,
                Reason::Progressing.finding(format!("{revision}{role}: {words}")),
            )])
            .collect()
    }

    fn wait(&mut self, waits: &[Wait]) -> Vec<(Tone, Finding)> {
        let (mut earlier, mut news) = (std::mem::take(&mut self.waits), Vec::new());
        for wait in waits {
            // What a command prints may differ each time.
            let mut gist = Finding {
                details: Vec::new(),
                ..wait.finding.clone()
            };
            let is_counting = gist.reason == Reason::Copying;
            if is_counting {
                gist.cause.clear();
            }
            let mut since = earlier.remove(&gist).unwrap_or(Some(Instant::now()));
            if since.take_if(|time| time.elapsed() >= NOTABLE).is_some() {
                since = is_counting.then(|| Instant::now() + BETWEEN_COUNTS);
                news.push((
                    if wait.for_person {
                        Tone::Request
                    } else {
                        Tone::Waiting
                    },
                    wait.finding.clone(),
                ));
            }
            self.waits.insert(gist, since);
        }
        news
    }
}
