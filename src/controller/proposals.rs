//! Plans the open pull requests of a sync's branch.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use git2::Oid;
use tokio::sync::Notify;

use crate::{
    cluster::Queue,
    engine::Engine,
    model::{Party, prelude::*},
    plan::preview::Preview,
    render::Renderer,
    report::forge::{Pull, Pulls},
    source::{
        Upstream,
        git::{Fault, Remote},
    },
    sync::{Content, Repository},
};

/// What makes the plans due.
#[derive(Default)]
pub struct Triggers {
    /// The source has been looked at, as it is at each interval and after a webhook.
    looked: Notify,
    /// A revision has had its verdict, so the cluster may be another than the plans have seen.
    is_stale: AtomicBool,
}

impl Triggers {
    pub fn sink(self: &Arc<Self>) -> Sink {
        let triggers = self.clone();
        Arc::new(move |event| match event {
            Event::Reachability(Party::Remote, None) => triggers.looked.notify_one(),
            Event::Concluded(_) => triggers.is_stale.store(true, Ordering::Relaxed),
            _ => {}
        })
    }
}

pub struct Planner {
    pub pulls: Pulls,
    pub remote: Remote,
    pub path: PathBuf,
    pub engine: Engine,
    /// It is not the sync's, which would remember what no one has merged.
    pub renderer: Arc<Renderer>,
    pub triggers: Arc<Triggers>,
    pub events: Sink,
}

/// The base and the head that each pull request was planned with.
type Planned = HashMap<u64, (Oid, String)>;

impl Planner {
    /// It never ends.
    pub async fn run(mut self) {
        let mut planned = Planned::new();
        loop {
            self.triggers.looked.notified().await;
            if self.triggers.is_stale.swap(false, Ordering::Relaxed) {
                planned.clear();
            }
            let problem = Box::pin(self.look(&mut planned)).await.err();
            (self.events)(Event::Reachability(Party::Planner, problem));
        }
    }

    /// One that fails holds up no other.
    async fn look(&mut self, planned: &mut Planned) -> Result<(), Finding> {
        let open = self.pulls.open().await?;
        planned.retain(|number, _| open.iter().any(|pull| pull.number == *number));
        if open.is_empty() {
            return Ok(());
        }
        let base = self
            .remote
            .in_turn(|remote| remote.fetch(Instant::now()))
            .await??;
        let mut result = Ok(());
        for pull in open {
            let commits = (base, pull.head.clone());
            if !self.remote.is_branch(&pull.base) || planned.get(&pull.number) == Some(&commits) {
                continue;
            }
            match self.answer(base, &pull).await {
                Ok(true) => drop(planned.insert(pull.number, commits)),
                Ok(false) => {}
                Err(problem) => {
                    result =
                        result.and(Err(problem.after(&format!("pull request {}", pull.number))));
                }
            }
        }
        result
    }

    /// Tells whether it has. A branch that has moved on waits for the next look.
    async fn answer(&mut self, base: Oid, pull: &Pull) -> Result<bool, Finding> {
        let (branch, head) = (pull.branch.clone(), pull.head.clone());
        let merge = self
            .remote
            .in_turn(move |remote| remote.merge(base, &branch, &head));
        let blocked = |blocked| Preview {
            blocked,
            ..Preview::default()
        };
        let preview = match merge.await? {
            Ok(None) => return Ok(false),
            Err(Fault::Unavailable(problem)) => return Err(problem),
            Err(Fault::Invalid(problem)) => blocked(vec![problem]),
            Ok(Some(merged)) => {
                let repository =
                    Repository::new(Upstream::Git(Box::new(merged)), self.path.clone())?;
                let candidate = repository.read_once(self.renderer.clone()).await?;
                match &candidate.content {
                    Content::Rendered(render) => {
                        let _turn = self.engine.cluster().turn(Queue::Look).await;
                        let mut preview = self.engine.preview(render).await?;
                        preview.notes.extend(candidate.notices.clone());
                        preview
                    }
                    Content::Invalid(problems) => blocked(problems.clone()),
                    Content::Rendering | Content::Held(_) => return Ok(false),
                }
            }
        };
        self.pulls.report(pull, &preview).await.map(|()| true)
    }
}
