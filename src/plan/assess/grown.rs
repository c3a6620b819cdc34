//! Leaves a claim the size that someone else has given it, as an autoresizer does. A volume cannot shrink.

use crate::{
    model::{
        Conflicts, fields,
        json::{at, put},
        prelude::*,
    },
    ownership::managers,
    plan::{assessed::Assessed, input::Input, resolve},
};

const SIZE: &str = "spec.resources.requests.storage";

pub fn leave(seen: &Observed, input: Input, assessed: &mut Assessed, live: &Object) -> Reading<()> {
    if !live.is(&Kind::CLAIM) || assessed.policy.conflicts == Conflicts::Fail {
        return Ok(());
    }
    let (manifest, live) = (Claim(assessed.body.opened()), live.as_claim());
    let (written, size) = (manifest.requested(), live.requested());
    if at(&manifest, SIZE).is_null() || written >= size {
        return Ok(());
    }
    let manager = input.settings.manager();
    let taken = managers::taken_over(live, &manager);
    let mut others = fields::owners(live, &SIZE.split('.').collect::<Vec<_>>());
    others
        .retain(|other| *other != manager && taken.iter().all(|entry| entry["manager"] != *other));

    if others.is_empty() {
        // Git may take back a growth that has not happened. The server judges that, and a smaller size.
        let last = resolve::last_manifest(seen, input, &assessed.id)?;
        if written > live.capacity() || last.is_some_and(|last| last.as_claim().requested() == size)
        {
            return Ok(());
        }
        // A webhook has raised it in the sync's own write, or another tool before the adoption.
        assessed.body = manifest.edit(|body| put(body, SIZE, at(live, SIZE)));
    } else {
        assessed.body = manifest.edit(|body| {
            let spec = &mut body["spec"];
            spec["resources"]["requests"].forget("storage");
            if fields::is_empty(&spec["resources"]["requests"]) {
                spec["resources"].forget("requests");
            }
            if fields::is_empty(&spec["resources"]) {
                spec.forget("resources");
            }
        });
    }
    let by = match others[..] {
        [] => String::new(),
        _ => format!(" by the field manager {}", list(others)),
    };
    let cause =
        format!("it was grown to {size}{by}, and stays larger than its manifest's {written}");
    let remedy = format!("write {size} in the manifest");
    let note = Reason::ClaimsDiffer.finding(cause).remedy(remedy);
    assessed
        .notes
        .push(assessed.manifest.blame_field(SIZE, note));
    Ok(())
}
