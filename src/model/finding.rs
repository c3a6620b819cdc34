//! What repot has to tell a person: a problem, or a note on a result.

use std::fmt;

use serde::Serialize;
use smol_str::SmolStr;

use super::{ObjectId, Reason};

/// A place in the user's files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub file: SmolStr,
    pub line: Option<usize>,
}

impl Origin {
    pub fn file(file: &str) -> Self {
        Self {
            file: file.into(),
            line: None,
        }
    }

    pub fn line(file: &str, line: usize) -> Self {
        Self {
            file: file.into(),
            line: Some(line),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// What is the matter, where, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    pub reason: Reason,
    pub origin: Option<Box<Origin>>,
    pub object: Option<Box<ObjectId>>,
    pub cause: String,
    pub details: Vec<String>,
    pub remedy: Option<String>,
}

impl Reason {
    pub fn finding(self, cause: impl Into<String>) -> Finding {
        Finding {
            reason: self,
            origin: None,
            object: None,
            cause: cause.into(),
            details: Vec::new(),
            remedy: None,
        }
    }
}

impl Finding {
    /// Sets the place, unless one is known already.
    pub fn at(mut self, origin: Origin) -> Self {
        self.origin.get_or_insert_with(|| Box::new(origin));
        self
    }

    /// Sets the object, unless one is known already.
    pub fn on(mut self, object: ObjectId) -> Self {
        self.object.get_or_insert_with(|| Box::new(object));
        self
    }

    pub fn with_reason(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    pub fn with_cause(self, cause: String) -> Self {
        Self { cause, ..self }
    }

    /// Puts these words, and a colon, before the cause.
    pub fn after(mut self, words: &str) -> Self {
        self.cause = format!("{words}: {}", self.cause);
        self
    }

    pub fn details(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details);
        self
    }

    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// The place, the object and the cause, on one line.
    pub fn headline(&self) -> String {
        let origin = self.origin.iter().map(ToString::to_string);
        let object = self.object.iter().map(ToString::to_string);
        let parts = origin.chain(object).chain([self.cause.clone()]);
        parts.collect::<Vec<_>>().join(": ")
    }

    /// The remedy comes last, where a limit cuts least.
    pub fn brief(&self) -> String {
        let parts = [self.headline()].into_iter().chain(self.remedy.clone());
        parts.collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())
    }
}

impl std::error::Error for Finding {}

/// The innermost cause of an error. Those around it say only which library passed it on.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().unwrap_or(error).to_string()
}

/// Joins names for a sentence, and counts those beyond the first ten.
pub fn list(names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names
        .by_ref()
        .take(10)
        .map(|name| name.to_string())
        .collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The candidate that is closest to a misspelt word, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness =
        |candidate: &str| strsim::jaro_winkler(&word.to_lowercase(), &candidate.to_lowercase());
    let best = candidates
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|candidate| likeness(candidate) > 0.75)
}
