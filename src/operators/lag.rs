//! What a set and its claims still lack of their custom resource, by its profile or by inference.

use serde_json::Value;

use super::{edit::is_named_after, inference::Family, survey::relatives};
use crate::{
    model::{
        Certainty, Digest, Expectation, FieldPath, Pending, Place, Policy, Profile, Quantity,
        SetClaim, Strategy, Volumes, fields, prelude::*,
    },
    rollout::{classify::Forbidden, moves::default_class},
};

pub struct Lag<'a> {
    pub set: &'a Workload,
    /// Where the set itself differs.
    pub fields: Option<Forbidden>,
    /// The claims that differ in size or class.
    pub claims: Vec<ClaimLag<'a>>,
    /// The paths of the resource's values that are missing, unless a profile maps them.
    pub sources: Vec<String>,
    /// Whether only its operator knows the whole of what the set is to become.
    pub is_unwritable: bool,
    pub spares_claims: bool,
}

pub struct ClaimLag<'a> {
    pub claim: &'a Claim,
    pub template: String,
    /// What it has, and what it should have.
    pub difference: String,
    pub is_too_large: bool,
    /// Whether no update of the claim will do.
    pub needs_copy: bool,
}

/// A resource, and all that tells what its sets should be.
pub struct Demand<'a> {
    resource: &'a Object,
    profile: Option<&'a Profile>,
    pending: Option<&'a Pending>,
    /// Those in force. A profile with fields leaves only the sizes and classes that it maps too, for their claims.
    expectations: Vec<&'a Expectation>,
}

fn has(expected: &Expectation, place: &Place, set: &Workload, value: &Value) -> bool {
    let present = place.to.read(set);
    // A size has many spellings.
    let removed = expected.removed.filter(|_| !place.is_size());
    // A template that is gone has other checks, unless it is its name that is awaited.
    let is_moot = place.template().is_some_and(|(name, field)| {
        set.claim_template(name).is_none() && field.to_string() != "metadata.name"
    });
    is_moot
        || present == value
        || removed.is_some_and(|old| old != Digest::of(present))
        || (present.is_null() && fields::is_empty(value))
        || (place.is_size() && Quantity::read(present) == Quantity::read(value))
}

/// The claims in use of the template that a size or a class lies in.
fn claims_at<'a>(seen: &'a Observed, set: &'a Workload, place: &Place) -> Reading<Vec<&'a Claim>> {
    let Some((name, _)) = place
        .template()
        .filter(|_| place.is_size() || place.is_class())
    else {
        return Ok(Vec::new());
    };
    let claims = set.claims(seen)?.into_iter();
    let in_use = claims
        .filter(|used| used.template.name() == name && set.ordinals().contains(&used.ordinal));
    Ok(in_use.map(|used| used.claim).collect())
}

/// The class that a claim like this one would get if it named none, where that can be learnt.
fn class_of_new(seen: &Observed, claim: &Claim) -> Reading<Option<String>> {
    let mut body = claim.stub();
    body["metadata"].forget("uid");
    for key in ["accessModes", "resources"] {
        body["spec"][key] = claim["spec"][key].clone();
    }
    Ok(Halt::catch(default_class(seen, &Claim(Object::new(body))))?.unwrap_or_default())
}

/// Leaves a template its size where the operator has given all its claims the intended one.
fn without_grown(seen: &Observed, set: &Workload, mut intended: Object) -> Reading<Object> {
    for template in set.claim_templates() {
        let place = Place::in_template(set.name(), template.name(), &FieldPath::parse(Place::SIZE));
        let size = Quantity::read(place.to.read(&intended));
        if size > template.requested() {
            let claims = claims_at(seen, set, &place)?;
            if !claims.is_empty() && claims.iter().all(|claim| claim.requested() >= size) {
                intended = intended.edit(|body| place.to.write(body, place.to.read(set)));
            }
        }
    }
    Ok(intended)
}

fn claim_lag<'a>(
    claim: &'a Claim,
    place: &Place,
    value: &Value,
    is_lowered: bool,
) -> Option<ClaimLag<'a>> {
    let (size, present) = (Quantity::read(value), claim.requested());
    let is_too_large = place.is_size() && is_lowered && present > size;
    let difference = match value.text() {
        _ if place.is_size() => {
            (is_too_large || present < size).then(|| format!("{present} -> {size}"))?
        }
        class => {
            (claim.class() != class).then(|| format!("class {:?} -> {class:?}", claim.class()))?
        }
    };
    Some(ClaimLag {
        claim,
        template: place.template()?.0.to_owned(),
        difference,
        is_too_large,
        needs_copy: is_too_large || place.is_class(),
    })
}

impl<'a> Demand<'a> {
    pub fn new(
        resource: &'a Object,
        profile: Option<&'a Profile>,
        pending: Option<&'a Pending>,
        sets: &[&Workload],
    ) -> Self {
        let is_mapped = |profile: &Profile, expected: &Expectation| {
            let gives_it = |place: &Place| {
                let set = sets
                    .iter()
                    .find(|set| set.is_set() && set.name() == place.set);
                let blank = set.map(|set| set.0.edit(|body| place.to.write(body, &Value::Null)));
                let intended = blank.and_then(|blank| profile.intended(resource, &blank));
                (place.is_size() || place.is_class())
                    && intended.is_some_and(|set| *place.to.read(&set) == expected.value(resource))
            };
            expected.is_placed() && expected.places.iter().all(gives_it)
        };
        let mapping = profile.filter(|profile| profile.maps_fields());
        let all = pending
            .into_iter()
            .flat_map(|pending| &pending.expectations);
        let in_force =
            all.filter(|expected| mapping.is_none_or(|profile| is_mapped(profile, expected)));
        Self {
            resource,
            profile,
            pending,
            expectations: in_force.collect(),
        }
    }

    /// Whether it covers the whole change, so that nothing else is to be waited for.
    pub fn is_foreseen(&self) -> bool {
        let is_whole = |pending: &Pending| {
            pending.is_foreseen && pending.expectations.len() == self.expectations.len()
        };
        self.pending.is_some_and(is_whole)
    }

    /// `None` for a set that lacks nothing.
    pub fn lag(
        &self,
        seen: &'a Observed,
        set: &'a Workload,
        policy: &Policy,
    ) -> Reading<Option<Lag<'a>>> {
        let profiled = self
            .profile
            .and_then(|profile| profile.intended(self.resource, set));
        let mut intended = profiled.unwrap_or_else(|| set.0.clone());
        let is_mapped = self.profile.is_some_and(Profile::maps_fields);
        let replaced = self
            .pending
            .and_then(|pending| pending.replaced.get(set.name()));
        // repot grows the claims before it replaces the set, and then has to go on.
        let mends_template = policy.strategy() == Strategy::Orphan
            && (is_mapped || replaced.is_some_and(|uid| uid == set.uid()));
        if !mends_template {
            intended = without_grown(seen, set, intended)?;
        }
        let claims_follow = matches!(policy.volumes, Volumes::Expand | Volumes::Move);
        let mut lag = Lag {
            set,
            fields: None,
            claims: Vec::new(),
            sources: Vec::new(),
            is_unwritable: false,
            spares_claims: false,
        };
        for expected in self
            .expectations
            .iter()
            .copied()
            .filter(|one| one.is_placed())
        {
            let value = &expected.value(self.resource);
            let mut is_missing = false;
            for place in expected.places_in(set).filter(|place| place.is_judged) {
                let mut claims = claims_at(seen, set, place)?;
                // A claim whose template names no class gets the cluster's default.
                let in_claims = match claims.first() {
                    Some(claim) if value.is_null() => class_of_new(seen, claim)?.into(),
                    _ => value.clone(),
                };
                claims.retain(|_| !in_claims.is_null());
                let lags = claims
                    .iter()
                    .map(|claim| claim_lag(claim, place, &in_claims, expected.is_lowered));
                let lags: Vec<_> = lags.flatten().collect();
                let is_in_claims = !claims.is_empty() && lags.is_empty();
                if is_in_claims && !mends_template && !expected.needs_template {
                    intended = intended.edit(|body| place.to.write(body, place.to.read(set)));
                    continue;
                }
                is_missing |= !has(expected, place, set, value);
                if claims_follow && !expected.spares_claims {
                    is_missing |= !lags.is_empty();
                    lag.claims.extend(lags);
                }
            }
            if is_missing {
                intended = expected.fulfilled(self.resource, &intended);
                lag.sources
                    .extend((!is_mapped).then(|| expected.from.to_string()));
                lag.is_unwritable |= expected.certainty == Certainty::Unwritable;
                lag.spares_claims |= expected.spares_claims;
            }
        }
        lag.fields = Forbidden::between(set, &intended);
        Ok((lag.fields.is_some() || !lag.claims.is_empty() || lag.is_unwritable).then_some(lag))
    }

    /// The claims that have been asked for an expected size, and do not have it yet.
    pub fn growing(&self, seen: &'a Observed, set: &'a Workload) -> Reading<Vec<&'a Claim>> {
        let mut growing = Vec::new();
        for expected in &self.expectations {
            let size = Quantity::read(&expected.value(self.resource));
            for place in expected.places_in(set).filter(|place| place.is_size()) {
                let claims = claims_at(seen, set, place)?.into_iter();
                let asked = claims.filter(|claim| claim.is_bound() && claim.requested() >= size);
                growing.extend(asked.filter(|claim| claim.capacity() < size));
            }
        }
        Ok(growing)
    }

    /// The expectations without a sure place whose value is not to be seen.
    pub fn unseen(&self, seen: &Observed, sets: &[&Workload]) -> Reading<Vec<&'a Expectation>> {
        let unplaced = self
            .expectations
            .iter()
            .copied()
            .filter(|one| !one.is_placed());
        let verdicts = all(unplaced.map(|expected| {
            let is_seen = match expected.certainty {
                Certainty::NewDisk => self.has_new_disk(seen, expected)?,
                _ => all(sets.iter().map(|set| self.shows(seen, set, expected)))?.contains(&true),
            };
            Ok((!is_seen).then_some(expected))
        }))?;
        Ok(verdicts.into_iter().flatten().collect())
    }

    /// Whether the value is in one of the places that a set has for it.
    fn shows(&self, seen: &Observed, set: &Workload, expected: &Expectation) -> Reading<bool> {
        let value = &expected.value(self.resource);
        let verdicts = all(expected.places_in(set).map(|place| {
            let claims = claims_at(seen, set, place)?;
            let mut lags = claims
                .iter()
                .map(|claim| claim_lag(claim, place, value, expected.is_lowered));
            Ok(
                if claims.is_empty() || value.is_null() || expected.needs_template {
                    has(expected, place, set, value)
                } else {
                    lags.all(|lag| lag.is_none())
                },
            )
        }))?;
        Ok(verdicts.contains(&true))
    }

    fn has_new_disk(&self, seen: &Observed, expected: &Expectation) -> Reading<bool> {
        let size = Quantity::read(&expected.value(self.resource));
        let is_old = |set: &Workload, name: &str| {
            let mut templates = expected.places_in(set).filter_map(Place::template);
            templates.any(|(old, _)| old == name)
        };
        let sets = relatives(seen, self.resource, |_| true)?;
        let has_template = sets.iter().any(|set| {
            let mut templates = set.claim_templates().iter();
            templates.any(|template| template.requested() == size && !is_old(set, template.name()))
        });
        let claims = Halt::catch(seen.claims(self.resource.namespace()))?.unwrap_or_default();
        let made = all(sets.iter().map(|set| Halt::catch(set.claims(seen))))?;
        let made: Vec<_> = made.into_iter().flatten().flatten().collect();
        let is_new_claim = |claim: &Claim| {
            claim.requested() == size
                && made.iter().all(|used| used.claim.name() != claim.name())
                && (claim.is_owned_by(self.resource)
                    || is_named_after(claim.name(), self.resource.name()))
        };
        Ok(has_template || claims.iter().any(is_new_claim))
    }
}

impl Lag<'_> {
    /// Whether some claims of a template have the value, and others not.
    pub fn is_halfway(&self, seen: &Observed) -> Reading<bool> {
        if self.claims.is_empty() {
            return Ok(false);
        }
        let is_done = |used: &SetClaim| {
            self.set.ordinals().contains(&used.ordinal)
                && (self.claims.iter()).any(|lag| lag.template == used.template.name())
                && (self.claims.iter()).all(|lag| lag.claim.name() != used.claim.name())
        };
        Ok(self.set.claims(seen)?.iter().any(is_done))
    }

    /// What lacks, as it stands in a sentence.
    pub fn names(&self) -> String {
        let claims = (!self.claims.is_empty()).then(|| "the claims".to_owned());
        let fields = self.fields.as_ref().map(Forbidden::names);
        fields
            .or(claims)
            .unwrap_or_else(|| "spec.volumeClaimTemplates".to_owned())
    }

    /// Why repot will not carry it over under `orphan`, if it will not.
    pub fn obstacle(&self, policy: &Policy, was_replaced: bool) -> Option<Finding> {
        let needs_copy = self.claims.iter().any(|lag| lag.needs_copy);
        let remedy = if self.is_unwritable {
            "repot cannot tell what else that changes in the set: see the operator's log, guard the namespace, or write a profile"
        } else if needs_copy && policy.volumes != Volumes::Move {
            "a claim cannot shrink or change its class: set repot.dev/volumes: move to copy the data, or repot.dev/volumes: keep to change new claims only"
        } else if was_replaced && self.fields.is_some() {
            "the set has been replaced for it once, and lacks it again: see the operator's log, or write a profile"
        } else {
            return None;
        };
        Some(self.finding().remedy(remedy))
    }

    pub fn finding(&self) -> Finding {
        let (names, set) = (self.names(), self.set.name());
        let lack = format!("its operator has not changed {names} of the StatefulSet {set}");
        let sources = (!self.sources.is_empty()).then(|| format!("for {}", list(&self.sources)));
        let cause = [lack]
            .into_iter()
            .chain(sources)
            .collect::<Vec<_>>()
            .join(" ");
        let of_set = self
            .fields
            .iter()
            .flat_map(|fields| fields.changes(self.set));
        let of_claims = (self.claims.iter())
            .map(|lag| format!("claim {}: {}", lag.claim.name(), lag.difference));
        let finding = Reason::NotPropagated.finding(cause).after("not propagated");
        finding.details(of_set.chain(of_claims))
    }
}

/// The field of a resource that asks for another size or class than a set has. A template that has fallen
/// behind does not count once the operator has put the claims right for an earlier change.
pub fn other_disk(seen: &Observed, resource: &Object, set: &Workload) -> Reading<Option<String>> {
    let asked = fields::last_write(resource, "spec");
    for expected in Family::read(seen, resource)?.present() {
        let value = &expected.value(resource);
        let of_disks = expected
            .places_in(set)
            .filter(|place| place.is_size() || place.is_class());
        let lacks = all(of_disks.map(|place| {
            let claims = claims_at(seen, set, place)?;
            let is_settled = |claim: &&Claim| {
                claim_lag(claim, place, value, true).is_none()
                    && fields::last_write(claim, "spec") < asked
            };
            Ok(!has(&expected, place, set, value)
                && (claims.is_empty() || !claims.iter().all(is_settled)))
        }))?;
        if !lacks.is_empty() && !lacks.contains(&false) {
            return Ok(Some(expected.from.to_string()));
        }
    }
    Ok(None)
}
