//! A sync's objects as they are now, for the page: what each has under it, its health, and how it differs from Git.

use serde::Serialize;

use super::Engine;
use crate::{
    health::{self, pods, rollout::Rollout},
    model::{Entry, Mask, prelude::*},
    observe::decide,
};

#[derive(Default, Serialize)]
pub struct Tree {
    /// The enforced one.
    pub revision: Option<String>,
    pub objects: Vec<Node>,
    /// Why differences may be missing.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct Node {
    object: ObjectId,
    health: State,
    message: String,
    /// What a sync would change in it, without its secrets.
    diff: Option<String>,
    children: Vec<Node>,
}

#[derive(Clone, Copy, Serialize)]
enum State {
    Ready,
    Reconciling,
    Stalled,
    Missing,
    Unknown,
}

impl Engine {
    pub async fn tree(&self) -> Result<Tree, Finding> {
        let state = self.state().await?;
        let Some(render) = &state.render else {
            return Ok(Tree::default());
        };
        let cluster = self.cluster.hiding(render.secrets());
        let entries = || state.inventory.entries();
        let objects = decide(&cluster, |seen| {
            all(entries().map(|entry| root(seen, entry)))
        });
        let (mut objects, preview) = (objects.await?, self.preview(render).await?);
        for change in preview
            .changes
            .into_iter()
            .filter(|change| !change.diff.is_empty())
        {
            if let Some(node) = objects.iter_mut().find(|node| node.object == change.object) {
                node.diff = Some(change.diff);
            }
        }
        let secrets = Mask::new(render.secrets().values().flatten());
        for node in &mut objects {
            node.hide(&secrets);
        }
        Ok(Tree {
            revision: Some(render.revision.id().to_owned()),
            objects,
            problems: preview.blocked.iter().map(Finding::brief).collect(),
        })
    }
}

impl Node {
    fn new(object: ObjectId, health: State, message: String) -> Self {
        Self {
            object,
            health,
            message,
            diff: None,
            children: Vec::new(),
        }
    }

    fn hide(&mut self, secrets: &Mask) {
        self.message = secrets.hide(&self.message);
        self.children
            .iter_mut()
            .for_each(|child| child.hide(secrets));
    }
}

fn root(seen: &Observed, entry: &Entry) -> Reading<Node> {
    let mut root = node(seen, &entry.target)?;
    let members = entry.members.iter();
    root.children
        .extend(all(members.map(|member| node(seen, &member.target)))?);
    Ok(root)
}

fn node(seen: &Observed, target: &Target) -> Reading<Node> {
    let headlines = |findings: Vec<Finding>| list(findings.iter().map(|finding| &finding.cause));
    let live = match Halt::catch(seen.get(target))? {
        Ok(Some(live)) => live,
        Ok(None) => return Ok(Node::new(target.id(), State::Missing, String::new())),
        Err(refusal) => return Ok(Node::new(target.id(), State::Unknown, headlines(refusal))),
    };
    let wait = if live.is(&Kind::STATEFUL_SET) {
        Rollout::read(seen, live.as_workload()).map(|rollout| rollout.wait())
    } else {
        health::check(seen, live)
    };
    let mut node = match Halt::catch(wait)? {
        Ok(None) => Node::new(target.id(), State::Ready, String::new()),
        Ok(Some(wait)) => Node::new(target.id(), State::Reconciling, wait.finding.cause),
        Err(failure) => Node::new(target.id(), State::Stalled, headlines(failure)),
    };
    if live.is_workload() {
        node.children = Halt::catch(parts(seen, live.as_workload()))?.unwrap_or_default();
    }
    Ok(node)
}

/// Its pods, and its claims.
fn parts(seen: &Observed, workload: &Workload) -> Reading<Vec<Node>> {
    let pod = |pod: &Pod| match () {
        () if pod.is_ready() => Node::new(pod.id(), State::Ready, String::new()),
        () if pods::is_failing(pod) => Node::new(pod.id(), State::Stalled, pods::explain(pod)),
        () => Node::new(pod.id(), State::Reconciling, pods::explain(pod)),
    };
    let mut parts: Vec<_> = workload.pods(seen)?.into_iter().map(pod).collect();
    if workload.is_set() {
        parts.extend(workload.claims(seen)?.iter().map(|used| {
            let status = &used.claim["status"];
            let health = if status["phase"] == "Bound" {
                State::Ready
            } else {
                State::Reconciling
            };
            Node::new(
                used.claim.id(),
                health,
                status["capacity"]["storage"].text().to_owned(),
            )
        }));
    }
    Ok(parts)
}
