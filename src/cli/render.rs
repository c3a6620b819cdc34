//! `repot render`

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    Exit,
    args::{self, Format},
};
use crate::{model::event::Event, render, report::Terminal};

pub fn run(arguments: &args::Render, terminal: &Terminal) -> Result<Exit> {
    let rendered = match render::render(&arguments.files.input()) {
        Ok(rendered) => rendered,
        Err(problems) => {
            for problem in &problems {
                terminal.error(problem);
            }
            return Ok(Exit::Failed);
        }
    };
    rendered
        .notices
        .into_iter()
        .for_each(|it| terminal.show(&Event::Warning(it)));
    let objects: Vec<_> = rendered.manifests.into_iter().map(|it| it.object).collect();
    let text = match arguments.output {
        Format::Json => format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        ),
        Format::Yaml => serde_saphyr::to_string_multiple(&objects)?,
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(Exit::Done),
    }
}
