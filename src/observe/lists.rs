//! Answers many reads of one collection with one list, of which it keeps only what was asked for.

use indexmap::{IndexMap, IndexSet};
use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use kube::core::Expression;

use crate::{
    cluster::{Batch, Cluster, Depth, Trouble},
    model::{Answer, Listing, Query, prelude::*},
};

/// From this many reads of one kind in one namespace, a list is cheaper.
const WORTH_A_LIST: usize = 8;
/// A get costs the server about as much as this many items of a list.
const ITEMS_PER_GET: usize = 16;
const LARGEST_PAGE: usize = 1000;
/// Where most of a list may be dropped, a page sets the memory.
const PAGE_OF_OTHERS: usize = 250;

type Collection = (Kind, String, Depth);

/// Gives back the queries that need a request of their own, in an order that does not vary. A user who may not list a collection
/// may still be allowed to get its objects.
pub async fn answer(
    cluster: &Cluster,
    queries: IndexSet<Query>,
    seen: &mut Observed,
) -> Result<Vec<Query>, Trouble> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for query in queries {
        groups.entry(collection(&query)).or_default().push(query);
    }
    let batch = &cluster.batch();
    let lists = stream::iter(groups).map(|(collection, queries)| async move {
        let is_worth_it = queries.len() >= WORTH_A_LIST
            || queries
                .iter()
                .any(|query| matches!(query, Query::Strays(..)));
        let answers = match collection.filter(|_| is_worth_it) {
            Some(collection) => {
                let _slot = batch.slot().await;
                sift(cluster, collection, &queries).await?
            }
            None => None,
        };
        Ok::<_, Trouble>((queries, answers))
    });
    let (mut lists, mut rest) = (lists.buffer_unordered(Batch::WIDTH), Vec::new());
    while let Some((queries, answers)) = lists.try_next().await? {
        match answers {
            Some(answers) => queries
                .into_iter()
                .zip(answers)
                .for_each(|(query, answer)| seen.record(query, answer)),
            None => rest.extend(queries),
        }
    }
    Ok(rest)
}

fn collection(query: &Query) -> Option<Collection> {
    let (kind, namespace, depth) = match query {
        Query::Object(target) => (&target.kind, &target.namespace, Depth::Whole),
        Query::List(listing) => (&listing.kind, &listing.namespace, Depth::Whole),
        Query::Metadata(target) | Query::Look(target, _) => {
            (&target.kind, &target.namespace, Depth::Metadata)
        }
        Query::Strays(listing, _) => (&listing.kind, &listing.namespace, Depth::Metadata),
        _ => return None,
    };
    Some((kind.clone(), namespace.clone(), depth))
}

/// `None` if the list is refused, or so full of other objects that gets are cheaper.
async fn sift(
    cluster: &Cluster,
    (kind, namespace, depth): Collection,
    queries: &[Query],
) -> Result<Option<Vec<Answer>>, Trouble> {
    let listing = Listing {
        kind,
        namespace,
        selector: Selector::default(),
    };
    let index = Index::of(queries);
    // The server reads the whole collection for each selector, so those never do better alone.
    let (size, most) = if index.by_label.is_empty() && index.others.is_empty() {
        (
            LARGEST_PAGE.min(4 * queries.len()),
            ITEMS_PER_GET * queries.len(),
        )
    } else {
        (PAGE_OF_OTHERS, usize::MAX)
    };
    let (mut answers, mut start) = (vec![Answer::NONE; queries.len()], String::new());
    loop {
        let page = match cluster.page(&listing, depth, size, &start).await? {
            Ok(page) if page.remaining <= most => page,
            _ => return Ok(None),
        };
        for object in page.objects {
            for number in index.concerning(&object) {
                queries[number].consider(&object, &mut answers[number]);
            }
        }
        if page.next.is_empty() {
            return Ok(Some(answers));
        }
        start = page.next;
    }
}

/// The numbers of the queries, by what an object must have to concern them.
#[derive(Default)]
struct Index<'a> {
    by_name: HashMap<&'a str, Vec<usize>>,
    by_label: HashMap<(String, String), Vec<usize>>,
    others: Vec<usize>,
}

impl<'a> Index<'a> {
    fn of(queries: &'a [Query]) -> Self {
        let mut uses = HashMap::<_, usize>::new();
        for label in queries.iter().flat_map(demands) {
            *uses.entry(label).or_default() += 1;
        }
        let mut index = Self::default();
        for (number, query) in queries.iter().enumerate() {
            let numbers = match (
                query.target(),
                demands(query).min_by_key(|label| uses[label]),
            ) {
                (Some(Target { name, .. }), _) => index.by_name.entry(name).or_default(),
                (None, Some(rarest)) => index.by_label.entry(rarest).or_default(),
                (None, None) => &mut index.others,
            };
            numbers.push(number);
        }
        index
    }

    fn concerning(&self, object: &Object) -> impl Iterator<Item = usize> {
        let labelled = object.labels().into_iter();
        let specific = labelled
            .filter_map(|label| self.by_label.get(&label))
            .chain(self.by_name.get(object.name()));
        specific.chain([&self.others]).flatten().copied()
    }
}

/// The labels that every object in a query's answer has.
fn demands(query: &Query) -> impl Iterator<Item = (String, String)> {
    let selector = match query {
        Query::List(listing) => listing.selector.clone(),
        _ => Selector::default(),
    };
    selector
        .into_iter()
        .filter_map(|expression| match expression {
            Expression::Equal(key, value) => Some((key, value)),
            _ => None,
        })
}
