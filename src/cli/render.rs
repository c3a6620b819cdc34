//! `repot render` and `repot manifests`

use anyhow::Result;
use serde_json::json;

use super::{
    Exit,
    args::{self, Format},
    output::{Output, print},
    spec,
};
use crate::{
    controller::{
        gitsync::{self, Spec},
        install::Installation,
    },
    model::{Finding, Packed, SyncId},
    sync::off_the_runtime,
};

pub async fn run(
    arguments: &args::Render,
    namespace: Option<&str>,
    output: &Output,
) -> Result<Exit> {
    let rendered = async {
        let sync = arguments
            .spec
            .as_deref()
            .map(|file| spec::find(file, arguments.name.as_deref()))
            .transpose()?
            .map(|it| it.object);
        let spec = sync
            .as_ref()
            .map(Spec::of)
            .transpose()
            .map_err(|it| vec![it])?
            .unwrap_or_default();
        let id = sync
            .as_ref()
            .map_or_else(|| SyncId::new("", "release-name"), gitsync::id);
        let namespace = spec
            .target_namespace
            .as_deref()
            .or(namespace)
            .or(Some(&*id.namespace).filter(|it| !it.is_empty()))
            .unwrap_or("default");
        let (renderer, input) = (
            arguments
                .rendering
                .renderer(&spec, id.clone(), namespace)
                .map_err(|it| vec![it])?,
            arguments.files.input(),
        );
        off_the_runtime(move || renderer.render(&input, None))
            .await
            .map_err(|it| vec![it])?
    };
    let (render, notices) = match rendered.await {
        Ok(rendered) => rendered,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    let mut manifests: Vec<_> = render.manifests.iter().map(Packed::unpack).collect();
    manifests.retain(|it| it.omission().map(|note| output.warn(note)).is_none());
    let notes = manifests
        .iter()
        .flat_map(|it| it.notes.iter().map(|note| it.blame(Finding::new(note))));
    notices
        .into_iter()
        .chain(notes)
        .for_each(|it| output.warn(it));
    let objects: Vec<_> = manifests.iter().map(|it| &it.object).collect();
    print(&match arguments.output {
        Format::Json => format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        ),
        Format::Yaml => serde_saphyr::to_string_multiple(&objects)?,
    })
}

pub fn manifests(
    arguments: args::Manifests,
    namespace: Option<String>,
    output: &Output,
) -> Result<Exit> {
    let objects = if arguments.crds {
        vec![gitsync::crd()]
    } else {
        if arguments.image.is_none() {
            output.warn(
                Finding::new("the image is a placeholder, since none is published")
                    .remedy("build and push one, and name it with --image"),
            );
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
