//! `repot render` and `repot manifests`

use anyhow::Result;
use serde_json::json;

use super::{
    args::{self, Format},
    output::{Output, print},
    process::Exit,
    spec,
};
use crate::{
    controller::{
        gitsync::{self, Spec},
        install::Installation,
    },
    model::{Packed, prelude::*},
    source::off_the_runtime,
};

pub async fn run(
    arguments: &args::RenderArgs,
    namespace: Option<&str>,
    output: &Output,
) -> Result<Exit> {
    let rendered = async {
        let sync = arguments
            .spec
            .as_deref()
            .map(|file| spec::find(file, arguments.name.as_deref()))
            .transpose()?
            .map(|manifest| manifest.object);
        let spec = sync.as_ref().map_or(Ok(Spec::default()), Spec::of);
        let spec = spec.map_err(|invalid| vec![invalid.finding])?;
        let id = sync
            .as_ref()
            .map_or_else(|| SyncId::new("", "release-name"), gitsync::id);
        let named = spec.target_namespace.as_deref().or(namespace);
        let namespace = named
            .or(Some(&*id.namespace).filter(|name| !name.is_empty()))
            .unwrap_or("default");
        let made = arguments.rendering.renderer(&spec, id.clone(), namespace);
        let renderer = made.map_err(|finding| vec![finding])?;
        let input = arguments.files.input();
        off_the_runtime(move || renderer.render(&input, None))
            .await
            .map_err(|finding| vec![finding])?
    };
    let (render, notices) = match rendered.await {
        Ok(rendered) => rendered,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    let mut manifests: Vec<_> = render.all().map(Packed::unpack).collect();
    manifests.retain(|manifest| manifest.omission().map(|note| output.warn(note)).is_none());
    let notes = manifests.iter().flat_map(|manifest| {
        let written = manifest.notes.iter();
        written.map(|note| manifest.blame(Reason::Advice.finding(note)))
    });
    let warnings = notices.into_iter().chain(notes);
    warnings.for_each(|finding| output.warn(finding));
    let objects: Vec<_> = manifests.iter().map(|manifest| &manifest.object).collect();
    print(&match arguments.output {
        Format::Json => format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        ),
        Format::Yaml => serde_saphyr::to_string_multiple(&objects)?,
    })
}

pub fn manifests(
    arguments: args::ManifestsArgs,
    namespace: Option<String>,
    output: &Output,
) -> Result<Exit> {
    let objects = if arguments.crds {
        vec![gitsync::crd()]
    } else {
        if arguments.image.is_none() {
            let cause = "the image is a placeholder, since none is published";
            let remedy = "build and push one, and name it with --image";
            output.warn(Reason::Advice.finding(cause).remedy(remedy));
        }
        Installation {
            namespace,
            image: arguments.image,
            is_namespace_only: arguments.namespace_only,
            has_guard: arguments.guard,
        }
        .objects()
    };
    print(&serde_saphyr::to_string_multiple(&objects)?)
}
