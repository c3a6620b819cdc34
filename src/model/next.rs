//! What a state machine asks for next.

use super::{Command, prelude::*};

pub enum Next {
    Done,
    /// Writes that do not depend on each other, and a few words on what they do.
    Write(Vec<Write>, String),
    Wait(Wait),
    /// A leader's handover-command, and the wait that follows it.
    Handover(Box<Command>, Wait),
    /// The cluster has changed in a way that only a new plan can answer.
    Replan,
}

impl Next {
    pub fn write(write: Write, words: impl Into<String>) -> Self {
        Self::Write(vec![write], words.into())
    }

    /// The writes, or `Done` if there is none.
    pub fn writes(writes: impl IntoIterator<Item = Write>, words: impl Into<String>) -> Self {
        let writes: Vec<_> = writes.into_iter().collect();
        if writes.is_empty() {
            Self::Done
        } else {
            Self::Write(writes, words.into())
        }
    }

    pub fn wait(object: ObjectId, cause: impl Into<String>) -> Self {
        Self::Wait(Wait::new(object, cause))
    }
}

impl From<Option<Wait>> for Next {
    fn from(wait: Option<Wait>) -> Self {
        wait.map_or(Self::Done, Self::Wait)
    }
}

/// Something that must happen before a revision is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub finding: Finding,
    /// Takes a value that it never had only when the object has come closer to its goal. A pod
    /// that cycles through the states of a crash loop has not.
    pub milestone: String,
    /// Whether only a person can end the wait.
    pub for_person: bool,
}

impl From<Finding> for Wait {
    fn from(finding: Finding) -> Self {
        Self {
            milestone: finding.cause.clone(),
            finding,
            for_person: false,
        }
    }
}

impl Wait {
    pub fn new(object: ObjectId, cause: impl Into<String>) -> Self {
        Reason::Progressing.finding(cause).on(object).into()
    }

    pub fn is_hold(&self) -> bool {
        self.finding.reason.is_hold()
    }

    /// For a wait that is more than `Progressing`.
    pub fn with_reason(mut self, reason: Reason) -> Self {
        self.finding.reason = reason;
        self
    }

    /// Adds an explanation that is no part of the milestone.
    pub fn because(mut self, explanation: impl IntoIterator<Item = String>) -> Self {
        for explanation in explanation {
            self.finding.cause = format!("{}; {explanation}", self.finding.cause);
        }
        self
    }

    pub fn by_person(self, reason: Reason, remedy: impl Into<String>) -> Self {
        Self {
            finding: self.finding.with_reason(reason).remedy(remedy),
            for_person: true,
            ..self
        }
    }
}
