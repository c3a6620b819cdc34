//! Holds Git against the server's answer: that must have every value of the manifest, and lack
//! every field that Git has dropped and only the sync owned.

use crate::{
    model::{FieldSet, Gap, Strategy, fidelity, prelude::*},
    plan::{
        assessed::{Assessed, Verdict},
        input::Input,
    },
};

const IGNORE: &str = "or annotate it with repot.dev/strategy: ignore to apply the rest";

/// `base` is the object that the apply meets, if there is one. A value that is stored in another
/// form, as by a mutating webhook, is a note.
pub fn check(
    seen: &Observed,
    input: Input,
    assessed: &Assessed,
    base: Option<&Object>,
    answer: &Object,
) -> Reading<Vec<Finding>> {
    let (manifest, manager) = (&assessed.body.opened(), &input.settings.manager());
    let gaps = fidelity::gaps(manifest, answer);
    let kept = base.map_or_else(FieldSet::default, |base| {
        let dropped = FieldSet::dropped(base, manifest, manager).without(&["status"]);
        let stays = dropped.where_value(answer, |value| !fidelity::is_zero(value));
        stays.minus(&stays.clone().differing(base, answer))
    });
    let is_update = base.is_some() && !matches!(assessed.verdict, Verdict::Replace(_));
    let is_in_doubt = !kept.is_empty() || (is_update && gaps.iter().any(|gap| !gap.is_absent));
    let fresh = if is_in_doubt {
        as_new(seen, manifest, manager)?
    } else {
        None
    };

    let (mut faults, mut notes) = (Vec::new(), Vec::new());
    let usual = fresh.map(|fresh| fidelity::gaps(manifest, fresh));
    for gap in &gaps {
        let blame = |finding| assessed.manifest.blame_field(&gap.path, finding);
        match fault(gap, usual.as_deref()) {
            Some(fault) => faults.push(blame(fault)),
            None => notes.push(blame(Reason::ServerDiffers.finding(format!(
                "the server stores another value for {} than the manifest has",
                gap.path
            )))),
        }
    }
    let stuck = fresh.map_or_else(Vec::new, |fresh| stuck(&kept, answer, fresh));
    faults.extend(stuck.iter().map(|name| {
        let cause = format!("{name} has left the manifest, and the server would keep it");
        let remedy = format!("write out the value that you want, {IGNORE}");
        Reason::ServerDiffers.finding(cause).remedy(remedy)
    }));
    let is_unknown = |name: &String| fresh.is_none() && !is_allocated(name);
    for name in kept.names().filter(is_unknown) {
        let cause = format!(
            "{name} has left the manifest and keeps its value, which was not verified to be the default"
        );
        notes.push(Reason::NotVerified.finding(cause));
    }
    if assessed.policy.strategy() == Strategy::Ignore {
        notes.extend(faults.drain(..).map(|fault| Finding {
            remedy: None,
            ..fault
        }));
    }
    if faults.is_empty() {
        Ok(notes)
    } else {
        Err(Halt::Refuse(faults))
    }
}

/// A claim can lose neither its volume nor its class. Where Git drops one, it stays in what is
/// applied: the class only if a new claim would get the same.
pub fn keep_binding(
    seen: &Observed,
    assessed: &mut Assessed,
    live: &Object,
    manager: &str,
) -> Reading<()> {
    if !live.is(&Kind::CLAIM) {
        return Ok(());
    }
    let (manifest, ours) = (assessed.body.opened(), FieldSet::applied_by(live, manager));
    for key in ["storageClassName", "volumeName"] {
        let value = &live["spec"][key];
        if !ours.holds(&["spec", key]) || !manifest["spec"][key].is_null() {
            continue;
        }
        if key == "volumeName"
            || as_new(seen, &manifest, manager)?.is_some_and(|fresh| fresh["spec"][key] == *value)
        {
            assessed.body = assessed.body.edit(|body| body["spec"][key] = value.clone());
        }
    }
    Ok(())
}

/// The kept fields that are no defaults: a new object would lack them, or have other values.
fn stuck(kept: &FieldSet, answer: &Object, fresh: &Object) -> Vec<String> {
    let absent = kept.minus(&kept.clone().within(fresh));
    // The stand-in for a new object has another name, which a label may repeat.
    let other = kept.clone().without(&["metadata"]).differing(answer, fresh);
    let names = absent.union(other);
    names.names().filter(|name| !is_allocated(name)).collect()
}

/// The server chooses these, so any value is as good as a default.
fn is_allocated(name: &str) -> bool {
    let key = name.rsplit('.').next().unwrap_or_default();
    ["clusterIP", "clusterIPs", "healthCheckNodePort", "nodePort"].contains(&key)
}

/// `usual` are the gaps that the manifest would have as a new object, if that is known.
fn fault(gap: &Gap, usual: Option<&[Gap]>) -> Option<Finding> {
    let Gap { path, is_absent } = gap;
    if *is_absent {
        let remedy =
            format!("see whether it needs another field or a feature gate; remove it, {IGNORE}");
        let cause = format!("the server would drop {path}");
        return Some(Reason::ServerDiffers.finding(cause).remedy(remedy));
    }
    usual.is_some_and(|usual| !usual.contains(gap)).then(|| {
        let cause = format!("the server would not change {path} of the existing object");
        let remedy = format!("revert it, {IGNORE}");
        Reason::ServerDiffers.finding(cause).remedy(remedy)
    })
}

/// What the manifest would be as a new object, unless its name or an address of it is needed for that.
fn as_new<'a>(seen: &'a Observed, manifest: &Object, manager: &str) -> Reading<Option<&'a Object>> {
    let name = format!("{:.40}-as-new", manifest.name()).replace(".-", "-");
    let renamed = manifest.edit(|body| body["metadata"]["name"] = name.into());
    Ok(seen.dry_run(Write::create(&renamed, manager))?.ok())
}
