//! Renders a folder that someone else may be writing, swapping or deleting.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use walkdir::WalkDir;

use super::{Candidate, Content, Home, off_the_runtime};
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

/// When a file of the folder, or a link that leads to it, was last changed, in milliseconds since 1970.
/// That is the inode's time, since a copy may keep an old time of modification.
pub fn last_change(path: &Path) -> i64 {
    let inside = WalkDir::new(path)
        .follow_links(true)
        .into_iter()
        .filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        })
        .filter_map(|entry| entry.ok()?.path().metadata().ok());
    let links = path
        .ancestors()
        .filter_map(|step| step.symlink_metadata().ok())
        .filter(std::fs::Metadata::is_symlink);
    inside
        .chain(links)
        .map(|file| file.ctime() * 1000 + file.ctime_nsec() / 1_000_000)
        .max()
        .unwrap_or_default()
}

fn render(path: PathBuf, renderer: &Renderer) -> Candidate {
    let (revision, content, notices) = match renderer.render(&Input::Path(path.clone()), None) {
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
        home: Home::Folder(path),
        questions: None,
    }
}
