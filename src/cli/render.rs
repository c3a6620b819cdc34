//! `repot render` and `repot manifests`

use anyhow::Result;
use serde_json::json;

use super::{
    Exit,
    args::{self, Format},
    output::{Output, print},
};
use crate::{
    controller::{gitsync, install::Installation},
    model::finding::Finding,
    render,
};

pub fn run(arguments: &args::Render, output: &Output) -> Result<Exit> {
    let rendered = match render::render(&arguments.files.input()) {
        Ok(rendered) => rendered,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    rendered.notices.into_iter().for_each(|it| output.warn(it));
    let objects: Vec<_> = rendered.manifests.into_iter().map(|it| it.object).collect();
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
