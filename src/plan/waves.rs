//! Finds the wave whose turn it is.

use std::collections::BTreeSet;

use super::{
    Input,
    assess::{Assessed, Verdict},
    settle::{self, Expected},
};
use crate::{
    migrate::Journal,
    model::observed::{Halt, Observed, Reading},
};

/// The lowest wave that is not healthy yet, if a higher one waits for it.
#[derive(Clone, Copy)]
pub struct Gate(Option<i32>);

impl Gate {
    pub const OPEN: Self = Self(None);

    pub fn admits(self, wave: i32) -> bool {
        self.0.is_none_or(|open| wave <= open)
    }

    pub fn holds_any(self) -> bool {
        self.0.is_some()
    }

    /// Drift is repaired in every wave: it starts nothing new.
    pub(super) fn admits_object(self, it: &Assessed) -> bool {
        self.admits(it.options.wave) || (it.has_matched && matches!(it.verdict, Verdict::Apply(_)))
    }
}

pub fn gate(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    journals: &[Journal],
) -> Reading<Gate> {
    let journalled = Journal::ids(journals);
    // An object in a journal goes with that journal's wave.
    let direct = || assessed.iter().filter(|it| !journalled.contains(&*it.id));
    let has_work = |it: &&Assessed| {
        !matches!(it.verdict, Verdict::Unchanged | Verdict::Spent) || it.groundwork.is_some()
    };
    let busy: BTreeSet<_> = direct()
        .filter(has_work)
        .map(|it| it.options.wave)
        .chain(journals.iter().map(|it| it.wave))
        .collect();
    let waves: BTreeSet<_> = assessed.iter().map(|it| it.options.wave).collect();

    let mut gate = Gate(None);
    for &wave in waves
        .iter()
        .filter(|wave| busy.last().is_some_and(|last| *wave < last))
    {
        let expected: Vec<_> = direct()
            .filter(|it| it.options.wave == wave)
            .filter_map(|it| Expected::of(it, input.settings))
            .collect();
        // A failure is reported by whoever follows the wave, once the revision has been accepted.
        let is_healthy = || {
            let standing = Halt::catch(settle::standing(seen, &expected, input.settings))?;
            Reading::Ok(standing.is_ok_and(|it| it.open.is_empty() && !it.is_stale))
        };
        if busy.contains(&wave) || !is_healthy()? {
            gate = Gate(Some(wave));
            break;
        }
    }
    let problems: Vec<_> = assessed
        .iter()
        .filter_map(|it| match &it.verdict {
            Verdict::Doubtful(findings) if gate.admits(it.options.wave) => Some(findings.clone()),
            _ => None,
        })
        .flatten()
        .collect();
    if problems.is_empty() {
        Ok(gate)
    } else {
        Err(Halt::Refuse(problems))
    }
}
