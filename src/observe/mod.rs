//! Answers the questions of pure decisions, with reads and dry runs.

mod lookout;

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::{
        labels::{Selector, SelectorExt},
        object::{Kind, Object, Target},
        observed::{Answer, Halt, Listing, Observed, Query, Reading},
        request::Write,
    },
};

pub use lookout::{Lookout, Watches};

/// How many requests are in flight at once.
pub const CONCURRENCY: usize = 16;
/// From this many reads of one kind in one namespace, a list is cheaper.
const WORTH_A_LIST: usize = 8;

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
        let rest = answer_from_lists(cluster, queries.into_iter().collect(), &mut seen).await?;
        let answers = stream::iter(rest)
            .map(|query| async move { answer(cluster, &query).await.map(|it| (query, it)) });
        for (query, answer) in answers
            .buffer_unordered(CONCURRENCY)
            .try_collect::<Vec<_>>()
            .await?
        {
            seen.record(query, answer);
        }
    }
}

async fn answer(cluster: &Cluster, query: &Query) -> Result<Answer, Trouble> {
    let one = |object: Option<Object>| Answer::Objects(object.into_iter().collect());
    let answer = match query {
        Query::Object(target) => cluster.get(target, Depth::Whole).await?.map(one),
        Query::Metadata(target) => cluster.get(target, Depth::Metadata).await?.map(one),
        Query::List(listing) => cluster
            .list(listing, Depth::Whole)
            .await?
            .map(Answer::Objects),
        Query::DryRun(write) => cluster
            .dry_run(write, Depth::Whole)
            .await?
            .map(Some)
            .map(one),
        Query::Creation(text, manager) => {
            let write = Write::apply(
                &Object::new(text.parse().unwrap_or_default()),
                None,
                manager,
            );
            cluster
                .dry_run(&write, Depth::Metadata)
                .await?
                .map(|_| Answer::Allowed(true))
        }
        Query::Access(permission) => cluster.allows(permission, None).await?.map(Answer::Allowed),
        Query::Scope(kind) => cluster.scope(kind).await?.map(Answer::Scope),
        Query::Schemas(kind) => cluster.schemas(kind).await?.map(Some).map(one),
        Query::Now => Ok(Answer::Time(Timestamp::now())),
    };
    Ok(answer.unwrap_or_else(Answer::Refused))
}

/// Answers many reads of one collection with one list, and gives back the other queries. A user who
/// may not list the collection may still be allowed to get its objects.
async fn answer_from_lists(
    cluster: &Cluster,
    queries: HashSet<Query>,
    seen: &mut Observed,
) -> Result<Vec<Query>, Trouble> {
    let mut groups = HashMap::<Option<(Kind, String, Depth)>, Vec<Query>>::new();
    for query in queries {
        let collection = match &query {
            Query::Object(Target {
                kind, namespace, ..
            })
            | Query::List(Listing {
                kind, namespace, ..
            }) => Some((kind.clone(), namespace.clone(), Depth::Whole)),
            Query::Metadata(Target {
                kind, namespace, ..
            }) => Some((kind.clone(), namespace.clone(), Depth::Metadata)),
            _ => None,
        };
        groups.entry(collection).or_default().push(query);
    }
    let lists = stream::iter(groups).map(|(collection, queries)| async move {
        let Some((kind, namespace, depth)) = collection.filter(|_| queries.len() >= WORTH_A_LIST)
        else {
            return Ok((None, queries));
        };
        let listing = Listing {
            kind,
            namespace,
            selector: Selector::default(),
        };
        cluster
            .list(&listing, depth)
            .await
            .map(|objects| (objects.ok(), queries))
    });

    let mut rest = Vec::new();
    for (objects, queries) in lists
        .buffer_unordered(CONCURRENCY)
        .try_collect::<Vec<_>>()
        .await?
    {
        let Some(objects) = objects else {
            rest.extend(queries);
            continue;
        };
        let by_name: HashMap<_, _> = objects.iter().map(|it| (it.name(), it)).collect();
        for query in queries {
            let found = match &query {
                Query::Object(target) | Query::Metadata(target) => by_name
                    .get(&*target.name)
                    .copied()
                    .cloned()
                    .into_iter()
                    .collect(),
                Query::List(listing) => objects
                    .iter()
                    .filter(|it| listing.selector.matches(&it.labels()))
                    .cloned()
                    .collect(),
                _ => unreachable!("only reads belong to a collection"),
            };
            seen.record(query, Answer::Objects(found));
        }
    }
    Ok(rest)
}
