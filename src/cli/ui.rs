//! `repot ui`

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::core::Expression;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{args, flags::ClusterFlags, output::Output, process::Exit};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    controller::{destination, gitsync::Spec, overview::Overview},
    engine::Engine,
    http::page::{self, Part},
    model::{Listing, Timeline, guard, prelude::*, settings::is_dns_label},
    state::Store,
};

const PATIENCE: Duration = Duration::from_secs(20);

pub async fn run(arguments: &args::UiArgs, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let (identity, namespace) = flags.resolve().await?;
    let cluster = Cluster::new(&identity, output.sink(None))?;
    let namespace = if arguments.all_namespaces {
        String::new()
    } else {
        namespace
    };
    Overview::read(&cluster, &namespace, None).await?;
    let page = Arc::new(Page {
        cluster,
        namespace,
        destination: Mutex::default(),
    });
    let data = move |part: Part, chosen: String| {
        let page = page.clone();
        async move {
            let data = match part {
                Part::Overview => page.overview(&chosen).await,
                Part::Objects => page.objects(&chosen).await,
            };
            data.unwrap_or_else(|problem| {
                json!({"syncs": [], "guard": [], "objects": [], "problems": [problem.brief()]})
            })
        }
    };
    output.say(&format!(
        "listening on {}",
        page::serve(arguments.listen, data).await?
    ));
    std::future::pending().await
}

struct Page {
    cluster: Cluster,
    /// An empty one means all.
    namespace: String,
    /// The cluster of the sync that was shown last, for as long as it answers.
    destination: Mutex<Option<(SyncId, Cluster)>>,
}

impl Page {
    /// Reads something from the cluster that holds a sync's state.
    async fn read<T, F: Future<Output = Result<T, Finding>>>(
        &self,
        id: &SyncId,
        read: impl FnOnce(Cluster) -> F,
    ) -> Result<T, Finding> {
        let known = self
            .destination
            .lock()
            .clone()
            .filter(|(known, _)| known == id);
        let cluster = if let Some((_, cluster)) = known {
            cluster
        } else {
            let elsewhere = destination::elsewhere(&self.cluster, id, Arc::new(drop)).await?;
            elsewhere.unwrap_or_else(|| self.cluster.clone())
        };
        let slow = |_| Err(Reason::ClusterUnreachable.finding("its cluster does not answer"));
        let result = timeout(PATIENCE, read(cluster.clone()))
            .await
            .unwrap_or_else(slow);
        *self.destination.lock() = result.is_ok().then(|| (id.clone(), cluster));
        result
    }

    async fn objects(&self, chosen: &str) -> Result<Value, Finding> {
        let (namespace, name) = chosen.split_once('/').unwrap_or_default();
        if !is_dns_label(name)
            || !is_dns_label(namespace)
            || !["", namespace].contains(&&*self.namespace)
        {
            return Err(Reason::SyncNotFound.finding("there is no such sync here"));
        }
        let id = &SyncId::new(namespace, name);
        self.read(id, |cluster| async move {
            let defaults = Store::open(&cluster, id).await?.state.defaults;
            let spec: Spec =
                serde_json::from_str(&defaults.unwrap_or_default()).unwrap_or_default();
            let settings = spec.settings(id.clone(), String::new())?;
            let cluster = cluster.reporting_to(Arc::new(drop)).without_commands();
            Ok(json!(
                Engine::new(cluster, settings, Arc::new(drop))
                    .tree()
                    .await?
            ))
        })
        .await
    }

    /// The overview, and the history of the chosen sync or else of the first.
    async fn overview(&self, chosen: &str) -> Result<Value, Finding> {
        let Self {
            cluster, namespace, ..
        } = self;
        cluster.forget_custom_kinds().await;
        let mut overview = Overview::read(cluster, namespace, None).await?;
        let ids = overview
            .syncs
            .iter()
            .map(|row| SyncId::new(&row.namespace, &row.name));
        let mut data = json!(overview);
        if let Some(id) = ids.min_by_key(|id| id.to_string() != chosen) {
            data["chosen"] = id.to_string().into();
            let id = &id;
            let history =
                |cluster| async move { Ok(Store::open(&cluster, id).await?.state.history) };
            match self.read(id, history).await {
                Ok(history) => data["history"] = json!(history),
                Err(problem) => overview.gaps.push(
                    Reason::NotVerified
                        .finding(format!("the history of {id} is not shown: {problem}")),
                ),
            }
        }
        match guard_timelines(cluster, namespace).await {
            Ok(timelines) => data["guardTimelines"] = json!(timelines),
            Err(trouble) => overview.gaps.push(Reason::NotVerified.finding(format!(
                "the guard's migrations are not shown: {}",
                Finding::from(trouble)
            ))),
        }
        data["problems"] = overview.gaps.iter().map(Finding::brief).collect();
        data["now"] = Timestamp::now().as_millisecond().into();
        Ok(data)
    }
}

async fn guard_timelines(cluster: &Cluster, namespace: &str) -> Result<Vec<Timeline>, Trouble> {
    let listing = Listing {
        kind: Kind::CONFIG_MAP,
        namespace: namespace.into(),
        selector: Expression::Exists(guard::TIMELINES.to_owned()).into(),
    };
    let stored = cluster.list(&listing, Depth::Whole).await??;
    Ok(stored
        .iter()
        .flat_map(|one| guard::history(one).timelines)
        .collect())
}
