//! Matches the fields that describe a disk with claim templates.
//!
//! A disk is found by its size. Its class and its other fields go where that size goes.

use std::cmp::Ordering;

use serde_json::Value;

use super::{
    Family,
    fields::{DISK_WORDS, Field, all_of, has_any, mentions, words},
    names::{self, Fit, Names, scope},
};
use crate::model::{
    ATTRIBUTES, Certainty, Expectation, FieldPath, Place, Quantity, field_path::bare,
    json::containers, ordinal, prelude::*,
};

const SIZE_WORDS: [&str; 3] = ["capacity", "request", "size"];
/// A smaller number is a count, or is in a unit that only the operator knows.
const SMALLEST: u128 = 1_000_000;

/// A claim template, or a claim that the resource has beside its sets.
struct Slot<'a> {
    set: Option<&'a Workload>,
    name: &'a str,
    names: Names,
    /// The template and its claims. An operator may have grown only those.
    forms: Vec<&'a Value>,
    /// Whether the resource has a section that is named after the set.
    has_section: bool,
}

/// The slots that a field describes.
#[derive(Clone, Default)]
struct Choice {
    slots: Vec<usize>,
    is_unique: bool,
}

/// What a field says of a claim.
struct Aspect {
    /// Its path in a claim.
    to: FieldPath,
    /// As much of its own path as tells which disk it is about.
    subject: FieldPath,
}

struct Matcher<'a> {
    slots: Vec<Slot<'a>>,
    fields: Vec<(&'a Field<'a>, Aspect)>,
}

pub fn is_of_a_claim(field: &Field) -> bool {
    field.is_in_claim || aspect(field).is_some()
}

/// Whether it has a size whose path tells of a disk.
pub fn asks_for_disk(resource: &Object) -> bool {
    let fields = all_of(resource, resource, &[]);
    (fields.iter()).any(|field| is_size(field) && mentions(&field.path, &DISK_WORDS))
}

fn is_size(field: &Field) -> bool {
    let last = field.path.last();
    let ends_so = |word: &String| SIZE_WORDS.contains(&&**word) || DISK_WORDS.contains(&&**word);
    let mut values = [field.old, field.new].into_iter();
    words(last).last().is_some_and(ends_so)
        && field.path.parent().last() != "limits"
        && values.any(|value| Quantity::read(value).units() >= SMALLEST)
}

fn aspect(field: &Field) -> Option<Aspect> {
    let (path, key) = (&field.path, field.path.last());
    let (parent, spec) = (path.parent(), FieldPath::parse("spec"));
    let metadata = FieldPath::parse("metadata");
    let is_of_disk = field.is_in_claim || mentions(path, &DISK_WORDS);
    let is_class = words(key).contains(&"class".to_owned()) && !has_any(key, &["snapshot"]);
    let (to, subject) = match (parent.last(), key) {
        (map @ ("labels" | "annotations"), _) => {
            let is_of_claim = field.is_in_claim || mentions(&parent, &["claim", "pvc"]);
            is_of_claim.then(|| (metadata.key(map).key(key), parent.parent()))?
        }
        ("metadata", "name") if field.is_in_claim => (metadata.key(key), parent),
        _ if is_size(field) => (FieldPath::parse(Place::SIZE), path.clone()),
        _ if !is_of_disk => return None,
        ("limits", "storage") => (
            FieldPath::parse("spec.resources.limits.storage"),
            parent.parent(),
        ),
        (_, "accessMode" | "accessModes") => (spec.key("accessModes"), parent),
        (_, "dataSource" | "dataSourceRef" | "selector" | "volumeMode" | ATTRIBUTES) => {
            (spec.key(key), parent)
        }
        (_, "volumeName") if field.is_in_claim => (spec.key(key), parent),
        _ if is_class && (has_any(key, &DISK_WORDS) || key.starts_with("class")) => {
            (FieldPath::parse(Place::CLASS), path.clone())
        }
        _ => return None,
    };
    Some(Aspect { to, subject })
}

impl Aspect {
    fn is_size(&self) -> bool {
        self.to.to_string() == Place::SIZE
    }

    fn is_same(&self, a: &Value, b: &Value) -> bool {
        a == b
            || (self.is_size() && Quantity::read(a) == Quantity::read(b))
            || (a.is_string() && b.items() == std::slice::from_ref(a))
    }

    /// `None` where its words rule the slot out.
    fn fit(&self, slot: &Slot) -> Option<Fit> {
        let (fit, key) = (slot.names.fit(&self.subject), self.subject.last());
        // A size that is not said to be a disk's may be that of a cache or a segment.
        let is_vague = self.is_size() && !has_any(key, &DISK_WORDS);
        let is_placeless = is_vague && !mentions(&self.subject, &DISK_WORDS);
        let is_elsewhere = fit.named.0 == 0 && slot.has_section;
        let is_out = fit.is_foreign
            || (is_vague && !slot.names.has_template_for(key))
            || (fit.strange > 0 && (is_placeless || is_elsewhere));
        (!is_out).then_some(fit)
    }
}

/// Whether it lies in an item of a catalogue: a list whose other items the resource names elsewhere, and not this one.
fn is_spare(field: &Field, all: &[Field]) -> bool {
    let steps = &field.path.steps;
    let Some(depth) = steps.iter().rposition(|step| step.starts_with('[')) else {
        return false;
    };
    let is_inside = |other: &&Field| other.path.steps.starts_with(&steps[..depth]);
    let is_named = |item: &String| {
        let mut outside = all.iter().filter(|other| !is_inside(other));
        outside.any(|other| other.new == bare(item))
    };
    let mut items = all
        .iter()
        .filter(is_inside)
        .filter_map(|other| other.path.steps.get(depth));
    has_any(&steps[depth - 1], &DISK_WORDS) && !is_named(&steps[depth]) && items.any(is_named)
}

/// Whether these are the same template, or numbered ones, in sets that run the same program.
fn are_shards(slots: &[&Slot]) -> bool {
    let shape = |slot: &&Slot| {
        let set = slot.set?;
        let images = containers(set.template()).map(|container| container["image"].to_string());
        Some((
            (slot
                .name
                .replace(set.name(), "")
                .trim_end_matches(char::is_numeric))
            .to_owned(),
            images.collect::<Vec<_>>(),
        ))
    };
    let first = slots.first().and_then(shape);
    first.is_some() && slots.iter().all(|slot| shape(slot) == first)
}

impl<'a> Matcher<'a> {
    fn new(family: &'a Family, fields: &'a [Field<'a>]) -> Self {
        let resource = family.resource;
        let mut slots = Vec::new();
        for set in &family.sets {
            let own = Names::new(resource, set.name(), "");
            let has_section = fields.iter().any(|field| own.fit(&field.path).named.0 > 0);
            for template in set.claim_templates() {
                let stem = set.claim_stem(template);
                let claims = family.claims.iter();
                let made = claims.filter(|claim| ordinal(&stem, claim.name()).is_some());
                let forms = [&**template].into_iter().chain(made.map(|claim| &*claim.0));
                slots.push(Slot {
                    set: Some(set),
                    name: template.name(),
                    names: Names::new(resource, set.name(), template.name()),
                    forms: forms.collect(),
                    has_section,
                });
            }
        }
        let is_made = |claim: &Claim| {
            let mut forms = slots.iter().flat_map(|slot| &slot.forms[1..]);
            forms.any(|form| form["metadata"]["name"] == claim.name())
        };
        let owned = family.claims.iter();
        let plain = owned.filter(|claim| claim.is_owned_by(resource) && !is_made(claim));
        let plain = plain.map(|claim| Slot {
            set: None,
            name: claim.name(),
            names: Names::new(resource, claim.name(), ""),
            forms: vec![&*claim.0],
            has_section: false,
        });
        slots.extend(plain.collect::<Vec<_>>());
        let fields = fields
            .iter()
            .filter_map(|field| Some((field, aspect(field)?)));
        Self {
            slots,
            fields: fields.collect(),
        }
    }

    fn holds(&self, slot: usize, aspect: &Aspect, value: &Value) -> bool {
        let mut forms = self.slots[slot].forms.iter();
        !value.is_null() && forms.any(|form| aspect.is_same(value, aspect.to.read(form)))
    }

    /// The best of these slots, which are one match if they are shards.
    fn best(&self, fits: &[(usize, Fit)]) -> Choice {
        let top = fits.iter().map(|(_, fit)| fit.named).max();
        let best = fits.iter().filter(|(_, fit)| Some(fit.named) == top);
        let slots: Vec<_> = best.map(|(slot, _)| *slot).collect();
        let chosen: Vec<_> = slots.iter().map(|slot| &self.slots[*slot]).collect();
        Choice {
            is_unique: are_shards(&chosen),
            slots,
        }
    }

    /// The fields of other disks that had the same value, and do not get the same.
    fn rivals(&self, field: &Field, aspect: &Aspect) -> Vec<&Aspect> {
        let is_rival = |(other, theirs): &&(&Field, Aspect)| {
            theirs.to == aspect.to
                && scope(&theirs.subject) != scope(&aspect.subject)
                && aspect.is_same(other.old, field.old)
                && !(field.is_changed() && aspect.is_same(other.new, field.new))
        };
        let rivals = self.fields.iter().filter(is_rival);
        rivals.map(|(_, aspect)| aspect).collect()
    }

    /// The slots that have the field's old value, and that no rival fits better.
    fn by_value(&self, field: &Field, aspect: &Aspect) -> Choice {
        let rivals = self.rivals(field, aspect);
        let holding = (0..self.slots.len()).filter(|slot| self.holds(*slot, aspect, field.old));
        let holding: Vec<_> = holding.collect();
        let fit = |aspect: &Aspect, slot: usize| aspect.fit(&self.slots[slot]);
        let (mut won, mut tied) = (Vec::new(), Vec::new());
        for &slot in &holding {
            let Some(own) = fit(aspect, slot) else {
                continue;
            };
            // One that has another slot by name does not compete for this one.
            let claim_of = |rival: &&Aspect| {
                let best = holding
                    .iter()
                    .filter_map(|other| Some(fit(rival, *other)?.named))
                    .max();
                fit(rival, slot).filter(|theirs| Some(theirs.named) == best)
            };
            let theirs = rivals.iter().filter_map(claim_of);
            match theirs.map(|theirs| own.compare(theirs)).min() {
                None | Some(Ordering::Greater) => won.push((slot, own)),
                Some(Ordering::Equal) => tied.push((slot, own)),
                Some(Ordering::Less) => {}
            }
        }
        // Another section whose disk is nowhere by name may have one of the shards.
        let is_homeless = |rival: &&Aspect| {
            let fits: Vec<_> = holding
                .iter()
                .filter_map(|slot| fit(rival, *slot))
                .collect();
            let (own, theirs) = (&aspect.subject.steps, &rival.subject.steps);
            let mut shared = own.iter().zip(theirs).take_while(|(a, b)| a == b);
            !fits.is_empty()
                && fits.iter().all(|fit| fit.named == (0, 0))
                && !shared.any(|(step, _)| has_any(step, &DISK_WORDS))
        };
        let mut choice = self.best(if won.is_empty() { &tied } else { &won });
        choice.is_unique &=
            !won.is_empty() && (choice.slots.len() == 1 || !rivals.iter().any(is_homeless));
        choice
    }

    /// The free slots that the field's path fits in every word.
    fn by_name(&self, aspect: &Aspect) -> Choice {
        let free = self.free(aspect).into_iter();
        let fits = free.filter_map(|slot| Some((slot, aspect.fit(&self.slots[slot])?)));
        self.best(&fits.filter(|(_, fit)| fit.strange == 0).collect::<Vec<_>>())
    }

    /// The slots that no other disk has.
    fn free(&self, aspect: &Aspect) -> Vec<usize> {
        let others = self
            .sizes()
            .filter(|(_, size)| scope(&size.subject) != scope(&aspect.subject));
        let taken = others.flat_map(|(field, size)| self.by_value(field, size).slots);
        let taken: Vec<_> = taken.collect();
        (0..self.slots.len())
            .filter(|slot| !taken.contains(slot))
            .collect()
    }

    fn sizes(&self) -> impl Iterator<Item = &(&'a Field<'a>, Aspect)> {
        self.fields.iter().filter(|(_, aspect)| aspect.is_size())
    }

    /// A field whose old value is nowhere may be one that the operator converts.
    fn alone(&self, field: &Field, aspect: &Aspect) -> Choice {
        let choice = self.by_value(field, aspect);
        if !choice.slots.is_empty() {
            return choice;
        }
        let mut choice = self.by_name(aspect);
        choice.is_unique &= field.is_added();
        choice
    }

    /// For any field but a size: the slots of the disk beside it, or of all that it is the default for.
    fn by_disk(&self, field: &Field, aspect: &Aspect) -> Choice {
        let own = scope(&aspect.subject);
        let has_own_value = |size: &Aspect| {
            self.fields.iter().any(|(other, theirs)| {
                let nearer = scope(&theirs.subject);
                theirs.to == aspect.to
                    && !other.new.is_null()
                    && nearer.len() > own.len()
                    && scope(&size.subject).starts_with(&nearer)
            })
        };
        let mut disks: Vec<_> = self.sizes().collect();
        disks.retain(|(_, size)| scope(&size.subject).starts_with(&own) && !has_own_value(size));
        if disks.iter().any(|(_, size)| scope(&size.subject) == own) {
            disks.retain(|(_, size)| scope(&size.subject) == own);
        }
        if disks.is_empty() {
            return self.alone(field, aspect);
        }
        let kept = disks.iter().filter(|(size, _)| !size.new.is_null());
        let choices: Vec<_> = kept.map(|(field, size)| self.alone(field, size)).collect();
        let mut slots: Vec<_> = choices.iter().flat_map(|one| one.slots.clone()).collect();
        slots.sort_unstable();
        slots.dedup();
        let is_sure = |slot: &usize| {
            let mut sure = choices.iter().filter(|one| one.is_unique);
            sure.any(|one| one.slots.contains(slot))
                && (field.is_added() || self.holds(*slot, aspect, field.old))
        };
        let is_unique = slots.iter().any(is_sure);
        slots.retain(|slot| !is_unique || is_sure(slot));
        Choice { slots, is_unique }
    }

    fn places(&self, slots: impl Iterator<Item = usize>, to: &FieldPath) -> Vec<Place> {
        let place = |slot: &Slot| Some(Place::in_template(slot.set?.name(), slot.name, to));
        slots.filter_map(|slot| place(&self.slots[slot])).collect()
    }

    fn expect(&self, field: &Field, aspect: &Aspect, all: &[Field]) -> Option<Expectation> {
        let choice = if aspect.is_size() {
            self.alone(field, aspect)
        } else {
            self.by_disk(field, aspect)
        };
        let mut places = self.places(choice.slots.iter().copied(), &aspect.to);
        let is_a_disk = aspect.is_size()
            && mentions(&aspect.subject, &DISK_WORDS)
            && (field.is_in_claim || scope(&FieldPath::parse(field.path.last())).is_empty())
            && !names::is_foreign(&aspect.subject);
        // Only the operator knows its default for a field that a claim cannot be without.
        let has_default = ["storage", "accessModes", "volumeMode", "name"];
        let is_open = field.new.is_null() && has_default.contains(&aspect.to.last());
        let certainty = match &choice.slots[..] {
            [] if is_a_disk && field.is_added() => {
                let has_it = |slot: &usize| self.holds(*slot, aspect, field.new);
                // It may only write out a default.
                if self.free(aspect).iter().any(has_it) || is_spare(field, all) {
                    return None;
                }
                places = self.places((0..self.slots.len()).filter(has_it), &aspect.to);
                Certainty::NewDisk
            }
            [] if is_a_disk && !field.new.is_null() => Certainty::Ambiguous,
            _ if places.is_empty() => return None,
            _ if !choice.is_unique || is_open => Certainty::Ambiguous,
            _ if aspect.to.to_string() == "metadata.name" => {
                for place in &mut places {
                    *place = Place::in_template(&place.set, field.new.text(), &aspect.to);
                }
                Certainty::Unwritable
            }
            _ => Certainty::Unique,
        };
        let templates = choice.slots.iter().map(|slot| self.slots[*slot].forms[0]);
        let present = templates.map(|template| Quantity::read(aspect.to.read(template)));
        let before = Some(Quantity::read(field.old)).filter(|_| !field.is_added());
        let forbids_resizing = |other: &Field| {
            other.new == false
                && words(other.path.last())
                    .first()
                    .is_some_and(|verb| ["allow", "enable", "expand", "resize"].contains(&&**verb))
                && has_any(other.path.last(), &["expand", "expansion", "resize"])
                && scope(&aspect.subject).starts_with(&scope(&other.path.parent()))
        };
        Some(Expectation {
            from: field.path.clone(),
            places,
            certainty,
            is_lowered: aspect.is_size()
                && before.or(present.max()) > Some(Quantity::read(field.new)),
            spares_claims: aspect.is_size() && all.iter().any(forbids_resizing),
            needs_template: false,
            removed: None,
        })
    }
}

/// What is expected of the `wanted` among a resource's fields.
pub fn expect(family: &Family, fields: &[Field], wanted: &[&Field]) -> Vec<Expectation> {
    let matcher = Matcher::new(family, fields);
    let expect = |field: &&Field| {
        let is_respelt =
            |aspect: &Aspect| field.is_changed() && aspect.is_same(field.old, field.new);
        matcher.expect(
            field,
            &aspect(field).filter(|aspect| !is_respelt(aspect))?,
            fields,
        )
    };
    wanted.iter().filter_map(expect).collect()
}
