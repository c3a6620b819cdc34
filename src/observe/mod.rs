//! Answers the questions of pure decisions, with reads and dry runs.

mod changes;
mod inbox;
mod lists;
mod narrow;
mod watches;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::{Batch, Cluster, Depth, Trouble},
    model::{Answer, Query, prelude::*},
};

pub use changes::ChangeDetector;
pub use inbox::Aspect;
pub use watches::Watches;

/// Runs a decision until it has every answer that it needs.
pub async fn decide<T>(
    cluster: &Cluster,
    decision: impl Fn(&Observed) -> Reading<T>,
) -> Result<T, Trouble> {
    let mut seen = Observed::default();
    loop {
        let queries = match decision(&seen) {
            Ok(result) => return Ok(result),
            Err(Halt::Refuse(findings)) => return Err(Trouble::Refused(findings)),
            Err(Halt::Ask(queries)) => queries,
        };
        let rest = lists::answer(cluster, queries.into_iter().collect(), &mut seen).await?;
        let batch = &cluster.batch();
        let answers = stream::iter(rest).map(|query| async move {
            let _slot = batch.slot().await;
            answer(cluster, &query).await.map(|answer| (query, answer))
        });
        let mut answers = answers.buffer_unordered(Batch::WIDTH);
        while let Some((query, answer)) = answers.try_next().await? {
            seen.record(query, answer);
        }
    }
}

async fn answer(cluster: &Cluster, query: &Query) -> Result<Answer, Trouble> {
    let one = |object: Option<Object>| Answer::Objects(object.into_iter().collect());
    let answer = match query {
        Query::Object(target) => cluster.get(target, Depth::Whole).await?.map(one),
        Query::Metadata(target) => cluster.get(target, Depth::Metadata).await?.map(one),
        Query::Look(target, _) => cluster
            .get(target, Depth::Metadata)
            .await?
            .map(|live| query.answer(&live)),
        Query::List(listing) => cluster
            .list(listing, Depth::Whole)
            .await?
            .map(Answer::Objects),
        Query::Strays(listing, _) => cluster
            .list(listing, Depth::Metadata)
            .await?
            .map(|found| query.answer(&found)),
        Query::DryRun(write) => cluster
            .dry_run(write, Depth::Whole)
            .await?
            .map(Some)
            .map(one),
        Query::Creation(body, manager) => cluster
            .dry_run(&Write::apply(body, None, manager), Depth::Whole)
            .await?
            .map(|created| lists::shortfall(body, created)),
        Query::Access(permission) => cluster.allows(permission, None).await?.map(Answer::Allowed),
        Query::Scope(kind) => cluster.scope(kind).await?.map(Answer::Scope),
        Query::Schemas(kind) => cluster.schemas(kind).await?.map(Some).map(one),
        Query::Command(command) => Ok(Answer::Ran(cluster.exec(command).await?)),
        Query::Log(pod) => Ok(one(cluster.last_log_line(pod).await)),
        Query::Now => Ok(Answer::Time(Timestamp::now())),
    };
    Ok(answer.unwrap_or_else(Answer::Refused))
}
