//! Applies `repot.dev/conflicts` to the fields that another manager owns.

use super::managers;
use crate::model::{Conflicts, fields::SCRATCH, manifest::without_field, prelude::*};

/// Takes out of `body` the fields that it yields, and gives a note on each.
pub fn resolve(
    seen: &Observed,
    written: &Manifest,
    body: &mut Object,
    choice: Conflicts,
    live: &Object,
    manager: &str,
) -> Reading<Vec<Finding>> {
    if choice == Conflicts::Force {
        return Ok(Vec::new());
    }
    let Err(refusal) = seen.dry_run(Write::apply(body, None, manager).forced(false))? else {
        return Ok(Vec::new());
    };
    let taken = managers::taken_over(live, manager);
    let conflicts = refusal.conflicts().filter(|(path, other)| {
        *path != format!(".metadata.{}", managers::TOEHOLD)
            && *other != SCRATCH
            && !taken.iter().any(|entry| entry["manager"] == *other)
    });
    all(conflicts.map(|(path, other)| {
        let field = path.trim_start_matches('.');
        if choice == Conflicts::Fail {
            let finding = Reason::FieldConflict.finding(format!(
                "{field} belongs to the field manager {other}, which gave it another value"
            ));
            let remedy = "make the two agree, or set repot.dev/conflicts to force or yield";
            return Err(written.blame_field(path, finding.remedy(remedy)).into());
        }
        *body = without_field(body, path);
        let note =
            Reason::FieldLeft.finding(format!("{field} is left to the field manager {other}"));
        Ok(written.blame_field(path, note))
    }))
}
