//! Names and repairs what others have done to the sync's objects.

use super::{
    Input, Task,
    assess::{self, Assessed, Verdict},
    order, owned, ownership, services,
};
use crate::model::{
    fields::{self, FieldSet},
    finding::{Finding, list},
    object::Json,
    observed::{Observed, Reading},
    workload::is_workload,
};

/// How an object that is about to be applied has come to differ from an unchanged manifest.
pub fn found(it: &Assessed, manager: &str) -> Option<Finding> {
    if !it.has_matched {
        return None;
    }
    let Some(live) = &it.live else {
        return Some(it.manifest.blame(Finding::new("it was deleted")));
    };
    if matches!(it.verdict, Verdict::Recreate(_)) {
        let cause = "it was changed in a way that no update can undo";
        return Some(it.manifest.blame(Finding::new(cause)));
    }
    let next = it.next()?;
    let lost = FieldSet::applied_by(next, manager).minus(&FieldSet::applied_by(live, manager));
    let lost = lost.differing(live, next).leaves();
    let takers: Vec<_> = fields::entries(live)
        .iter()
        .filter(|entry| FieldSet::of(entry).overlaps(&lost))
        .map(|entry| entry["manager"].text())
        .collect();
    let names = list(lost.names());
    let cause = match takers[..] {
        _ if lost.is_empty() => return None,
        [] => format!("{names} was removed"),
        _ => format!("{names} was changed by the field manager {}", list(takers)),
    };
    Some(it.manifest.blame(Finding::new(cause)))
}

/// The fields that a person has added, which no apply removes.
pub fn additions(it: &Assessed, manager: &str) -> Vec<Finding> {
    let added = it
        .next()
        .or(it.live.as_ref())
        .map(|it| fields::added_by_hand(it, manager));
    let note = |(by, set): (&str, FieldSet)| {
        // A field that the manifest has is in the hands of `repot.dev/conflicts`.
        let set = set.minus(&set.clone().within(&it.manifest.object));
        (!set.is_empty()).then(|| {
            Finding::new(format!(
                "{} was added by {by}, and is left",
                list(set.names())
            ))
            .remedy("add it to the manifest, or remove it with kubectl")
        })
    };
    // What is taken over goes with the apply.
    let taken = it
        .live
        .as_ref()
        .map(|it| ownership::taken_over(it, manager))
        .unwrap_or_default();
    let is_left = |(by, _): &(&str, FieldSet)| taken.iter().all(|entry| entry["manager"] != *by);
    added
        .into_iter()
        .flatten()
        .filter(is_left)
        .filter_map(note)
        .collect()
}

/// The repairs that need nothing else, for when some other object of the enforced revision is refused.
pub fn repairs(seen: &Observed, input: Input) -> Reading<Vec<Vec<Task>>> {
    let assessed = owned::shelter::without_risky(seen, assess::each_of(seen, input)?.0)?;
    let is_plain = |it: &&Assessed| {
        it.has_matched
            && it.groundwork.is_none()
            && it.next().is_some()
            && !(is_workload(&it.body) && (it.live.is_none() || services::can_move_traffic(it)))
    };
    Ok(order::stages(
        assessed
            .iter()
            .filter(is_plain)
            .filter_map(|it| it.task(&input.settings.manager())),
    ))
}
