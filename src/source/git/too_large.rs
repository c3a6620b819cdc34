//! The downloads that did not fit, so that they are not tried again and again.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const MOST: usize = 256;
/// A download for a hash brings every branch, and the large one may have been deleted since.
const TRUSTED_FOR: Duration = Duration::from_hours(1);

#[derive(Clone, PartialEq, Eq)]
pub struct Download {
    pub address: String,
    /// The ref that it asks for. Without one it asks for all.
    pub name: Option<String>,
    pub hash: String,
    pub depth: i32,
    /// Whether a new clone may still have room for it.
    pub may_fit_anew: bool,
}

impl Download {
    fn is_of_same_ref(&self, other: &Self) -> bool {
        self.name.is_some()
            && (&self.address, &self.name, self.depth) == (&other.address, &other.name, other.depth)
    }
}

#[derive(Default)]
pub struct TooLarge(VecDeque<(Download, Instant)>);

impl TooLarge {
    /// It answers for one who has been there `since`, so that a sync that starts anew has one more try.
    pub fn has(&self, download: &Download, since: Instant, now: Instant) -> bool {
        let counts = |noted: Instant| noted >= since && now - noted < TRUSTED_FOR;
        (self.0.iter()).any(|(known, noted)| known == download && counts(*noted))
    }

    /// A ref may move between its list and its download, so only its newest commit is remembered.
    pub fn note(&mut self, download: Download, now: Instant) {
        self.0.retain(|(known, _)| !known.is_of_same_ref(&download));
        self.0.push_front((download, now));
        self.0.truncate(MOST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn download(name: Option<&str>, hash: &str) -> Download {
        Download {
            address: "https://example.com/app".to_owned(),
            name: name.map(str::to_owned),
            hash: hash.to_owned(),
            depth: 0,
            may_fit_anew: false,
        }
    }

    #[test]
    fn it_speaks_only_of_the_same_download_and_not_for_ever() {
        let (mut known, now) = (TooLarge::default(), Instant::now());
        let (pinned, branch) = (download(None, "a"), download(Some("main"), "a"));
        known.note(pinned.clone(), now);
        assert!(!known.has(&branch, now, now));

        known.note(branch.clone(), now);
        assert!(known.has(&branch, now, now));
        known.note(download(Some("main"), "b"), now);
        known.note(download(None, "b"), now);
        assert!(!known.has(&branch, now, now));

        assert!(known.has(&pinned, now, now));
        assert!(!known.has(&pinned, now, now + TRUSTED_FOR));
        let later = now + Duration::from_secs(1);
        assert!(!known.has(&pinned, later, later));
        for hash in 0..MOST {
            known.note(download(None, &hash.to_string()), now);
        }
        assert!(!known.has(&pinned, now, now));
    }
}
