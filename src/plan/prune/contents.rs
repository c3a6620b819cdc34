//! What the deletion of an object takes along: a Namespace's contents, a CRD's resources, and the
//! claims that any of them, or a StatefulSet, owns.

use std::collections::{BTreeSet, HashSet};

use super::{
    fate::{Fate, keep},
    owners::{self, Uids},
};
use crate::{
    model::{Scope, fields, prelude::*},
    plan::resolve,
};

const API_SERVICE: Kind = Kind::of("apiregistration.k8s.io/v1", "APIService");
const BY_HAND: &str = "delete it when nothing in it is needed";

/// The deletions of one plan.
pub struct Deletions<'a> {
    pub seen: &'a Observed,
    pub manager: &'a str,
    pub doomed: &'a [&'a Object],
}

impl<'a> Deletions<'a> {
    /// The fate of an object that is otherwise due. `staying` holds the sync's objects that remain.
    pub fn judge(&self, object: &Object, staying: &[&Object]) -> Reading<Fate> {
        if object.is_terminating() || !(object.is(&Kind::NAMESPACE) || object.is(&Kind::CRD)) {
            return Ok(Fate::Delete);
        }
        if let Some(own) = dependant(self.seen, object, staying)? {
            return Ok(keep(&format!("{} would go with it", own.id()), BY_HAND));
        }
        let taken = match Halt::catch(self.taken(object))? {
            Ok(taken) => taken,
            Err(refusals) => {
                let reason = format!("repot cannot tell what it holds: {}", refusals[0].cause);
                return Ok(keep(
                    &reason,
                    "grant that permission, or delete it yourself",
                ));
            }
        };
        let protected = taken
            .into_iter()
            .filter(|inner| inner.is(&Kind::CLAIM) || self.is_another_syncs(inner));
        let (going, lasting) = self.split(object, protected.collect())?;
        Ok(if !lasting.is_empty() {
            let names = list(lasting.iter().map(|inner| self.describe(inner)));
            keep(&format!("{names} would go with it"), BY_HAND)
        } else if !going.is_empty() {
            // Their owner may yet be deleted without them, and then they are in the way.
            let names = list(going.iter().map(|inner| inner.id()));
            let cause = format!("it is pruned once these are gone: {names}");
            Fate::Await(Wait::new(object.id(), cause))
        } else {
            Fate::Delete
        })
    }

    /// Names what goes with a doomed object, and with no other.
    pub fn cost(&self, object: &Object) -> Reading<Option<Finding>> {
        if object.is_terminating() {
            return Ok(None);
        }
        let note = |cause: String| Some(Reason::Progressing.finding(cause).on(object.id()));
        let mut taken = match Halt::catch(self.taken(object))? {
            Ok(taken) => taken,
            Err(refusals) => {
                let refusal = &refusals[0].cause;
                return Ok(note(format!("pruning it may delete claims: {refusal}")));
            }
        };
        taken.retain(|inner| !object.is(&Kind::NAMESPACE) || is_worth_naming(inner));
        let (_, lost) = self.split(object, taken)?;
        if lost.is_empty() {
            return Ok(None);
        }
        let names: Vec<_> = lost.iter().map(|inner| inner.id().to_string()).collect();
        let beyond_the_list = names.iter().skip(10).cloned();
        Ok(note(format!("pruning it also deletes {}", list(&names)))
            .map(|note| note.details(beyond_the_list)))
    }

    /// Those of `taken` that go even if `object` stays, and the others.
    fn split(
        &self,
        object: &Object,
        taken: Vec<&'a Object>,
    ) -> Reading<(Vec<&'a Object>, Vec<&'a Object>)> {
        let mut others = owners::uids(self.doomed);
        others.remove(object.uid());
        let going = self.going(taken.iter().copied(), &others)?;
        let going = owners::uids(&going);
        Ok(taken
            .into_iter()
            .partition(|inner| going.contains(inner.uid())))
    }

    fn going(
        &self,
        objects: impl Iterator<Item = &'a Object>,
        deleted: &Uids,
    ) -> Reading<Vec<&'a Object>> {
        let going = objects.map(|object| {
            let goes = owners::goes(self.seen, object, deleted)?;
            Ok(goes.then_some(object))
        });
        Ok(all(going)?.into_iter().flatten().collect())
    }

    fn taken(&self, object: &Object) -> Reading<Vec<&'a Object>> {
        if object.is(&Kind::NAMESPACE) {
            let kinds = namespaced_kinds(self.seen)?;
            let lists = all(kinds.iter().map(|kind| self.seen.list(kind, object.name())))?;
            Ok(lists.into_iter().flatten().collect())
        } else if object.is(&Kind::CRD) {
            let resources = resources_of(self.seen, object)?;
            Ok([self.claims_of(&resources)?, resources].concat())
        } else if object.is(&Kind::STATEFUL_SET) || object.kind().is_custom() {
            self.claims_of(&[object])
        } else {
            Ok(Vec::new())
        }
    }

    /// The claims that the garbage collector takes with these owners, and only because of them.
    fn claims_of(&self, owning: &[&Object]) -> Reading<Vec<&'a Object>> {
        let mut namespaces: BTreeSet<_> = owning.iter().map(|owner| owner.namespace()).collect();
        if namespaces.contains("") {
            namespaces = [""].into();
        }
        let lists = namespaces
            .into_iter()
            .map(|namespace| self.seen.list(&Kind::CLAIM, namespace));
        let mut claims = self.going(all(lists)?.into_iter().flatten(), &owners::uids(owning))?;
        let anyway = owners::uids(&self.going(claims.iter().copied(), &Uids::new())?);
        claims.retain(|claim| !anyway.contains(claim.uid()));
        Ok(claims)
    }

    /// A sync's state and its `GitSync` count as its own.
    fn is_another_syncs(&self, object: &Object) -> bool {
        !fields::other_syncs(object, self.manager).is_empty()
            || object.is(&Kind::GIT_SYNC)
            || (object.is(&Kind::SECRET) && object["type"] == "repot.dev/state")
    }

    fn describe(&self, object: &Object) -> String {
        match fields::other_syncs(object, self.manager).first() {
            Some(sync) => format!("{} of the sync {sync}", object.id()),
            None => object.id().to_string(),
        }
    }
}

/// An object of the sync that stays, and that the deletion of a Namespace or a CRD would take along.
fn dependant<'a>(
    seen: &Observed,
    doomed: &Object,
    staying: &[&'a Object],
) -> Reading<Option<&'a Object>> {
    let crd = if doomed.is(&Kind::CRD) {
        seen.get(&doomed.target())?
    } else {
        None
    };
    let depends = |object: &&Object| {
        (doomed.is(&Kind::NAMESPACE) && object.namespace() == doomed.name())
            || crd.is_some_and(|crd| resolve::defines(crd, &object.kind()))
    };
    Ok(staying.iter().copied().find(depends))
}

/// A CRD's resources in every namespace.
fn resources_of<'a>(seen: &'a Observed, crd: &Object) -> Reading<Vec<&'a Object>> {
    let Some(spec) = seen.get(&crd.target())?.map(|crd| &crd["spec"]) else {
        return Ok(Vec::new());
    };
    let served = spec["versions"].items().iter();
    let served = served.filter(|version| version["served"] == true);
    // The stored version needs no conversion webhook, which may have been pruned by now.
    let Some(version) = served.max_by_key(|version| version["storage"] == true) else {
        return Err(Reason::UnknownKind.finding("it serves no version").into());
    };
    let kind = Kind {
        api_version: format!("{}/{}", spec["group"].text(), version["name"].text()).into(),
        name: spec["names"]["kind"].text().to_owned().into(),
    };
    Ok(seen.list(&kind, "")?.iter().collect())
}

/// Every kind of which a namespace stores objects, each at one version. Every API version of the
/// server has an APIService, and discovery answers a kind without a name with all that it has there.
fn namespaced_kinds(seen: &Observed) -> Reading<Vec<Kind>> {
    let of_version = |api: &Object| {
        let version = format!(
            "{}/{}",
            api["spec"]["group"].text(),
            api["spec"]["version"].text()
        );
        let kind = |name: &str| Kind {
            api_version: version.trim_start_matches('/').to_owned().into(),
            name: name.to_owned().into(),
        };
        if api["spec"]["service"].is_object() && api.true_condition("Available").is_none() {
            let cause = format!("the API {version} is not available");
            return Err(Reason::UnknownKind.finding(cause).into());
        }
        Ok(match seen.scope(&kind(""))? {
            Scope::Unknown(names) => names.iter().map(|name| kind(name)).collect(),
            _ => Vec::new(),
        })
    };
    let apis = seen.list(&API_SERVICE, "")?.iter();
    let apis = apis.filter(|api| !api["spec"]["group"].text().ends_with("metrics.k8s.io"));
    let (mut kinds, mut known) = (all(apis.map(of_version))?.concat(), HashSet::new());
    kinds.retain(|kind| is_stored(kind) && known.insert(kind.at("", "").id()));
    let namespaced = kinds.into_iter().map(|kind| {
        let is_namespaced = *seen.scope(&kind)? == Scope::Namespaced;
        Ok(is_namespaced.then_some(kind))
    });
    Ok(all(namespaced)?.into_iter().flatten().collect())
}

/// The others are requests that cannot be listed, or records that nobody misses.
fn is_stored(kind: &Kind) -> bool {
    !matches!(
        (kind.group(), &*kind.name),
        ("", "Binding" | "Event") | ("events.k8s.io" | "authorization.k8s.io", _)
    )
}

/// Not what every namespace has, nor what goes without saying with its Service or its controller.
fn is_worth_naming(object: &Object) -> bool {
    object.controller().is_none()
        && !matches!(
            (object.group_kind(), object.name()),
            (("", "Endpoints"), _)
                | (("", "ServiceAccount"), "default")
                | (("", "ConfigMap"), "kube-root-ca.crt")
        )
}
