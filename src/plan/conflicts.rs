//! Applies `repot.dev/conflicts` to the fields that another manager owns.

use super::{assess::Assessed, ownership};
use crate::model::{
    annotations::Conflicts,
    fields::SCRATCH,
    finding::Finding,
    manifest::without_field,
    object::Object,
    observed::{Observed, Reading, all},
    request::Write,
};

pub fn resolve(seen: &Observed, it: &mut Assessed, live: &Object, manager: &str) -> Reading<()> {
    let choice = it.options.conflicts;
    if choice == Conflicts::Force {
        return Ok(());
    }
    let Err(refusal) = seen.dry_run(Write::apply(&it.body, None, manager).forced(false))? else {
        return Ok(());
    };
    let taken = ownership::taken_over(live, manager);
    let conflicts = refusal.conflicts().filter(|(path, other)| {
        *path != format!(".metadata.{}", ownership::TOEHOLD)
            && *other != SCRATCH
            && !taken.iter().any(|entry| entry["manager"] == *other)
    });
    all(conflicts.map(|(path, other)| {
        let field = path.trim_start_matches('.');
        if choice == Conflicts::Fail {
            let finding = Finding::new(format!(
                "{field} belongs to the field manager {other}, which gave it another value"
            ));
            return Err(it
                .manifest
                .blame_field(
                    path,
                    finding
                        .remedy("make the two agree, or set repot.dev/conflicts to force or yield"),
                )
                .into());
        }
        it.notes.push(it.manifest.blame_field(
            path,
            Finding::new(format!("{field} is left to the field manager {other}")),
        ));
        it.body = without_field(&it.body, path);
        Ok(())
    }))?;
    Ok(())
}
