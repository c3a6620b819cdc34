//! Which claims of a workload pass to which of its replacement, where their names differ.

use serde_json::Value;

use super::rebind;
use crate::{
    model::{ClaimTemplate, Volumes, ordinal, prelude::*},
    rollout::{
        journal::Swap,
        mounts::{self, Source},
        storage,
    },
};

/// A claim whose volume passes to a claim of another name.
pub struct Rebinding<'a> {
    pub source: &'a Claim,
    pub name: String,
    /// The name by which the replacement's pods mount it.
    pub volume: String,
    pub ordinal: i64,
}

/// The volumes whose claims a workload has to itself: a set's templates, or a Deployment's claims.
fn own(workload: &Workload) -> Vec<&str> {
    if !workload.is_set() {
        return storage::volumes(workload);
    }
    let templates = workload.claim_templates().iter();
    templates.map(ClaimTemplate::name).collect()
}

fn only_in<'a>(workload: &'a Workload, other: &Workload) -> Vec<&'a str> {
    let volumes = own(other).into_iter().chain(storage::volumes(other));
    let shared: Vec<_> = volumes
        .map(|volume| mounts::source(other, volume))
        .collect();
    let mut volumes = own(workload);
    volumes.retain(|volume| !shared.contains(&mounts::source(workload, volume)));
    volumes
}

/// Each volume that goes with the one that takes its place: that of its own name, or the only other one.
pub fn pairs(swap: &Swap) -> Vec<(String, String)> {
    if !swap.old.is_set() && !swap.new.is_set() {
        return Vec::new();
    }
    let (mut gone, mut come) = (only_in(&swap.old, &swap.new), only_in(&swap.new, &swap.old));
    let same: Vec<_> = gone
        .extract_if(.., |volume| come.contains(volume))
        .collect();
    come.retain(|volume| !same.contains(volume));
    let last = match (&gone[..], &come[..]) {
        ([old], [new]) => Some((*old, *new)),
        _ => None,
    };
    let pairs = same.into_iter().map(|volume| (volume, volume)).chain(last);
    pairs
        .map(|(old, new)| (old.to_owned(), new.to_owned()))
        .collect()
}

/// The replacement with the claims under their old names, so that what its pods see can be held against the old workload.
pub fn as_before(swap: &Swap, volumes: Volumes) -> Workload {
    if volumes != Volumes::Move {
        return swap.new.clone();
    }
    let (old, pairs) = (&swap.old, pairs(swap));
    let old_name = |name: &str| match pairs.iter().find(|(_, new)| new == name) {
        Some((old, _)) => old.clone(),
        // Another volume has taken an old name.
        None if pairs.iter().any(|(old, _)| old == name) => String::new(),
        None => name.to_owned(),
    };
    let is_paired = |name: &str| pairs.iter().any(|(old, new)| old == name || new == name);
    let was_paired = |name: &str| pairs.iter().any(|(old, _)| old == name);
    let merged = |of_new: &Value, of_old: &Value, name: fn(&Value) -> &str| -> Value {
        let others = of_new.items().iter().filter(|item| !is_paired(name(item)));
        let paired = of_old.items().iter().filter(|item| was_paired(name(item)));
        others.chain(paired).cloned().collect()
    };
    swap.new.edit(|body| {
        body["metadata"]["name"] = old.name().into();
        let templates = &mut body["spec"]["volumeClaimTemplates"];
        *templates = merged(
            templates,
            &old["spec"]["volumeClaimTemplates"],
            |template| template["metadata"]["name"].text(),
        );
        let pod = &mut body["spec"]["template"]["spec"];
        pod["volumes"] = merged(
            &pod["volumes"],
            &old.template()["spec"]["volumes"],
            |volume| volume["name"].text(),
        );
        for key in ["containers", "initContainers"] {
            for container in items_of(pod, key) {
                for key in ["volumeMounts", "volumeDevices"] {
                    for usage in items_of(container, key) {
                        usage["name"] = old_name(usage["name"].text()).into();
                    }
                }
            }
        }
    })
}

fn items_of<'a>(map: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    map.get_mut(key)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

/// The names of the plain claims that a swap takes away from a Deployment, or makes for one.
pub fn plain_claims<'a, 'b>(
    workload: &'a Workload,
    volumes: impl Iterator<Item = &'b String>,
) -> Vec<&'a str> {
    let claim = |volume: &String| match mounts::source(workload, volume) {
        Source::Claim(name) => Some(name),
        _ => None,
    };
    volumes.filter_map(claim).collect()
}

/// The rebindings of all ordinals. A claim that still waits for a volume passes that wait on.
pub fn rebindings<'a>(
    seen: &'a Observed,
    swap: &Swap,
    pairs: &[(String, String)],
) -> Reading<Vec<Rebinding<'a>>> {
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let claims = storage::stored(seen, swap.old.namespace())?;
    let mut rebindings = Vec::new();
    for (old, new) in pairs {
        for claim in &claims {
            let ordinal = match mounts::source(&swap.old, old) {
                Source::Template(stem) => ordinal(&stem, claim.name()),
                source => source.is(claim).then_some(swap.new.ordinals().start),
            };
            let Some(ordinal) = ordinal else { continue };
            let name = match mounts::source(&swap.new, new) {
                Source::Template(stem) => format!("{stem}-{ordinal}"),
                Source::Claim(name) if ordinal == swap.old.ordinals().start => name.to_owned(),
                _ => continue,
            };
            let mut sources = claims.iter().copied();
            let source = sources.find(|source| rebind::source_name(claim) == Some(source.name()));
            let source = source.unwrap_or(claim);
            rebindings.extend((source.name() != name).then(|| Rebinding {
                source,
                name,
                volume: new.clone(),
                ordinal,
            }));
        }
    }
    Ok(rebindings)
}
