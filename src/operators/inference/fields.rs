//! The values of a custom resource before and after a change, and the words of their paths.

use std::collections::BTreeSet;

use heck::ToKebabCase;
use serde_json::Value;

use crate::{
    model::{FieldPath, field_path::bare, json::at, prelude::*},
    operators::edit::identifying_key,
};

pub const DISK_WORDS: [&str; 8] = [
    "claim",
    "disk",
    "persistence",
    "persistent",
    "pv",
    "pvc",
    "storage",
    "volume",
];

/// One value, which is no map and no list of maps.
pub struct Field<'a> {
    pub path: FieldPath,
    /// `null` if the change adds it.
    pub old: &'a Value,
    /// `null` if the change removes it.
    pub new: &'a Value,
    /// Whether it lies in an embedded claim.
    pub is_in_claim: bool,
}

impl Field<'_> {
    pub fn is_changed(&self) -> bool {
        self.old != self.new
    }

    pub fn is_added(&self) -> bool {
        self.old.is_null()
    }
}

/// The words of a step, in the singular: `volumeClaimTemplates` has `volume`, `claim` and `template`.
pub fn words(step: &str) -> Vec<String> {
    let text = bare(step).rsplit('=').next().unwrap_or_default();
    let singular = |word: &str| match word.strip_suffix('s') {
        Some(one) if one.len() > 1 && !one.ends_with('s') => one.to_owned(),
        _ => word.to_owned(),
    };
    let hyphenated = text.to_kebab_case();
    let parts = hyphenated.split('-').filter(|word| !word.is_empty());
    parts.map(singular).collect()
}

pub fn has_any(step: &str, wanted: &[&str]) -> bool {
    words(step).iter().any(|word| wanted.contains(&&**word))
}

pub fn mentions(path: &FieldPath, wanted: &[&str]) -> bool {
    path.steps.iter().any(|step| has_any(step, wanted))
}

/// The fields of the spec and the labels, apart from those of a section with `enabled: false`.
pub fn all_of<'a>(old: &'a Object, new: &'a Object, sets: &[Workload]) -> Vec<Field<'a>> {
    let mut walk = Walk {
        sets: sets.iter().map(|set| set.name()).collect(),
        found: Vec::new(),
    };
    for root in ["spec", "metadata.labels"].map(FieldPath::parse) {
        walk.visit(Field {
            old: root.read(old),
            new: root.read(new),
            path: root,
            is_in_claim: false,
        });
    }
    walk.found
}

struct Walk<'a, 's> {
    sets: Vec<&'s str>,
    found: Vec<Field<'a>>,
}

impl<'a> Walk<'a, '_> {
    fn visit(&mut self, field: Field<'a>) {
        let Field { path, old, new, .. } = &field;
        let both = [*old, *new];
        let is_claim = |value: &Value| {
            let mut specs = [value, &value["spec"]].into_iter();
            specs.any(|spec| !at(spec, "resources.requests.storage").is_null())
        };
        let is_in_claim =
            field.is_in_claim || (path.steps.len() > 1 && both.into_iter().any(is_claim));
        let is_whole = ["dataSource", "dataSourceRef", "selector"].contains(&path.last())
            && (is_in_claim || mentions(path, &DISK_WORDS));
        let mut items = old.items().iter().chain(new.items());
        let inner = if new["enabled"] == false {
            Vec::new()
        } else if !is_whole && both.iter().any(|value| value.is_object()) {
            let maps = both.into_iter().filter_map(Value::as_object);
            let keys: BTreeSet<_> = maps.flat_map(|map| map.keys()).collect();
            let entry = |key: &String| (path.key(key), &both[0][key], &both[1][key]);
            keys.into_iter().map(entry).collect()
        } else if items.any(Value::is_object) {
            self.pairs(path, old.items(), new.items())
        } else {
            return self.found.push(field);
        };
        for (path, old, new) in inner {
            self.visit(Field {
                path,
                old,
                new,
                is_in_claim,
            });
        }
    }

    /// Each item of two lists with its counterpart, so that a new order is no change.
    fn pairs(
        &self,
        path: &FieldPath,
        old: &'a [Value],
        new: &'a [Value],
    ) -> Vec<(FieldPath, &'a Value, &'a Value)> {
        let key = identifying_key(old, new, &self.sets);
        let step = |index: usize, item: &Value| match key {
            Some(key @ ("name" | "metadata.name")) => at(item, key).text().to_owned(),
            Some(key) => format!("{key}={}", item[key].text()),
            None => index.to_string(),
        };
        let steps = |items: &'a [Value]| {
            let numbered = items.iter().enumerate();
            numbered
                .map(|(index, item)| (step(index, item), item))
                .collect::<Vec<_>>()
        };
        let (old, new) = (steps(old), steps(new));
        let all: BTreeSet<_> = old.iter().chain(&new).map(|(step, _)| step).collect();
        let find = |items: &[(String, &'a Value)], wanted: &str| {
            let found = items.iter().find(|(step, _)| step == wanted);
            found.map_or(&Value::Null, |(_, item)| *item)
        };
        let pair = |step: &String| (path.item(step), find(&old, step), find(&new, step));
        all.into_iter().map(pair).collect()
    }
}
