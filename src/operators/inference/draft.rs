//! Writes what is inferred as a profile, for a person to check and keep.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Family, names::with_stem};
use crate::model::{Certainty, Expectation, prelude::*};

impl Family<'_> {
    /// The profile, and the matches that are left out of it because they are not unique.
    pub fn draft(&self) -> (Value, Vec<Expectation>) {
        let resource = self.resource;
        let set_pattern = |set: &str| with_stem(set, resource.name(), "{name}");
        let mut expectations = self.present();
        expectations.retain(|expected| expected.certainty != Certainty::Unwritable);
        let (unique, doubtful): (Vec<_>, _) =
            expectations.into_iter().partition(Expectation::is_placed);
        let mut mappings = BTreeMap::<_, Vec<_>>::new();
        // A profile maps a value as it is.
        let is_plain =
            |expected: &&Expectation| *expected.from.read(resource) == expected.value(resource);
        for expected in unique.iter().filter(is_plain) {
            for place in &expected.places {
                let to = match place.template() {
                    Some((name, field)) => {
                        let name = with_stem(
                            &with_stem(name, &place.set, "{set}"),
                            resource.name(),
                            "{name}",
                        );
                        format!("spec.volumeClaimTemplates[{name}].{field}")
                    }
                    None => place.to.to_string(),
                };
                let sets = mappings.entry((expected.from.to_string(), to)).or_default();
                sets.push(set_pattern(&place.set));
            }
        }
        let is_placed = |set: &&Workload| {
            mappings
                .values()
                .flatten()
                .any(|name| *name == set_pattern(set.name()))
        };
        let own = (self.sets.iter())
            .filter(|set| is_placed(set) || self.children().any(|child| child.uid() == set.uid()));
        let all: Vec<_> = own.map(|set| set_pattern(set.name())).collect();
        let field = |((from, to), sets): (_, Vec<String>)| {
            let mut field = json!({"from": from, "to": to});
            if sets != all {
                field["sets"] = sets.into();
            }
            field
        };
        let fields: Value = mappings.into_iter().map(field).collect();
        let (group, kind) = resource.group_kind();
        (
            json!({"group": group, "kind": kind, "sets": all, "fields": fields}),
            doubtful,
        )
    }
}
