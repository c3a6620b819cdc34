//! Promise 1: no change leaves behind storage that a replica saw.
//!
//! It compares two forms of a workload as the server has them or would have them, so how a manifest
//! spelled the change does not matter.

use serde_json::Value;

use super::scratch::RETENTION;
use crate::model::{
    annotations::Volumes,
    finding::{Finding, list},
    object::{Json, Kind, Object},
    observed::{Observed, Reading},
    workload::{self, claim_templates, ordinals, template},
};

const DETACH: &str = "or set repot.dev/volumes: detach to start on empty volumes";

/// What the author of a change has asked for by name.
#[derive(Clone, Copy)]
pub struct Consent {
    pub volumes: Volumes,
    /// Whether the replica count is written out.
    pub writes_replicas: bool,
}

/// A claim, or a part of one, as one container sees it.
#[derive(PartialEq)]
struct Mount<'a> {
    container: &'a str,
    /// False for an init container that ends before the others start.
    stays: bool,
    path: &'a str,
    volume: &'a str,
    source: Source<'a>,
    sub_path: Vec<&'a str>,
}

#[derive(Clone, PartialEq)]
enum Source<'a> {
    Claim(&'a str),
    /// The claim `STEM-ORDINAL` of each replica.
    Template(String),
}

impl Mount<'_> {
    fn shows(&self, claim: &Object) -> bool {
        match &self.source {
            Source::Claim(name) => *name == claim.name(),
            Source::Template(stem) => workload::ordinal(stem, claim.name()).is_some(),
        }
    }

    fn is_at(&self, other: &Self) -> bool {
        (self.container, self.path) == (other.container, other.path)
    }

    /// Whether what it shows is still seen through other mounts of the same claim.
    fn is_kept_by(&self, after: &[&Self]) -> bool {
        let mut lasting = after.iter().filter(|mount| mount.stays || !self.stays);
        // A wider view elsewhere does not help a program that finds other files where it looks.
        let is_displaced = after.iter().any(|mount| mount.is_at(self));
        lasting.any(|mount| {
            mount.sub_path == self.sub_path
                || (self.sub_path.starts_with(&mount.sub_path) && !is_displaced)
        })
    }
}

fn mounts(workload: &Object) -> Vec<Mount<'_>> {
    let pod = &template(workload)["spec"];
    let source = |volume: &str| {
        let mut templates = claim_templates(workload).iter();
        // A claim template takes the place of a volume of its name.
        if let Some(found) = templates.find(|claim| claim["metadata"]["name"] == volume) {
            return Some(Source::Template(workload::claim_stem(workload, found)));
        }
        let named = pod["volumes"]
            .items()
            .iter()
            .find(|it| it["name"] == volume)?;
        Some(Source::Claim(
            named["persistentVolumeClaim"]["claimName"].as_str()?,
        ))
    };
    let mut mounts = Vec::new();
    for container in workload::containers(template(workload)) {
        let is_init = pod["initContainers"].items().contains(container);
        let uses = ["volumeMounts", "volumeDevices"].map(|key| container[key].items());
        for usage in uses.into_iter().flatten() {
            let Some(source) = source(usage["name"].text()) else {
                continue;
            };
            let part = either(usage, ["subPath", "subPathExpr"]).split('/');
            mounts.push(Mount {
                container: container["name"].text(),
                stays: !is_init || container["restartPolicy"] == "Always",
                path: either(usage, ["mountPath", "devicePath"]).trim_end_matches('/'),
                volume: usage["name"].text(),
                source,
                sub_path: part.filter(|name| !["", "."].contains(name)).collect(),
            });
        }
    }
    mounts
}

fn either<'a>(map: &'a Value, keys: [&str; 2]) -> &'a str {
    let mut texts = keys.into_iter().map(|key| map[key].text());
    texts.find(|text| !text.is_empty()).unwrap_or_default()
}

/// The names of the volumes in which a workload keeps data.
pub fn volumes(workload: &Object) -> Vec<&str> {
    let mut names: Vec<_> = mounts(workload).iter().map(|mount| mount.volume).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The claims that can hold data: they have had a volume, and nobody has deleted them.
pub fn stored<'a>(seen: &'a Observed, namespace: &str) -> Reading<Vec<&'a Object>> {
    let has_volume = |claim: &&Object| !claim["spec"]["volumeName"].text().is_empty();
    let claims = seen.list(&Kind::CLAIM, namespace)?.iter();
    Ok(claims
        .filter(|claim| !claim.is_terminating())
        .filter(has_volume)
        .collect())
}

pub fn is_mounted_by(claim: &Object, workload: &Object) -> bool {
    mounts(workload).iter().any(|mount| mount.shows(claim))
}

/// The claims of which `old` sees something that none of `successors` does.
pub fn unseen<'a>(claims: &[&'a Object], old: &Object, successors: &[&Object]) -> Vec<&'a Object> {
    let before = mounts(old);
    let after: Vec<_> = successors.iter().flat_map(|new| mounts(new)).collect();
    let is_lost = |claim: &&Object| lost_mount(claim, &before, &after).is_some();
    claims.iter().copied().filter(is_lost).collect()
}

fn lost_mount<'m>(claim: &Object, before: &'m [Mount], after: &[Mount]) -> Option<&'m Mount<'m>> {
    let after: Vec<_> = after.iter().filter(|mount| mount.shows(claim)).collect();
    before
        .iter()
        .find(|mount| mount.shows(claim) && !mount.is_kept_by(&after))
}

/// Refuses a change that leaves storage behind without consent. With consent, it gives the note.
pub fn check(
    seen: &Observed,
    old: &Object,
    new: &Object,
    consent: Consent,
) -> Reading<Option<Finding>> {
    let (before, after) = (mounts(old), mounts(new));
    let (from, to) = (ordinals(old), ordinals(new));
    let keeps_replicas = from.start == to.start && (from.end <= to.end || consent.writes_replicas);
    let is_plain = keeps_replicas && before.iter().all(|mount| after.contains(mount));
    if before.is_empty() || is_plain {
        return Ok(None);
    }
    let claims = stored(seen, old.namespace())?;
    let stranded = stranded(&claims, old, new, consent);
    let mut lost = unseen(&claims, old, &[new]);
    let deletes = !stranded.is_empty() && new["spec"][RETENTION]["whenScaled"] == "Delete";
    if !stranded.is_empty() && (deletes || consent.volumes != Volumes::Detach) {
        return Err(refuse_stranding(&stranded, old, new, deletes).into());
    }
    if consent.volumes == Volumes::Detach {
        lost.extend(stranded);
        return Ok((!lost.is_empty()).then(|| detached(&lost)));
    }
    let first = lost
        .first()
        .and_then(|claim| lost_mount(claim, &before, &after));
    first.map_or(Ok(None), |mount| Err(refuse(mount, &after, &lost).into()))
}

fn detached(claims: &[&Object]) -> Finding {
    Finding::new(format!(
        "claims stay, and no pod mounts them: {}",
        names(claims)
    ))
}

/// The claims of the replicas that go, unless that is a scale-down which Git writes out.
fn stranded<'a>(
    claims: &[&'a Object],
    old: &Object,
    new: &Object,
    consent: Consent,
) -> Vec<&'a Object> {
    let (from, to) = (ordinals(old), ordinals(new));
    let stems: Vec<_> = claim_templates(old)
        .iter()
        .map(|claim| workload::claim_stem(old, claim))
        .collect();
    let ordinal = |claim: &Object| {
        stems
            .iter()
            .find_map(|stem| workload::ordinal(stem, claim.name()))
    };
    let has_data = |replica: i64| claims.iter().any(|claim| ordinal(claim) == Some(replica));
    let is_scale_down = consent.writes_replicas
        && to.end - to.start < from.end - from.start
        && to
            .clone()
            .all(|replica| from.contains(&replica) || has_data(replica));
    // A set that is scaled to zero still has its data, from its first ordinal on.
    let had = |replica: i64| {
        from.contains(&replica)
            || (from.is_empty() && from.start != to.start && replica == from.start)
    };
    let goes = |claim: &&Object| ordinal(claim).is_some_and(|n| had(n) && !to.contains(&n));
    let going = claims.iter().copied().filter(goes);
    going.filter(|_| !is_scale_down).collect()
}

fn refuse_stranding(claims: &[&Object], old: &Object, new: &Object, deletes: bool) -> Finding {
    let (from, to) = (ordinals(old), ordinals(new));
    let (change, keep) = if from.start == to.start {
        let count = from.end - from.start;
        (
            format!(
                "its replicas would fall from {count} to {}, which is not written out",
                to.end - to.start
            ),
            format!("write spec.replicas: {count}, or the lower count that you mean"),
        )
    } else {
        (
            format!(
                "its ordinals would start at {} in place of {}",
                to.start, from.start
            ),
            format!("keep spec.ordinals.start: {}", from.start),
        )
    };
    let (fate, first) = if deletes {
        (
            ", and whenScaled: Delete would delete them",
            ", together with whenScaled: Retain",
        )
    } else {
        ("", "")
    };
    Finding::new(format!(
        "{change}, so its pods would lose the volumes {}{fate}",
        names(claims)
    ))
    .remedy(format!("{keep}, {DETACH}{first}"))
}

fn refuse(mount: &Mount, after: &[Mount], claims: &[&Object]) -> Finding {
    let Mount {
        volume,
        path,
        container,
        ..
    } = mount;
    let successor = after.iter().find(|other| other.is_at(mount));
    let (change, keep) = match (&mount.source, successor) {
        (source, Some(other)) if other.source == *source => (
            format!("with another subPath at {path}"),
            match mount.sub_path.join("/") {
                whole if whole.is_empty() => "keep the mount without a subPath".to_owned(),
                part => format!("keep the subPath {part}"),
            },
        ),
        (Source::Template(_), _) => (
            format!("without the claim template {volume} and its mount at {path} in {container}"),
            format!("keep the name {volume}"),
        ),
        (Source::Claim(claim), Some(_)) => (
            format!("another claim would take the place of {claim} at {path}, and so"),
            format!("keep the claim {claim} there"),
        ),
        (Source::Claim(claim), None) => (
            format!("without the mount of {claim} at {path} in {container}"),
            "keep that mount".to_owned(),
        ),
    };
    Finding::new(format!(
        "{change}, its pods would lose the volumes {}",
        names(claims)
    ))
    .remedy(format!("{keep}, {DETACH}"))
}

/// Refuses a workload that takes the place of `old`, whose `claims` it does not see.
pub fn refuse_successor(old: &Object, new: &Object, claims: &[&Object]) -> Finding {
    let kind = old.kind().name;
    let keep = if old.name() == new.name() {
        format!("keep it a {kind}, or mount those claims")
    } else {
        format!("keep the name {}", old.name())
    };
    Finding::new(format!(
        "it would serve volumes of its own, while the data stays with the {kind} {} in {}",
        old.name(),
        names(claims)
    ))
    .remedy(format!("{keep}, {DETACH}"))
}

fn names(claims: &[&Object]) -> String {
    list(claims.iter().map(|claim| claim.name()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each mount is `CONTAINER PATH SUBPATH`, of the claim `files`.
    fn deployment(mounts: &[&str]) -> Object {
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "files"}}]);
        let (mut init, mut containers) = (Vec::new(), Vec::new());
        for words in mounts
            .iter()
            .map(|mount| mount.split(' ').collect::<Vec<_>>())
        {
            let mount = json!({"name": "data", "mountPath": words[1], "subPath": words.get(2)});
            let list = if words[0] == "init" {
                &mut init
            } else {
                &mut containers
            };
            list.push(json!({"name": words[0], "volumeMounts": [mount]}));
        }
        let pod = json!({"volumes": volumes, "initContainers": init, "containers": containers});
        Object::new(json!({"spec": {"template": {"spec": pod}}}))
    }

    #[test]
    fn storage_is_left_behind_when_no_lasting_mount_shows_it_where_it_is_looked_for() {
        let claim = Object::new(json!({"metadata": {"name": "files"}}));
        let cases: [(&[&str], &[&str], bool); 11] = [
            (&["db /data"], &["db /var/lib/db"], false),
            (&["db /data a"], &["renamed /data ./a/"], false),
            (&["db /data/a a"], &["db /data"], false),
            (&["db /data", "backup /in"], &["db /data"], false),
            (&["db /data", "db /etc/db conf"], &["db /data"], false),
            (&["db /data"], &[], true),
            (&["db /data"], &["db /data a"], true),
            (&["db /data a"], &["db /data"], true),
            (&["db /data a"], &["db /data b"], true),
            (
                &["db /data a", "backup /in"],
                &["db /data b", "backup /in"],
                true,
            ),
            (&["db /data", "init /data"], &["init /data"], true),
        ];
        for (old, new, is_lost) in cases {
            let lost = unseen(&[&claim], &deployment(old), &[&deployment(new)]);
            assert_eq!(!lost.is_empty(), is_lost, "{old:?} to {new:?}");
        }
    }
}
