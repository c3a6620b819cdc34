//! Whether a source is behind the revision that another runner has stored.
//!
//! Only a branch has an order of its own. Between any other two sources, a return to an earlier
//! revision is a revert if this source has been further, and a lag if it has not.

use crate::model::{History, Revision};

/// Where a source is, and where it has been. Times are milliseconds since 1970.
pub struct Position {
    pub revision: Revision,
    /// The revision before it, unless this is the first look.
    pub former: Option<Revision>,
    /// When it last was the stored revision, or was found to be older than that.
    pub outlived: Option<i64>,
}

impl Position {
    /// `last_change` is the time of a folder's last change, which is all that a first look has to go by.
    pub fn is_behind(&self, history: &History, last_change: Option<i64>) -> bool {
        let Some(own) = history.position(&self.revision) else {
            // The history is short. If it begins earlier and lacks the revision, it is a backup's.
            let began = history.revisions.first().map(|entry| entry.accepted);
            return self.outlived.is_some_and(|time| Some(time) < began);
        };
        match (&self.former, history.revisions[own + 1..].last()) {
            (_, None) => false,
            _ if self.outlived.is_some() => true,
            (Some(former), _) => history.position(former).is_some_and(|place| place < own),
            (None, Some(stored)) => last_change.is_some_and(|time| time < stored.accepted),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RevisionRecord;

    #[test]
    fn a_source_is_behind_unless_it_has_something_new_or_has_gone_back() {
        let entry = |(revision, accepted): (&str, i64)| RevisionRecord {
            revision: revision.to_owned(),
            subject: None,
            accepted,
            health: None,
            approvals: Vec::new(),
        };
        let history = History {
            revisions: [("a", 10), ("b", 20), ("c", 30)].map(entry).into(),
            ..History::default()
        };
        for (case, revision, former, outlived, last_change, is_behind) in [
            ("a repair", "b", Some("c"), Some(25), None, true),
            ("a repair, long after", "z", None, Some(5), None, true),
            ("a restored state", "d", None, Some(40), None, false),
            ("a slow copy", "b", Some("a"), None, None, true),
            ("a revert", "b", Some("c"), None, None, false),
            ("a revert by a slow copy", "a", Some("b"), None, None, false),
            ("news", "d", Some("a"), None, None, false),
            ("a restart", "b", None, None, Some(15), true),
            (
                "a revert while it was down",
                "b",
                None,
                None,
                Some(35),
                false,
            ),
            ("a first look at Git", "b", None, None, None, false),
        ] {
            let content = |id: &str| Revision::Content(id.to_owned());
            let position = Position {
                revision: content(revision),
                former: former.map(content),
                outlived,
            };
            assert_eq!(
                position.is_behind(&history, last_change),
                is_behind,
                "{case}"
            );
        }
    }
}
