//! `repot ui`

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::core::Expression;
use serde_json::{Value, json};

use super::{args, flags::ClusterFlags, output::Output, process::Exit};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    controller::overview::Overview,
    http::page,
    model::{Listing, Timeline, guard, prelude::*},
    state::Store,
};

pub async fn run(arguments: &args::UiArgs, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let (identity, namespace) = flags.resolve().await?;
    let cluster = Cluster::new(&identity, output.sink(None))?;
    let namespace = if arguments.all_namespaces {
        String::new()
    } else {
        namespace
    };
    Overview::read(&cluster, &namespace, None).await?;
    let data = move |chosen: String| {
        let (cluster, namespace) = (cluster.clone(), namespace.clone());
        async move {
            data(&cluster, &namespace, &chosen).await.unwrap_or_else(
                |problem| json!({"syncs": [], "guard": [], "problems": [problem.brief()]}),
            )
        }
    };
    output.say(&format!(
        "listening on {}",
        page::serve(arguments.listen, data).await?
    ));
    std::future::pending().await
}

/// The overview, and the history of the chosen sync or else of the first.
async fn data(cluster: &Cluster, namespace: &str, chosen: &str) -> Result<Value, Finding> {
    cluster.forget_custom_kinds().await;
    let mut overview = Overview::read(cluster, namespace, None).await?;
    let ids = overview
        .syncs
        .iter()
        .map(|row| SyncId::new(&row.namespace, &row.name));
    let mut data = json!(overview);
    if let Some(id) = ids.min_by_key(|id| id.to_string() != chosen) {
        data["chosen"] = id.to_string().into();
        match Store::open(cluster, &id).await {
            Ok(store) => data["history"] = json!(store.state.history),
            Err(trouble) => overview.gaps.push(Reason::NotVerified.finding(format!(
                "the history of {id} is not shown: {}",
                Finding::from(trouble)
            ))),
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

async fn guard_timelines(cluster: &Cluster, namespace: &str) -> Result<Vec<Timeline>, Trouble> {
    let listing = Listing {
        kind: Kind::CONFIG_MAP,
        namespace: namespace.to_owned(),
        selector: Expression::Exists(guard::TIMELINES.to_owned()).into(),
    };
    let stored = cluster.list(&listing, Depth::Whole).await??;
    Ok(stored
        .iter()
        .flat_map(|one| guard::history(one).timelines)
        .collect())
}
