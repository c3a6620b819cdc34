//! Labels, selectors, and the changes that make one fit the other.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Json;

pub use kube::core::{Selector, SelectorExt};

pub type Labels = BTreeMap<String, String>;

/// Reads a map of strings: labels, annotations or a Service's selector.
pub fn read(map: &Value) -> Labels {
    let entries = map.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| (key.clone(), value.text().to_owned()))
        .collect()
}

/// Reads a `LabelSelector`. One that is absent or malformed selects nothing.
pub fn selector(value: &Value) -> Selector {
    let parsed = LabelSelector::deserialize(value)
        .ok()
        .and_then(|selector| Selector::try_from(selector).ok());
    parsed.unwrap_or_else(|| {
        let key = "app".to_owned();
        [
            Expression::Exists(key.clone()),
            Expression::DoesNotExist(key),
        ]
        .into_iter()
        .collect()
    })
}

/// The selector that demands exactly these labels.
pub fn demanding(labels: &Labels) -> Selector {
    labels.clone().into_iter().collect()
}

/// Whether `labels` holds every pair of `wanted`.
pub fn includes(labels: &Labels, wanted: &Labels) -> bool {
    wanted
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}

/// Labels as kubectl writes them: `a=b,c=d`.
pub fn show(labels: &Labels) -> String {
    demanding(labels).to_string()
}

/// Values to set, and keys to remove. Its JSON form is a merge patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LabelPatch(BTreeMap<String, Option<String>>);

impl LabelPatch {
    /// The least change after which all of `holders` satisfy `selector`. It takes its values from
    /// `model`, which satisfies the selector.
    pub fn to_satisfy(selector: &Selector, model: &Labels, holders: &[Labels]) -> Self {
        let rules = selector.clone().into_iter();
        let unmet = rules.filter(|rule| !holders.iter().all(|labels| rule.matches(labels)));
        let keys = unmet.map(|rule| match rule {
            Expression::In(key, _)
            | Expression::NotIn(key, _)
            | Expression::Equal(key, _)
            | Expression::NotEqual(key, _)
            | Expression::Exists(key)
            | Expression::DoesNotExist(key) => key,
        });
        Self::copying(keys, model)
    }

    /// The change that turns `old` into `new`.
    pub fn between(old: &Labels, new: &Labels) -> Self {
        let keys = old.keys().chain(new.keys());
        let changed = keys.filter(|key| old.get(*key) != new.get(*key));
        Self::copying(changed.cloned(), new)
    }

    /// The change that gives the keys of this one their values in `original` again.
    pub fn undo(&self, original: &Labels) -> Self {
        Self::copying(self.0.keys().cloned(), original)
    }

    fn copying(keys: impl Iterator<Item = String>, model: &Labels) -> Self {
        Self(
            keys.map(|key| (key.clone(), model.get(&key).cloned()))
                .collect(),
        )
    }

    pub fn with(mut self, key: &str, value: Option<&String>) -> Self {
        self.0.insert(key.to_owned(), value.cloned());
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn applied_to(&self, labels: &Labels) -> Labels {
        let mut labels = labels.clone();
        for (key, value) in &self.0 {
            match value {
                Some(value) => labels.insert(key.clone(), value.clone()),
                None => labels.remove(key),
            };
        }
        labels
    }

    pub fn would_change(&self, labels: &Labels) -> bool {
        self.0
            .iter()
            .any(|(key, value)| labels.get(key) != value.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn relabelling_changes_only_what_the_selector_demands() {
        let wanted = selector(&json!({
            "matchLabels": {"app": "new"},
            "matchExpressions": [
                {"key": "tier", "operator": "In", "values": ["db", "cache"]},
                {"key": "legacy", "operator": "DoesNotExist"},
            ],
        }));
        let template = read(&json!({"app": "new", "tier": "cache", "version": "2"}));
        let pod = read(&json!({"app": "old", "tier": "db", "version": "1", "legacy": "yes"}));

        let patch = LabelPatch::to_satisfy(&wanted, &template, std::slice::from_ref(&pod));

        assert_eq!(json!(patch), json!({"app": "new", "legacy": null}));
        assert!(wanted.matches(&patch.applied_to(&pod)));
        assert_eq!(patch.undo(&pod).applied_to(&patch.applied_to(&pod)), pod);
    }

    #[test]
    fn an_absent_selector_selects_nothing_and_an_empty_one_everything() {
        for labels in [json!({}), json!({"app": "redis"})] {
            assert!(!selector(&Value::Null).matches(&read(&labels)));
            assert!(selector(&json!({})).matches(&read(&labels)));
        }
    }
}
