//! Turns files into the objects of a revision: plain ones as kubectl reads them, and the rest through
//! Kustomize, Helm and SOPS.

mod copies;
mod env;
mod expansion;
mod files;
mod helm;
mod hooks;
mod ignores;
mod job;
mod kustomize;
mod lfs;
mod manifest;
mod overlay;
mod profiles;
mod program;
mod references;
mod release;
mod renderer;
mod scalar;
mod secrets;
mod sops;
mod stage;
mod steady;
mod variables;
mod walk;
mod yaml;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::{
    job::Job,
    renderer::{Last, Rendered},
};
use crate::model::{DataRef, Hooks, Release, digest, prelude::*};

pub use expansion::{Lookup, expand};
pub use files::{Input, is_read, kustomization};
pub use helm::is_typed_by_helm;
pub use profiles::profiles;
pub use program::Limits;
pub use renderer::Renderer;

impl Renderer {
    /// Also tells what was skipped. Without a commit, the revision is the content. With a cluster, it must not
    /// be called on a thread of the runtime.
    pub fn render(
        &self,
        input: &Input,
        commit: Option<(Revision, String)>,
    ) -> Result<(Arc<Render>, Vec<Finding>), Vec<Finding>> {
        self.render_until(input, commit, &CancellationToken::new())
    }

    /// As `render`. Its programs are ended when `stop` is cancelled.
    pub fn render_until(
        &self,
        input: &Input,
        commit: Option<(Revision, String)>,
        stop: &CancellationToken,
    ) -> Result<(Arc<Render>, Vec<Finding>), Vec<Finding>> {
        let finished = Job::new(self, input, stop).finish();
        if !stop.is_cancelled() {
            self.unanswered.lock().clear();
        }
        let Rendered {
            manifests,
            files,
            releases,
            notices,
            taken,
            ..
        } = finished?;
        let (commit, subject) = commit.unzip();
        let revision = commit.unwrap_or_else(|| {
            let objects = manifests.iter().map(|manifest| &manifest.object);
            Revision::Content(digest(&objects.collect::<Vec<_>>()))
        });
        let hooks = match self.helm.hooks {
            Some(Hooks::Skip) => Vec::new(),
            _ => hooks::among(&manifests, &releases),
        };
        let mut manifests: Vec<_> = manifests.into_iter().map(|it| it.pack().into()).collect();
        manifests.shrink_to_fit();
        let render = Arc::new(Render {
            revision,
            subject,
            namespace: self.namespace.clone(),
            manifests,
            releases,
            hooks,
        });
        *self.last.lock() = Some(Last {
            render: render.clone(),
            files,
            taken,
        });
        Ok((render, notices))
    }

    /// The last render as that of another commit with the same files, unless something else may make another differ.
    /// It blocks.
    pub fn repeat(
        &self,
        render: &Arc<Render>,
        revision: Revision,
        subject: String,
    ) -> Option<Arc<Render>> {
        let is_it = |last: &&Last| Arc::ptr_eq(&last.render, render);
        let taken = self.last.lock().as_ref().filter(is_it)?.taken.clone()?;
        // Random values follow the stored render, which another runner may have written.
        let is_fixed = |release: &Release| release.charts.is_empty() && release.chance.is_empty();
        let stop = CancellationToken::new();
        let job = Job::new(self, &Input::Stdin, &stop);
        let is_same = |(reference, known): &(DataRef, String)| {
            job.data(reference)
                .is_ok_and(|data| digest(&data) == *known)
        };
        if !render.releases.iter().all(is_fixed) || !taken.iter().all(is_same) {
            return None;
        }
        let repeated = Arc::new(Render {
            revision,
            subject: Some(subject),
            ..Render::clone(render)
        });
        let mut last = self.last.lock();
        last.as_mut().filter(|last| is_it(&&**last))?.render = repeated.clone();
        Some(repeated)
    }

    /// Whether each range of a render still gives the same version of its chart, and which could not be resolved.
    pub fn is_current(&self, render: &Render, stop: &CancellationToken) -> (bool, Vec<Finding>) {
        self.unanswered.lock().clear();
        // It reads no file.
        let job = Job::new(self, &Input::Stdin, stop);
        let charts = render.charts();
        let is_current = (charts.iter()).all(|chart| job.refresh(chart.clone()) == *chart);
        (is_current, job.notices.take())
    }
}

/// Ends the renders that the end of the process cuts short, and removes their folders, which may hold plaintext.
pub fn clean_up() {
    program::end_all();
    stage::remove_homes();
}

/// The first document of a YAML text. `name` tells where it is from.
pub fn value(name: &str, text: &str) -> Result<serde_json::Value, Finding> {
    let mut documents = yaml::generated(name, text)?.into_iter();
    Ok(documents
        .next()
        .map(|first| first.value)
        .unwrap_or_default())
}

/// The objects of a text that is part of the program.
pub fn built_in(text: &str) -> Vec<Object> {
    let (mut manifests, mut problems) = (Vec::new(), Vec::new());
    for document in yaml::documents("", text).expect("a built-in text is YAML") {
        manifest::collect("", document, &mut manifests, &mut problems);
    }
    assert_eq!(problems, [], "a built-in text holds manifests");
    manifests
        .into_iter()
        .map(|manifest| manifest.object)
        .collect()
}

#[test]
fn a_render_that_remembers_files_equals_a_fresh_one() {
    let folder = tempfile::TempDir::new().unwrap();
    let maps = |names: &str| {
        let map =
            |c| format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{c}}}}}\n");
        names.chars().map(map).collect::<String>()
    };
    let new = || Renderer::new(SyncId::new("a", "a"), "a");
    let input = Input::Path(folder.path().into());
    let result = |renderer: &Renderer| {
        let rendered = renderer.render(&input, None);
        serde_json::json!(
            rendered
                .as_ref()
                .map(|(render, notices)| (&**render, notices))
        )
    };
    let remembering = new();
    for (name, text) in [
        ("c.yaml", maps("12")),
        ("values.yaml", "a: b".to_owned()),
        ("a.yaml", maps("345")),
        ("a.yaml", maps("6")),
        ("b.yaml", maps("12")),
        ("c.yaml", String::new()),
        ("b.yaml", format!("\n{}", maps("12"))),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
        assert_eq!(result(&remembering), result(&new()), "{name}");
    }
}
