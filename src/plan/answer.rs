//! Holds Git against the server's answer: that must have every value of the manifest, and lack
//! every field that Git has dropped and only the sync owned.

use super::{
    Input,
    assess::{Assessed, Verdict},
};
use crate::model::{
    annotations::Strategy,
    fidelity::{self, Gap},
    fields::FieldSet,
    finding::Finding,
    object::Object,
    observed::{Halt, Observed, Reading},
    request::Write,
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
            None => notes.push(blame(Finding::new(format!(
                "the server stores another value for {} than the manifest has",
                gap.path
            )))),
        }
    }
    // What a new object has too is a default.
    let stuck = fresh.map_or_else(FieldSet::default, |fresh| {
        kept.minus(&kept.clone().within(fresh))
    });
    faults.extend(stuck.names().map(|name| {
        Finding::new(format!(
            "{name} has left the manifest, and the server would keep it"
        ))
        .remedy(format!("put it back, {IGNORE}"))
    }));
    if assessed.options.strategy.unwrap_or(input.settings.strategy) == Strategy::Ignore {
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

/// `usual` are the gaps that the manifest would have as a new object, if that is known.
fn fault(gap: &Gap, usual: Option<&[Gap]>) -> Option<Finding> {
    let Gap { path, is_absent } = gap;
    if *is_absent {
        let remedy =
            format!("see whether it needs another field or a feature gate; remove it, {IGNORE}");
        return Some(Finding::new(format!("the server would drop {path}")).remedy(remedy));
    }
    usual.is_some_and(|usual| !usual.contains(gap)).then(|| {
        Finding::new(format!(
            "the server would not change {path} of the existing object"
        ))
        .remedy(format!("revert it, {IGNORE}"))
    })
}

/// What the manifest would be as a new object, unless its name or an address of it is needed for that.
fn as_new<'a>(seen: &'a Observed, manifest: &Object, manager: &str) -> Reading<Option<&'a Object>> {
    let name = format!("{:.40}-as-new", manifest.name()).replace(".-", "-");
    let renamed = manifest.edit(|body| body["metadata"]["name"] = name.into());
    Ok(seen.dry_run(Write::create(&renamed, manager))?.ok())
}
