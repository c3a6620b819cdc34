//! Renders a folder that someone else may be writing, swapping or deleting.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{Candidate, Content, off_the_runtime};
use crate::{
    model::{
        digest,
        event::{Event, Sink},
        finding::{Finding, Origin},
        manifest::Revision,
    },
    render::{self, Input, Renderer},
    source::dir::Folder,
};

/// The time between the two reads that have to agree.
const APART: Duration = Duration::from_millis(500);

/// Reads until the folder has read the same twice, with no file half-written.
pub async fn read(
    folder: &mut Folder,
    renderer: &Arc<Renderer>,
    events: &Sink,
) -> Result<Arc<Candidate>, Finding> {
    let mut earlier = None;
    loop {
        if let Err(problem) = folder.aim() {
            events(Event::Warning(problem));
        }
        let (path, renderer) = (folder.path.clone(), renderer.clone());
        let candidate = off_the_runtime(move || render(path, &renderer)).await?;
        let is_steady =
            earlier.replace(candidate.revision.clone()).as_ref() == Some(&candidate.revision);
        match folder.being_written(render::is_read) {
            _ if !is_steady => {}
            None => return Ok(Arc::new(candidate)),
            Some(file) => events(Event::Warning(
                Finding::new("it is still open for writing, so the folder waits")
                    .at(Origin::file(&file.to_string_lossy())),
            )),
        }
        tokio::time::sleep(APART).await;
    }
}

fn render(path: PathBuf, renderer: &Renderer) -> Candidate {
    let (revision, content, notices) = match renderer.render(&Input::Path(path), None) {
        Ok((render, notices)) => (render.revision.clone(), Content::Rendered(render), notices),
        Err(problems) => {
            let headlines: Vec<_> = problems.iter().map(Finding::headline).collect();
            (
                Revision::Content(digest(&headlines)),
                Content::Invalid(problems),
                Vec::new(),
            )
        }
    };
    Candidate {
        revision,
        content,
        notices,
        repository: None,
    }
}
