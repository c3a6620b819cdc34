//! Matches fields with a set's selector, `serviceName` and `podManagementPolicy`.

use std::cmp::Ordering;

use super::{
    Family,
    fields::{Field, has_any, mentions},
    names::{Fit, Names},
};
use crate::model::{Certainty, Expectation, FieldPath, Place, prelude::*};

const POLICY: &str = "podManagementPolicy";
const SERVICE: &str = "serviceName";
const SELECTOR: &str = "spec.selector.matchLabels";
const POD_LABELS: &str = "spec.template.metadata.labels";

pub struct Matcher<'a> {
    pub family: &'a Family<'a>,
    pub fields: Vec<&'a Field<'a>>,
}

fn is_label(field: &Field) -> bool {
    has_any(field.path.parent().last(), &["label"])
}

fn is_own_label(field: &Field) -> bool {
    field.path.steps[0] == "metadata"
}

fn is_for_pods(field: &Field) -> bool {
    mentions(&field.path.parent(), &["pod", "template"])
}

fn is_in_set_spec(field: &Field) -> bool {
    mentions(&field.path.parent(), &["stateful", "statefulset", "sts"])
}

fn label(map: &str, field: &Field) -> FieldPath {
    FieldPath::parse(map).key(field.path.last())
}

/// The fields of a set that have the field's old value under its key.
fn standing(set: &Workload, field: &Field) -> Vec<FieldPath> {
    let key = field.path.last();
    let mut paths = vec![label(SELECTOR, field), label(POD_LABELS, field)];
    if [POLICY, SERVICE].contains(&key) {
        paths = vec![FieldPath::parse("spec").key(key)];
    }
    paths.retain(|path| field.old.is_string() && path.read(set) == field.old);
    // Any field may lend its key to the selector. Among the pods' labels that is more often chance.
    let is_chance = !is_label(field) && paths == [label(POD_LABELS, field)];
    if is_chance { Vec::new() } else { paths }
}

impl<'a> Matcher<'a> {
    /// A label that an operator would set by itself proves nothing by standing in a set.
    fn is_customary(&self, field: &Field) -> bool {
        let (key, resource) = (field.path.last(), self.family.resource);
        key == "app" || key.starts_with("app.kubernetes.io/") || field.old == resource.name()
    }

    /// `None` where its words rule the set out.
    fn fit(&self, set: &Workload, field: &Field) -> Option<Fit> {
        let names = Names::new(self.family.resource, set.name(), "");
        let mut fit = names.fit(&field.path.parent());
        fit.strange += usize::from(is_own_label(field));
        let parent = field.path.parent();
        // Any other selector picks something else, such as rules or nodes.
        let is_other_selector = match parent.last() {
            "matchLabels" => parent.parent().last() != "selector",
            map => map == "nodeSelector",
        };
        let is_chance =
            fit.strange > 0 && is_label(field) && self.is_customary(field) && !is_for_pods(field);
        let is_out = fit.is_foreign || is_other_selector || is_chance;
        (!is_out).then_some(fit)
    }

    /// The sets that have the field's old value from it, and whether that is sure.
    fn by_value(&self, field: &Field) -> (Vec<&'a Workload>, bool) {
        let is_rival = |other: &&&Field| {
            other.path != field.path
                && other.path.last() == field.path.last()
                && other.old == field.old
                && !(field.is_changed() && other.new == field.new)
        };
        let (mut won, mut tied) = (Vec::new(), Vec::new());
        for set in self.family.children() {
            let own = self.fit(set, field);
            let Some(own) = own.filter(|_| !standing(set, field).is_empty()) else {
                continue;
            };
            let rivals = self.fields.iter().filter(is_rival);
            let theirs = rivals.filter_map(|rival| self.fit(set, rival));
            match theirs.map(|theirs| own.compare(theirs)).min() {
                None | Some(Ordering::Greater) => won.push((set, own)),
                Some(Ordering::Equal) => tied.push((set, own)),
                Some(Ordering::Less) => {}
            }
        }
        (
            best(if won.is_empty() { &tied } else { &won }),
            !won.is_empty(),
        )
    }

    /// The sets that the field's path fits in every word, and for which no nearer field has a value.
    fn by_name(&self, field: &Field) -> Vec<&'a Workload> {
        let fitting = self.family.children().filter_map(|set| {
            let own = self.fit(set, field).filter(|fit| fit.strange == 0)?;
            let is_nearer = |other: &&Field| {
                other.path.last() == field.path.last()
                    && !other.new.is_null()
                    && self
                        .fit(set, other)
                        .is_some_and(|fit| fit.named > own.named)
            };
            (!self.fields.iter().any(is_nearer)).then_some((set, own))
        });
        best(&fitting.collect::<Vec<_>>())
    }

    /// A new label goes where the others of its map are, and in a map for pods, to the pods.
    fn of_added_label(&self, field: &Field) -> (Vec<Place>, Certainty) {
        let is_witness = |other: &&&Field| {
            other.path.parent() == field.path.parent()
                && !other.is_added()
                && !self.is_customary(other)
        };
        let witnesses: Vec<_> = self.fields.iter().filter(is_witness).collect();
        let found = witnesses.first().map(|first| self.by_value(first));
        let mut sets = found.filter(|(_, is_sure)| *is_sure).unwrap_or_default().0;
        let selects_all = |set: &&Workload| {
            let mut all = witnesses.iter();
            all.all(|witness| label(SELECTOR, witness).read(set) == witness.old)
        };
        let is_witnessed = !sets.is_empty();
        let is_selecting = is_witnessed && sets.iter().all(selects_all);
        if is_own_label(field) && !is_selecting {
            sets.clear();
        } else if sets.is_empty() {
            sets = self.by_name(field);
            let is_a_pools =
                |set: &&Workload| self.fit(set, field).is_some_and(|fit| fit.named.0 > 0);
            sets.retain(|set| is_for_pods(field) || is_a_pools(set));
        }
        let mut places = Vec::new();
        for set in sets {
            places.push(Place::new(set.name(), label(POD_LABELS, field)));
            places.extend(is_selecting.then(|| Place {
                is_judged: false,
                ..Place::new(set.name(), label(SELECTOR, field))
            }));
        }
        let certainty = match (is_selecting, is_witnessed || is_for_pods(field)) {
            (true, _) => Certainty::Unique,
            (_, true) => Certainty::Unwritable,
            _ => Certainty::Ambiguous,
        };
        (places, certainty)
    }

    fn of_added(&self, field: &Field) -> (Vec<Place>, Certainty) {
        let (key, parent) = (field.path.last(), field.path.parent());
        let is_in_set_spec = is_in_set_spec(field);
        let paths = match (parent.last(), key) {
            ("matchLabels", _) if is_in_set_spec => {
                vec![label(SELECTOR, field), label(POD_LABELS, field)]
            }
            ("matchLabels", _) => Vec::new(),
            _ if is_label(field) => return self.of_added_label(field),
            _ if key == POLICY || (key == SERVICE && is_in_set_spec) => {
                vec![FieldPath::parse("spec").key(key)]
            }
            _ => Vec::new(),
        };
        let places = self.by_name(field).into_iter().flat_map(|set| {
            let paths = paths.iter().cloned();
            paths.map(|to| Place::new(set.name(), to))
        });
        (places.collect(), Certainty::Unique)
    }

    fn of_present(&self, field: &Field) -> (Vec<Place>, Certainty) {
        let (sets, has_won) = self.by_value(field);
        // To write a selector on a likeness would have the operator's next update refused.
        let is_said = is_own_label(field) || is_for_pods(field) || is_in_set_spec(field);
        let is_likeness = |set: &&Workload| {
            let is_name = field.old == self.family.resource.name() && field.path.last() != SERVICE;
            is_name || self.fit(set, field).is_some_and(|fit| fit.strange > 0)
        };
        let is_sure = has_won && (is_said || !sets.iter().any(is_likeness));
        let places = sets.into_iter().flat_map(|set| {
            let paths = standing(set, field).into_iter();
            paths.map(|to| Place::new(set.name(), to))
        });
        let places: Vec<_> = places.collect();
        let is_mutable = |place: &Place| place.to == label(POD_LABELS, field);
        let certainty = match (is_sure, field.new.is_null() && !is_label(field)) {
            (false, _) | (_, true) => Certainty::Ambiguous,
            _ if places.iter().all(is_mutable) => Certainty::Unwritable,
            _ => Certainty::Unique,
        };
        (places, certainty)
    }

    pub fn expect(&self, field: &Field) -> Option<Expectation> {
        let is_text = field.new.is_string() || field.new.is_null();
        let (places, certainty) = match field {
            _ if !is_text || (is_own_label(field) && self.is_customary(field)) => return None,
            _ if field.is_added() => self.of_added(field),
            _ => self.of_present(field),
        };
        (!places.is_empty()).then(|| Expectation {
            from: field.path.clone(),
            places,
            certainty,
            is_lowered: false,
            spares_claims: false,
            needs_template: false,
            removed: None,
        })
    }
}

fn best<'a>(fits: &[(&'a Workload, Fit)]) -> Vec<&'a Workload> {
    let top = fits.iter().map(|(_, fit)| fit.named).max();
    let best = fits.iter().filter(|(_, fit)| Some(fit.named) == top);
    best.map(|(set, _)| *set).collect()
}
