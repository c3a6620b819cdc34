//! What an operator says in a single word of its status, such as `phase: Updating`.

use heck::ToKebabCase;

use super::conditions::tells_of_work;
use crate::model::prelude::*;

const ENDINGS: [&str; 3] = ["phase", "state", "status"];
const GENERAL: [&str; 5] = ["cluster", "current", "overall", "reconcile", "update"];
const FAILED: [&str; 4] = ["abort", "error", "fail", "invalid"];

/// The fields of the status whose name ends like a phase's, each with its word.
fn phases(live: &Object) -> impl Iterator<Item = (&str, &str)> {
    let entries = live["status"].as_object().into_iter().flatten();
    let texts = entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
    texts.filter(|(key, _)| {
        let words = key.to_kebab_case();
        let is_past = words.starts_with("last-") || words.starts_with("previous-");
        !is_past && ENDINGS.contains(&words.rsplit('-').next().unwrap_or_default())
    })
}

pub fn has_phase(live: &Object) -> bool {
    phases(live).next().is_some()
}

/// Such as `phase: Updating`.
pub fn at_work(live: &Object) -> Option<String> {
    let (key, word) = phases(live).find(|(_, word)| tells_of_work(word))?;
    Some(format!("{key}: {word}"))
}

/// Whether it is at work by a phase of the whole, and not only by one of a part, such as `backupStatus`.
pub fn is_wholly_at_work(live: &Object) -> bool {
    let kind = live.group_kind().1.to_kebab_case();
    let is_general = |word: &str| {
        ENDINGS.contains(&word) || GENERAL.contains(&word) || kind.split('-').any(|own| own == word)
    };
    phases(live)
        .any(|(key, word)| tells_of_work(word) && key.to_kebab_case().split('-').all(is_general))
}

/// Such as `phase: Failed`, with the reason that stands beside it.
pub fn failed(live: &Object) -> Option<String> {
    let is_failure = |word: &str| FAILED.iter().any(|part| word.to_lowercase().contains(part));
    let (key, word) = phases(live).find(|(_, word)| is_failure(word))?;
    let reasons = ["reason", "message"].map(|key| live["status"][key].text());
    let reason = reasons.into_iter().find(|text| !text.is_empty());
    let reason = reason.map_or_else(String::new, |text| format!(" ({text})"));
    Some(format!("{key}: {word}{reason}"))
}
