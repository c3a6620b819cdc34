//! What the guard has to say of a namespace.

use std::collections::BTreeMap;

use super::{
    held::Held,
    holds::{self, is_guarded},
};
use crate::{
    model::{
        Notice, NoticeKind,
        guard::{self, CAPTURE},
        prelude::*,
    },
    rollout::{Journal, foreign},
    traffic::SELECTING,
};

/// All that is true of a namespace now, by key. `blocked` and `waits` come from its plan and its journals.
pub fn notices(
    seen: &Observed,
    namespace: &str,
    journals: &[Journal],
    blocked: &[(Workload, Finding)],
    waits: &[Finding],
) -> Reading<BTreeMap<String, Notice>> {
    let mut subjects: Vec<(NoticeKind, &Object, Finding)> = Vec::new();
    let members = journals.iter().flat_map(|journal| &journal.members);
    let migrating = members.filter(|member| {
        member.migrates() || member.terms.drives.is_some() || member.moves.is_some()
    });
    for (member, live) in all(migrating.map(|member| Ok((member, seen.workload(&member.target)?))))?
    {
        let id = member.target.id();
        let wait = waits
            .iter()
            .find(|wait| wait.object.as_deref() == Some(&id));
        let finding = match wait {
            // What a command has printed is for the log alone.
            Some(wait) => Finding {
                details: Vec::new(),
                ..wait.clone().after("the guard waits")
            },
            None if member.moves.is_some() => {
                Reason::Progressing.finding("the guard is moving its data")
            }
            None if !member.migrates() => {
                Reason::Progressing.finding("the guard is rolling its pods")
            }
            None => Reason::Progressing.finding("the guard is replacing it under its pods"),
        };
        let old = member.swap.as_ref().map(|swap| &swap.old);
        if let Some(set) = live.or(old) {
            subjects.push((NoticeKind::Migrating, set, finding));
        }
    }
    for (set, why) in blocked {
        subjects.push((NoticeKind::Blocked, set, why.clone()));
    }
    let lists = all(SELECTING.map(|kind| seen.list(&kind, namespace)))?;
    for live in lists.into_iter().flatten() {
        let of_selector = guard::held_selector(live).map(|held| holds::explain(&held));
        let finding = of_selector.or(Held::of(live).map(|_| Held::explain(live)));
        subjects.extend(finding.map(|finding| (NoticeKind::Held, live, finding)));
    }
    let mut notices = all(subjects.into_iter().map(|(kind, object, finding)| {
        let owner = foreign::owner(seen, object)?;
        Ok(Notice::new(kind, object, owner, finding))
    }))?;
    let earlier = guard::notices(seen.get(&guard::board(namespace))?).into_values();
    let refusals = earlier.filter(|notice| notice.kind == NoticeKind::Refused);
    let refusals = all(refusals.map(|notice| Ok(still_holds(seen, &notice)?.then_some(notice))))?;
    notices.extend(refusals.into_iter().flatten());
    let keyed = |notice: Notice| (Notice::key(notice.kind, &notice.object), notice);
    Ok(notices.into_iter().map(keyed).collect())
}

fn still_holds(seen: &Observed, refusal: &Notice) -> Reading<bool> {
    let set = seen.get(&refusal.object)?;
    let Some(set) = set.filter(|set| set.uid() == refusal.uid) else {
        return Ok(false);
    };
    let now = seen.now()?;
    let is_recent = refusal
        .attempts
        .as_ref()
        .is_some_and(|attempts| attempts.is_recent(now));
    Ok(set.annotation(CAPTURE).is_none()
        && (is_recent || refusal.owner == foreign::owner(seen, set)?.map(guard::Owner::of))
        && is_guarded(seen, set.namespace())?)
}
