//! A sync's rules, which stand in for the annotations of objects that cannot carry them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Conflicts, Prune, Restart, Services, Strategy, Volumes,
    annotations::{self, MOVED_FROM},
    prelude::*,
    procedure::with_procedure,
};

with_procedure! {
    /// The values of `repot.dev/` annotations for the objects that match. An object's own annotation
    /// wins over a rule, and a later rule over an earlier one.
    #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct Rule {
        #[serde(rename = "match")]
        objects: Match,
        pub strategy: Option<Strategy>,
        pub restart: Option<Restart>,
        pub volumes: Option<Volumes>,
        pub services: Option<Services>,
        pub conflicts: Option<Conflicts>,
        pub prune: Option<Prune>,
        /// A wave starts when the lower ones are healthy.
        pub wave: Option<i32>,
        /// The workload whose data this one takes over. It is written to the object, so that a revert finds it.
        #[serde(rename = "movedFrom")]
        moved_from: Option<String>,
    }
}

/// The objects that have every one of the given values.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Match {
    group: Option<String>,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
}

impl Rule {
    pub fn matches(&self, object: &Object) -> bool {
        let (wanted, (group, kind)) = (&self.objects, object.group_kind());
        let fits = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        };
        wanted.kind.eq_ignore_ascii_case(kind)
            && fits(&wanted.group, group)
            && fits(&wanted.namespace, object.namespace())
            && fits(&wanted.name, object.name())
    }
}

/// The object with the `moved-from` that a rule gives it.
pub fn with_origin(rules: &[Rule], object: Object) -> Result<Object, Finding> {
    let mut matching = rules.iter().rev().filter(|rule| rule.matches(&object));
    let origin = matching.find_map(|rule| rule.moved_from.as_deref());
    let Some(origin) = origin.filter(|_| object.annotation(MOVED_FROM).is_none()) else {
        return Ok(object);
    };
    let object = object.annotated(MOVED_FROM, Some(origin));
    let fault = annotations::origin_fault(&object);
    fault.map_or(Ok(object), |fault| Err(fault.after("by a rule")))
}

/// A note on each rule that matches none of these objects.
pub fn unused<'a>(
    rules: &[Rule],
    objects: &(impl Iterator<Item = &'a Object> + Clone),
) -> Vec<Finding> {
    let numbered = rules.iter().enumerate();
    let unused = numbered.filter(|(_, rule)| !objects.clone().any(|object| rule.matches(object)));
    unused
        .map(|(index, rule)| {
            Reason::Ignored
                .finding(format!(
                    "rules[{index}], for the kind {}, matches none of the sync's objects",
                    rule.objects.kind
                ))
                .remedy("correct its match, or remove it")
        })
        .collect()
}
