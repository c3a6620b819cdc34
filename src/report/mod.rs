//! Tells people what the stream of events says.

pub mod forge;
mod log;
mod metrics;
mod news;
pub mod notify;
pub mod plan;
mod recorder;
mod status;
mod terminal;

use std::sync::Arc;

use crate::model::{Conclusion, Finding, Health, Outcome, Phase, Reason, Relapse, Sink};

pub use log::log;
pub use metrics::Metrics;
pub use recorder::Recorder;
pub use status::SyncStatus;
pub use terminal::Terminal;

/// The reason of a sync whose revision was green, and is not healthy now.
pub const UNHEALTHY: &str = "Unhealthy";

pub fn to_all(sinks: impl IntoIterator<Item = Sink>) -> Sink {
    let sinks: Vec<_> = sinks.into_iter().collect();
    Arc::new(move |event| sinks.iter().for_each(|sink| sink(event.clone())))
}

/// A verdict with as many of its findings as a status has room for, one on a line.
pub fn health(conclusion: &Conclusion) -> Health {
    let (phase, reason) = match conclusion.outcome {
        Outcome::Healthy(_) => (Phase::Ready, "Healthy"),
        Outcome::Failed { partial: false, .. } => (Phase::Stalled, "NotApplied"),
        Outcome::Failed { partial: true, .. } => (Phase::Stalled, "PartlyApplied"),
        Outcome::TimedOut { .. } => (Phase::Stalled, "TimedOut"),
        Outcome::AwaitingPerson(_) => (Phase::Reconciling, "WaitingForYou"),
    };
    let (words, findings) = verdict(conclusion);
    let message = message(&words, findings.iter().chain(&conclusion.notes));
    Health::new(phase, reason, message).due_to(findings.first())
}

/// The health of a sync that one problem has stopped.
pub fn stalled(reason: &str, problem: &Finding) -> Health {
    Health::new(Phase::Stalled, reason, printable(&problem.brief())).due_to(Some(problem))
}

/// `None` after a recovery.
pub fn relapse(relapse: &Relapse) -> Option<Health> {
    let words = match relapse.objects {
        0 => return None,
        1 => "1 object has turned unhealthy".to_owned(),
        count => format!("{count} objects have turned unhealthy"),
    };
    let phase = if relapse.is_stalled {
        Phase::Stalled
    } else {
        Phase::Reconciling
    };
    let health = Health::new(phase, UNHEALTHY, message(&words, relapse.findings.iter()));
    Some(health.due_to(relapse.findings.first()))
}

fn message<'a>(words: &str, all: impl Iterator<Item = &'a Finding> + Clone) -> String {
    const SHOWN: usize = 10;
    let hidden = all.clone().count().checked_sub(SHOWN);
    let more = hidden
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    let lines: Vec<_> = all
        .take(SHOWN)
        .map(|finding| cut(&printable(&finding.brief()), 1500))
        .chain(more)
        .collect();
    let colon = if lines.is_empty() { "" } else { ": " };
    format!("{words}{colon}{}", lines.join("\n"))
}

/// At most so many characters of a text.
pub fn cut(text: &str, limit: usize) -> String {
    if text.chars().count() <= limit {
        return text.to_owned();
    }
    text.chars().take(limit - 1).chain(['…']).collect()
}

/// A verdict in a few words, and the findings that explain it.
fn verdict(conclusion: &Conclusion) -> (String, &[Finding]) {
    match &conclusion.outcome {
        Outcome::Healthy(1) => ("1 object is healthy".to_owned(), &[]),
        Outcome::Healthy(count) => (format!("{count} objects are healthy"), &[]),
        Outcome::Failed {
            problems,
            partial: false,
        } => ("not applied".to_owned(), problems),
        Outcome::Failed {
            problems,
            partial: true,
        } => ("partly applied".to_owned(), problems),
        Outcome::TimedOut { after, waits } => (
            format!("no progress for {}", humantime::format_duration(*after)),
            waits,
        ),
        Outcome::AwaitingPerson(waits)
            if waits.iter().all(|wait| wait.reason == Reason::WindowClosed) =>
        {
            ("waiting".to_owned(), waits)
        }
        Outcome::AwaitingPerson(waits) => ("waiting for you".to_owned(), waits),
    }
}

/// Users' text may hold anything, and none of it may act on a terminal or pass for a line of repot's.
pub fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|c| {
            if c.is_control() {
                c.escape_default().collect()
            } else {
                vec![c]
            }
        })
        .collect()
}
