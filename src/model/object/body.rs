//! The two forms of an object's content, which its readers cannot tell apart.
//!
//! A tree takes ten times the memory of its text, and a plan looks inside few of its manifests. So
//! those are shelved as compressed text, with what is read of every object at hand.

use std::{
    cell::RefCell,
    collections::VecDeque,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::{Arc, OnceLock, Weak},
};

use serde::{Serialize, Serializer};
use serde_json::{Value, value::RawValue};

use super::{SERVER_SET, labels};
use crate::model::prelude::*;

/// A manifest, its live object and the answer of its dry run.
const MOST_OPENED: usize = 3;

thread_local! {
    /// The objects that were opened last, each with its tree, since one check after another looks inside the same.
    /// A shelved body never changes, and the weak pointer keeps its address from any other.
    static OPENED: RefCell<VecDeque<(Weak<Body>, Object)>> = const { RefCell::new(VecDeque::new()) };
}

/// The text of a similar object. What a shelved one has in common with it takes next to no memory.
pub type Model = Arc<RawValue>;

#[derive(Clone)]
pub enum Body {
    Tree(Value),
    Shelved(Shelved),
}

#[derive(Clone)]
pub struct Shelved {
    target: Target,
    annotations: Labels,
    compressed: Box<[u8]>,
    model: Option<Model>,
    /// Whether the text may have what only the server sets.
    is_live: bool,
    /// Filled by the first read of anything else.
    tree: OnceLock<Box<Value>>,
}

impl Shelved {
    fn json(&self) -> String {
        let dictionary = dictionary(self.model.as_ref());
        let bytes =
            lz4_flex::block::decompress_size_prepended_with_dict(&self.compressed, dictionary);
        String::from_utf8(bytes.expect("it was compressed here")).expect("it was text")
    }

    fn parse(&self) -> Value {
        serde_json::from_str(&self.json()).expect("it was written from a tree")
    }
}

fn dictionary(model: Option<&Model>) -> &[u8] {
    model.map_or(&[], |model| model.get().as_bytes())
}

impl Object {
    /// The object as text, without the metadata that only the server may set.
    pub fn shelved(mut self, model: Option<&Model>) -> Self {
        for key in SERVER_SET {
            self.body_mut()["metadata"].forget(key);
        }
        self.as_text(model, false)
    }

    /// As `shelved`, with all that it has. It stays small only if its readers take it `opened`.
    pub fn shelved_whole(&self, model: Option<&Model>) -> Self {
        self.as_text(model, true)
    }

    pub fn model(&self) -> Model {
        let text = serde_json::value::to_raw_value(self);
        text.expect("a tree has a JSON form").into()
    }

    fn as_text(&self, model: Option<&Model>, is_live: bool) -> Self {
        let json = self.json();
        let compressed =
            lz4_flex::block::compress_prepend_size_with_dict(json.as_bytes(), dictionary(model));
        Self(Arc::new(Body::Shelved(Shelved {
            is_live,
            target: self.target(),
            annotations: self.annotations(),
            // A copy, since a block that is cut down in place leaves a hole.
            compressed: compressed.as_slice().into(),
            model: model.cloned(),
            tree: OnceLock::new(),
        })))
    }

    /// A copy to look inside, which leaves a shelved object small.
    pub fn opened(&self) -> Self {
        let Some(text) = self.shelf().filter(|text| text.tree.get().is_none()) else {
            return self.clone();
        };
        OPENED.with_borrow_mut(|lately| {
            let is_own =
                |(shelved, _): &&(Weak<Body>, Self)| shelved.as_ptr() == Arc::as_ptr(&self.0);
            if let Some((_, tree)) = lately.iter().find(is_own) {
                return tree.clone();
            }
            let tree = Self::new(text.parse());
            lately.truncate(MOST_OPENED - 1);
            lately.push_front((Arc::downgrade(&self.0), tree.clone()));
            tree
        })
    }

    /// Changes it in place, unless it has clones.
    pub fn body_mut(&mut self) -> &mut Value {
        if let Some(text) = self.shelf() {
            *self = Self::new(text.parse());
        }
        match Arc::make_mut(&mut self.0) {
            Body::Tree(tree) => tree,
            Body::Shelved(_) => unreachable!("it has been opened"),
        }
    }

    pub fn json(&self) -> String {
        match self.shelf() {
            Some(text) => text.json(),
            None => serde_json::to_string(&**self).expect("a tree has a JSON form"),
        }
    }

    /// Its JSON, if it is shelved.
    pub fn shelved_text(&self) -> Option<String> {
        self.shelf().map(Shelved::json)
    }

    pub fn target(&self) -> Target {
        self.shelf().map_or_else(
            || self.kind().at(self.namespace(), self.name()),
            |text| text.target.clone(),
        )
    }

    pub(super) fn version_kind(&self) -> (&str, &str) {
        match self.shelf() {
            Some(text) => (&text.target.kind.api_version, &text.target.kind.name),
            None => (self["apiVersion"].text(), self["kind"].text()),
        }
    }

    pub fn name(&self) -> &str {
        self.shelf()
            .map_or_else(|| self["metadata"]["name"].text(), |text| &text.target.name)
    }

    pub fn namespace(&self) -> &str {
        self.shelf().map_or_else(
            || self["metadata"]["namespace"].text(),
            |text| &text.target.namespace,
        )
    }

    pub fn annotations(&self) -> Labels {
        self.shelf().map_or_else(
            || labels::read(&self["metadata"]["annotations"]),
            |text| text.annotations.clone(),
        )
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        match self.shelf() {
            Some(text) => text.annotations.get(key).map(String::as_str),
            None => self["metadata"]["annotations"][key].as_str(),
        }
    }

    /// `key` is one of [`SERVER_SET`].
    pub fn server_set(&self, key: &str) -> &Value {
        (self.shelf().filter(|text| !text.is_live))
            .map_or_else(|| &self["metadata"][key], |_| &Value::Null)
    }

    fn shelf(&self) -> Option<&Shelved> {
        match &*self.0 {
            Body::Tree(_) => None,
            Body::Shelved(text) => Some(text),
        }
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        match &*self.0 {
            Body::Tree(tree) => tree,
            Body::Shelved(text) => text.tree.get_or_init(|| text.parse().into()),
        }
    }
}

impl From<Value> for Object {
    fn from(body: Value) -> Self {
        Self::new(body)
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::serialize(&self.opened(), serializer)
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || *self.opened() == *other.opened()
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.version_kind(), self.namespace(), self.name()).hash(state);
    }
}

#[test]
fn a_shelved_object_reads_as_its_tree_and_is_opened_only_by_a_look_inside() {
    let metadata =
        serde_json::json!({"name": "a", "namespace": "b", "uid": "c", "annotations": {"d": "e"}});
    let live = Object::new(
        serde_json::json!({"apiVersion": "apps/v1", "kind": "Set", "metadata": metadata, "spec": {"size": 1.0 / 11.0}}),
    );
    let (whole, whole_tree) = (live.shelved_whole(None), live.clone());
    let (tree, model) = (live.portable(), live.model());
    let shelved = live.shelved(Some(&model));
    let facts = |object: &Object| {
        serde_json::json!([
            object.target(),
            object.annotations(),
            object.annotation("d"),
            object.uid(),
            object.is_terminating(),
            object.json(),
            object
        ])
    };
    assert_eq!(facts(&shelved), facts(&tree));
    assert_eq!(facts(&whole), facts(&whole_tree));
    assert_eq!(shelved, tree);
    assert_ne!(
        shelved,
        shelved.edit(|body| body["spec"]["size"] = 2.into())
    );
    assert!(shelved.shelf().unwrap().tree.get().is_none());
    // Without serde_json's `float_roundtrip`, this number comes back with another last digit.
    assert_eq!(shelved["spec"]["size"], 1.0 / 11.0);
}

#[test]
fn the_tree_of_an_object_that_was_opened_stands_for_no_other_and_for_no_edit() {
    for size in 0..2 * MOST_OPENED {
        let shelved = Object::new(serde_json::json!({"size": size})).shelved_whole(None);
        shelved.opened().body_mut()["size"] = "edited".into();
        assert_eq!(shelved.opened()["size"], size);
    }
    assert_eq!(OPENED.with_borrow(VecDeque::len), MOST_OPENED);
}
