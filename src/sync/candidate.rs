//! What a source announces.

use std::{mem::discriminant, path::PathBuf, sync::Arc};

use tokio::sync::{mpsc, oneshot};

use crate::{
    engine::Provenance,
    model::{Health, prelude::*},
    source::{Upstream, git::Footprint},
};

/// The newest revision that a source has.
#[derive(Clone)]
pub struct Candidate {
    pub revision: Revision,
    pub content: Content,
    pub notices: Vec<Finding>,
    pub home: Home,
    /// That of its render, if it is a commit.
    pub footprint: Option<Arc<Footprint>>,
    /// The way to ask its source for another look.
    pub questions: Option<mpsc::Sender<Question>>,
}

/// Where a candidate was read.
#[derive(Clone)]
pub enum Home {
    /// With the path in it.
    Repository(Upstream, PathBuf),
    Folder(PathBuf),
}

/// It is answered with the revision of a look that began after it was asked, unless that look fails.
pub type Question = oneshot::Sender<Revision>;

#[derive(Clone)]
pub enum Content {
    Rendered(Arc<Render>),
    Invalid(Vec<Finding>),
    /// Its render is slow, and has not ended.
    Rendering,
    /// It may not be applied yet.
    Held(Health),
}

impl Candidate {
    pub fn provenance(&self) -> Provenance<'_> {
        match &self.home {
            Home::Repository(upstream, path) => Provenance::Repository(upstream, path),
            Home::Folder(_) => Provenance::Folder,
        }
    }

    pub fn asking(&self, questions: &mpsc::Sender<Question>) -> Arc<Self> {
        Arc::new(Self {
            questions: Some(questions.clone()),
            ..self.clone()
        })
    }

    /// Whether a new look at its source finds it again.
    pub async fn is_still_newest(&self) -> bool {
        let Some(questions) = &self.questions else {
            return false;
        };
        let (question, answer) = oneshot::channel();
        questions.send(question).await.is_ok() && answer.await.as_ref() == Ok(&self.revision)
    }

    pub fn is_valid(&self) -> bool {
        matches!(self.content, Content::Rendered(_))
    }

    /// A folder keeps its revision when its objects only move, but reports must name their new places.
    /// A commit gives other objects when a range gives another chart.
    pub fn differs_from(&self, other: &Self) -> bool {
        self.revision != other.revision
            || match (&self.content, &other.content) {
                (Content::Rendered(a), Content::Rendered(b)) => {
                    !a.has_places_of(b) || a.charts() != b.charts()
                }
                (a, b) => discriminant(a) != discriminant(b),
            }
    }
}

/// A source's news. It is `None` while the source has never answered.
pub type Newest = Option<Arc<Candidate>>;
