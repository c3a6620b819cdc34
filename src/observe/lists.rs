//! Answers many reads of one collection with one list, of which it keeps only what was asked for.

use indexmap::{IndexMap, IndexSet};
use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use kube::core::Expression;

use super::narrow;
use crate::{
    cluster::{Batch, Cluster, Depth, Place, Trouble},
    model::{Answer, Hints, Listing, Query, fidelity, prelude::*},
};

/// From this many reads of one kind in one namespace, a list is cheaper.
const WORTH_A_LIST: usize = 8;
/// A get costs the server about as much as this many items of a list.
const ITEMS_PER_GET: usize = 16;
const LARGEST_PAGE: usize = 500;
/// Where most of a list may be dropped, a page sets the memory.
const PAGE_OF_OTHERS: usize = 250;

type Collection = (Kind, SmolStr, Depth);

/// What has come of the reads of one collection.
#[derive(Default)]
struct Harvest {
    answers: Vec<(Query, Answer)>,
    rest: Vec<Query>,
}

enum Sifted {
    Whole(Vec<Answer>),
    /// It is so full of other objects that gets are cheaper.
    Crowded,
    Refused,
}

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
    let reader = &Reader {
        cluster,
        batch: cluster.batch(),
        hints: seen.hints.get().cloned().unwrap_or_default(),
    };
    let lists = stream::iter(groups).map(|(collection, queries)| async move {
        let mut harvest = Harvest {
            rest: queries,
            ..Harvest::default()
        };
        if let Some(collection) = collection {
            reader.by_labels(&collection, &mut harvest).await?;
            reader.whole(&collection, &mut harvest).await?;
        }
        Ok::<_, Trouble>(harvest)
    });
    let (mut lists, mut rest) = (lists.buffer_unordered(Batch::WIDTH), Vec::new());
    while let Some(harvest) = lists.try_next().await? {
        for (query, answer) in harvest.answers {
            seen.record(query, answer);
        }
        rest.extend(harvest.rest);
    }
    Ok(rest)
}

struct Reader<'a> {
    cluster: &'a Cluster,
    batch: Batch,
    hints: Arc<Hints>,
}

/// Those of the manifests that are in a collection, by their names.
fn named<'a>(
    manifests: &'a [Object],
    (kind, namespace, _): &Collection,
) -> HashMap<&'a str, &'a Object> {
    let inside = (manifests.iter()).filter(|it| it.namespace() == namespace && it.is(kind));
    inside.map(|manifest| (manifest.name(), manifest)).collect()
}

impl Reader<'_> {
    /// Finds the objects that still have their manifests' labels. That one is missing proves nothing.
    async fn by_labels(
        &self,
        collection: &Collection,
        harvest: &mut Harvest,
    ) -> Result<(), Trouble> {
        if harvest.rest.len() < WORTH_A_LIST {
            return Ok(());
        }
        let manifests = named(&self.hints.known, collection);
        let manifest = |query: &Query| manifests.get(&*query.target()?.name);
        let labelled = harvest.rest.iter().map(|query| {
            manifest(query).map_or_else(Labels::new, |manifest| manifest.opened().labels())
        });
        let Some(selector) = narrow::selector(labelled) else {
            return Ok(());
        };
        if let Sifted::Whole(answers) = self.sift(collection, selector, &harvest.rest).await? {
            for (query, answer) in std::mem::take(&mut harvest.rest).into_iter().zip(answers) {
                match answer {
                    Answer::Objects(found) if found.is_empty() => harvest.rest.push(query),
                    found => harvest.answers.push((query, found)),
                }
            }
        }
        Ok(())
    }

    async fn whole(&self, collection: &Collection, harvest: &mut Harvest) -> Result<(), Trouble> {
        let queries = &harvest.rest;
        let is_needed = |query: &Query| matches!(query, Query::Strays(..));
        if queries.len() < WORTH_A_LIST && !queries.iter().any(is_needed) {
            return Ok(());
        }
        let selector = narrow::selector(queries.iter().map(|query| demands(query).collect()));
        match self
            .sift(collection, selector.unwrap_or_default(), queries)
            .await?
        {
            Sifted::Whole(answers) => harvest.answers.extend(harvest.rest.drain(..).zip(answers)),
            Sifted::Crowded => self.by_dry_runs(collection, harvest).await?,
            Sifted::Refused => {}
        }
        Ok(())
    }

    /// A new object needs a dry run anyway, whose answer has a version only if the object exists.
    async fn by_dry_runs(
        &self,
        collection: &Collection,
        harvest: &mut Harvest,
    ) -> Result<(), Trouble> {
        let (manifests, manager) = (&named(&self.hints.new, collection), &self.hints.manager);
        let tries = stream::iter(std::mem::take(&mut harvest.rest)).map(|query| async move {
            let name = query.target().map_or("", |target| &target.name);
            let Some(&body) = manifests.get(name) else {
                return Ok((query, None));
            };
            let (_slot, write) = (self.batch.slot().await, Write::apply(body, None, manager));
            let answer = self.cluster.dry_run(&write, Depth::Whole).await?.ok();
            let created = answer.filter(|answer| answer.resource_version().is_empty());
            let creation = Query::Creation(body.clone(), manager.clone());
            Ok::<_, Trouble>((query, created.map(|it| (creation, shortfall(body, it)))))
        });
        for (query, creation) in tries.buffered(Batch::WIDTH).try_collect::<Vec<_>>().await? {
            match creation {
                Some(creation) => harvest.answers.extend([(query, Answer::NONE), creation]),
                None => harvest.rest.push(query),
            }
        }
        Ok(())
    }

    async fn sift(
        &self,
        (kind, namespace, depth): &Collection,
        selector: Selector,
        queries: &[Query],
    ) -> Result<Sifted, Trouble> {
        let listing = Listing {
            kind: kind.clone(),
            namespace: namespace.clone(),
            selector,
        };
        let (index, _slot) = (Index::of(queries), self.batch.slot().await);
        // The server reads the whole collection for each selector, so those never do better alone.
        let (size, most) = if index.by_label.is_empty() && index.others.is_empty() {
            (
                LARGEST_PAGE.min(4 * queries.len()),
                ITEMS_PER_GET * queries.len(),
            )
        } else {
            (PAGE_OF_OTHERS, usize::MAX)
        };
        let ask = |start: &str| self.cluster.page(&listing, *depth, size, start);
        let (mut answers, mut model) = (vec![Answer::NONE; queries.len()], None);
        let (mut asked, mut room) = (Some(ask("")), most);
        while let Some(reply) = asked.take() {
            let Ok(page) = reply.await? else {
                return Ok(Sifted::Refused);
            };
            let Place {
                next, remaining, ..
            } = &page.place;
            // With a selector, the server does not say how many remain.
            if !next.is_empty() {
                if size.max(*remaining) > room {
                    return Ok(Sifted::Crowded);
                }
                (asked, room) = (Some(ask(next)), room - size);
            }
            for object in page.objects() {
                let mut object = match object {
                    Ok(object) => object,
                    Err(partial) if index.is_needed(queries, &partial.0) => {
                        return Err(partial.into());
                    }
                    Err(partial) => partial.0,
                };
                let numbers: Vec<_> = index.concerning(&object).collect();
                if *depth == Depth::Whole && index.by_name.contains_key(object.name()) {
                    object =
                        object.shelved_whole(Some(model.get_or_insert_with(|| object.model())));
                }
                for number in numbers {
                    queries[number].consider(&object, &mut answers[number]);
                }
            }
        }
        Ok(Sifted::Whole(answers))
    }
}

/// The answer to a [`Query::Creation`].
pub fn shortfall(body: &Object, created: Object) -> Answer {
    let is_short = !fidelity::gaps(body, &created).is_empty();
    Answer::Objects(is_short.then_some(created).into_iter().collect())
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

    /// Whether a query needs all of an object. Without its field managers it counts as a stray, which is the careful answer.
    fn is_needed(&self, queries: &[Query], object: &Object) -> bool {
        let mut concerned = self.concerning(object).map(|number| &queries[number]);
        concerned.any(|query| !matches!(query, Query::Strays(..)) && query.is_about(object))
    }

    fn concerning(&self, object: &Object) -> impl Iterator<Item = usize> {
        let labels = (!self.by_label.is_empty()).then(|| object.labels());
        let specific = (labels.into_iter().flatten())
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
