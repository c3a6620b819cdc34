//! A custom resource, judged by the workloads that it owns. Under `orphan`, the changes that its
//! operator drops are migrated.

mod change;
mod edit;
mod losses;
pub mod shelter;
mod survey;
pub mod verdict;

use super::{Input, Task, assess::Assessed, foreign, group};
use crate::{
    migrate::{Journal, preflight},
    model::{
        annotations::{Options, Strategy, Volumes},
        finding::{Finding, list},
        inventory::{Entry, OwnedWorkload, Pending},
        object::{Kind, Object},
        observed::{Halt, Observed, Reading, all},
        settings::Settings,
    },
    traffic,
};
use change::Change;
use losses::Review;
use survey::Survey;
pub use survey::children;

/// A plan's part in a custom resource's workloads.
#[derive(Clone, Default)]
pub struct Owned {
    pub pending: Option<Pending>,
    pub members: Vec<OwnedWorkload>,
    /// What must be written before the resource is.
    pub precautions: Vec<Task>,
    pub journals: Vec<Journal>,
    /// Why a migration cannot be made. It fails the revision, but keeps none of it from being applied.
    pub refusals: Vec<Finding>,
}

pub fn plan(seen: &Observed, input: Input, it: &Assessed) -> Reading<Owned> {
    let entry = input.inventory.get(&it.id);
    let mut owned = Owned {
        pending: entry.and_then(|entry| entry.pending.clone()),
        members: entry.map(|entry| entry.members.clone()).unwrap_or_default(),
        ..Owned::default()
    };
    match (&it.live, it.next()) {
        _ if !it.body.kind().is_custom() || it.is_held => {}
        (None, Some(_)) => {
            let pending = owned.pending.get_or_insert_default();
            pending.since = seen.now()?.as_millisecond();
            pending.workloads.clear();
        }
        (Some(live), Some(next)) if live.portable() != next.portable() => {
            let change = Change {
                live,
                next,
                manifest: &it.body,
                is_repair: it.has_matched,
            };
            owned = change
                .prepare(seen, input.settings, owned)
                .map_err(|halt| halt.map_findings(|finding| it.manifest.blame(finding)))?;
        }
        _ => match Halt::catch(journals(seen, input, it, owned.pending.as_ref()))? {
            Ok(journals) => owned.journals = journals,
            Err(refusals) => owned.refusals = refusals,
        },
    }
    Ok(owned)
}

/// What fails the revision, as far as that is known before it is applied.
pub fn failures(seen: &Observed, settings: &Settings, it: &Assessed) -> Reading<Vec<Finding>> {
    let Owned {
        pending,
        members,
        refusals,
        ..
    } = &it.owned;
    // A change may mend a loss.
    let is_judged = it.next().is_none() && !members.is_empty();
    let Some(resource) = it.live.as_ref().filter(|_| is_judged) else {
        return Ok(refusals.clone());
    };
    let review = Review::read(seen, settings, resource, members, pending.as_ref())?;
    let lost = review.losses.into_iter().chain(review.vanished);
    let lost = lost.map(|finding| it.manifest.blame(finding));
    Ok(refusals.iter().cloned().chain(lost).collect())
}

/// The entry of a custom resource, with what has become of its workloads.
pub fn remembered(seen: &Observed, settings: &Settings, entry: &Entry) -> Reading<Option<Entry>> {
    if !entry.target.kind.is_custom() {
        return Ok(None);
    }
    let Some(resource) = seen.get(&entry.target)? else {
        return Ok(None);
    };
    let review = Review::read(
        seen,
        settings,
        resource,
        &entry.members,
        entry.pending.as_ref(),
    )?;
    Ok(Some(Entry {
        members: review.members,
        pending: review.pending,
        ..entry.clone()
    }))
}

/// What a change of the resource brings for its sets and their claims.
pub fn outlook(seen: &Observed, input: Input, it: &Assessed) -> Reading<Vec<Finding>> {
    let sheltering = shelter::outlook(&it.owned).map(|note| it.manifest.blame(note));
    Ok(sheltering
        .into_iter()
        .chain(forbidden(seen, input, it)?)
        .collect())
}

/// The forbidden changes that a profile foresees in the sets of a resource that is about to change.
fn forbidden(seen: &Observed, input: Input, it: &Assessed) -> Reading<Vec<Finding>> {
    let Some(next) = it
        .next()
        .filter(|next| next.kind().is_custom() && it.live.is_some())
    else {
        return Ok(Vec::new());
    };
    let survey = Survey::read(seen, next, &input.settings.profiles, None)?;
    all(survey.lagging.iter().map(|(set, lag)| {
        let cause = format!(
            "it changes {} of {}, which Kubernetes forbids",
            list(&lag.fields),
            set.id()
        );
        Ok(it
            .manifest
            .blame(match options(seen, input.settings, set, next)?.strategy {
                Some(Strategy::Orphan) => Finding::new(format!(
                    "{cause}; unless its operator replaces the set, repot will, and keep its pods"
                )),
                Some(Strategy::Ignore) => {
                    Finding::new(format!("{cause}, and which may be ignored"))
                }
                _ => Finding::new(format!(
                    "{cause}; unless its operator replaces the set, the revision will fail"
                ))
                .remedy("annotate it with repot.dev/strategy: orphan"),
            }))
    }))
}

fn options(
    seen: &Observed,
    settings: &Settings,
    set: &Object,
    resource: &Object,
) -> Reading<Options> {
    foreign::options(
        seen,
        set,
        Some(resource),
        (Some(settings.strategy), &settings.rules),
    )
}

fn journals(
    seen: &Observed,
    input: Input,
    it: &Assessed,
    pending: Option<&Pending>,
) -> Reading<Vec<Journal>> {
    let Some(resource) = seen.get(&it.body.target())? else {
        return Ok(Vec::new());
    };
    let survey = Survey::read(seen, resource, &input.settings.profiles, pending)?;
    if survey.is_guarded() {
        return Ok(Vec::new());
    }
    let (manager, is_due) = (
        &input.settings.manager(),
        survey.is_quiet_for(seen, survey.patience())?,
    );
    let journal = |live: &Object| {
        let options = options(seen, input.settings, live, resource)?;
        let lag = survey.lagging.iter().find(|(set, _)| {
            set.uid() == live.uid() && is_due && options.strategy == Some(Strategy::Orphan)
        });
        let swap = lag
            .map(|(_, lag)| {
                foreign::swap(
                    seen,
                    live,
                    &lag.intended,
                    lag.fields.clone(),
                    options,
                    manager,
                )
            })
            .transpose()?;
        if swap.is_some() {
            let lives = traffic::lives(
                seen.list(&Kind::POD, live.namespace())?,
                &[foreign::describe(live, swap.as_ref(), true, options)],
            );
            foreign::check_selecting(
                seen,
                live.namespace(),
                &[Kind::SERVICE, Kind::BUDGET, Kind::NETWORK_POLICY],
                &lives,
            )?;
        }
        // Without a profile, nothing says that its operator leaves the claims alone.
        let volumes = survey.profile.map_or(Volumes::Keep, |_| options.volumes);
        let member = group::enrol(
            seen,
            live,
            swap,
            Options { volumes, ..options },
            input.journals,
        )?;
        let member = group::with_restarts(seen, member, None, options)?;
        Ok(group::gather(manager, &[member], Vec::new(), |_| {
            it.options.wave
        }))
    };
    let sets = survey
        .workloads
        .iter()
        .filter(|it| it.is(&Kind::STATEFUL_SET) && !it.is_terminating());
    let journals = all(sets
        .map(|live| journal(live).map_err(|halt: Halt| halt.map_findings(|it| it.on(live.id())))))?
    .concat();
    preflight::journals(seen, resource.namespace(), &journals, &[])?;
    Ok(journals)
}
