//! Finds who still needs an object that has left the revision.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    fate::{Fate, keep},
    owners, references,
};
use crate::{
    model::{Prune, labels, prelude::*},
    plan::{
        assessed::{Assessed, Verdict},
        input::Input,
    },
    traffic::{self, selects_pods},
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// A revision, and the objects that have left it.
pub struct Usage<'a> {
    pub seen: &'a Observed,
    pub input: Input<'a>,
    pub assessed: &'a [Assessed],
    /// Those that pruning leaves in the cluster.
    pub spared: &'a [&'a Object],
    /// Those that it deletes, unless they are needed.
    pub doomed: &'a [&'a Object],
}

impl Usage<'_> {
    /// Another fate for each of the doomed that cannot go now.
    pub fn reprieves(&self) -> Reading<BTreeMap<ObjectId, Fate>> {
        let may_be_needed = |object: &&Object| {
            references::can_be_named(object) || (!self.spared.is_empty() && can_serve(object))
        };
        let mut candidates: Vec<_> = self.doomed.iter().copied().filter(may_be_needed).collect();
        candidates.retain(|object| !object.is_terminating());
        let namespaces = self.namespaces(&candidates);
        let surveys = all(namespaces
            .iter()
            .map(|namespace| Halt::catch(self.users(namespace))))?;

        let (mut users, mut fates) = (Vec::new(), BTreeMap::new());
        for (namespace, survey) in namespaces.into_iter().zip(surveys) {
            match survey {
                Ok(found) => users.extend(found),
                Err(refusals) => {
                    fates.extend(self.unverified(&candidates, namespace, &refusals[0]));
                }
            }
        }
        let needs = all(users.iter().map(|user| self.needs(user, &candidates)))?;
        let mut needed_by = BTreeMap::<_, Vec<_>>::new();
        for (user, ids) in users.iter().zip(needs) {
            for id in ids {
                needed_by.entry(id).or_default().push(user);
            }
        }
        let needed = candidates
            .iter()
            .filter_map(|object| Some((*object, needed_by.get(&object.id())?)));
        let reprieves = all(needed.map(|(object, users)| {
            Ok(self
                .reprieve(object, users)?
                .map(|fate| (object.id(), fate)))
        }))?;
        fates.extend(reprieves.into_iter().flatten());
        Ok(fates)
    }

    /// The users of a cluster-wide object are looked for where the sync has workloads.
    fn namespaces<'a>(&'a self, candidates: &[&'a Object]) -> BTreeSet<&'a str> {
        let mut namespaces: BTreeSet<_> =
            candidates.iter().map(|object| object.namespace()).collect();
        if namespaces.remove("") {
            let bodies = self.assessed.iter().map(|entry| &entry.body);
            let workloads = bodies
                .chain(self.spared.iter().copied())
                .filter(|object| references::has_pods(object));
            namespaces.extend(workloads.map(Object::namespace));
        }
        namespaces
    }

    fn unverified(
        &self,
        candidates: &[&Object],
        namespace: &str,
        refusal: &Finding,
    ) -> Vec<(ObjectId, Fate)> {
        let reason = format!("repot cannot tell whether it is in use: {}", refusal.cause);
        let remedy = "grant that permission, or annotate it with repot.dev/prune=enabled";
        candidates
            .iter()
            .filter(|object| ["", namespace].contains(&object.namespace()))
            .filter(|object| self.input.settings.policy(object).prune != Some(Prune::Enabled))
            .map(|object| (object.id(), keep(&reason, remedy)))
            .collect()
    }

    /// A namespace's workloads as the revision leaves them, and its pods as they are.
    fn users(&self, namespace: &str) -> Reading<Vec<Object>> {
        let lists = all(references::USERS
            .iter()
            .map(|kind| self.seen.list(kind, namespace)))?;
        let objects = lists.into_iter().flatten();
        let mut live: BTreeMap<_, _> = objects.map(|object| (object.id(), object)).collect();
        let mut users = Vec::new();
        for entry in self.assessed {
            if entry.body.namespace() == namespace && references::has_pods(&entry.body) {
                let existing = live.remove(&entry.id());
                let unchanged = existing.filter(|_| matches!(entry.verdict, Verdict::Unchanged));
                users.push(entry.next().or(unchanged).unwrap_or(&entry.body).opened());
            }
        }
        users.extend(live.into_values().filter(|object| may_run(object)).cloned());
        Ok(users)
    }

    fn needs(&self, user: &Object, candidates: &[&Object]) -> Reading<BTreeSet<ObjectId>> {
        let mut named = references::of(user);
        let has_candidate = |kind: &Kind| candidates.iter().any(|object| object.is(kind));
        let mut onward = Vec::new();
        for (link, end) in [
            (references::ACCOUNT, Kind::SECRET),
            (Kind::CLAIM, Kind::VOLUME),
        ] {
            if has_candidate(&end) {
                onward.extend(named.iter().filter(|target| target.kind == link).cloned());
            }
        }
        for link in all(onward.iter().map(|target| self.as_it_will_be(target)))? {
            named.extend(link.iter().flat_map(references::of));
        }
        let mut needs: BTreeSet<_> = named.iter().map(Target::id).collect();
        let claims = candidates.iter().filter(|claim| {
            user.is(&Kind::STATEFUL_SET)
                && references::is_claim_of(user.as_workload(), claim.as_claim())
        });
        needs.extend(claims.map(|claim| claim.id()));
        if self.is_spared(user) {
            let serving = candidates.iter().filter(|object| can_serve(object));
            for object in all(serving.map(|object| self.seen.get(&object.target())))? {
                needs.extend(object.iter().flat_map(|object| serves(object, user)));
            }
        }
        Ok(needs)
    }

    fn as_it_will_be(&self, target: &Target) -> Reading<Option<Object>> {
        let id = target.id();
        let entry = self.assessed.iter().find(|entry| *entry.id == id);
        Ok(match entry.and_then(Assessed::next) {
            Some(next) => Some(next.opened()),
            None => self.seen.get_if_permitted(target)?.cloned(),
        })
    }

    /// An operator's workload is spared with its custom resource.
    fn is_spared(&self, user: &Object) -> bool {
        !user.is(&Kind::POD)
            && self
                .spared
                .iter()
                .any(|spared| spared.uid() == user.uid() || user.is_owned_by(spared))
    }

    fn reprieve(&self, object: &Object, users: &[&Object]) -> Reading<Option<Fate>> {
        let mut users = users.to_vec();
        // Only a headless Service gives the pods that name it their DNS names.
        if object.is(&Kind::SERVICE) {
            let service = self.seen.get(&object.target())?;
            if service.is_none_or(|service| !service.as_service().is_headless()) {
                users.retain(|user| self.is_spared(user));
            }
        }
        let mut leaving = owners::uids(self.doomed);
        let letting_go = self.assessed.iter().filter(|entry| lets_go(entry, object));
        leaving.extend(letting_go.filter_map(|entry| Some(entry.live.as_ref()?.uid())));
        let renamed = self
            .assessed
            .iter()
            .filter_map(|entry| entry.former.as_ref());
        leaving.extend(renamed.map(Object::uid));
        let are_passing = all(users.iter().map(|user| {
            Ok(self.is_rolled_away(user.as_pod())? || owners::goes(self.seen, user, &leaving)?)
        }))?;
        let mut lasting: Vec<_> = users
            .iter()
            .zip(are_passing)
            .filter_map(|(user, is_passing)| (!is_passing).then_some(*user))
            .collect();
        if lasting.iter().any(|user| !user.is(&Kind::POD)) {
            lasting.retain(|user| !user.is(&Kind::POD));
        }
        let names = |users: &[&Object]| list(users.iter().map(|user| user.id()));
        Ok(if !lasting.is_empty() {
            Some(keep(
                &format!("it is in use by {}", names(&lasting)),
                "put it back in the manifests; it is pruned once nothing uses it",
            ))
        } else if users.is_empty() {
            None
        } else {
            let cause = format!(
                "it is pruned once these no longer use it: {}",
                names(&users)
            );
            Some(Fate::Await(Wait::new(object.id(), cause)))
        })
    }

    /// Whether it is an old pod that a rollout of this revision replaces.
    fn is_rolled_away(&self, pod: &Pod) -> Reading<bool> {
        if !pod.is(&Kind::POD) {
            return Ok(false);
        }
        let workloads = self.assessed.iter().filter(|entry| {
            entry.body.is_workload()
                && entry.body.namespace() == pod.namespace()
                && pod.name().starts_with(entry.body.name())
        });
        for entry in workloads {
            let existing = self.seen.list(&entry.body.kind(), pod.namespace())?;
            let live = existing
                .iter()
                .find(|live| live.name() == entry.body.name());
            if let Some(live) = live.filter(|live| live.as_workload().runs(pod)) {
                return Ok(replaces(entry, live.as_workload(), pod));
            }
        }
        Ok(false)
    }
}

/// Whether a live workload or pod names the object or is served by it, or that cannot be told.
pub fn is_in_use(seen: &Observed, object: &Object) -> Reading<bool> {
    let subjects = object["subjects"].items();
    if !references::can_be_named(object) && !selects_pods(object) && subjects.is_empty() {
        return Ok(false);
    }
    let mut namespaces: BTreeSet<_> = (subjects.iter())
        .filter_map(|subject| subject["namespace"].as_str())
        .collect();
    if namespaces.is_empty() {
        namespaces.insert(object.namespace());
    }
    let id = object.id();
    let needs_it = |user: &Object| {
        let is_named = references::of(user).iter().any(|named| named.id() == id);
        may_run(user) && (is_named || !serves(object, user).is_empty())
    };
    let kinds = references::USERS;
    let lists = all(namespaces.iter().flat_map(|namespace| {
        (kinds.iter()).map(move |kind| Halt::catch(seen.list(kind, namespace)))
    }))?;
    Ok((lists.into_iter()).any(|users| users.ok().is_none_or(|users| users.iter().any(needs_it))))
}

/// A finished Job or pod starts nothing more, and a Deployment keeps its ReplicaSets as history.
fn may_run(object: &Object) -> bool {
    let has_ended = |condition| object.true_condition(condition).is_some();
    match object.group_kind().1 {
        "Pod" => !object.as_pod().has_ended(),
        "Job" => !has_ended("Complete") && !has_ended("Failed"),
        "ReplicaSet" => object.controller().is_none(),
        _ => true,
    }
}

/// Whether the revision ends the use that an object's dependents make of `used`: it is created
/// anew, or it is a custom resource that stops naming it.
fn lets_go(entry: &Assessed, used: &Object) -> bool {
    let names_it = |object: &Object| {
        let name = format!("\"{}\"", used.name());
        object["spec"].to_string().contains(&name)
    };
    match (&entry.verdict, &entry.live) {
        (Verdict::Recreate(_), _) => true,
        (Verdict::Apply(next), Some(live)) if live.kind().is_custom() => {
            names_it(live) && !names_it(next)
        }
        _ => false,
    }
}

/// Whether the workload will have replaced this pod of its own by the time that it is healthy.
fn replaces(entry: &Assessed, live: &Workload, pod: &Pod) -> bool {
    let next = entry.next().map_or(live, Object::as_workload);
    let (is_outdated, is_held) = if live.is_set() {
        let is_old = live.update_revision() != Some(pod.revision());
        let first = next.first_rolling_ordinal();
        let is_held = live.ordinal_of(pod).is_some_and(|ordinal| ordinal < first);
        (is_old || pod.subdomain() != next.service_name(), is_held)
    } else {
        let counts = live.counts();
        (
            counts.updated < counts.present,
            next.is_paused() || next.is_on_delete(),
        )
    };
    !is_held && (is_outdated || !live.is_observed() || live.template() != next.template())
}

/// Whether it is of a kind that works for pods which do not name it.
fn can_serve(object: &Object) -> bool {
    selects_pods(object) || object.group_kind().0 == RBAC
}

/// The object, if it selects a workload's pods or gives their account a role, and that role.
fn serves(object: &Object, workload: &Object) -> Vec<ObjectId> {
    let pod_labels = labels::read(&references::pod_of(workload)["metadata"]["labels"]);
    if selects_pods(object) {
        let selects_it = object.namespace() == workload.namespace()
            && traffic::selectors(object)
                .iter()
                .any(|selector| labels::selector(selector).matches(&pod_labels));
        return Vec::from_iter(selects_it.then(|| object.id()));
    }
    let is_its_account = |subject: &Value| {
        let namespace = subject["namespace"].as_str().unwrap_or(object.namespace());
        subject["kind"] == *references::ACCOUNT.name
            && subject["name"] == references::account(workload)
            && namespace == workload.namespace()
    };
    if !object["subjects"].items().iter().any(is_its_account) {
        return Vec::new();
    }
    let kind = object["roleRef"]["kind"].text();
    let role = ObjectId {
        group: RBAC.into(),
        kind: kind.into(),
        namespace: if kind == "Role" {
            object.namespace()
        } else {
            ""
        }
        .into(),
        name: object["roleRef"]["name"].text().into(),
    };
    vec![object.id(), role]
}
