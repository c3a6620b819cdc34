//! Refuses, before any write, a migration that could not end well. It does not demand a healthy
//! set: a full disk is a common reason to migrate.

use super::{
    Journal, claims, evictions,
    journal::Swap,
    pace, permissions, quota,
    restarts::{self, comparable},
    roll,
};
use crate::{
    model::{
        Finding, Json, Kind, Object, Observed, Reading, SelectorExt, Volumes, Write, all,
        fields::SCRATCH,
        labels, list,
        workload::{self, template},
    },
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
    let volumes = if is_revert { Volumes::Detach } else { volumes };
    let mut checks = vec![creation(seen, swap), deletion(seen, swap)];
    checks.extend((!is_revert).then(|| strangers(seen, swap)));
    checks.extend(
        swap.replica_sets
            .iter()
            .flat_map(|it| [creation(seen, it), deletion(seen, it)]),
    );
    if swap.keeps_pods {
        checks.extend([adopters(seen, swap), partition(seen, swap)]);
    }
    let checks = checks.into_iter().map(|check| check.map(|()| Vec::new()));
    let mut notes =
        all(checks.chain([claims::check_templates(seen, &swap.old, &swap.new, volumes)]))?.concat();
    if swap.keeps_pods
        && swap.old["spec"]["serviceName"].text() != swap.new["spec"]["serviceName"].text()
    {
        notes.push(Finding::new(
            "a new serviceName splits the pods' DNS names between two Services until the roll ends",
        ));
    }
    Ok(notes)
}

/// Checks that a set's claims can be brought in line with its templates. Tells whether any has to be.
pub fn claims(seen: &Observed, old: &Object, new: &Object) -> Reading<bool> {
    claims::check_updates(seen, old, new)?;
    Ok(!claims::updates(seen, old, new)?.is_empty())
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
    let swaps = journals.iter().flat_map(Journal::swaps);
    all(swaps.map(|swap| pace::check(seen, swap)))?;
    all((journals.iter()).map(|journal| evictions::check(seen, journal, budgets)))?;
    quota::check(seen, namespace, journals)?;
    all(journals.iter().map(|journal| labelling(seen, journal)))?;

    let mut forms = Vec::new();
    for journal in journals {
        forms.extend(
            journal
                .covers
                .iter()
                .map(|it| (it.first.clone(), journal.manager.as_str(), it.last.id())),
        );
        for it in &journal.services {
            forms.push((it.first.clone(), &journal.manager, it.last.id()));
            forms.extend(it.bridge.iter().map(|bridge| {
                (
                    it.probe_service(Form::Marked, &bridge.to),
                    SCRATCH,
                    it.last.id(),
                )
            }));
        }
    }
    all(forms.into_iter().map(|(body, manager, id)| {
        match seen.dry_run(Write::apply(&body, None, manager))? {
            Err(refusal) => Err(Finding::new(format!(
                "it cannot be held for the rollout: {}",
                refusal.message
            ))
            .on(id)
            .into()),
            Ok(_) => Ok(()),
        }
    }))?;
    Ok(())
}

/// Tries the changes of labels on one pod of each workload.
fn labelling(seen: &Observed, journal: &Journal) -> Reading<()> {
    all(journal.swaps().filter(|swap| swap.keeps_pods).map(|swap| {
        let pods = seen.list(&Kind::POD, swap.old.namespace())?;
        let Some(pod) = pods.iter().find(|pod| workload::runs(&swap.old, pod)) else {
            return Ok(());
        };
        let marks = journal
            .services
            .iter()
            .filter(|it| it.bridge.is_some())
            .map(|it| it.marking(pod));
        all(marks
            .chain(swap.relabelling(pod))
            .map(|write| seen.dry_run(write)))?
        .into_iter()
        .filter_map(Result::err)
        .find(|it| !it.is_stale())
        .map_or(Ok(()), |refusal| {
            Err(Finding {
                cause: format!("its pods cannot be relabelled: {}", refusal.message),
                ..refusal.finding()
            }
            .on(swap.old.id())
            .into())
        })
    }))?;
    Ok(())
}

fn creation(seen: &Observed, swap: &Swap) -> Reading<()> {
    let invalid = |message: &str| {
        Err(Finding::new(format!("its replacement is not valid: {message}")).into())
    };
    // The name is taken, and so is its place in a count quota. Both are checked after validation.
    if let Err(refusal) = seen.dry_run(Write::create(&swap.new.portable(), SCRATCH))?
        && refusal.code != 409
        && !refusal.fits_quota(|resource| resource.starts_with("count/").into())
    {
        return invalid(&refusal.message);
    }
    if !swap.new.is(&Kind::STATEFUL_SET) {
        return Ok(());
    }
    // Only a pod shows what admission makes of the template. A rule against pods from this user
    // refuses the old template too, and a missing account or class may come with this revision.
    let objection = |write: Write| {
        Ok(seen
            .dry_run(write)?
            .err()
            .filter(|it| it.code != 409 && !it.is_quota()))
    };
    let pod = |set: &Object| {
        Write::create(
            &roll::pod(set, workload::ordinals(set).start, "preflight"),
            SCRATCH,
        )
    };
    if let [None, Some(refusal)] = all([&swap.old, &swap.new].map(|set| objection(pod(set))))?[..]
        && !(refusal.code == 403 && refusal.message.ends_with("found"))
    {
        return invalid(&refusal.message);
    }
    let added = claims::absent(seen, &swap.new, workload::ordinals(&swap.new).take(1))?;
    let mut refusals = all(added.iter().map(|claim| objection(claims::create(claim))))?
        .into_iter()
        .flatten();
    refusals
        .next()
        .map_or(Ok(()), |refusal| invalid(&refusal.message))
}

fn deletion(seen: &Observed, swap: &Swap) -> Reading<()> {
    if let held @ [_, ..] = swap.old["metadata"]["finalizers"].items() {
        let cause = format!(
            "the finalizer {} would hold its deletion, and no pod would be replaced meanwhile",
            list(held.iter().map(Json::text))
        );
        return Err(Finding::new(cause)
            .remedy("have the finalizer's owner remove it first")
            .into());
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
    let pods = seen
        .list(&Kind::POD, namespace)?
        .iter()
        .filter(|pod| workload::runs(&swap.old, pod));
    let states: Vec<_> = pods
        .flat_map(|pod| [swap.relabel.applied_to(&pod.labels()), pod.labels()])
        .collect();

    let is_other = |it: &&Object| it.uid() != swap.old.uid() && !it.is_controlled_by(&swap.old);
    all(controllers
        .into_iter()
        .flatten()
        .filter(is_other)
        .map(|other| {
            let selector = if other.is(&Kind::REPLICATION_CONTROLLER) {
                labels::demanding(&labels::read(&other["spec"]["selector"]))
            } else {
                workload::selector(other)
            };
            if !states.iter().any(|labels| selector.matches(labels)) {
                return Ok(());
            }
            Err(Finding::new(format!(
                "{} selects its pods too ({selector}), and would adopt and delete them",
                other.id()
            ))
            .remedy("first delete that one, or give it a selector that misses these pods")
            .into())
        }))?;
    Ok(())
}

fn strangers(seen: &Observed, swap: &Swap) -> Reading<()> {
    let (old, new) = (workload::selector(&swap.old), workload::selector(&swap.new));
    let pods = seen.list(&Kind::POD, swap.old.namespace())?.iter();
    let mut taken = pods.filter(|pod| {
        workload::is_active(pod)
            && !workload::runs(&swap.old, pod)
            && new.matches(&pod.labels())
            && !old.matches(&pod.labels())
    });
    let Some(pod) = taken.next() else {
        return Ok(());
    };
    let owner = pod
        .controller()
        .map_or("has no controller".to_owned(), |it| {
            format!("belongs to {} {}", it["kind"].text(), it["name"].text())
        });
    Err(Finding::new(format!(
        "the new selector ({new}) also takes the pod {}, which {owner}",
        pod.name()
    ))
    .remedy("add to the selector a label that only this workload's pods have")
    .into())
}

/// A new set knows only its own template, so a pod that a partition holds would get that one when
/// it next restarts.
fn partition(seen: &Observed, swap: &Swap) -> Reading<()> {
    let pods = seen
        .list(&Kind::POD, swap.old.namespace())?
        .iter()
        .filter(|pod| pod.is_controlled_by(&swap.old));
    let first = workload::first_rolling_ordinal(&swap.new);
    let held = pods
        .filter(|pod| workload::ordinal(swap.old.name(), pod.name()).is_some_and(|n| n < first));
    let exposed = all(held.map(|pod| {
        let is_kept = restarts::template_of(seen, pod)? == Some(comparable(template(&swap.new)));
        Ok((!is_kept).then(|| pod.name()))
    }))?;
    let exposed: Vec<_> = exposed.into_iter().flatten().collect();
    if exposed.is_empty() {
        return Ok(());
    }
    Err(Finding::new(format!(
        "its partition holds {} on a template that the replacement would forget",
        list(exposed)
    ))
    .remedy("finish or revert the partitioned rollout first")
    .into())
}
