//! Spares a poll the parse of the objects that have not changed since the last.
//!
//! Every list is still read from the server. A tree is found only by a digest of the text that the server has
//! just sent, so it is never stale. What one poll has not met is gone after the next.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::lists::Partial;
use crate::model::{Digest, prelude::*};

/// An item's text does not tell its kind.
type Trees = HashMap<(Kind, Digest), Object>;

#[derive(Default)]
pub struct Parsed(Mutex<Polls>);

#[derive(Default)]
struct Polls {
    present: Trees,
    last: Trees,
}

impl Parsed {
    pub fn begin_poll(&self) {
        let mut polls = self.0.lock();
        polls.last = std::mem::take(&mut polls.present);
    }

    pub(super) fn get_or_parse(
        &self,
        kind: &Kind,
        text: &str,
        parse: impl FnOnce() -> Result<Object, Partial>,
    ) -> Result<Object, Partial> {
        let key = (kind.clone(), Digest::of_json(text));
        let mut polls = self.0.lock();
        let known = polls.present.get(&key).or_else(|| polls.last.get(&key));
        let object = known.cloned().map_or_else(parse, Ok)?;
        polls.present.insert(key, object.clone());
        Ok(object)
    }
}

#[test]
fn a_tree_stands_only_for_the_same_text_of_the_same_kind_and_outlasts_one_poll() {
    let parsed = Parsed::default();
    let is_parsed_anew = |kind: Kind, text: &str| {
        let mut has_run = false;
        let object = parsed.get_or_parse(&kind, text, || {
            has_run = true;
            Ok(Object::new(text.parse().unwrap()))
        });
        assert_eq!(object.unwrap().json(), text);
        has_run
    };
    let (ready, unready) = (r#"{"ready":true}"#, r#"{"ready":false}"#);
    assert!(is_parsed_anew(Kind::POD, ready));
    assert!(!is_parsed_anew(Kind::POD, ready));
    assert!(is_parsed_anew(Kind::CLAIM, ready));
    for is_first in [true, false, false] {
        parsed.begin_poll();
        assert_eq!(is_parsed_anew(Kind::POD, unready), is_first);
    }
    assert!(is_parsed_anew(Kind::POD, ready));
}
