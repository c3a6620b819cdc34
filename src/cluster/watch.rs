//! Watches that outlast every failure.

use std::{fmt::Debug, pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Cluster, Depth, Trouble, typed};
use crate::model::{
    finding::{Finding, root_cause},
    object::{Kind, Object},
    request::Refusal,
};

/// The longest wait between two tries, and so the pace of whoever polls in place of a watch.
const SLOWEST: Duration = Duration::from_secs(30);

pub enum Sighting {
    /// A list begins, and anything may have changed since the last sighting.
    Listing,
    Listed(Object),
    /// The list is complete, and no change after it is missed.
    Live,
    Changed(Object),
    Deleted(Object),
    /// The watch has failed, and will be tried again.
    Broken(Trouble),
}

impl Cluster {
    /// Tells of a kind's objects for ever. An empty namespace means all.
    pub async fn watch(
        &self,
        kind: &Kind,
        namespace: &str,
        selector: Option<&str>,
        depth: Depth,
        mut tell: impl FnMut(Sighting),
    ) {
        let own = self.apart(None, self.events.clone());
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(SLOWEST)
            .without_max_times();
        let mut delays = backoff.build();
        let config = watcher::Config {
            label_selector: selector.map(str::to_owned),
            // A page is held as whole trees of JSON, which take ten times the memory of its text.
            page_size: Some(100),
            ..watcher::Config::default()
        };
        loop {
            let began = tokio::time::Instant::now();
            let trouble = match depth {
                Depth::Whole => {
                    own.watch_once::<DynamicObject>(kind, namespace, &config, &mut tell)
                        .await
                }
                Depth::Metadata => {
                    own.watch_once::<PartialObjectMeta<DynamicObject>>(
                        kind, namespace, &config, &mut tell,
                    )
                    .await
                }
            };
            tell(Sighting::Broken(trouble));
            if began.elapsed() > SLOWEST {
                delays = backoff.build();
            }
            tokio::time::sleep(delays.next().unwrap_or(SLOWEST)).await;
            own.forget_kinds().await;
        }
    }

    async fn watch_once<K>(
        &self,
        kind: &Kind,
        namespace: &str,
        config: &watcher::Config,
        tell: &mut impl FnMut(Sighting),
    ) -> Trouble
    where
        K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
        K: Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
    {
        let plural = match self.discovery.plural(&self.transport, kind).await {
            Ok(Ok(plural)) => plural,
            Ok(Err(refusal)) => return Trouble::Passing(refusal.finding()),
            Err(trouble) => return trouble,
        };
        let version = kind.api_version.rsplit('/').next().unwrap_or_default();
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(kind.group(), version, &kind.name),
            &plural,
        );
        let client = self.transport.client.clone();
        let api = match namespace {
            "" => Api::<K>::all_with(client, &resource),
            _ => Api::namespaced_with(client, namespace, &resource),
        };
        let mut events = pin!(watcher::watcher(api, config.clone()));
        let object = |it: K| typed(json!(it), kind);
        while let Some(event) = events.next().await {
            tell(match event {
                Ok(Event::Init) => Sighting::Listing,
                Ok(Event::InitApply(it)) => Sighting::Listed(object(it)),
                Ok(Event::InitDone) => Sighting::Live,
                Ok(Event::Apply(it)) => Sighting::Changed(object(it)),
                Ok(Event::Delete(it)) => Sighting::Deleted(object(it)),
                Err(error) => return trouble(&error),
            });
        }
        Trouble::Passing(Finding::new("the watch has ended"))
    }
}

fn trouble(error: &watcher::Error) -> Trouble {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
            if matches!(status.code, 400 | 403 | 405) =>
        {
            Refusal {
                code: status.code,
                message: status.message.clone(),
                ..Refusal::default()
            }
            .into()
        }
        other => Trouble::Passing(Finding::new(root_cause(other))),
    }
}
