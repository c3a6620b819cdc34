//! Notices a chart that is about to be installed beside a release of itself under another name.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::{
    model::{
        fields,
        helm_records::{self, RELEASE},
        prelude::*,
    },
    plan,
};

/// A release that the sync does not have yet.
pub struct Install<'a> {
    pub name: &'a str,
    pub origin: &'a Origin,
    pub namespace: &'a str,
    pub manager: String,
    pub manifests: &'a [Manifest],
    /// The releases that the sync has, by their names.
    pub own: BTreeMap<&'a str, Vec<Manifest>>,
}

/// The other releases of the same chart, each with the refusal that names it. Those of other syncs are meant.
pub fn others(seen: &Observed, install: &Install) -> Reading<Vec<(String, Finding)>> {
    let wanted = placed(seen, install.manifests, install.namespace)?;
    let wanted_ids: BTreeSet<_> = wanted.iter().map(Object::id).collect();
    let (present, mut neighbours): (Vec<_>, Vec<_>) = alike(seen, &wanted, &install.manager)?
        .into_iter()
        .partition(|live| wanted_ids.contains(&live.id()));
    let is_adopted = |live: &&Object| live.annotation(RELEASE) == Some(install.name);
    if present.iter().any(is_adopted) {
        return Ok(Vec::new());
    }
    let present: BTreeSet<_> = present.into_iter().map(Object::id).collect();
    let created: Vec<_> = wanted
        .iter()
        .filter(|object| !present.contains(&object.id()))
        .collect();
    // Where nothing lasts, the sync may give a release of its own a new name.
    neighbours.retain(|live| {
        created.iter().any(|object| object.is(&live.kind()))
            && (lasts(live) || !fields::has_manager(live, &install.manager))
    });

    let mut members = BTreeMap::new();
    for (name, manifests) in &install.own {
        let objects = placed(seen, manifests, install.namespace)?;
        members.extend(objects.iter().map(|object| (object.id(), *name)));
    }
    let mut releases = BTreeMap::<_, Vec<_>>::new();
    for live in neighbours {
        if let Some(name) = release_of(live, &members).filter(|name| *name != install.name) {
            releases.entry(name).or_default().push(live);
        }
    }
    let others = all(releases.iter().map(|(name, objects)| {
        let is_copy = is_same_chart(seen, install, name, objects, &created)?;
        Ok(is_copy.then(|| ((*name).to_owned(), refusal(install, name, objects))))
    }))?;
    Ok(others.into_iter().flatten().collect())
}

fn placed(seen: &Observed, manifests: &[Manifest], namespace: &str) -> Reading<Vec<Object>> {
    all(manifests
        .iter()
        .map(|manifest| plan::placed(seen, &manifest.object, namespace)))
}

/// The metadata of the live objects of the same kinds in the same namespaces, as far as they may be listed.
fn alike<'a>(seen: &'a Observed, wanted: &[Object], manager: &str) -> Reading<Vec<&'a Object>> {
    let collections: HashSet<_> = wanted
        .iter()
        .filter(|object| !object.namespace().is_empty())
        .map(|object| (object.kind(), object.namespace()))
        .collect();
    let lists = all(collections
        .iter()
        .map(|(kind, namespace)| Halt::catch(seen.strays(kind, namespace, manager))))?;
    let objects = lists.into_iter().flatten().flatten();
    Ok(objects.filter(|live| !live.is_terminating()).collect())
}

/// Whether it may stand for a password or for data.
fn lasts(object: &Object) -> bool {
    let kinds = [Kind::SECRET, Kind::CLAIM, Kind::STATEFUL_SET];
    object.kind().is_custom() || kinds.iter().any(|kind| object.is(kind))
}

/// `helm template`, and so Argo CD, leaves no mark but the chart's own labels.
fn release_of<'a>(live: &'a Object, members: &BTreeMap<ObjectId, &'a str>) -> Option<&'a str> {
    let labels = &live["metadata"]["labels"];
    let labelled = || {
        labelled_chart(live)?;
        (labels["app.kubernetes.io/instance"].as_str()).or(labels["release"].as_str())
    };
    let stored = members.get(&live.id()).copied();
    stored.or(live.annotation(RELEASE)).or_else(labelled)
}

/// Where either side does not tell its chart, the objects' names do.
fn is_same_chart(
    seen: &Observed,
    install: &Install,
    name: &str,
    objects: &[&Object],
    created: &[&Object],
) -> Reading<bool> {
    let rendered = install.manifests.iter().flat_map(|manifest| {
        charts_in(&manifest.origin.file).chain(labelled_chart(&manifest.object))
    });
    let ours: BTreeSet<_> = rendered.collect();
    let stored = install.own.get(name).into_iter().flatten();
    let stored = stored.filter_map(|manifest| charts_in(&manifest.origin.file).next());
    let theirs: Vec<String> = match stored.map(str::to_owned).next() {
        Some(chart) => vec![chart],
        None => recorded_chart(seen, name, objects[0])?.map_or_else(
            || {
                let labelled = objects.iter().filter_map(|live| labelled_chart(live));
                labelled.map(str::to_owned).collect()
            },
            |chart| vec![chart],
        ),
    };
    if !ours.is_empty() && !theirs.is_empty() {
        return Ok(theirs.iter().all(|chart| ours.contains(chart.as_str())));
    }
    let is_namesake = |live: &Object, new: &Object| {
        new.is(&live.kind()) && new.name().replacen(install.name, name, 1) == live.name()
    };
    Ok(objects
        .iter()
        .any(|live| created.iter().any(|new| is_namesake(live, new))))
}

/// Flux stores a release beside its HelmRelease.
fn recorded_chart(seen: &Observed, name: &str, live: &Object) -> Reading<Option<String>> {
    let places = [
        live.annotation("meta.helm.sh/release-namespace"),
        live["metadata"]["labels"]["helm.toolkit.fluxcd.io/namespace"].as_str(),
    ];
    let lists = all((places.into_iter().flatten())
        .map(|namespace| Halt::catch(helm_records::records(seen, namespace, "helm", name))))?;
    let mut records = lists.iter().flatten().filter_map(|records| records.last());
    let release = records.find_map(|record| helm_records::decode(record));
    Ok(release.map(|release| release["chart"]["metadata"]["name"].text().to_owned()))
}

/// The chart and the subcharts in a template's path, such as `shop/charts/db/templates/set.yaml`.
fn charts_in(template: &str) -> impl Iterator<Item = &str> {
    let folder = template.split_once("/templates/").map(|(folder, _)| folder);
    folder.into_iter().flat_map(|path| path.split("/charts/"))
}

/// The label has the chart's name and its version.
fn labelled_chart(object: &Object) -> Option<&str> {
    let labels = &object["metadata"]["labels"];
    let label = (labels["helm.sh/chart"].as_str()).or(labels["chart"].as_str())?;
    let (start, _) = label.split_once('.').unwrap_or((label, ""));
    Some(start.rsplit_once('-').map_or(start, |(name, _)| name))
}

fn refusal(install: &Install, other: &str, objects: &[&Object]) -> Finding {
    let names: BTreeSet<_> = objects.iter().map(|live| live.id()).collect();
    let cause = format!(
        "the release {other} of this chart exists, and {} would be a second copy, with new passwords and empty volumes",
        install.name
    );
    let adoption = if install.own.contains_key(other) {
        ""
    } else {
        " and adopt it"
    };
    Reason::OwnedByTool.finding(cause)
        .at(install.origin.clone())
        .details([format!("{other} has {}", list(names))])
        .remedy(format!(
            "use the release name {other}{adoption}; or, if you want both, list {other} in helm.beside or --helm-beside"
        ))
}
