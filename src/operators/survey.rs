//! What an operator has made of its custom resource so far.

use super::{
    edit::is_named_after,
    lag::{Demand, Lag},
    owned::policy,
};
use crate::{
    model::{
        Expectation, Notice, NoticeKind, Owner, Pending, Profile, WORKLOADS, fields, guard,
        prelude::*, profile,
    },
    ownership::managers::may_be_an_operator,
    rollout::foreign,
};

/// How many resources may stand between a set and the one in Git.
const MOST_GENERATIONS: usize = 3;

pub struct Survey<'a> {
    pub resource: &'a Object,
    pub profile: Option<&'a Profile>,
    pub pending: Option<&'a Pending>,
    /// Its children, and the other sets in which a value is expected.
    pub workloads: Vec<&'a Workload>,
    pub demand: Demand<'a>,
    pub lagging: Vec<Lag<'a>>,
    /// What the guard has to say of its workloads and Services.
    pub notices: Vec<Notice>,
}

/// Some operators set no owner. Theirs is an object that has the resource's name in its own and in
/// a label, from a writer that also writes to the resource.
pub fn is_child(object: &Object, resource: &Object) -> bool {
    let is_shared = |entry: &serde_json::Value| {
        let manager = entry["manager"].text();
        may_be_an_operator(manager) && fields::has_manager(resource, manager)
    };
    object.is_owned_by(resource)
        || (is_named_stray(object, resource)
            && object
                .labels()
                .values()
                .any(|value| value == resource.name())
            && fields::entries(object).iter().any(is_shared))
}

fn is_named_stray(object: &Object, resource: &Object) -> bool {
    object.owners().is_empty()
        && object.namespace() == resource.namespace()
        && fields::other_syncs(object, "").is_empty()
        && is_named_after(object.name(), resource.name())
}

/// The children of these kinds, as far as the user may list them.
pub fn children<'a>(
    seen: &'a Observed,
    resource: &Object,
    kinds: &[Kind],
) -> Reading<Vec<&'a Workload>> {
    let lists = all(kinds
        .iter()
        .map(|kind| Halt::catch(seen.list(kind, resource.namespace()))))?;
    let workloads = lists.into_iter().flatten().flatten();
    Ok(workloads
        .filter(|set| is_child(set, resource))
        .map(Object::as_workload)
        .collect())
}

/// The StatefulSets among its children, and those of the `others` that may be its operator's: some put
/// a resource of their own in between, and some leave nothing but the name.
pub fn relatives<'a>(
    seen: &'a Observed,
    resource: &Object,
    others: impl Fn(&Workload) -> bool,
) -> Reading<Vec<&'a Workload>> {
    let listed = Halt::catch(seen.stateful_sets(resource.namespace()))?;
    let present = listed.unwrap_or_default().iter();
    let sets = all(present.filter(|set| !set.is_terminating()).map(|set| {
        let is_its = is_child(set, resource)
            || (others(set) && (is_named_stray(set, resource) || descends(seen, set, resource)?));
        Ok(is_its.then_some(set))
    }))?;
    Ok(sets.into_iter().flatten().collect())
}

fn descends(seen: &Observed, set: &Workload, resource: &Object) -> Reading<bool> {
    let mut dependent: &Object = set;
    for _ in 0..MOST_GENERATIONS {
        match Halt::catch(foreign::owner(seen, dependent))?.unwrap_or_default() {
            Some(owner) if owner.is_owned_by(resource) => return Ok(true),
            Some(owner) => dependent = owner,
            None => break,
        }
    }
    Ok(false)
}

/// Its children, and the other sets in which a value is expected.
pub fn workloads<'a>(
    seen: &'a Observed,
    resource: &Object,
    expectations: &[Expectation],
) -> Reading<Vec<&'a Workload>> {
    let mut workloads = children(seen, resource, &WORKLOADS)?;
    let places: Vec<_> = expectations.iter().flat_map(|one| &one.places).collect();
    if !places.is_empty() {
        let sets = seen.stateful_sets(resource.namespace())?.iter();
        let named = sets.filter(|set| places.iter().any(|place| place.set == set.name()));
        workloads.extend(named.filter(|set| !is_child(set, resource)));
    }
    Ok(workloads)
}

impl<'a> Survey<'a> {
    pub fn read(
        seen: &'a Observed,
        settings: &'a Settings,
        resource: &'a Object,
        pending: Option<&'a Pending>,
    ) -> Reading<Self> {
        let profile = profile::of(&settings.profiles, resource);
        let expectations = pending.map_or(&[][..], |pending| &pending.expectations);
        let workloads = workloads(seen, resource, expectations)?;
        let demand = Demand::new(resource, profile, pending, &workloads);
        let is_demanding = profile.is_some() || !expectations.is_empty();
        let sets =
            (workloads.iter()).filter(|set| is_demanding && set.is_set() && !set.is_terminating());
        let lags =
            all(sets.map(|set| demand.lag(seen, set, &policy(seen, settings, set, resource)?)))?;
        let may_have_notices = !resource.namespace().is_empty()
            && (profile.is_some() || pending.is_some() || !workloads.is_empty());
        let board = if may_have_notices {
            seen.get_if_permitted(&guard::board(resource.namespace()))?
        } else {
            None
        };
        let is_current = |notice: &Notice| {
            let is_of_workload = workloads.iter().any(|set| set.uid() == notice.uid);
            match &notice.owner {
                Some(owner) if notice.kind == NoticeKind::Refused => {
                    *owner == Owner::of(resource) && is_of_workload
                }
                Some(owner) => owner.uid == resource.uid(),
                None => is_of_workload && notice.kind != NoticeKind::Refused,
            }
        };
        let posted = guard::notices(board);
        let notices = posted.into_values().filter(is_current).collect();
        Ok(Self {
            resource,
            profile,
            pending,
            workloads,
            demand,
            lagging: lags.into_iter().flatten().collect(),
            notices,
        })
    }

    /// Whether the guard has a set in hand, or is about to.
    pub fn is_guarded(&self) -> bool {
        self.notices
            .iter()
            .any(|notice| matches!(notice.kind, NoticeKind::Migrating | NoticeKind::Blocked))
            || self.workloads.iter().any(|set| {
                set.annotation(guard::CAPTURE)
                    .or(set.annotation(guard::ROLLING))
                    .is_some()
            })
    }

    /// The workloads that have been written since the resource was.
    pub fn changed(&self) -> impl Iterator<Item = &'a Workload> {
        let is_changed = |workload: &&Workload| {
            self.pending.is_some_and(|before| {
                before.workloads.get(workload.uid()) != Some(&workload.generation())
            })
        };
        self.workloads.iter().copied().filter(is_changed)
    }
}
