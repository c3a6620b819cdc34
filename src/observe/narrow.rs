//! A label selector that keeps most of a collection's other objects out of a list.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Expression;

use crate::model::prelude::*;

/// So many values of 63 letters keep a URL within what proxies take.
const MOST_VALUES: usize = 100;

/// One that each of these sets of labels matches, by the key with the most values.
pub fn selector(labelled: impl IntoIterator<Item = Labels>) -> Option<Selector> {
    let mut labelled = labelled.into_iter();
    let keys = labelled.next()?.into_iter();
    let mut common: BTreeMap<_, _> = keys
        .map(|(key, value)| (key, BTreeSet::from([value])))
        .collect();
    for mut labels in labelled {
        common.retain(|key, values| {
            let value = labels.remove(key);
            value.map(|value| values.insert(value)).is_some() && values.len() <= MOST_VALUES
        });
        if common.is_empty() {
            return None;
        }
    }
    // These come from manifests, which the server may not have seen yet.
    let is_word = |text: &String| {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
        !text.is_empty() && text.chars().all(is_plain)
    };
    common.retain(|key, values| is_word(key) && values.iter().all(is_word));
    let (key, values) = common.into_iter().max_by_key(|(_, values)| values.len())?;
    Some(Expression::In(key, values).into())
}

#[test]
fn it_selects_every_one_of_them_or_there_is_none() {
    let narrowed = |objects: &[String]| {
        let labels = |text: &String| {
            let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
            pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect()
        };
        selector(objects.iter().map(labels)).map(|selector| selector.to_string())
    };
    for (objects, expected) in [
        (["app=a tier=db", "app=b tier=db"], Some("app in (a,b)")),
        (["app=a tier=db", "tier=db"], Some("tier in (db)")),
        (["app=a", "tier=db"], None),
        (["app=a", "app=b),c"], None),
        (["app=a", "app="], None),
    ] {
        assert_eq!(narrowed(&objects.map(Into::into)).as_deref(), expected);
    }
    let many: Vec<_> = (0..=MOST_VALUES)
        .map(|it| format!("app={it} tier=db"))
        .collect();
    assert_eq!(narrowed(&many).as_deref(), Some("tier in (db)"));
}
