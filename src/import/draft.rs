//! One `GitSync` in the making.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::fields::Loss;
use crate::{
    controller::gitsync::Spec,
    model::{fields::is_empty, json::put, prelude::*},
    report::printable,
};

pub struct Draft {
    /// The object that it stands for.
    pub origin: ObjectId,
    pub id: SyncId,
    pub spec: Value,
    /// What is not carried over, or is left to do.
    pub warnings: Vec<Finding>,
    pub remarks: Vec<Finding>,
    pub is_paused: bool,
    /// The objects that its origin depends on.
    pub(super) needs: Vec<ObjectId>,
    /// What its origin deploys, where that is known.
    pub(super) members: Option<Vec<Object>>,
    /// Whether its origin is ready only when its members are.
    pub(super) awaits_members: bool,
}

impl Draft {
    pub(super) fn new(origin: &Object, namespace: &str) -> Self {
        Self {
            origin: origin.id(),
            id: SyncId::new(namespace, origin.name()),
            spec: json!({"adopt": true}),
            warnings: Vec::new(),
            remarks: Vec::new(),
            is_paused: false,
            needs: Vec::new(),
            members: None,
            awaits_members: false,
        }
    }

    /// An empty value, or `false`, is every field's default.
    pub(super) fn set(&mut self, path: &str, value: impl Into<Value>) {
        let value = value.into();
        if !(value.is_null() || is_empty(&value) || value == false) {
            put(&mut self.spec, path, &value);
        }
    }

    pub(super) fn push(&mut self, path: &str, item: Value) {
        let mut items = crate::model::json::at(&self.spec, path).items().to_vec();
        if !items.contains(&item) {
            items.push(item);
        }
        self.set(path, items);
    }

    /// Names a Secret, which has to be in the sync's own namespace.
    pub(super) fn set_secret(&mut self, path: &str, reference: Value, namespace: &str) {
        if let Some(name) = reference["name"]
            .as_str()
            .filter(|_| namespace != self.id.namespace)
        {
            let note = Reason::Advice.finding(format!(
                "the sync needs it in the namespace {}",
                self.id.namespace
            ));
            self.warn(
                note.on(Kind::SECRET.at(namespace, name).id())
                    .remedy("copy it there"),
            );
        }
        self.set(path, reference);
    }

    pub(super) fn warn(&mut self, warning: Finding) {
        let warning = warning.on(self.origin.clone());
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(super) fn pause(&mut self, cause: &str) {
        self.is_paused = true;
        self.warn(Reason::Paused.finding(format!("the sync is paused: {cause}")));
    }

    pub(super) fn lacks(&mut self, object: &ObjectId, field: &str, loss: Loss, hint: &str) {
        let pause = if loss == Loss::Outcome {
            ", so the sync is paused"
        } else {
            ""
        };
        let mut warning = Reason::NotImported.finding(format!("not carried: {field}{pause}"));
        warning.remedy = Some(hint.to_owned()).filter(|hint| !hint.is_empty());
        self.is_paused |= loss == Loss::Outcome;
        self.warn(warning.on(object.clone()));
    }

    fn metadata(&self) -> Value {
        let mut metadata = json!({"name": self.id.name, "namespace": self.id.namespace});
        if self.is_paused {
            metadata["annotations"] = json!({"repot.dev/paused": "true"});
        }
        metadata
    }

    /// The spec, if it is valid.
    pub(super) fn check(&self) -> Result<Spec, Finding> {
        let checked = Spec::of(&Object::new(json!({"spec": self.spec})))
            .and_then(|spec| spec.settings(self.id.clone(), String::new()).map(|_| spec));
        checked.map_err(|invalid| {
            invalid
                .finding
                .after("not imported")
                .on(self.origin.clone())
        })
    }

    /// A YAML document, with its notes as comments.
    pub fn document(&self) -> Result<String, serde_saphyr::ser::Error> {
        const FIRST: [&str; 6] = [
            "repo",
            "ref",
            "semver",
            "path",
            "interval",
            "targetNamespace",
        ];
        let mut spec: IndexMap<_, _> = self.spec.as_object().into_iter().flatten().collect();
        spec.sort_by_cached_key(|key, _| {
            FIRST
                .iter()
                .position(|first| first == key)
                .unwrap_or(FIRST.len())
        });
        let kind = &Kind::GIT_SYNC;
        let head = [
            ("apiVersion", json!(kind.api_version)),
            ("kind", json!(kind.name)),
            ("metadata", self.metadata()),
        ];
        let notes = self
            .warnings
            .iter()
            .chain(&self.remarks)
            .map(Finding::brief);
        let comment = |line: String| {
            // YAML ends a line at these too.
            format!(
                "# {}\n",
                printable(&line).replace(['\u{2028}', '\u{2029}'], " ")
            )
        };
        let comments: String = [format!("From the {}", self.origin)]
            .into_iter()
            .chain(notes)
            .map(comment)
            .collect();
        let head = serde_saphyr::to_string(&IndexMap::from(head))?;
        let spec = serde_saphyr::to_string(&IndexMap::from([("spec", spec)]))?;
        Ok(format!("---\n{comments}{head}{spec}"))
    }
}

/// A path as a `GitSync` has it.
pub fn from_root(path: &str) -> String {
    let parts: Vec<_> = path
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    parts.join("/")
}

/// The way from a folder to a file, which are both written from the repository's root.
pub fn relative(folder: &str, file: &str) -> String {
    let (folder, file) = (from_root(folder), from_root(file));
    match file.strip_prefix(&format!("{folder}/")) {
        Some(inside) => inside.to_owned(),
        None if folder.is_empty() => file,
        None => "../".repeat(folder.split('/').count()) + &file,
    }
}
