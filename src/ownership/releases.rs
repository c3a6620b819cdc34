//! Ends the Helm releases of adopted objects. Helm deletes what its release lists, so that is copied and removed.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::{adopt::flux_owners, managers};
use crate::model::{
    Scope,
    helm_records::{self, RELEASE},
    prelude::*,
};

/// The next writes that end the releases of the `live` objects, and the objects that only those
/// releases have. `present` are all the objects of the revision.
pub fn end<'a>(
    seen: &Observed,
    settings: &Settings,
    live: impl Iterator<Item = &'a Object>,
    present: &BTreeSet<&ObjectId>,
) -> Reading<(Vec<Task>, Vec<Target>)> {
    let places: BTreeSet<_> = live
        .filter_map(|object| {
            Some((
                object,
                object.annotation(RELEASE)?,
                object.annotation("meta.helm.sh/release-namespace")?,
            ))
        })
        // Flux stores a release beside its HelmRelease.
        .flat_map(|(object, name, namespace)| {
            flux_owners(object)
                .map(|owner| owner.namespace)
                .chain([namespace.into()])
                .map(move |storage| (storage, name))
        })
        .collect();
    let (mut tasks, mut strays) = (Vec::new(), Vec::new());
    for (more, left) in all(places.iter().map(|(storage, name)| {
        release(
            seen,
            settings,
            present,
            &helm_records::records(seen, storage, "helm", name)?,
        )
    }))? {
        tasks.extend(more);
        strays.extend(left);
    }
    Ok((tasks, strays))
}

fn release(
    seen: &Observed,
    settings: &Settings,
    present: &BTreeSet<&ObjectId>,
    records: &[&Object],
) -> Reading<(Vec<Task>, Vec<Target>)> {
    let Some(newest) = records.last() else {
        return Ok(Default::default());
    };
    let fault = |cause: &str, remedy: &str| {
        Reason::OwnedByTool
            .finding(cause)
            .on(newest.id())
            .remedy(remedy)
    };
    if newest.label("status").starts_with("pending") {
        return Err(fault(
            "Helm is at work on this release",
            "let it finish, or roll it back",
        )
        .into());
    }
    let deployed = helm_records::deployed(records).unwrap_or(newest);
    let listed = listed(seen, deployed)?.ok_or_else(|| {
        fault(
            "the release cannot be read",
            "copy and delete its Secrets by hand",
        )
    })?;

    let strays = all(listed
        .iter()
        .filter(|target| !present.contains(&target.id()))
        .map(|target| seen.metadata(target)))?;
    let strays: Vec<_> = strays
        .into_iter()
        .flatten()
        .filter(|stray| stray.annotation(RELEASE) == newest["metadata"]["labels"]["name"].as_str())
        .collect();
    let manager = &settings.manager();
    let mut tasks: Vec<_> = strays
        .iter()
        .filter_map(|stray| Some(managers::groundwork(stray, stray, manager)?.task(stray)))
        .collect();
    for record in records {
        tasks.extend(keep_copy(seen, &settings.id, record)?);
        let deletion = seen.dry_run(Write::delete(record))?;
        deletion.map_err(|refusal| refusal.finding().on(record.id()))?;
    }
    if tasks.is_empty() {
        tasks.extend(records.iter().map(|record| {
            let words = "remove the Helm release, which keeps its objects";
            Task::groundwork(Write::delete_unchanged(record, "Background"), words)
        }));
    }
    Ok((tasks, strays.iter().map(|stray| stray.target()).collect()))
}

fn keep_copy(seen: &Observed, id: &SyncId, record: &Object) -> Reading<Option<Task>> {
    let name = [&id.record_name(), record.namespace(), record.name()].join(".");
    let place = Kind::SECRET.at(&id.namespace, &name);
    let mut copy = json!({"type": "repot.dev/helm-release", "data": record["data"]});
    copy["metadata"]["labels"] = json!(record.labels());
    copy["metadata"]["labels"]["owner"] = helm_records::COPY.into();
    let stored = seen.get(&place)?;
    let is_due = stored.is_none_or(|stored| stored["data"] != record["data"]);
    let write = Write::put(&place, stored, "repot/state", copy);
    Ok(is_due.then(|| Task::groundwork(write, "keep a copy of a Helm release")))
}

/// The objects of a stored release.
fn listed(seen: &Observed, record: &Object) -> Reading<Option<Vec<Target>>> {
    #[derive(Deserialize, serde::Serialize)]
    struct Metadata {
        name: Option<String>,
        namespace: Option<String>,
    }
    #[derive(Deserialize, serde::Serialize)]
    struct Head {
        #[serde(rename = "apiVersion")]
        api_version: String,
        kind: String,
        metadata: Option<Metadata>,
    }
    let Some(release) = helm_records::decode(record) else {
        return Ok(None);
    };
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let Ok(heads) =
        serde_saphyr::from_multiple_with_options::<Head>(release["manifest"].text(), options)
    else {
        return Ok(None);
    };
    let parsed = heads.iter().map(|head| Object::new(json!(head)));
    let objects = parsed.filter(|object| !object.name().is_empty());
    let place = |object: Object| {
        let namespace = match object.namespace() {
            _ if *seen.scope(&object.kind())? == Scope::Cluster => "",
            "" => release["namespace"].text(),
            written => written,
        };
        Ok(object.kind().at(namespace, object.name()))
    };
    all(objects.map(place)).map(Some)
}
