//! Renders a folder that someone else may be writing, swapping or deleting.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{Candidate, Content, off_the_runtime};
use crate::{
    model::{
        digest,
        event::{Event, Sink},
        finding::{Finding, Origin},
        manifest::{Render, Revision},
    },
    render::{self, Input},
    source::dir::Folder,
};

/// The time between the two reads that have to agree.
const APART: Duration = Duration::from_millis(500);

/// Reads until the folder has read the same twice, with no file half-written.
pub async fn read(
    folder: &mut Folder,
    namespace: &str,
    events: &Sink,
) -> Result<Arc<Candidate>, Finding> {
    let mut earlier = None;
    loop {
        if let Err(problem) = folder.aim() {
            events(Event::Warning(problem));
        }
        let (path, namespace) = (folder.path.clone(), namespace.to_owned());
        let candidate = off_the_runtime(move || render(path, &namespace)).await?;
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

fn render(path: PathBuf, namespace: &str) -> Candidate {
    let (revision, content, notices) = match render::render(&Input::Path(path)) {
        Ok(rendered) => {
            let render = Render::of_content(namespace, rendered.manifests);
            (
                render.revision.clone(),
                Content::Rendered(Arc::new(render)),
                rendered.notices,
            )
        }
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
