//! Lists, whole or a page at a time.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    Cluster, Depth, METADATA_LIST, Reply, salvage,
    transport::{self, Call},
    typed,
};
use crate::model::{Json, Kind, Listing, Object, fields};

#[derive(Default)]
pub struct Page {
    pub objects: Vec<Object>,
    /// Where the next page starts. It is empty on the last.
    pub next: String,
    /// How many objects follow, if the server says.
    pub remaining: usize,
}

impl Cluster {
    pub async fn list(&self, listing: &Listing, depth: Depth) -> Reply<Vec<Object>> {
        Ok(self
            .read_list(listing, depth, Vec::new())
            .await?
            .map(|page| page.objects))
    }

    /// The pages of a list show the collection at one moment. The first has an empty `start`.
    pub async fn page(
        &self,
        listing: &Listing,
        depth: Depth,
        size: usize,
        start: &str,
    ) -> Reply<Page> {
        let bounds = vec![("limit", size.to_string()), ("continue", start.to_owned())];
        self.read_list(listing, depth, bounds).await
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
        let accept = match depth {
            Depth::Whole => transport::JSON,
            Depth::Metadata => METADATA_LIST,
        };
        let call = Call {
            query,
            // A plan must not judge a part of an object. A `GitSync` that lacks one says so itself.
            decode: if listing.kind == Kind::GIT_SYNC {
                salvaged
            } else {
                compact
            },
            ..Call::read(accept)
        };
        let collection = listing.kind.at(&listing.namespace, "");
        Ok(match self.send(&collection, call).await? {
            Err(refusal) if refusal.code == 404 => Ok(Page::default()),
            answer => answer.map(|mut list| Page {
                next: list["continue"].text().to_owned(),
                remaining: usize::deserialize(&list["remainingItemCount"]).unwrap_or_default(),
                objects: (list["items"].as_array_mut().into_iter().flatten())
                    .map(|item| typed(item.take(), &listing.kind))
                    .collect(),
            }),
        })
    }
}

/// Each item is made small before the next is read.
fn compact(bytes: &[u8]) -> serde_json::Result<Value> {
    by_items(bytes, |raw| {
        let mut item = serde_json::from_str(raw.get())?;
        fields::compact(&mut item);
        Ok(item)
    })
}

/// No item makes it fail.
pub(super) fn salvaged(bytes: &[u8]) -> serde_json::Result<Value> {
    let bytes = salvage::without_reserved_key(bytes);
    by_items(&bytes, |raw| Ok(salvage::object(raw)))
}

/// A list's metadata with its items in it.
fn by_items(
    bytes: &[u8],
    read: fn(&RawValue) -> serde_json::Result<Value>,
) -> serde_json::Result<Value> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(default)]
        metadata: serde_json::Map<String, Value>,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let List {
        mut metadata,
        items,
    } = serde_json::from_slice(bytes)?;
    let items = items.into_iter().flatten().map(read);
    metadata.insert(
        "items".to_owned(),
        Value::Array(items.collect::<serde_json::Result<_>>()?),
    );
    Ok(metadata.into())
}
