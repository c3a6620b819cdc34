//! Keeps a chart from changing what nobody has asked it to.
//!
//! A random value stays for good. What is made from the chart's inputs follows those: the text around
//! a random value, a hash, a certificate.

mod certificates;
mod field;
mod pattern;
mod pods;
mod probe;

use std::{collections::HashMap, path::Path};

use serde_json::Value;

use self::{
    field::{Agreement, Field, Sightings},
    pattern::Pattern,
    pods::by_id,
    probe::{Pair, Probes},
};
use super::job::Job;
use crate::{
    model::{Chance, Release, prelude::*},
    observe::decide,
    plan,
};

pub use pods::spare_pods;

/// What is known of a release from before this render.
pub struct Past<'a> {
    manifests: HashMap<ObjectId, &'a Manifest>,
    chances: Vec<&'a Chance>,
    /// Whether the sync has yet to accept a render of it.
    is_new: bool,
}

/// A release of an earlier render, and its objects.
type Part<'a> = (&'a Release, Vec<Manifest>);

impl<'a> Past<'a> {
    /// The stored render counts before the last, which may have been refused.
    pub fn of(stored: Option<&'a Part>, last: Option<&'a Part>) -> Self {
        let parts = last.into_iter().chain(stored);
        let manifests = parts.flat_map(|(release, manifests)| {
            let hooks = release.hooks.iter().map(|hook| &hook.manifest);
            manifests.iter().chain(hooks)
        });
        let releases = stored.into_iter().chain(last);
        Self {
            manifests: by_id(manifests),
            chances: releases.map(|(release, _)| &release.chance).collect(),
            is_new: stored.is_none(),
        }
    }
}

/// An object that differs between two renders.
struct Restless<'a> {
    manifest: &'a mut Manifest,
    live: Option<Object>,
    /// The live object, and then the earlier manifest.
    kept: Vec<Object>,
    places: Vec<(Place, Option<Field>)>,
}

/// Where a value differs between two renders.
struct Place {
    pointer: String,
    /// As a person would write it.
    path: String,
    /// What each of the kept objects has there.
    kept: Vec<Value>,
}

impl Job<'_> {
    /// Settles each field that differs between two renders. `build` makes another.
    pub(super) fn steady(
        &self,
        stage: &Path,
        origin: &Origin,
        first: &mut [Manifest],
        build: &dyn Fn() -> Result<Vec<Manifest>, Vec<Finding>>,
        past: &Past,
    ) -> Result<Chance, Vec<Finding>> {
        let fault = |problem: Finding| vec![problem.at(origin.clone())];
        let notices = self.notices.borrow().len();
        let second = build()?;
        let second = by_id(&second);
        let differs = |manifest: &&mut Manifest| {
            let twin = second.get(&manifest.object.id());
            twin.is_some_and(|twin| twin.object != manifest.object)
        };
        let manifests: Vec<_> = first.iter_mut().filter(differs).collect();
        let probes = if manifests.is_empty() {
            Probes::default()
        } else {
            Probes::take(stage, &|| build().ok()).map_err(fault)?
        };
        self.notices.borrow_mut().truncate(notices);

        let live = self.live(&manifests).map_err(fault)?;
        let mut objects: Vec<_> = manifests
            .into_iter()
            .zip(live)
            .map(|(manifest, live)| {
                let twin = second[&manifest.object.id()].object.clone().folded();
                Restless::new(manifest, &twin, live, &probes, past)
            })
            .collect();
        let places = objects.iter().flat_map(|object| &object.places);
        let proofs = past.chances.iter().flat_map(|chance| &chance.proofs);
        let agreed = Agreement::of(
            places.filter_map(|(_, field)| field.as_ref()),
            proofs.cloned().collect(),
        );
        objects.sort_by_key(|object| object.manifest.object.is_workload());
        let (mut chance, mut has_new_data) = (Chance::default(), false);
        for mut object in objects {
            if has_new_data {
                object.renew_checksums();
            }
            let settled = object.settle(&agreed, past.is_new, &mut chance);
            settled.map_err(|problem| vec![problem])?;
            object.note(probes.has_failed);
            let before = object.kept.first();
            has_new_data |=
                before.is_some_and(|kept| kept["data"] != object.manifest.object["data"]);
        }
        Ok(chance)
    }

    fn live(&self, manifests: &[&mut Manifest]) -> Result<Vec<Option<Object>>, Finding> {
        let Some(cluster) = &self.renderer.cluster else {
            return Ok(vec![None; manifests.len()]);
        };
        Self::wait(decide(cluster, |seen| {
            all(manifests.iter().map(|manifest| {
                let placed = plan::placed(seen, &manifest.object, &self.renderer.namespace)?;
                Ok(seen.get(&placed.target())?.cloned())
            }))
        }))
    }
}

impl<'a> Restless<'a> {
    fn new(
        manifest: &'a mut Manifest,
        twin: &Object,
        live: Option<Object>,
        probes: &Probes,
        past: &Past,
    ) -> Self {
        manifest.object = manifest.object.clone().folded();
        let (object, id) = (&manifest.object, manifest.object.id());
        let earlier = past.manifests.get(&id);
        let earlier = earlier.map(|earlier| earlier.object.clone().folded());
        let kept: Vec<_> = live.iter().cloned().chain(earlier).collect();
        let root = Place {
            pointer: String::new(),
            path: String::new(),
            kept: kept.iter().map(|kept| Value::clone(kept)).collect(),
        };
        let field = |place: &Place| {
            let patterns = past.chances.iter();
            let patterns = patterns.filter_map(|chance| chance.patterns.get(&place.key(&id)));
            Some(Field::of(&Sightings {
                rendered: [place.text_in(object)?, place.text_in(twin)?],
                masked: place.texts_in(probes.masked.as_ref(), &id),
                unsalted: place.texts_in(probes.unsalted.as_ref(), &id),
                kept: place.kept.iter().filter_map(Value::as_str).collect(),
                earlier_patterns: patterns.cloned().map(Pattern).collect(),
            }))
        };
        let with_field = |place| {
            let field = field(&place);
            (place, field)
        };
        let places = root.differences(object, twin);
        Self {
            places: places.into_iter().map(with_field).collect(),
            manifest,
            live,
            kept,
        }
    }

    /// A checksum over random values differs at every render, and must still restart the pods for a real change.
    fn renew_checksums(&mut self) {
        for (place, field) in &mut self.places {
            if place
                .pointer
                .starts_with("/spec/template/metadata/annotations/")
            {
                place.kept.clear();
                field.iter_mut().for_each(Field::renew);
            }
        }
    }

    /// What runs when a release is first seen was made from the values that it is first seen with.
    fn settle(
        &mut self,
        agreed: &Agreement,
        is_new: bool,
        chance: &mut Chance,
    ) -> Result<(), Finding> {
        let (id, is_trusted) = (self.manifest.object.id(), is_new && self.live.is_some());
        for (place, field) in &self.places {
            let value = match field {
                Some(field) => {
                    let settled = field.settle(agreed, is_trusted);
                    let (text, proofs) =
                        settled.ok_or_else(|| self.manifest.blame(place.lost()))?;
                    chance.proofs.extend(proofs);
                    chance
                        .patterns
                        .insert(place.key(&id), field.pattern.0.clone());
                    Some(text.into())
                }
                None => place.kept.iter().find(|kept| !kept.is_null()).cloned(),
            };
            let slot = self.manifest.object.body_mut().pointer_mut(&place.pointer);
            if let (Some(slot), Some(value)) = (slot, value) {
                *slot = value;
            }
        }
        Ok(())
    }

    fn note(&mut self, is_blind: bool) {
        let fields = list(self.places.iter().map(|(place, _)| &place.path));
        let exception = if is_blind {
            "and repot cannot tell whether the values that it is made from have changed"
        } else {
            "except for what it makes of the chart's values"
        };
        self.manifest.notes.push(format!(
            "the chart gives another value at each render, so once it is set, Git does not change {fields}, {exception}"
        ));
    }
}

impl Place {
    /// The places in or under this one. An item of a list is known by its name, if it has one.
    fn differences(self, value: &Value, twin: &Value) -> Vec<Self> {
        let inner = |key: &str, path: String, pick: &dyn Fn(&Value) -> Option<&Value>| Self {
            pointer: format!(
                "{}/{}",
                self.pointer,
                key.replace('~', "~0").replace('/', "~1")
            ),
            path: format!("{}{path}", self.path)
                .trim_start_matches('.')
                .to_owned(),
            kept: self.kept.iter().filter_map(pick).cloned().collect(),
        };
        match value {
            _ if value == twin => Vec::new(),
            Value::Object(map) => map
                .iter()
                .flat_map(|(key, value)| {
                    inner(key, format!(".{key}"), &|kept| kept.get(key))
                        .differences(value, &twin[key])
                })
                .collect(),
            Value::Array(items) => (items.iter().enumerate())
                .flat_map(|(index, item)| {
                    let place = match item["name"]
                        .as_str()
                        .filter(|name| twin[index]["name"] == *name)
                    {
                        Some(name) => inner(&index.to_string(), format!("[{name}]"), &|kept| {
                            kept.items().iter().find(|other| other["name"] == name)
                        }),
                        None => inner(&index.to_string(), format!("[{index}]"), &|kept| {
                            kept.get(index)
                        }),
                    };
                    place.differences(item, &twin[index])
                })
                .collect(),
            _ => vec![self],
        }
    }

    fn key(&self, object: &ObjectId) -> String {
        format!("{object} {}", self.path)
    }

    fn text_in<'a>(&self, object: &'a Object) -> Option<&'a str> {
        object.pointer(&self.pointer)?.as_str()
    }

    fn texts_in<'a>(&self, pair: Option<&'a Pair>, id: &ObjectId) -> Option<[&'a str; 2]> {
        let [first, second] = pair?;
        Some([
            self.text_in(first.get(id)?)?,
            self.text_in(second.get(id)?)?,
        ])
    }

    fn lost(&self) -> Finding {
        Reason::RenderFailed
            .finding(format!(
                "{} is to change, but its random part cannot be carried over from what runs",
                self.path
            ))
            .remedy("give the chart the random part that is in use as a value")
    }
}
