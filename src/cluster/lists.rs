//! Lists, whole or a page at a time.

use std::{ops::Range, sync::Arc};

use futures::TryFutureExt;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    Cluster, Depth, METADATA_LIST, Parsed, Reply, Trouble, salvage,
    transport::{self, Call},
    typed,
};
use crate::model::{Listing, fields, prelude::*};

/// Its items stay text until they are taken, so that a reader holds only the trees that it keeps.
pub struct Page {
    kind: Kind,
    /// In one block, which leaves no holes in the heap.
    text: String,
    items: Vec<Range<usize>>,
    parsed: Option<Arc<Parsed>>,
    pub place: Place,
}

/// Where a page stands in its list.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Place {
    /// Where the next page starts. It is empty on the last.
    #[serde(rename = "continue")]
    pub next: String,
    /// How many objects follow, if the server says.
    #[serde(rename = "remainingItemCount")]
    pub remaining: usize,
    #[serde(rename = "resourceVersion")]
    pub version: String,
}

/// What can be read of an object that cannot be read whole. A plan must not judge by it.
#[derive(Debug)]
pub struct Partial(pub Object);

impl From<Partial> for Trouble {
    fn from(Partial(object): Partial) -> Self {
        Self::Passing(salvage::unreadable(object.id()))
    }
}

impl Page {
    pub(super) fn read(kind: &Kind, body: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: Option<Place>,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let body = salvage::without_reserved_key(body);
        let List { metadata, items } = serde_json::from_slice(&body)?;
        let mut text = String::with_capacity(body.len());
        let items = items.into_iter().flatten().map(|item| {
            let start = text.len();
            text.push_str(item.get());
            start..text.len()
        });
        Ok(Self {
            kind: kind.clone(),
            items: items.collect(),
            text,
            parsed: None,
            place: metadata.unwrap_or_default(),
        })
    }

    /// A `GitSync` that lacks a part says so itself.
    pub fn objects(&self) -> impl Iterator<Item = Result<Object, Partial>> {
        self.texts().map(|item| {
            let parse = || match salvage::whole(item) {
                Some(body) => Ok(self.object(body)),
                None if self.kind == Kind::GIT_SYNC => Ok(self.object(salvage::object(item))),
                None => Err(Partial(self.object(salvage::object(item)))),
            };
            match &self.parsed {
                Some(parsed) => parsed.get_or_parse(&self.kind, item, parse),
                None => parse(),
            }
        })
    }

    /// What can be read of each item.
    pub(super) fn salvaged(&self) -> impl Iterator<Item = Object> {
        self.texts().map(|item| self.object(salvage::object(item)))
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items.iter().map(|item| &self.text[item.clone()])
    }

    fn object(&self, mut body: Value) -> Object {
        fields::compact(&mut body);
        typed(body, &self.kind)
    }
}

impl Cluster {
    pub async fn list(&self, listing: &Listing, depth: Depth) -> Reply<Vec<Object>> {
        Ok(match self.ask(listing, depth, Vec::new()).await? {
            Ok(page) => Ok(page.objects().collect::<Result<_, _>>()?),
            Err(refusal) => Err(refusal),
        })
    }

    /// The pages of a list show the collection at one moment. The first has an empty `start`.
    /// It is asked for at once, so that the server can make it while the caller reads the one before.
    pub fn page(
        &self,
        listing: &Listing,
        depth: Depth,
        size: usize,
        start: &str,
    ) -> impl Future<Output = Reply<Page>> + use<> {
        let bounds = vec![("limit", size.to_string()), ("continue", start.to_owned())];
        self.ask(listing, depth, bounds)
    }

    /// In a task of its own, each small piece of a long answer need not wake another thread.
    fn ask(
        &self,
        listing: &Listing,
        depth: Depth,
        bounds: Vec<(&'static str, String)>,
    ) -> impl Future<Output = Reply<Page>> + use<> {
        let (cluster, listing) = (self.clone(), listing.clone());
        let read = async move { cluster.read_list(&listing, depth, bounds).await };
        AbortOnDropHandle::new(tokio::spawn(read.in_current_span())).unwrap_or_else(|error| {
            Err(Trouble::Passing(
                Reason::LocalFailure.finding(error.to_string()),
            ))
        })
    }

    async fn read_list(
        &self,
        listing: &Listing,
        depth: Depth,
        mut query: Vec<(&'static str, String)>,
    ) -> Reply<Page> {
        if !listing.selector.selects_all() {
            query.push(("labelSelector", listing.selector.to_string()));
        }
        let call = Call {
            query,
            ..Call::read(match depth {
                Depth::Whole => transport::JSON,
                Depth::Metadata => METADATA_LIST,
            })
        };
        let collection = listing.kind.at(&listing.namespace, "");
        let read = |body: &[u8]| Page::read(&listing.kind, body);
        Ok(match self.send_and_read(&collection, call, read).await? {
            Err(refusal) if refusal.code == 404 => Ok(Page {
                kind: collection.kind,
                text: String::new(),
                items: Vec::new(),
                parsed: None,
                place: Place::default(),
            }),
            answer => answer.map(|page| Page {
                parsed: self.parsed.clone(),
                ..page
            }),
        })
    }
}
