//! What an imported object deploys. The old tool's own objects among that are imported too, and no longer applied.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{Context, Draft, fields::Loss};
use crate::{
    model::{Packed, PostBuild, prelude::*},
    render::{self, Input},
    source::{Credential, git::Address},
};

const PART_OF: &str = "app.kubernetes.io/part-of";

/// The checkout in which the imported files lie.
pub struct WorkingCopy {
    pub root: PathBuf,
    /// That of its repository.
    pub url: Option<String>,
    pub age_keys: Option<Credential>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Chart,
    Kustomization,
    Jsonnet,
    Manifests,
}

impl WorkingCopy {
    /// A path in it, if this is its repository.
    fn place(&self, url: &str, path: &str) -> Option<PathBuf> {
        let own = self.url.as_deref()?;
        let addresses = Address::remote(own).zip(Address::remote(url));
        let is_same = own == url || matches!(addresses, Some((Ok(a), Ok(b))) if a.is_same(&b));
        let place = self.root.join(path.trim_start_matches('/'));
        (is_same && place.exists()).then_some(place)
    }

    pub(super) fn layout(&self, url: &str, path: &str) -> Option<Layout> {
        let folder = self.place(url, path)?;
        let is_jsonnet = |path: &Path| path.extension().is_some_and(|ending| ending == "jsonnet");
        let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        Some(match () {
            () if folder.join("Chart.yaml").is_file() => Layout::Chart,
            () if render::kustomization(&folder).is_some() => Layout::Kustomization,
            () if entries.any(|entry| is_jsonnet(&entry.path())) => Layout::Jsonnet,
            () => Layout::Manifests,
        })
    }

    /// Its variables stay as they are written: their values may be secret, or lie in the cluster.
    fn render(&self, draft: &Draft) -> Option<Result<Vec<Object>, Finding>> {
        let spec = draft.check().ok()?;
        let path = draft.spec["path"].text();
        self.place(&spec.repo, path)
            .filter(|_| !spec.has_remote_charts())?;
        let namespace = spec
            .target_namespace
            .as_deref()
            .unwrap_or(&draft.id.namespace);
        let mut renderer = spec.renderer(draft.id.clone(), namespace);
        renderer.shaping.post_build = PostBuild::default();
        renderer.shaping.creates_namespace = false;
        renderer.age_keys.clone_from(&self.age_keys);
        let input = Input::Checkout {
            root: self.root.clone(),
            path: Path::new(".").join(path),
        };
        let placed = |packed: &Packed| {
            let object = packed.unpack().object;
            if is_tools(&object) && object.namespace().is_empty() {
                return object.edit(|body| body["metadata"]["namespace"] = namespace.into());
            }
            object
        };
        Some(match renderer.render(&input, None) {
            Ok((render, _)) => Ok(render.manifests.iter().map(placed).collect()),
            Err(problems) if problems[0].reason == Reason::NoManifests => Ok(Vec::new()),
            Err(mut problems) => Err(problems.swap_remove(0)),
        })
    }
}

/// Whether it is one of the kinds that steer Flux or Argo CD.
pub fn is_tools(object: &Object) -> bool {
    match object.group_kind() {
        ("argoproj.io", kind) => ["Application", "ApplicationSet", "AppProject"].contains(&kind),
        (group, _) => group.ends_with(".fluxcd.io"),
    }
}

/// Whether it is a part of Flux itself.
pub fn is_of_flux(object: &Object) -> bool {
    object.label(PART_OF) == "flux"
}

/// The note on an object of the old tool that no sync stands for.
pub fn counterpart(object: &Object) -> Option<Finding> {
    let remedy = match object.group_kind() {
        ("notification.toolkit.fluxcd.io", "Receiver") => "give the sync a webhook",
        ("notification.toolkit.fluxcd.io", _) => "give the sync commitStatus or notify",
        ("image.toolkit.fluxcd.io", _) => {
            "repot does not write to Git; keep Flux's image controllers, or use a bot"
        }
        ("argoproj.io", "AppProject") => "to limit a sync, give it a serviceAccountName",
        _ => return None,
    };
    Some(
        Reason::NotImported
            .finding("not carried")
            .on(object.id())
            .remedy(remedy),
    )
}

/// What the status of a live Kustomization or Application lists, without any content.
fn recorded(object: &Object) -> Option<Vec<Object>> {
    let stub = |[namespace, name, group, kind]: [&str; 4]| {
        let version = format!("{group}/v1");
        let metadata = json!({"namespace": namespace, "name": name});
        Object::new(
            json!({"apiVersion": version.trim_start_matches('/'), "kind": kind, "metadata": metadata}),
        )
    };
    if let Some(resources) = object["status"]["resources"].as_array() {
        let parts = |entry: &Value| {
            stub(["namespace", "name", "group", "kind"].map(|key| entry[key].text()))
        };
        return Some(resources.iter().map(parts).collect());
    }
    let entries = object["status"]["inventory"]["entries"].as_array()?.iter();
    let stubs = entries.filter_map(|entry| {
        let (namespace, rest) = entry["id"].text().split_once('_')?;
        let mut parts = rest.rsplitn(3, '_');
        let [kind, group, name] = [parts.next()?, parts.next()?, parts.next()?];
        Some(stub([namespace, name, group, kind]))
    });
    let mut stubs: Vec<_> = stubs.collect();
    // The list has no labels, so Flux's own parts are told by their names.
    let has_flux = stubs
        .iter()
        .any(|one| one.name().ends_with(".toolkit.fluxcd.io"));
    for one in stubs.iter_mut().filter(|_| has_flux) {
        let is_data = one.is(&Kind::SECRET) || one.is(&Kind::CONFIG_MAP);
        if !is_data
            && (one.namespace() == object.namespace()
                || (one.namespace().is_empty() && one.name().contains("flux")))
        {
            one.body_mut()["metadata"]["labels"] = json!({PART_OF: "flux"});
        }
    }
    Some(stubs)
}

/// Finds the draft's members, adds the old tool's to the context, and keeps those out of the sync.
pub fn follow(context: &mut Context, object: &Object, draft: &mut Draft) {
    if draft.origin.kind == "HelmRelease" {
        return;
    }
    draft.members = match context.copy.and_then(|copy| copy.render(draft)) {
        Some(Ok(members)) => {
            for member in members.iter().filter(|member| is_tools(member)) {
                if context
                    .objects
                    .iter()
                    .all(|known| known.id() != member.id())
                {
                    context.objects.push(member.clone());
                }
            }
            Some(members)
        }
        Some(Err(problem)) => {
            let cause = format!(
                "what it deploys is not known, and so not imported: {}",
                problem.headline()
            );
            draft.warn(
                Reason::NotVerified
                    .finding(cause)
                    .remedy("mend that, or import from the cluster"),
            );
            None
        }
        None => recorded(object),
    };
    for member in draft.members.clone().into_iter().flatten() {
        match member.group_kind() {
            (group @ "argoproj.io", kind) if is_tools(&member) => {
                draft.push("exclude", json!({"group": group, "kind": kind}));
            }
            (group, _) if is_tools(&member) => draft.push("exclude", json!({"group": group})),
            _ if is_of_flux(&member) => draft.push("exclude", json!({"labels": {PART_OF: "flux"}})),
            _ => {}
        }
    }
}

/// Gives a draft the variables of the Kustomization that has deployed its origin.
pub fn inherit_variables(draft: &mut Draft, post_build: &Value) {
    let values = draft.spec.pointer_mut("/helm/values").map(Value::take);
    let has_more = fill(&mut draft.spec, &post_build["substitute"]);
    if let Some(values) = values {
        if values.to_string().contains('$') {
            draft.set("postBuild", post_build.clone());
        }
        draft.spec["helm"]["values"] = values;
    }
    if has_more {
        let (origin, hint) = (
            draft.origin.clone(),
            "write out each ${…}, or import from the cluster",
        );
        draft.lacks(
            &origin,
            "a variable whose value is in the cluster",
            Loss::Outcome,
            hint,
        );
    }
}

/// Tells whether a variable is left.
fn fill(value: &mut Value, known: &Value) -> bool {
    let inner: Vec<_> = match value {
        Value::Object(map) => map.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        Value::String(text) => {
            // A default must not stand in for a value that is only unknown here.
            let is_open = std::cell::Cell::new(false);
            let lookup = |name: &str| {
                let found = known[name].as_str().map(str::to_owned);
                is_open.set(is_open.get() || found.is_none());
                found
            };
            let filled = render::expand(text, &lookup)
                .ok()
                .filter(|_| !is_open.get());
            return filled.map(|filled| *text = filled).is_none();
        }
        _ => Vec::new(),
    };
    inner
        .into_iter()
        .fold(false, |is_left, inner| fill(inner, known) | is_left)
}
