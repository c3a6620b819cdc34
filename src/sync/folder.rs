//! Renders a folder that someone else may be writing, swapping or deleting.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::{
    candidate::{Candidate, Content, Home},
    slow_render::SlowRender,
};
use crate::{
    cluster::{Queue, Turn},
    model::{digest, prelude::*},
    render::{self, Input, Renderer},
    source::dir::Folder,
};

/// The time between the two reads that have to agree.
const APART: Duration = Duration::from_millis(500);
/// The milliseconds by which a file's time may lag behind the clock.
const TICK: i64 = 10;

/// Reads until the folder has read the same twice, with no file half-written.
pub async fn read(
    folder: &mut Folder,
    renderer: &Arc<Renderer>,
    events: &Sink,
    slow_render: &mut SlowRender,
) -> Result<Arc<Candidate>, Finding> {
    let mut earlier = None;
    loop {
        if let Err(problem) = folder.aim() {
            events(Event::Warning(problem));
        }
        let Some(candidate) = unless_changed(&folder.path, renderer.clone(), slow_render).await?
        else {
            continue;
        };
        let is_steady =
            earlier.replace(candidate.revision.clone()).as_ref() == Some(&candidate.revision);
        match folder.being_written(render::is_read) {
            _ if !is_steady => {}
            None => return Ok(Arc::new(candidate)),
            Some(file) => events(Event::Warning(
                Reason::Progressing
                    .finding("it is still open for writing, so the folder waits")
                    .at(Origin::file(&file.to_string_lossy())),
            )),
        }
        tokio::time::sleep(APART).await;
    }
}

async fn unless_changed(
    path: &Path,
    renderer: Arc<Renderer>,
    slow_render: &mut SlowRender,
) -> Result<Option<Candidate>, Finding> {
    let _turn = Turn::take(Queue::Render).await;
    let began = Timestamp::now().as_millisecond() - TICK;
    let has_changed = || {
        let path = path.to_owned();
        let changed = tokio::task::spawn_blocking(move || last_change(&path));
        async move { changed.await.is_ok_and(|time| time >= began) }
    };
    let path = path.to_owned();
    slow_render
        .unless_overtaken(move |stop| render(path, &renderer, stop), None, has_changed)
        .await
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

fn render(path: PathBuf, renderer: &Renderer, stop: &CancellationToken) -> Candidate {
    let input = Input::Path(path.clone());
    let (revision, content, notices) = match renderer.render_until(&input, None, stop) {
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
        footprint: None,
        questions: None,
    }
}
