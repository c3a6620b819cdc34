//! What is the same for every workload that someone else writes: an operator, Helm or another tool.

use serde::Deserialize;
use serde_json::Value;

use super::{
    Intent, Journal,
    journal::Swap,
    moves::renames,
    preflight, replacement,
    storage::{self, Consent},
};
use crate::{
    model::{
        FieldSet, Policy, Profile, Rule, Scope, Services, Strategy, fields,
        guard::{CAPTURE, DEFAULTS},
        prelude::*,
        profile,
    },
    ownership::managers::LAST_APPLIED,
    traffic::{self, PodChange, Subject},
};

/// The metadata of an object's controller, or else of its first owner.
pub fn owner<'a>(seen: &'a Observed, object: &Object) -> Reading<Option<&'a Object>> {
    let Some(reference) = object.controller().or(object.owners().first()) else {
        return Ok(None);
    };
    let Ok(kind) = Kind::deserialize(reference) else {
        return Ok(None);
    };
    let namespace = if *seen.scope(&kind)? == Scope::Cluster {
        ""
    } else {
        object.namespace()
    };
    Ok(seen
        .metadata(&kind.at(namespace, reference["name"].text()))?
        .filter(|owner| owner.uid() == reference["uid"]))
}

/// The policy of an object that is not in Git, under a sync's default and its rules.
pub fn policy(
    seen: &Observed,
    object: &Object,
    owner: Option<&Object>,
    default: Strategy,
    rules: &[Rule],
    profiles: &[Profile],
) -> Reading<Policy> {
    let namespace = Kind::NAMESPACE.at("", object.namespace());
    let namespace = Halt::catch(seen.metadata(&namespace))?.unwrap_or_default();
    let profile = owner.and_then(|owner| profile::of(profiles, owner));
    Ok(Policy::resolve(
        default, rules, profile, namespace, owner, object,
    ))
}

/// As `policy`, with the strategy and the rules of the sync that applies the owner.
pub fn policy_by_cluster(
    seen: &Observed,
    object: &Object,
    profiles: &[Profile],
) -> Reading<Policy> {
    let owner = owner(seen, object)?;
    let sync = owner.and_then(|owner| fields::other_syncs(owner, "").first()?.split_once('/'));
    let defaults = sync.map_or(Ok(Value::Null), |(namespace, name)| {
        defaults(seen, &SyncId::new(namespace, name))
    })?;
    let strategy = Strategy::deserialize(&defaults["strategy"]).ok();
    let rules = Vec::<Rule>::deserialize(&defaults["rules"]).unwrap_or_default();
    policy(
        seen,
        object,
        owner,
        strategy.unwrap_or_default(),
        &rules,
        profiles,
    )
}

/// The spec of a sync's `GitSync`, or what `apply` or `sync` has left in its place.
fn defaults(seen: &Observed, sync: &SyncId) -> Reading<Value> {
    if let Some(resource) =
        seen.get_if_permitted(&Kind::GIT_SYNC.at(&sync.namespace, &sync.name))?
    {
        return Ok(resource["spec"].clone());
    }
    let state = Kind::SECRET.at(&sync.namespace, &sync.record_name());
    let state = Halt::catch(seen.metadata(&state))?.unwrap_or_default();
    let stored = state.and_then(|state| state.annotation(DEFAULTS)?.parse().ok());
    Ok(stored.unwrap_or_default())
}

/// The swap of a workload for `new`, once it has passed its preflight.
pub fn swap(
    seen: &Observed,
    live: &Workload,
    new: &Workload,
    fields: Vec<String>,
    policy: &Policy,
    manager: &str,
) -> Reading<Swap> {
    let new = Workload(fields::with_owners(&new.annotated(CAPTURE, None)));
    let swap = replacement::swap(
        seen,
        live,
        new,
        fields,
        &policy.with_strategy(Strategy::Orphan),
        manager,
    )?;
    check_storage(
        seen,
        live,
        &renames::as_before(&swap, policy.volumes),
        policy,
    )?;
    preflight::swap(seen, &swap, policy.volumes, false)?;
    Ok(swap)
}

pub fn check_storage(
    seen: &Observed,
    old: &Workload,
    new: &Workload,
    policy: &Policy,
) -> Reading<()> {
    let check = |writes_replicas| {
        let consent = Consent {
            volumes: policy.volumes,
            writes_replicas,
        };
        storage::check(seen, old, new, consent).map(drop)
    };
    match writes_replicas(old, new) {
        Some(is_written) => check(is_written),
        None if !new.deletes_claims_when_scaled() => check(true),
        None => {
            check(true)?;
            let remedy = "an update cannot show whether a count of 1 is written or blank: if you mean it, run kubectl scale first";
            check(false).map_err(|halt| halt.map_findings(|finding| finding.remedy(remedy)))
        }
    }
}

/// Whether the writer has written the count out, if that can be known. The server gives a blank one
/// the default of 1: after it has recorded the owners of an apply, but before those of any other write.
fn writes_replicas(old: &Workload, new: &Workload) -> Option<bool> {
    if new.replicas() != Some(1) || fields::entries(new).is_empty() {
        return Some(true);
    }
    let mut owners = fields::entries(new)
        .iter()
        .filter(|entry| FieldSet::of(entry).holds(&["spec", "replicas"]))
        .peekable();
    if owners.peek().is_none() {
        return Some(false);
    }
    if new.controller().is_some() || owners.any(|entry| entry["operation"] == "Apply") {
        return Some(true);
    }
    let applied = new
        .annotation(LAST_APPLIED)
        .filter(|text| old.annotation(LAST_APPLIED) != Some(text))?;
    let manifest: Value = serde_json::from_str(applied).ok()?;
    Some(!manifest["spec"]["replicas"].is_null())
}

/// Refuses rollouts that would take pods from an object of these kinds, none of which repot may change.
pub fn check_selecting(
    seen: &Observed,
    namespace: &str,
    kinds: &[Kind],
    intents: &[Intent],
) -> Reading<()> {
    let pod_changes = &pod_changes(seen, namespace, intents, &[])?;
    let lists = all(kinds.iter().map(|kind| seen.list(kind, namespace)))?;
    all(lists
        .into_iter()
        .flatten()
        .filter(|object| !object.is_terminating())
        .map(|live| {
            let subject = Subject {
                live,
                change: None,
                is_waived: Policy::of(live).services == Services::Immediate,
            };
            let checked = if live.is(&Kind::SERVICE) {
                traffic::route(&subject, pod_changes).map(drop)
            } else {
                traffic::cover(&subject, pod_changes).map(drop)
            };
            checked.map_err(|finding| finding.on(live.id()).into())
        }))?;
    Ok(())
}

/// What Services see of each pod in the namespace, under these intents.
pub fn pod_changes(
    seen: &Observed,
    namespace: &str,
    intents: &[Intent],
    open: &[Journal],
) -> Reading<Vec<PodChange>> {
    let change = |intent: &Intent| intent.change(Some(intent.workload), open);
    let changes: Vec<_> = intents.iter().filter_map(change).collect();
    Ok(traffic::pod_changes(seen.pods(namespace)?, &changes))
}
