//! Gives each manifest the identity that it has in this cluster.

mod meaning;
pub mod refusal;
pub mod schema;

use std::collections::HashMap;

use serde_json::Value;

use self::schema::Schema;
use super::input::Input;
use crate::{
    model::{
        Availability, Digest, Resolved, Scope, finding::nearest, object::SERVER_SET, prelude::*,
        rules::with_origin,
    },
    ownership::managers::TOEHOLD,
};

pub fn resolve(
    seen: &Observed,
    render: &Render,
    enforced: Option<&Render>,
    input: Input,
) -> Reading<Vec<Resolved>> {
    let kinds: Vec<_> = render
        .objects()
        .filter_map(|packed| Some((packed.kind()?, packed)))
        .collect();
    // Asked first, so that the manifests are unpacked only once.
    all(kinds.iter().map(|(kind, _)| Halt::catch(seen.scope(kind))))?;
    let crds: Vec<_> = kinds
        .into_iter()
        .filter(|(kind, _)| kind.name == Kind::CRD.name)
        .map(|(_, packed)| packed.unpack().object)
        .collect();
    let secrets = enforced.map(Render::secrets).unwrap_or_default();
    let resolved = all(render.objects().map(|packed| {
        let mut manifest = packed.unpack();
        let ObjectId { kind, name, .. } = manifest.object.id();
        let earlier = secrets.get(&(kind, name)).into_iter().flatten();
        manifest.secrets.extend(earlier.cloned());
        let kind = manifest.object.kind();
        let scope = manifest.blaming(seen.scope(&kind))?;
        let (is_namespaced, kind) = match (scope, crds.iter().find(|crd| serves(crd, &kind))) {
            (Scope::Unknown(_), Some(crd)) => (
                crd["spec"]["scope"] != "Cluster",
                Availability::Awaited(Kind::CRD.at("", crd.name()).id().into()),
            ),
            (Scope::Unknown(known), None) => (
                true,
                Availability::Unknown(unknown(seen, &manifest, known)?.into()),
            ),
            (scope, _) => (*scope == Scope::Namespaced, Availability::Served),
        };
        let schema = schema_for_blanks(seen, &manifest.object, &crds)?;
        let namespace = is_namespaced.then_some(&*render.namespace);
        let is_export = meaning::is_export(&manifest.object);
        let written = with_origin(
            &input.settings.rules,
            canonical(manifest.object.clone(), namespace),
        )
        .map_err(|fault| manifest.blame(fault))?;
        // The digest is stored, and tells whether a Job has run. So it does not depend on how the manifest is read.
        let digest = Digest::of_json(&written.json());
        let meant = with_toehold(meaning::of(written, is_export, schema));
        manifest.object = meant.shelved(manifest.model());
        Ok(Resolved {
            id: input.inventory.share(manifest.object.id()),
            digest,
            manifest: manifest.into(),
            kind,
        })
    }))?;

    let mut first = HashMap::new();
    all(resolved.iter().map(|object| {
        let other = first.insert(&object.id, &object.manifest);
        other.map_or(Ok(()), |other| {
            Err(object.manifest.duplicate_of(other).into())
        })
    }))?;
    Ok(resolved)
}

/// The schema of a custom resource that has a key without a value.
fn schema_for_blanks<'a>(
    seen: &'a Observed,
    object: &Object,
    crds: &'a [Object],
) -> Reading<Option<Schema<'a>>> {
    let kind = object.kind();
    if !kind.is_custom() || !meaning::has_blanks(object) {
        return Ok(None);
    }
    if let Some(crd) = crds.iter().find(|crd| serves(crd, &kind)) {
        return Ok(Schema::defined(crd, &kind));
    }
    let document = seen.schemas(&kind)?;
    Ok(document.and_then(|document| Schema::published(document, &kind)))
}

pub fn defines(crd: &Object, kind: &Kind) -> bool {
    crd.is(&Kind::CRD)
        && crd["spec"]["group"] == kind.group()
        && crd["spec"]["names"]["kind"] == *kind.name
}

fn serves(crd: &Object, kind: &Kind) -> bool {
    let versions = crd["spec"]["versions"].items();
    let mut served = versions.iter().filter(|version| version["served"] == true);
    defines(crd, kind)
        && served.any(|version| {
            kind.api_version == format!("{}/{}", kind.group(), version["name"].text())
        })
}

fn unknown(seen: &Observed, manifest: &Manifest, known: &[String]) -> Reading<Finding> {
    let kind = manifest.object.kind();
    let nearest = nearest(&kind.name, known.iter().map(String::as_str));
    let remedy = match (served_version(seen, &kind)?, nearest) {
        (Some(version), _) => format!("move the manifest to the apiVersion {version}"),
        (None, Some(nearest)) => format!("did you mean {nearest}?"),
        _ if kind.is_custom() => {
            "correct its apiVersion and kind, or add the CustomResourceDefinition".to_owned()
        }
        _ => "correct its apiVersion and kind, or remove it".to_owned(),
    };
    let Kind { api_version, name } = kind;
    let cause = format!("unknown kind: the cluster has no {name} in {api_version}");
    Ok(manifest.blame_field("kind", Reason::UnknownKind.finding(cause).remedy(remedy)))
}

/// Where the cluster has a kind whose beta version it has dropped.
fn served_version(seen: &Observed, kind: &Kind) -> Reading<Option<String>> {
    let versions = match kind.group() {
        "" => vec!["v1".to_owned()],
        "extensions" => vec!["apps/v1".to_owned(), "networking.k8s.io/v1".to_owned()],
        group => vec![format!("{group}/v2"), format!("{group}/v1")],
    };
    let served = all(versions.into_iter().map(|version| {
        let candidate = Kind {
            api_version: version.clone().into(),
            ..kind.clone()
        };
        let scope = Halt::catch(seen.scope(&candidate))?;
        Ok(matches!(scope, Ok(Scope::Namespaced | Scope::Cluster)).then_some(version))
    }))?;
    Ok(served.into_iter().flatten().next())
}

/// An object as it would be sent.
pub fn placed(seen: &Observed, object: &Object, namespace: &str) -> Reading<Object> {
    let namespace = (*seen.scope(&object.kind())? != Scope::Cluster).then_some(namespace);
    let written = canonical(object.clone(), namespace);
    let schema = schema_for_blanks(seen, object, &[])?;
    Ok(with_toehold(meaning::of(
        written,
        meaning::is_export(object),
        schema,
    )))
}

/// The manifest in its namespace, and without the metadata that only the server sets.
fn canonical(object: Object, default_namespace: Option<&str>) -> Object {
    // The server stores no `stringData`, so nobody's edit would take such a key from its owner.
    let mut object = object.folded();
    let body = object.body_mut();
    for key in SERVER_SET {
        body["metadata"].forget(key);
    }
    match default_namespace {
        Some(namespace) if body["metadata"]["namespace"].text().is_empty() => {
            body["metadata"]["namespace"] = namespace.into();
        }
        Some(_) => {}
        None => body["metadata"].forget("namespace"),
    }
    with_toehold(object)
}

fn with_toehold(mut object: Object) -> Object {
    if is_bare(&object) {
        object.body_mut()["metadata"][TOEHOLD] = "".into();
    }
    object
}

fn is_bare(body: &Value) -> bool {
    let has_only = |map: &Value, keys: &[&str]| {
        map.as_object()
            .is_some_and(|map| map.keys().all(|key| keys.contains(&key.as_str())))
    };
    has_only(body, &["apiVersion", "kind", "metadata"])
        && has_only(&body["metadata"], &["name", "namespace"])
}

/// An object's manifest in the revision before this one.
pub fn last_manifest(seen: &Observed, input: Input, id: &ObjectId) -> Reading<Option<Object>> {
    let Some(enforced) = input.enforced else {
        return Ok(None);
    };
    let of_kind = enforced
        .manifests
        .iter()
        .filter(|packed| packed.json().contains(id.name.as_str()))
        .filter(|packed| packed.kind().is_some_and(|kind| kind.name == id.kind));
    let objects =
        all(of_kind.map(|packed| placed(seen, &packed.unpack().object, &enforced.namespace)))?;
    Ok(objects.into_iter().find(|object| object.id() == *id))
}
