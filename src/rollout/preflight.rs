//! Refuses, before any write, a migration that could not end well. It does not demand a healthy
//! set: a full disk is a common reason to migrate.

use super::{
    Journal, claims, evictions,
    journal::Swap,
    moves::{self, Moves, forecast::Outline},
    pace, permissions, quota,
    restarts::{self, comparable},
    roll,
};
use crate::{
    model::{Volumes, fields::SCRATCH, labels, prelude::*},
    traffic::Form,
};

/// Checks the replacement of one workload, and gives the notes on it. A revert may go back to the
/// claim templates and the selector that it had, whatever they are.
pub fn swap(
    seen: &Observed,
    swap: &Swap,
    volumes: Volumes,
    is_revert: bool,
) -> Reading<Vec<Finding>> {
    let volumes = if is_revert && volumes != Volumes::Move {
        Volumes::Detach
    } else {
        volumes
    };
    let mut checks = vec![creation(seen, swap), deletion(seen, swap)];
    checks.extend((!is_revert).then(|| strangers(seen, swap)));
    checks.extend(
        swap.replica_sets
            .iter()
            .flat_map(|swap| [creation(seen, swap), deletion(seen, swap)]),
    );
    if swap.keeps_pods {
        checks.extend([adopters(seen, swap), partition(seen, swap)]);
    }
    let checks = checks.into_iter().map(|check| check.map(|()| Vec::new()));
    let mut notes =
        all(checks.chain([claims::check_templates(seen, &swap.old, &swap.new, volumes)]))?.concat();
    if swap.keeps_pods && swap.old.service_name() != swap.new.service_name() {
        notes.push(Reason::Advice.finding(
            "a new serviceName splits the pods' DNS names between two Services until the roll ends",
        ));
    }
    Ok(notes)
}

/// Checks that a set's claims can be brought in line with its templates. Tells whether any has to be.
pub fn claims(
    seen: &Observed,
    old: &Workload,
    new: &Workload,
    moves: Option<&Moves>,
) -> Reading<bool> {
    claims::check_updates(seen, old, new, moves)?;
    Ok(!claims::updates(seen, old, new, moves)?.is_empty())
}

/// Checks what the journals of one namespace need between them: quota, permissions, restarts and
/// probes. `budgets` are those that the revision writes, each with its wave.
pub fn journals(
    seen: &Observed,
    namespace: &str,
    journals: &[Journal],
    budgets: &[(i32, &Object)],
) -> Reading<()> {
    permissions::check(seen, namespace, journals)?;
    let outlines = all(journals.iter().map(|journal| Outline::all(seen, journal)))?;
    all(outlines.iter().flatten().map(moves::preflight::check))?;
    let swaps = journals.iter().flat_map(Journal::swaps);
    all(swaps.map(|swap| pace::check(seen, swap)))?;
    all((journals.iter()).map(|journal| evictions::check(seen, journal, budgets)))?;
    quota::check(seen, namespace, journals)?;
    all(journals.iter().map(|journal| labelling(seen, journal)))?;

    let mut forms = Vec::new();
    for journal in journals {
        forms.extend(journal.covers.iter().map(|cover| {
            (
                cover.first.clone(),
                journal.manager.as_str(),
                cover.last.id(),
            )
        }));
        for service in &journal.services {
            forms.push((service.first.clone(), &journal.manager, service.last.id()));
            forms.extend(service.bridge.iter().map(|bridge| {
                (
                    service.probe_service(Form::Marked, &bridge.to),
                    SCRATCH,
                    service.last.id(),
                )
            }));
        }
    }
    all(forms.into_iter().map(|(body, manager, id)| {
        match seen.dry_run(Write::apply(&body, None, manager))? {
            Err(refusal) => {
                let cause = format!("it cannot be held for the rollout: {}", refusal.message);
                Err(Reason::ServerRefused.finding(cause).on(id).into())
            }
            Ok(_) => Ok(()),
        }
    }))?;
    Ok(())
}

/// Tries the changes of labels on one pod of each workload.
fn labelling(seen: &Observed, journal: &Journal) -> Reading<()> {
    all(journal.swaps().filter(|swap| swap.keeps_pods).map(|swap| {
        let pods = seen.pods(swap.old.namespace())?;
        let Some(pod) = pods.iter().find(|pod| swap.old.runs(pod)) else {
            return Ok(());
        };
        let marks = journal
            .services
            .iter()
            .filter(|service| service.bridge.is_some())
            .map(|service| service.marking(pod));
        all(marks
            .chain(swap.relabelling(pod))
            .map(|write| seen.dry_run(write)))?
        .into_iter()
        .filter_map(Result::err)
        .find(|refusal| !refusal.is_stale())
        .map_or(Ok(()), |refusal| {
            Err(refusal
                .finding()
                .with_cause(format!(
                    "its pods cannot be relabelled: {}",
                    refusal.message
                ))
                .on(swap.old.id())
                .into())
        })
    }))?;
    Ok(())
}

fn creation(seen: &Observed, swap: &Swap) -> Reading<()> {
    let invalid = |message: &str| {
        let cause = format!("its replacement is not valid: {message}");
        Err(Reason::InvalidReplacement.finding(cause).into())
    };
    // The name is taken, and so is its place in a count quota. Both are checked after validation.
    if let Err(refusal) = seen.dry_run(Write::create(&swap.new.portable(), SCRATCH))?
        && refusal.code != 409
        && !refusal.fits_quota(|resource| resource.starts_with("count/").into())
    {
        return invalid(&refusal.message);
    }
    if !swap.new.is_set() {
        return Ok(());
    }
    // Only a pod shows what admission makes of the template. A rule against pods from this user
    // refuses the old template too, and a missing account or class may come with this revision.
    let objection = |write: Write| {
        Ok(seen
            .dry_run(write)?
            .err()
            .filter(|refusal| refusal.code != 409 && !refusal.is_quota()))
    };
    let pod =
        |set: &Workload| Write::create(&roll::pod(set, set.ordinals().start, "preflight"), SCRATCH);
    if let [None, Some(refusal)] = all([&swap.old, &swap.new].map(|set| objection(pod(set))))?[..]
        && !refusal.lacks_a_reference()
    {
        return invalid(&refusal.message);
    }
    let added = claims::absent(seen, &swap.new, swap.new.ordinals().take(1))?;
    let mut refusals = all(added.iter().map(|claim| objection(claims::create(claim))))?
        .into_iter()
        .flatten();
    refusals
        .next()
        .map_or(Ok(()), |refusal| invalid(&refusal.message))
}

fn deletion(seen: &Observed, swap: &Swap) -> Reading<()> {
    let held = list(swap.old.finalizers());
    if !held.is_empty() {
        let cause = format!(
            "the finalizer {held} would hold its deletion, and no pod would be replaced meanwhile"
        );
        let remedy = "have the finalizer's owner remove it first";
        return Err(Reason::FinalizerHolds.finding(cause).remedy(remedy).into());
    }
    match seen.dry_run(Write::delete_as(&swap.old, "Orphan"))? {
        Err(refusal) if !refusal.is_stale() => Err(refusal.finding().into()),
        _ => Ok(()),
    }
}

/// Another controller that adopts the orphans deletes them as surplus.
fn adopters(seen: &Observed, swap: &Swap) -> Reading<()> {
    let namespace = swap.old.namespace();
    let kinds = [
        Kind::DAEMON_SET,
        Kind::REPLICA_SET,
        Kind::REPLICATION_CONTROLLER,
        Kind::JOB,
    ];
    // A Deployment adopts no pods, but it does adopt ReplicaSets, which have their pods' labels.
    let kinds = kinds
        .into_iter()
        .chain(swap.old.is(&Kind::DEPLOYMENT).then_some(Kind::DEPLOYMENT));
    let controllers = all(kinds.map(|kind| seen.list(&kind, namespace)))?;
    let present = seen.pods(namespace)?;
    let pods = present.iter().filter(|pod| swap.old.runs(pod));
    let states: Vec<_> = pods
        .flat_map(|pod| [swap.relabel.applied_to(&pod.labels()), pod.labels()])
        .collect();

    let is_other =
        |other: &&Object| other.uid() != swap.old.uid() && !other.is_controlled_by(&swap.old);
    let workloads = controllers.into_iter().flatten();
    all(workloads.filter(is_other).map(|other| {
        let selector = if other.is(&Kind::REPLICATION_CONTROLLER) {
            labels::demanding(&labels::read(&other["spec"]["selector"]))
        } else {
            other.as_workload().selector()
        };
        if !states.iter().any(|labels| selector.matches(labels)) {
            return Ok(());
        }
        Err(Reason::SelectorTakesStrangers
            .finding(format!(
                "{} selects its pods too ({selector}), and would adopt and delete them",
                other.id()
            ))
            .remedy("first delete that one, or give it a selector that misses these pods")
            .into())
    }))?;
    Ok(())
}

fn strangers(seen: &Observed, swap: &Swap) -> Reading<()> {
    let (old, new) = (swap.old.selector(), swap.new.selector());
    let pods = seen.pods(swap.old.namespace())?.iter();
    let mut taken = pods.filter(|pod| {
        pod.is_active()
            && !swap.old.runs(pod)
            && new.matches(&pod.labels())
            && !old.matches(&pod.labels())
    });
    let Some(pod) = taken.next() else {
        return Ok(());
    };
    let owner = pod
        .controller()
        .map_or("has no controller".to_owned(), |owner| {
            format!(
                "belongs to {} {}",
                owner["kind"].text(),
                owner["name"].text()
            )
        });
    Err(Reason::SelectorTakesStrangers
        .finding(format!(
            "the new selector ({new}) also takes the pod {}, which {owner}",
            pod.name()
        ))
        .remedy("add to the selector a label that only this workload's pods have")
        .into())
}

/// A new set knows only its own template, so a pod that a partition holds would get that one when
/// it next restarts.
fn partition(seen: &Observed, swap: &Swap) -> Reading<()> {
    let present = seen.pods(swap.old.namespace())?;
    let pods = present.iter().filter(|pod| pod.is_controlled_by(&swap.old));
    let first = swap.new.first_rolling_ordinal();
    let held = pods.filter(|pod| swap.old.ordinal_of(pod).is_some_and(|n| n < first));
    let exposed = all(held.map(|pod| {
        let is_kept = restarts::template_of(seen, pod)? == Some(comparable(swap.new.template()));
        Ok((!is_kept).then(|| pod.name()))
    }))?;
    let exposed: Vec<_> = exposed.into_iter().flatten().collect();
    if exposed.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "its partition holds {} on a template that the replacement would forget",
        list(exposed)
    );
    let remedy = "finish or revert the partitioned rollout first";
    Err(Reason::PodsHeldBack.finding(cause).remedy(remedy).into())
}
