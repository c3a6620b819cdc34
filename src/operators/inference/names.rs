//! How well the path of a field fits the name of a set and of its claim template.

use std::cmp::{Ordering, Reverse};

use super::fields::{DISK_WORDS, has_any, words};
use crate::model::{FieldPath, Object};

/// With the words for disks, those that tell no part of a resource from another.
const COMMON: [&str; 38] = [
    "additional",
    "capacity",
    "class",
    "cluster",
    "common",
    "config",
    "custom",
    "default",
    "extra",
    "general",
    "global",
    "inherit",
    "inherited",
    "label",
    "local",
    "management",
    "match",
    "metadata",
    "name",
    "node",
    "option",
    "override",
    "pod",
    "policy",
    "pool",
    "request",
    "resource",
    "selector",
    "set",
    "setting",
    "size",
    "spec",
    "stateful",
    "statefulset",
    "sts",
    "template",
    "type",
    "workload",
];

/// Those of a part that is about something else than the set, unless the set is named so.
const FOREIGN: [&str; 22] = [
    "affinity",
    "backend",
    "backup",
    "empty",
    "env",
    "ephemeral",
    "exporter",
    "ingress",
    "job",
    "limit",
    "max",
    "memory",
    "min",
    "monitor",
    "network",
    "restore",
    "route",
    "secret",
    "service",
    "shm",
    "toleration",
    "topology",
];

/// The words of a step that tell what it is about.
fn telling(step: &str) -> Vec<String> {
    let mut words = words(step);
    words.retain(|word| !COMMON.contains(&&**word) && !DISK_WORDS.contains(&&**word));
    words
}

/// The telling words of a path. Fields with the same are about the same disk, or the same pool.
pub fn scope(path: &FieldPath) -> Vec<String> {
    path.steps.iter().flat_map(|step| telling(step)).collect()
}

pub fn is_foreign(path: &FieldPath) -> bool {
    path.steps.iter().any(|step| has_any(step, &FOREIGN))
}

/// The words of a set's name and of a template's, less the name that each is derived from.
pub struct Names {
    set: Vec<String>,
    template: Vec<String>,
    /// The words that may stand in any path.
    idle: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Fit {
    /// The letters of the path that stand in the set's name, and in the template's.
    pub named: (usize, usize),
    /// The steps that tell of something which neither name has.
    pub strange: usize,
    pub is_foreign: bool,
}

impl Fit {
    pub fn compare(self, other: Self) -> Ordering {
        let rank = |fit: Self| (fit.named, Reverse(fit.strange));
        rank(self).cmp(&rank(other))
    }
}

/// A name with something else in the place of the name that it is derived from.
pub fn with_stem(name: &str, stem: &str, other: &str) -> String {
    let padded = format!("-{name}-").replacen(&format!("-{stem}-"), &format!("-{other}-"), 1);
    padded[1..padded.len() - 1].to_owned()
}

/// The length of `word`, if it is one of the parts or a run of them.
fn letters(parts: &[String], word: &str) -> Option<usize> {
    let mut runs = (1..=parts.len()).flat_map(|length| parts.windows(length));
    runs.any(|run| run.concat() == word).then_some(word.len())
}

fn shared_letters(parts: &[String], words: &[String]) -> usize {
    let singly = || words.iter().filter_map(|word| letters(parts, word)).sum();
    letters(parts, &words.concat()).unwrap_or_else(singly)
}

impl Names {
    pub fn new(resource: &Object, set: &str, template: &str) -> Self {
        let own = |name: &str, stem: &str| words(&with_stem(name, stem, ""));
        Self {
            set: own(set, resource.name()),
            idle: words(&format!("data-{}", resource.group_kind().1)),
            template: own(template, set),
        }
    }

    /// Whether the template is named after what a step tells of.
    pub fn has_template_for(&self, step: &str) -> bool {
        let telling = telling(step);
        telling.is_empty() || shared_letters(&self.template, &telling) > 0
    }

    pub fn fit(&self, path: &FieldPath) -> Fit {
        let (mut fit, mut is_collection) = (Fit::default(), false);
        for step in path.steps.iter().skip(1).rev() {
            let telling = telling(step);
            let in_set = letters(&self.set, &words(step).concat())
                .unwrap_or_else(|| shared_letters(&self.set, &telling));
            let in_template = shared_letters(&self.template, &telling);
            fit.named = (fit.named.0 + in_set, fit.named.1 + in_template);
            let is_named = in_set + in_template > 0;
            let is_known = |word: &String| {
                let known = [&self.set, &self.template, &self.idle];
                known.iter().any(|words| words.contains(word))
            };
            let is_whole = in_set.max(in_template) >= telling.concat().len();
            if !is_whole && !telling.iter().all(is_known) {
                // What stands before a pool's name only says that there are several.
                fit.strange += usize::from(!is_collection);
                fit.is_foreign |= !is_named && has_any(step, &FOREIGN);
            }
            is_collection = is_named;
        }
        fit
    }
}
