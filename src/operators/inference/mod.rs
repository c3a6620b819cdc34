//! Infers where a custom resource's values go in its StatefulSets, for an operator without a profile.
//!
//! A value is matched by standing in a set. Where it stands in several, or several fields have it,
//! the words of its path decide, and where they do not, the match is ambiguous.

mod disks;
mod draft;
mod fields;
mod identity;
mod names;
#[cfg(test)]
mod tests;

use self::fields::Field;
use super::survey::{is_child, relatives};
use crate::model::{Digest, Expectation, Place, Quantity, fields::last_write, ordinal, prelude::*};

pub use disks::asks_for_disk;

/// A resource, with the sets that may be its operator's and the claims of their namespace.
pub struct Family<'a> {
    pub resource: &'a Object,
    pub sets: Vec<Workload>,
    pub claims: &'a [Claim],
}

/// What is inferred of a change.
pub struct Inferred {
    pub expectations: Vec<Expectation>,
    /// Whether each changed value has its places.
    pub is_complete: bool,
}

impl<'a> Family<'a> {
    pub fn read(seen: &'a Observed, resource: &'a Object) -> Reading<Self> {
        let sets = relatives(seen, resource, |_| true)?;
        let claims = if sets.iter().any(|set| !set.claim_templates().is_empty()) {
            Halt::catch(seen.claims(resource.namespace()))?.unwrap_or_default()
        } else {
            &[]
        };
        Ok(Self {
            resource,
            sets: sets.into_iter().cloned().collect(),
            claims,
        })
    }

    /// The sets that are sure to be its operator's. Only a disk is evidence enough for the others.
    fn children(&self) -> impl Iterator<Item = &Workload> {
        let sets = self.sets.iter();
        sets.filter(|set| !set.owners().is_empty() || is_child(set, self.resource))
    }

    /// For a change of the resource to `next`. `open` is what earlier changes have left to expect.
    pub fn infer(mut self, next: &Object, open: &[Expectation]) -> Inferred {
        let resource = self.resource;
        let real = self.sets.clone();
        // An old value that has yet to arrive stands in no set.
        for earlier in open.iter().filter(|earlier| earlier.is_placed()) {
            for set in &mut self.sets {
                *set = Workload(earlier.fulfilled(resource, set));
            }
        }
        let fields = fields::all_of(resource, next, &self.sets);
        let mut expectations = self.expect(&fields, Field::is_changed);
        // To take back a size that has never reached its template lowers nothing.
        for expected in &mut expectations {
            let size = Quantity::read(&expected.value(next));
            let is_there = |set: &Workload| {
                let mut places = expected.places_in(set);
                places.all(|place| Quantity::read(place.to.read(set)) == size)
            };
            let is_open = open.iter().any(|earlier| earlier.from == expected.from);
            expected.is_lowered &= !(is_open && real.iter().all(is_there));
            let old = expected.value(resource);
            let is_removed = old.is_string() && expected.value(next).is_null();
            expected.removed = is_removed.then(|| Digest::of(&old));
            let mut sets = real.iter();
            expected.needs_template = sets.any(|set| self.takes_back(expected, set, next, is_open));
        }
        let is_placed = |field: &Field| {
            let mut placed = expectations.iter().filter(|one| one.is_placed());
            placed.any(|one| one.from == field.path)
        };
        let mut changed = fields.iter().filter(|field| field.is_changed());
        let is_complete = !expectations.is_empty() && changed.all(is_placed);
        let stays = |one: &&Expectation| {
            one.from.read(resource) == one.from.read(next)
                && expectations.iter().all(|new| new.from != one.from)
        };
        let staying: Vec<_> = open.iter().filter(stays).cloned().collect();
        expectations.extend(staying);
        Inferred {
            expectations,
            is_complete,
        }
    }

    /// Whether the old value has reached only a template of the set, whose claims are still as they were before it.
    /// Claims that have been grown since, or under a template that had the value all along, are ahead of it and not behind.
    fn takes_back(
        &self,
        expected: &Expectation,
        set: &Workload,
        next: &Object,
        is_open: bool,
    ) -> bool {
        let (old, new) = (expected.value(self.resource), expected.value(next));
        let asked = last_write(self.resource, "spec");
        let made = set["metadata"]["creationTimestamp"].time();
        let is_behind = |place: &Place, claim: &Claim| {
            if place.is_class() {
                return *place.to.read(set) == old && old != claim.class();
            }
            let written = last_write(claim, "spec");
            place.is_size()
                && Quantity::read(place.to.read(set)) == Quantity::read(&old)
                && claim.requested() == Quantity::read(&new)
                && written.min(asked) <= made
                && (is_open || written < asked)
        };
        let mut places = expected.places_in(set).filter(|_| !old.is_null());
        places.any(|place| {
            let template = place
                .template()
                .and_then(|(name, _)| set.claim_template(name));
            let stem = template
                .map(|template| set.claim_stem(template))
                .unwrap_or_default();
            let is_in_use = |claim: &&Claim| {
                ordinal(&stem, claim.name()).is_some_and(|number| set.ordinals().contains(&number))
            };
            let claims: Vec<_> = self.claims.iter().filter(is_in_use).collect();
            !claims.is_empty() && claims.iter().all(|claim| is_behind(place, claim))
        })
    }

    /// Where the values that the resource has now belong.
    pub fn present(&self) -> Vec<Expectation> {
        let fields = fields::all_of(self.resource, self.resource, &self.sets);
        self.expect(&fields, |field| !field.new.is_null())
    }

    fn expect<'f>(
        &self,
        fields: &[Field<'f>],
        is_wanted: impl Fn(&Field<'f>) -> bool,
    ) -> Vec<Expectation> {
        if self.sets.is_empty() {
            return Vec::new();
        }
        let others = fields.iter().filter(|field| !disks::is_of_a_claim(field));
        let matcher = identity::Matcher {
            family: self,
            fields: others.collect(),
        };
        let wanted: Vec<_> = fields.iter().filter(|field| is_wanted(field)).collect();
        let (of_claims, others): (Vec<_>, Vec<_>) = wanted
            .into_iter()
            .partition(|field| disks::is_of_a_claim(field));
        let mut expectations = disks::expect(self, fields, &of_claims);
        expectations.extend(others.into_iter().filter_map(|field| matcher.expect(field)));
        expectations
    }
}
