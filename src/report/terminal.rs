//! Results on stdout and progress on stderr: live on a terminal, and as plain lines in a pipe.
//!
//! A sync reconciles over and over, so only what is news is printed.

use std::{
    collections::{HashMap, HashSet},
    io::{self, IsTerminal, Write},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use super::{printable, verdict};
use crate::model::{
    event::{Conclusion, Event, Outcome, Party},
    finding::Finding,
    manifest::Revision,
    next::Wait,
};

/// A wait that ends sooner is not worth a line.
const NOTABLE: Duration = Duration::from_millis(700);
const MOST_WAITS_SHOWN: usize = 8;

#[derive(Default)]
pub struct Terminal(Mutex<Screen>);

#[derive(Default)]
struct Screen {
    spinner: Option<ProgressBar>,
    /// The present waits, and when each began. It is `None` for one that has been printed.
    waits: HashMap<Finding, Option<Instant>>,
    warned: HashSet<Finding>,
    outages: HashMap<Party, Finding>,
    verdicts: HashMap<Revision, Conclusion>,
    newest: Option<Revision>,
}

impl Terminal {
    pub fn show(&self, event: &Event) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .show(event);
    }

    pub fn say(&self, line: &str) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .print(io::stderr(), line);
    }

    pub fn error(&self, problem: &Finding) {
        let mut screen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        screen.stop_waiting();
        screen.print(io::stderr(), &block("error", problem));
    }
}

impl Screen {
    fn show(&mut self, event: &Event) {
        match event {
            Event::Started(revision) => {
                self.warned.clear();
                self.newest = Some(revision.clone());
                self.verdicts.remove(revision);
                self.print(io::stderr(), &format!("{revision}: checking"));
            }
            Event::Accepted {
                revision,
                overtaken,
            } => {
                self.verdicts.retain(|it, _| it == revision);
                let overtakes = overtaken
                    .as_ref()
                    .map(|it| format!(", and overtakes {it}"))
                    .unwrap_or_default();
                self.print(io::stderr(), &format!("{revision}: is valid{overtakes}"));
            }
            Event::Changed(object, change) => {
                self.print(io::stdout(), &printable(&format!("{object} {change}")));
            }
            Event::Acted(object, words) => {
                self.print(io::stderr(), &printable(&format!("{object}: {words}")));
            }
            Event::Waiting(waits) => self.wait(waits),
            Event::Warning(warning) | Event::Overdue(warning)
                if self.warned.insert(warning.clone()) =>
            {
                self.print(io::stderr(), &block("warning", warning));
            }
            Event::Warning(_) | Event::Overdue(_) | Event::AwaitsPerson(..) => {}
            Event::Reachability(party, Some(problem)) => {
                if self.outages.insert(*party, problem.clone()).as_ref() != Some(problem) {
                    self.print(io::stderr(), &block("error", problem));
                }
            }
            Event::Reachability(party, None) => {
                if self.outages.remove(party).is_some() {
                    self.print(
                        io::stderr(),
                        &format!("the {} answers again", format!("{party:?}").to_lowercase()),
                    );
                }
            }
            Event::Concluded(conclusion) => self.conclude(conclusion),
        }
    }

    fn conclude(&mut self, conclusion: &Conclusion) {
        self.stop_waiting();
        let told = self.verdicts.get(&conclusion.revision);
        if told.is_some_and(|it| {
            it.outcome == conclusion.outcome
                && conclusion.notes.iter().all(|note| it.notes.contains(note))
        }) {
            return;
        }
        let (words, findings) = verdict(conclusion);
        for note in &conclusion.notes {
            self.print(io::stdout(), &block("note", note));
        }
        let label = if matches!(conclusion.outcome, Outcome::AwaitingPerson(_)) {
            "waiting"
        } else {
            "error"
        };
        for finding in findings {
            self.print(io::stderr(), &block(label, finding));
        }
        let is_fallback = self
            .newest
            .as_ref()
            .map_or(self.outages.contains_key(&Party::Remote), |it| {
                *it != conclusion.revision
            });
        let role = if is_fallback {
            ", the last that passed, stays enforced"
        } else {
            ""
        };
        self.print(
            io::stdout(),
            &format!("{}{role}: {words}", conclusion.revision),
        );
        self.verdicts
            .insert(conclusion.revision.clone(), conclusion.clone());
    }

    fn wait(&mut self, waits: &[Wait]) {
        let is_live = io::stderr().is_terminal();
        let mut earlier = std::mem::take(&mut self.waits);
        for wait in waits {
            let mut since = earlier
                .remove(&wait.finding)
                .unwrap_or(Some(Instant::now()));
            // A remedy does not fit the spinner's line.
            if since.take_if(|it| it.elapsed() >= NOTABLE).is_some()
                && (!is_live || wait.for_person)
            {
                self.print(io::stderr(), &block("waiting", &wait.finding));
            }
            self.waits.insert(wait.finding.clone(), since);
        }
        if is_live {
            let mut lines: Vec<_> = waits
                .iter()
                .take(MOST_WAITS_SHOWN)
                .map(|it| printable(&it.finding.headline()))
                .collect();
            lines.extend(
                (waits.len() > lines.len())
                    .then(|| format!("and {} more", waits.len() - lines.len())),
            );
            self.spinner
                .get_or_insert_with(spinner)
                .set_message(lines.join("\n  "));
        }
    }

    fn stop_waiting(&mut self) {
        self.waits.clear();
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    /// A reader that has gone away must not stop a migration.
    fn print(&self, mut stream: impl Write, text: &str) {
        let mut write = || drop(stream.write_all(format!("{text}\n").as_bytes()));
        match &self.spinner {
            Some(spinner) => spinner.suspend(write),
            None => write(),
        }
    }
}

fn spinner() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

fn block(label: &str, finding: &Finding) -> String {
    let details = finding.details.iter().map(|it| format!("    {it}"));
    let lines = [format!("{label}: {}", finding.headline())]
        .into_iter()
        .chain(details)
        .chain(finding.remedy.iter().map(|it| format!("  remedy: {it}")));
    lines
        .map(|line| printable(&line))
        .collect::<Vec<_>>()
        .join("\n")
}
