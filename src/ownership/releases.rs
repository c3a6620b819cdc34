//! Ends the Helm releases of adopted objects. Helm deletes what its release lists, so that is copied and removed.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::{adopt::flux_owners, managers};
use crate::model::{
    Finding, Json, Kind, Object, ObjectId, Observed, Reading, Scope, Settings, Target, Task, Write,
    all,
    helm_records::{self, RELEASE},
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
        .filter_map(|it| {
            Some((
                it,
                it.annotation(RELEASE)?,
                it.annotation("meta.helm.sh/release-namespace")?,
            ))
        })
        // Flux stores a release beside its HelmRelease.
        .flat_map(|(it, name, namespace)| {
            flux_owners(it)
                .map(|owner| owner.namespace)
                .chain([namespace.to_owned()])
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
    let fault = |cause: &str, remedy: &str| Finding::new(cause).on(newest.id()).remedy(remedy);
    if newest["metadata"]["labels"]["status"]
        .text()
        .starts_with("pending")
    {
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
        .filter(|it| !present.contains(&it.id()))
        .map(|it| seen.metadata(it)))?;
    let strays: Vec<_> = strays
        .into_iter()
        .flatten()
        .filter(|it| it.annotation(RELEASE) == newest["metadata"]["labels"]["name"].as_str())
        .collect();
    let manager = &settings.manager();
    let mut tasks: Vec<_> = strays
        .iter()
        .filter_map(|stray| Some(managers::groundwork(stray, stray, manager)?.task(stray)))
        .collect();
    for record in records {
        let id = &settings.id;
        let place = Kind::SECRET.at(
            &id.namespace,
            &format!(
                "{}.{}.{}",
                id.record_name(),
                record.namespace(),
                record.name()
            ),
        );
        let mut copy = json!({"type": "repot.dev/helm-release", "data": record["data"], "metadata": {"labels": record.labels()}});
        copy["metadata"]["labels"]["owner"] = helm_records::COPY.into();
        let stored = seen.get(&place)?;
        if stored.is_none_or(|it| it["data"] != record["data"]) {
            tasks.push(Task::groundwork(
                Write::put(&place, stored, "repot/state", copy),
                "keep a copy of a Helm release",
            ));
        }
        seen.dry_run(Write::delete(record))?
            .map_err(|it| it.finding().on(record.id()))?;
    }
    if tasks.is_empty() {
        tasks.extend(records.iter().map(|it| {
            Task::groundwork(
                Write::delete_unchanged(it, "Background"),
                "remove the Helm release, which keeps its objects",
            )
        }));
    }
    Ok((tasks, strays.iter().map(|it| it.target()).collect()))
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
    let objects = heads
        .iter()
        .map(|it| Object::new(json!(it)))
        .filter(|it| !it.name().is_empty());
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
