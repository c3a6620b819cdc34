//! Tells people what the stream of events says.

pub mod forge;
mod terminal;

use crate::model::{
    event::{Conclusion, Outcome},
    finding::Finding,
};
pub use terminal::Terminal;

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
        Outcome::AwaitingPerson(waits) => ("waiting for you".to_owned(), waits),
    }
}

/// Users' text may hold anything, and none of it may act on a terminal or pass for a line of repot's.
fn printable(text: &str) -> String {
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
