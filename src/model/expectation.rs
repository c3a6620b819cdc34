//! Where a changed value of a custom resource has to arrive in its operator's StatefulSets.

use serde_json::{Value, json};

use super::{Digest, FieldPath, Object, field_path::bare};

/// It holds no value: that is whatever the resource has at `from`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expectation {
    pub from: FieldPath,
    pub places: Vec<Place>,
    pub certainty: Certainty,
    /// Of a size: whether it fell, so that a larger claim does not have it.
    pub is_lowered: bool,
    /// Of a size: whether the resource tells its operator to resize no claim.
    pub spares_claims: bool,
    /// Of a size or a class: whether it takes back one that reached only the template, so that the claims prove nothing.
    pub needs_template: bool,
    /// Of a text that has been taken out: its digest. The operator may have a value of its own for that place.
    pub removed: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub set: String,
    pub to: FieldPath,
    /// One that is not is only written along with the others, as a new label is to the selector.
    pub is_judged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// It has to arrive in each place, and repot may write it there.
    Unique,
    /// The same, but only the operator knows what else goes with it.
    Unwritable,
    /// A claim of this size has to appear, other than from the templates that are its places.
    NewDisk,
    /// It may belong in any of the places, or in none.
    Ambiguous,
}

impl Place {
    pub fn new(set: &str, to: FieldPath) -> Self {
        Self {
            set: set.to_owned(),
            to,
            is_judged: true,
        }
    }

    /// A field of one of a set's claim templates.
    pub fn in_template(set: &str, template: &str, field: &FieldPath) -> Self {
        let templates = FieldPath::parse("spec.volumeClaimTemplates");
        Self::new(set, templates.item(template).join(field))
    }

    /// The name of the claim template that it lies in, and its path there.
    pub fn template(&self) -> Option<(&str, FieldPath)> {
        let [_, list, name, rest @ ..] = &self.to.steps[..] else {
            return None;
        };
        let steps = rest.to_vec();
        (list == "volumeClaimTemplates").then(|| (bare(name), FieldPath { steps }))
    }

    pub fn is_size(&self) -> bool {
        (self.template()).is_some_and(|(_, field)| field.to_string() == Self::SIZE)
    }

    pub fn is_class(&self) -> bool {
        (self.template()).is_some_and(|(_, field)| field.to_string() == Self::CLASS)
    }

    pub const SIZE: &str = "spec.resources.requests.storage";
    pub const CLASS: &str = "spec.storageClassName";
}

impl Expectation {
    /// The resource's value, as a set spells it.
    pub fn value(&self, resource: &Object) -> Value {
        let is_list = |place: &Place| place.to.last() == "accessModes";
        match self.from.read(resource) {
            Value::String(mode) if self.places.iter().any(is_list) => json!([mode]),
            value => value.clone(),
        }
    }

    pub fn places_in<'a>(&'a self, set: &'a Object) -> impl Iterator<Item = &'a Place> {
        self.places.iter().filter(|place| place.set == set.name())
    }

    /// Whether its places are known.
    pub fn is_placed(&self) -> bool {
        matches!(self.certainty, Certainty::Unique | Certainty::Unwritable)
    }

    /// The set as it is once the value has arrived.
    pub fn fulfilled(&self, resource: &Object, set: &Object) -> Object {
        let value = self.value(resource);
        set.edit(|body| {
            for place in self.places_in(set) {
                place.to.write(body, &value);
            }
        })
    }
}
