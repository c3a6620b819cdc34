//! How pure code reads the cluster.
//!
//! A decision reads from an [`Observed`]. Where an answer is missing it halts with its questions;
//! `observe` answers them and runs the decision again. An answer is therefore never older than one
//! that the decision had in hand when it asked.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{Command, Ran, Resolved, fields, inventory::look, prelude::*};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Query {
    Object(Target),
    Metadata(Target),
    /// An object's [`look`] to this manager.
    Look(Target, SmolStr),
    List(Listing),
    /// The metadata of the objects that have no controller, and no sync but perhaps this manager.
    Strays(Listing, SmolStr),
    DryRun(Box<Write>),
    /// A dry run of an apply by this manager, whose answer is kept only if it falls short of the manifest.
    Creation(Object, SmolStr),
    Access(Permission),
    Scope(Kind),
    /// The OpenAPI document of a kind's API version.
    Schemas(Kind),
    /// One that only asks.
    Command(Box<Command>),
    /// The last line of a mover's log.
    Log(Target),
    Now,
}

impl Query {
    /// The one object that it reads, if it reads one.
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Object(target) | Self::Metadata(target) | Self::Look(target, _) => Some(target),
            _ => None,
        }
    }

    /// The answer to a read, from objects of its collection.
    pub fn answer<'a>(&self, objects: impl IntoIterator<Item = &'a Object>) -> Answer {
        let mut answer = Answer::NONE;
        for object in objects {
            self.consider(object, &mut answer);
        }
        answer
    }

    /// Whether an object of its collection belongs in its answer.
    pub fn is_about(&self, object: &Object) -> bool {
        match self {
            Self::List(listing) => listing.selector.matches(&object.labels()),
            Self::Strays(_, manager) => {
                object.controller().is_none() && fields::other_syncs(object, manager).is_empty()
            }
            _ => self
                .target()
                .is_some_and(|target| target.name == object.name()),
        }
    }

    /// As `answer`, an object at a time.
    pub fn consider(&self, object: &Object, answer: &mut Answer) {
        let is_meant = self.is_about(object);
        match (self, answer) {
            (Self::Look(_, manager), answer) if is_meant => {
                *answer = Answer::Look(look(object, manager));
            }
            (_, Answer::Objects(found)) if is_meant => found.push(object.clone()),
            _ => {}
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Listing {
    pub kind: Kind,
    pub namespace: SmolStr,
    pub selector: Selector,
}

impl Hash for Listing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.kind, &self.namespace, self.selector.to_string()).hash(state);
    }
}

/// A verb on a resource, in RBAC's words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// A resource, or `resource/subresource`.
    pub resource: &'static str,
    pub namespace: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Namespaced,
    Cluster,
    /// The server has no such kind. These are the kinds that it has at that API version.
    Unknown(Vec<String>),
}

#[derive(Clone)]
pub enum Answer {
    Objects(Vec<Object>),
    Look(SmolStr),
    Refused(Refusal),
    Allowed(bool),
    Scope(Scope),
    Ran(Ran),
    Time(Timestamp),
}

impl Answer {
    pub const NONE: Self = Self::Objects(Vec::new());
}

/// Why a decision has no result.
pub enum Halt {
    Ask(Vec<Query>),
    Refuse(Vec<Finding>),
}

pub type Reading<T> = Result<T, Halt>;

impl From<Finding> for Halt {
    fn from(finding: Finding) -> Self {
        Self::Refuse(vec![finding])
    }
}

impl Halt {
    /// Lets a decision go on after a refusal. Questions still halt it.
    pub fn catch<T>(reading: Reading<T>) -> Reading<Result<T, Vec<Finding>>> {
        match reading {
            Err(Self::Refuse(findings)) => Ok(Err(findings)),
            other => other.map(Ok),
        }
    }

    pub fn map_findings(self, change: impl FnMut(Finding) -> Finding) -> Self {
        match self {
            Self::Refuse(findings) => Self::Refuse(findings.into_iter().map(change).collect()),
            ask @ Self::Ask(_) => ask,
        }
    }
}

/// Gathers independent decisions, so that their questions are asked together and their problems
/// are reported together.
pub fn all<T>(readings: impl IntoIterator<Item = Reading<T>>) -> Reading<Vec<T>> {
    let (mut values, mut queries, mut findings) = (Vec::new(), Vec::new(), Vec::new());
    for reading in readings {
        match reading {
            // Its run will be repeated.
            Ok(_) if !queries.is_empty() => {}
            Ok(value) => values.push(value),
            Err(Halt::Ask(more)) => queries.extend(more),
            Err(Halt::Refuse(more)) => findings.extend(more),
        }
    }
    if !queries.is_empty() {
        return Err(Halt::Ask(queries));
    }
    if findings.is_empty() {
        values.shrink_to_fit();
        Ok(values)
    } else {
        Err(Halt::Refuse(findings))
    }
}

/// The answers that one decision has been given.
#[derive(Default)]
pub struct Observed {
    answers: IndexMap<Query, Answer>,
    /// The looks of the objects that exist, by their names. A plan has one for each object, so they repeat nothing else.
    looks: HashMap<LooksOf, HashMap<SmolStr, SmolStr>>,
    resolution: Mutex<Option<ResolvedRender>>,
    /// The first that the decision gives.
    pub hints: OnceLock<Arc<Hints>>,
}

/// A kind, a namespace and a manager.
type LooksOf = (Kind, SmolStr, SmolStr);

/// Manifests by which objects can be read with fewer requests. No answer depends on them.
#[derive(Default)]
pub struct Hints {
    /// Those of objects that are likely to exist, with these labels.
    pub known: Vec<Object>,
    /// Those of objects that this manager is likely to create.
    pub new: Vec<Object>,
    pub manager: SmolStr,
}

/// Resolved manifests, with all that they were made from beside the answers.
struct ResolvedRender {
    render: Render,
    enforced: Option<Render>,
    resolved: Arc<[Resolved]>,
}

impl ResolvedRender {
    fn is_of(&self, render: &Render, enforced: Option<&Render>) -> bool {
        let is_same = |a: &Render, b: &Render| a.is_same(b) && a.has_places_of(b);
        is_same(&self.render, render)
            && match (&self.enforced, enforced) {
                (Some(own), Some(other)) => is_same(own, other),
                (own, other) => own.is_none() && other.is_none(),
            }
    }
}

impl Observed {
    pub fn record(&mut self, query: Query, mut answer: Answer) {
        if let Answer::Objects(objects) = &mut answer {
            objects.sort_by(|a, b| a.name().cmp(b.name()));
        }
        match (query, answer) {
            (Query::Look(target, manager), Answer::Look(look)) => {
                let looks = self.looks.entry((target.kind, target.namespace, manager));
                looks.or_default().insert(target.name, look);
            }
            (query, answer) => drop(self.answers.insert(query, answer)),
        }
    }

    /// Resolves a render once for all the runs of a decision. `enforced` is the render before it.
    pub fn revision(
        &self,
        render: &Render,
        enforced: Option<&Render>,
        resolve: impl FnOnce(&Self, &Render, Option<&Render>) -> Reading<Vec<Resolved>>,
    ) -> Reading<Arc<[Resolved]>> {
        if let Some(known) = &*self.resolution.lock()
            && known.is_of(render, enforced)
        {
            return Ok(known.resolved.clone());
        }
        let resolved: Arc<[_]> = resolve(self, render, enforced)?.into();
        *self.resolution.lock() = Some(ResolvedRender {
            render: render.clone(),
            enforced: enforced.cloned(),
            resolved: resolved.clone(),
        });
        Ok(resolved)
    }

    pub fn get(&self, target: &Target) -> Reading<Option<&Object>> {
        Ok(self.objects(Query::Object(target.clone()))?.first())
    }

    /// As `get`, for an object that the user may well not be allowed to read.
    pub fn get_if_permitted(&self, target: &Target) -> Reading<Option<&Object>> {
        Ok(Halt::catch(self.get(target))?.unwrap_or_default())
    }

    /// The object without anything but its kind and its metadata.
    pub fn metadata(&self, target: &Target) -> Reading<Option<&Object>> {
        Ok(self.objects(Query::Metadata(target.clone()))?.first())
    }

    /// Far smaller than the metadata that it stands for. An absent object has none.
    pub fn look(&self, target: &Target, manager: &str) -> Reading<Option<&str>> {
        let of = (
            target.kind.clone(),
            target.namespace.clone(),
            manager.into(),
        );
        match self
            .looks
            .get(&of)
            .and_then(|looks| looks.get(&target.name))
        {
            Some(look) => Ok(Some(look)),
            None => (self.granted(Query::Look(target.clone(), manager.into()))).map(|_| None),
        }
    }

    /// As [`Query::Strays`]. The objects of other syncs take no memory.
    pub fn strays(&self, kind: &Kind, namespace: &str, manager: &str) -> Reading<&[Object]> {
        let listing = Listing {
            kind: kind.clone(),
            namespace: namespace.into(),
            selector: Selector::default(),
        };
        self.objects(Query::Strays(listing, manager.into()))
    }

    /// In the order of their names.
    pub fn list(&self, kind: &Kind, namespace: &str) -> Reading<&[Object]> {
        self.select(kind, namespace, Selector::default())
    }

    pub fn select(&self, kind: &Kind, namespace: &str, selector: Selector) -> Reading<&[Object]> {
        self.objects(Query::List(Listing {
            kind: kind.clone(),
            namespace: namespace.into(),
            selector,
        }))
    }

    /// What the write would leave, or why the server would refuse it.
    pub fn dry_run(&self, write: Write) -> Reading<Result<&Object, &Refusal>> {
        Ok(match self.answer(Query::DryRun(write.into()))? {
            Answer::Refused(refusal) => Err(refusal),
            Answer::Objects(objects) => Ok(&objects[0]),
            _ => unreachable!("a dry run gives an object or a refusal"),
        })
    }

    /// What the server would make of a new object, if that is not all that the manifest says, or
    /// why it would refuse it. Thousands of these take little memory.
    pub fn creation(
        &self,
        body: &Object,
        manager: &str,
    ) -> Reading<Result<Option<&Object>, &Refusal>> {
        Ok(
            match self.answer(Query::Creation(body.clone(), manager.into()))? {
                Answer::Refused(refusal) => Err(refusal),
                Answer::Objects(objects) => Ok(objects.first()),
                _ => unreachable!("a dry run gives an object or a refusal"),
            },
        )
    }

    pub fn allows(&self, permission: Permission) -> Reading<bool> {
        Ok(matches!(
            self.granted(Query::Access(permission))?,
            Answer::Allowed(true)
        ))
    }

    pub fn scope(&self, kind: &Kind) -> Reading<&Scope> {
        match self.granted(Query::Scope(kind.clone()))? {
            Answer::Scope(scope) => Ok(scope),
            _ => unreachable!("discovery gives a scope"),
        }
    }

    pub fn schemas(&self, kind: &Kind) -> Reading<Option<&Object>> {
        let documents = Halt::catch(self.objects(Query::Schemas(kind.clone())))?;
        Ok(documents.unwrap_or_default().first())
    }

    pub fn run(&self, command: Command) -> Reading<&Ran> {
        match self.answer(Query::Command(Box::new(command)))? {
            Answer::Ran(ran) => Ok(ran),
            _ => unreachable!("a command gives its end"),
        }
    }

    /// `None` where the user may not read the log.
    pub fn last_log_line(&self, mover: &Pod) -> Reading<Option<&serde_json::Value>> {
        Ok(self
            .objects(Query::Log(mover.target()))?
            .first()
            .map(|line| &**line))
    }

    pub fn now(&self) -> Reading<Timestamp> {
        match self.answer(Query::Now)? {
            Answer::Time(now) => Ok(*now),
            _ => unreachable!("the clock gives a time"),
        }
    }

    fn objects(&self, query: Query) -> Reading<&[Object]> {
        match self.granted(query)? {
            Answer::Objects(objects) => Ok(objects),
            _ => unreachable!("a read gives objects"),
        }
    }

    fn granted(&self, query: Query) -> Reading<&Answer> {
        match self.answer(query)? {
            Answer::Refused(refusal) => Err(refusal.finding().into()),
            answer => Ok(answer),
        }
    }

    fn answer(&self, query: Query) -> Reading<&Answer> {
        self.answers
            .get(&query)
            .ok_or_else(|| Halt::Ask(vec![query]))
    }
}

impl Manifest {
    /// Attributes the problems of a decision to this object.
    pub fn blaming<T>(&self, reading: Reading<T>) -> Reading<T> {
        reading.map_err(|halt| halt.map_findings(|finding| self.blame(finding)))
    }
}

#[test]
fn a_render_is_resolved_once_and_never_stands_for_another() {
    let render = |name: &str| -> Render {
        let manifest = serde_json::json!({"object": {"name": name}, "origin": {"file": "a"}});
        let render = serde_json::json!({"revision": {"commit": "1"}, "namespace": "a", "manifests": [manifest]});
        serde_json::from_str(&render.to_string()).unwrap()
    };
    let seen = Observed::default();
    let is_resolved_anew = |name, enforced: Option<&str>| {
        let mut has_run = false;
        let resolved = seen.revision(&render(name), enforced.map(render).as_ref(), |_, _, _| {
            has_run = true;
            Ok(Vec::new())
        });
        resolved.is_ok() && has_run
    };
    let renders = [
        ("a", None),
        ("a", None),
        ("b", None),
        ("b", Some("a")),
        ("b", Some("a")),
    ];
    assert_eq!(
        renders.map(|(name, enforced)| is_resolved_anew(name, enforced)),
        [true, false, true, true, false]
    );
}
