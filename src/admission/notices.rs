//! What the guard has to say of a namespace.

use std::collections::BTreeMap;

use super::holds::{self, is_guarded};
use crate::{
    model::{
        Finding, Kind, Notice, NoticeKind, Object, Observed, Reading, all,
        guard::{self, CAPTURE},
    },
    rollout::{Journal, foreign},
};

/// All that is true of a namespace now, by key. `blocked` and `waits` come from its plan and its journals.
pub fn notices(
    seen: &Observed,
    namespace: &str,
    journals: &[Journal],
    blocked: &[(Object, Finding)],
    waits: &[Finding],
) -> Reading<BTreeMap<String, Notice>> {
    let notice = |state, object: &Object, finding| {
        Ok(Notice::new(
            state,
            object,
            foreign::owner(seen, object)?,
            finding,
        ))
    };
    let members = journals
        .iter()
        .flat_map(|it| &it.members)
        .filter(|it| it.migrates());
    let migrating = all(members.map(|member| {
        let wait = waits
            .iter()
            .find(|it| it.object.as_deref() == Some(&member.target.id()));
        let finding = wait.map_or_else(
            || Finding::new("the guard is replacing it under its pods"),
            |it| Finding {
                cause: format!("the guard waits: {}", it.cause),
                ..it.clone()
            },
        );
        seen.get(&member.target)?
            .or(member.swap.as_ref().map(|it| &it.old))
            .map(|it| notice(NoticeKind::Migrating, it, finding))
            .transpose()
    }))?;
    let blocked = all(blocked
        .iter()
        .map(|(set, why)| notice(NoticeKind::Blocked, set, why.clone())))?;
    let held = all(seen
        .list(&Kind::SERVICE, namespace)?
        .iter()
        .filter_map(|it| {
            Some(notice(
                NoticeKind::Held,
                it,
                holds::explain(&guard::held_selector(it)?),
            ))
        }))?;
    let refusals = guard::notices(seen.get(&guard::board(namespace))?)
        .into_values()
        .filter(|it| it.kind == NoticeKind::Refused);
    let refusals = all(refusals.map(|it| {
        let Some(set) = seen
            .get(&it.object)?
            .filter(|set| set.uid() == it.uid && set.annotation(CAPTURE).is_none())
        else {
            return Ok(None);
        };
        let is_current = it.owner == foreign::owner(seen, set)?.map(guard::Owner::of);
        Ok((is_current && is_guarded(seen, namespace)?).then_some(it))
    }))?;
    let notices = migrating
        .into_iter()
        .chain(refusals)
        .flatten()
        .chain(blocked)
        .chain(held);
    Ok(notices
        .map(|it| (Notice::key(it.kind, &it.object.name), it))
        .collect())
}
