//! `repot reconcile`, `suspend`, `resume` and `leave`

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    args::ReconcileArgs,
    flags::ClusterFlags,
    output::{Output, print},
    process::{Exit, instance},
};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    controller::{
        gitsync::{RECONCILE, Status},
        overview::health,
    },
    engine::Engine,
    model::{Phase, annotations::PAUSED, policy, prelude::*},
    rollout::permit::APPROVE,
};

const POLL: Duration = Duration::from_millis(300);

/// A sync by its name, which may have no `GitSync`.
struct Handle {
    cluster: Cluster,
    id: SyncId,
}

impl Handle {
    async fn new(name: &str, flags: &ClusterFlags, output: &Output) -> Result<Self, Finding> {
        let (identity, namespace) = flags.resolve().await?;
        Ok(Self {
            cluster: Cluster::new(&identity, output.sink(None))?,
            id: SyncId::new(&namespace, name),
        })
    }

    async fn find(&self) -> Result<Option<Object>, Trouble> {
        let target = Kind::GIT_SYNC.at(&self.id.namespace, &self.id.name);
        Ok(self.cluster.get(&target, Depth::Whole).await??)
    }

    async fn get(&self) -> Result<Object, Finding> {
        let absent = || {
            Reason::SyncNotFound
                .finding(format!("there is no GitSync {}", self.id))
                .remedy("`repot status -A` lists the syncs")
        };
        self.find().await?.ok_or_else(absent)
    }

    async fn annotate(
        &self,
        sync: &Object,
        key: &str,
        value: Option<&str>,
    ) -> Result<Object, Finding> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.cluster
            .write(&Write::patch(sync, "repot/requests", patch))
            .await?
            .map_err(|refusal| refusal.finding())
    }
}

pub async fn pause(
    name: &str,
    is_paused: bool,
    flags: &ClusterFlags,
    output: &Output,
) -> Result<Exit> {
    let handle = Handle::new(name, flags, output).await?;
    let sync = handle
        .annotate(&handle.get().await?, PAUSED, is_paused.then_some("true"))
        .await?;
    if !is_paused && let Some(pause) = policy::pause(&sync, None, "") {
        let cause = format!("it has a misspelt {PAUSED}, which pauses it too");
        return Err(pause.finding.with_cause(cause).into());
    }
    print(&format!(
        "{} {}\n",
        sync.id(),
        if is_paused { "suspended" } else { "resumed" }
    ))
}

pub async fn reconcile(
    arguments: &ReconcileArgs,
    flags: &ClusterFlags,
    output: &Output,
) -> Result<Exit> {
    let handle = Handle::new(&arguments.sync.name, flags, output).await?;
    let events = output.sink(None);
    let request = Timestamp::now().to_string();
    let id = handle
        .annotate(&handle.get().await?, RECONCILE, Some(&request))
        .await?
        .id();
    let mut waiting = Reason::ControllerAbsent
        .finding("no controller has taken up the request")
        .on(id.clone());
    let verdict = async {
        loop {
            let sync = handle.get().await?;
            // A later request has the same effect.
            let taken = Status::of(&sync).reconcile_request;
            if taken.is_some() && taken.as_deref() == sync.annotation(RECONCILE) {
                let now = health(&sync);
                // A change that is held may be so for days.
                if now.phase != Phase::Reconciling || now.message.contains(APPROVE) {
                    return Ok::<_, Finding>(now);
                }
                waiting.cause = now.message.replace('\n', "; ");
            }
            events(Event::Waiting(vec![Wait::from(waiting.clone())]));
            tokio::time::sleep(POLL).await;
        }
    };
    let Ok(verdict) = tokio::time::timeout(arguments.timeout, verdict).await else {
        let cause = format!(
            "no verdict in {}: {}",
            humantime::format_duration(arguments.timeout),
            waiting.cause
        );
        return Err(waiting.with_cause(cause).into());
    };
    let verdict = verdict?;
    let mut lines = verdict.message.lines().map(str::to_owned);
    let summary = Reason::Progressing.finding(lines.next().unwrap_or_default());
    let finding = summary.details(lines).on(id);
    if verdict.phase != Phase::Ready {
        return Err(finding.into());
    }
    output.result(&finding);
    Ok(Exit::Done)
}

pub async fn leave(name: &str, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let handle = Handle::new(name, flags, output).await?;
    // Whoever has only a sidecar may not be allowed to ask.
    if let Ok(Some(sync)) = handle.find().await {
        return Err(Reason::SyncRunning
            .finding("the controller would take its objects again")
            .on(sync.id())
            .remedy("delete the GitSync, which does the same")
            .into());
    }
    let events = output.sink(Some(&handle.id));
    let settings = Settings {
        timeout: Duration::from_secs(20),
        ..Settings::new(handle.id.clone(), instance())
    };
    let engine = Engine::new(handle.cluster, settings, events);
    match engine.leave(false).await {
        Ok(true) if is_back(&engine).await => {
            let cause = "the sync is running, and has taken its objects again";
            let remedy = "stop it first";
            return Err(Reason::SyncRunning.finding(cause).remedy(remedy).into());
        }
        Ok(true) => output.result(&Reason::Advice.finding(format!(
            "the sync {} is gone, and its objects stay",
            handle.id
        ))),
        Ok(false) => {
            let cause = format!("there is no sync {}", handle.id);
            return Err(Reason::SyncNotFound.finding(cause).into());
        }
        Err(trouble) => return Err(Finding::from(trouble).into()),
    }
    Ok(Exit::Done)
}

/// A sync that runs sees its loss of the fields as drift.
async fn is_back(engine: &Engine) -> bool {
    tokio::time::sleep(Duration::from_secs(2)).await;
    engine
        .state()
        .await
        .is_ok_and(|state| state.render.is_some())
}
