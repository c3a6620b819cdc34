//! One field that differs between two renders, and the value that it is to have.

use std::collections::{BTreeSet, HashMap, HashSet};

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    certificates,
    pattern::{Ancestor, Pattern},
    probe::MARKERS,
};
use crate::model::digest;

/// Shorter random values could be equal by chance.
const UNIQUE: usize = 6;

/// The field's text in each place that tells of it.
pub struct Sightings<'a> {
    pub rendered: [&'a str; 2],
    pub masked: Option<[&'a str; 2]>,
    pub unsalted: Option<[&'a str; 2]>,
    /// The live text, and then those of earlier renders.
    pub kept: Vec<&'a str>,
    pub earlier_patterns: Vec<Pattern>,
}

pub struct Field {
    pub pattern: Pattern,
    /// How often the text is encoded in base64.
    layers: usize,
    holes: Vec<Hole>,
    /// A text that has nothing in common with the chart's, and stays as it is.
    foreign: Option<String>,
}

struct Hole {
    rendered: String,
    kept: Kept,
    /// What it is in the two unsalted probes.
    arguments: Option<[String; 2]>,
}

#[derive(Clone)]
enum Kept {
    Value(String),
    Nothing,
    /// There is a value in use, but not where it could be found.
    Lost,
}

/// What the fields of one release have to agree on.
pub struct Agreement {
    /// The value in use, by the one that was rendered in its place.
    kept: HashMap<String, String>,
    renewed: HashSet<String>,
    /// Every random value, as it will be in use.
    passwords: Vec<String>,
    /// A digest of each earlier hash together with its arguments.
    proofs: BTreeSet<String>,
}

impl Field {
    pub fn of(seen: &Sightings) -> Self {
        let samples = || seen.rendered.iter().chain(seen.masked.iter().flatten());
        let is_encoded = |layers: &usize| samples().all(|text| decoded(text, *layers).is_some());
        let layers = (1..=3).take_while(is_encoded).count();
        let plain = |texts: Option<[&str; 2]>| {
            let [first, second] = texts?.map(|text| decoded(text, layers));
            Some([first?, second?])
        };
        let rendered = plain(Some(seen.rendered)).unwrap_or_default();
        let pattern = plain(seen.masked)
            .and_then(|[first, second]| Pattern::of(&first, &second))
            .filter(|pattern| rendered.iter().all(|text| pattern.holes(text).is_some()))
            .unwrap_or_else(Pattern::one_hole);
        let is_marked = seen.masked.is_some_and(|[first, second]| first != second);
        let unsalted = plain(seen.unsalted).filter(|_| is_marked);
        let arguments = |index: usize| {
            let [first, second] = unsalted
                .as_ref()?
                .each_ref()
                .map(|text| pattern.holes(text));
            Some([first?[index].to_owned(), second?[index].to_owned()])
        };
        let kept = kept_holes(seen, &pattern, layers);
        let fallback = if seen.kept.is_empty() {
            Kept::Nothing
        } else {
            Kept::Lost
        };
        let holes = pattern.holes(&rendered[0]).unwrap_or_default();
        let holes = holes.into_iter().enumerate().map(|(index, text)| Hole {
            rendered: text.to_owned(),
            kept: kept.as_ref().map_or(&fallback, |all| &all[index]).clone(),
            arguments: arguments(index),
        });
        let is_foreign =
            |text: &&&str| pattern == Pattern::one_hole() && decoded(text, layers).is_none();
        Self {
            holes: holes.collect(),
            foreign: seen
                .kept
                .first()
                .filter(is_foreign)
                .map(|text| (*text).to_owned()),
            pattern,
            layers,
        }
    }

    /// Has the field take what was rendered.
    pub fn renew(&mut self) {
        self.foreign = None;
        for hole in &mut self.holes {
            hole.kept = Kept::Value(hole.rendered.clone());
        }
    }

    /// Its text, and the proofs of the hashes in it. `None` if it needs a value in use that cannot be had.
    /// With `is_trusted`, a hash in use counts as one of today's arguments.
    pub fn settle(&self, agreed: &Agreement, is_trusted: bool) -> Option<(String, Vec<String>)> {
        if let Some(text) = &self.foreign {
            return Some((text.clone(), Vec::new()));
        }
        let settle = |hole: &Hole| hole.settle(agreed, is_trusted);
        let values = self.holes.iter().map(settle).collect::<Option<Vec<_>>>()?;
        let pairs = self.holes.iter().zip(&values);
        let proofs = pairs.flat_map(|(hole, value)| hole.proofs(value, agreed));
        let text = (0..self.layers).fold(self.pattern.filled(&values), |text, _| {
            STANDARD.encode(text)
        });
        Some((text, proofs.collect()))
    }
}

/// What each hole has in the first of the kept texts that can be taken apart.
fn kept_holes(seen: &Sightings, pattern: &Pattern, layers: usize) -> Option<Vec<Kept>> {
    let mut texts = seen.kept.iter().filter_map(|text| decoded(text, layers));
    texts.find_map(|text| {
        let mut patterns = seen.earlier_patterns.iter().chain([pattern]);
        let (earlier, holes) = patterns.find_map(|form| Some((form, form.holes(&text)?)))?;
        // One hole fits any text, also one whose parts were not known at the time.
        let (earlier, holes) = match pattern.holes(&text) {
            Some(finer) if *earlier == Pattern::one_hole() => (pattern, finer),
            _ => (earlier, holes),
        };
        let kept = |ancestor| match ancestor {
            Ancestor::At(index) => Kept::Value(holes[index].to_owned()),
            Ancestor::None => Kept::Nothing,
            Ancestor::Unclear => Kept::Lost,
        };
        Some(pattern.ancestors(earlier).into_iter().map(kept).collect())
    })
}

impl Hole {
    /// What it is a hash of, if nothing but the salt is random.
    fn fixed_arguments(&self) -> Option<&str> {
        let [first, second] = self.arguments.as_ref()?;
        (first == second).then_some(first)
    }

    fn settle(&self, agreed: &Agreement, is_trusted: bool) -> Option<String> {
        let rendered = Some(self.rendered.clone());
        if agreed.renewed.contains(&self.rendered) {
            return rendered;
        }
        let is_proven =
            |arguments, hash| is_trusted || agreed.proofs.contains(&digest(&(arguments, hash)));
        match (&self.kept, self.fixed_arguments()) {
            (Kept::Value(hash), Some(arguments)) if is_proven(arguments, hash) => {
                Some(hash.clone())
            }
            (_, Some(_)) => rendered,
            // The user of an htpasswd line is no part of its hash.
            (Kept::Value(kept), None) => Some(
                match [&self.rendered, kept].map(|line| line.split_once(":$2a$")) {
                    [Some((user, _)), Some((_, hash))] => format!("{user}:$2a${hash}"),
                    _ => kept.clone(),
                },
            ),
            _ if agreed.kept.contains_key(&self.rendered) => {
                agreed.kept.get(&self.rendered).cloned()
            }
            // It would be the hash of a password that is rendered, but not used.
            (Kept::Nothing, None) if self.rendered.contains("$2a$") && !agreed.kept.is_empty() => {
                None
            }
            (Kept::Nothing, None) => rendered,
            (Kept::Lost, None) => None,
        }
    }

    /// A random password becomes a fixed argument once the chart looks it up.
    fn proofs(&self, value: &str, agreed: &Agreement) -> Vec<String> {
        if let Some(arguments) = self.fixed_arguments() {
            return vec![digest(&(arguments, value))];
        }
        let start = self.arguments.as_ref().filter(|_| value.contains("$2a$"));
        let Some(start) = start.and_then(|[first, _]| first.strip_suffix(MARKERS[0])) else {
            return Vec::new();
        };
        let passwords = agreed.passwords.iter();
        passwords
            .map(|password| digest(&(format!("{start}{password}"), value)))
            .collect()
    }
}

impl Agreement {
    pub fn of<'a>(fields: impl Iterator<Item = &'a Field>, proofs: BTreeSet<String>) -> Self {
        let holes: Vec<_> = fields
            .flat_map(|field| &field.holes)
            .filter(|hole| hole.rendered.len() >= UNIQUE && hole.fixed_arguments().is_none())
            .collect();
        let mut kept = HashMap::new();
        for hole in &holes {
            if let Kept::Value(value) = &hole.kept {
                kept.entry(hole.rendered.clone()).or_insert(value.clone());
            }
        }
        let values: Vec<_> = holes
            .iter()
            .map(|hole| {
                (
                    &*hole.rendered,
                    kept.get(&hole.rendered).map(String::as_str),
                )
            })
            .collect();
        let renewed = certificates::renewed(&values);
        let in_use = values
            .iter()
            .map(|(rendered, kept)| kept.unwrap_or(rendered));
        Self {
            passwords: in_use.map(str::to_owned).collect(),
            renewed: renewed.into_iter().map(str::to_owned).collect(),
            kept,
            proofs,
        }
    }
}

fn decoded(text: &str, layers: usize) -> Option<String> {
    (0..layers).try_fold(text.to_owned(), |text, _| {
        String::from_utf8(STANDARD.decode(text).ok()?).ok()
    })
}
