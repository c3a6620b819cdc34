//! Puts a sync together, in the same way for `apply`, `sync` and the controller.

use std::sync::Arc;

use tokio::sync::Notify;

use super::poll::{Location, Source};
use crate::{
    cluster::Cluster,
    engine::Engine,
    model::{Settings, Sink},
    render::Renderer,
    report::{forge::Forge, to_all},
};

pub struct Wiring {
    cluster: Cluster,
    settings: Settings,
    /// It reaches the reports and the forge.
    pub events: Sink,
}

impl Wiring {
    /// `cluster` has the sync's identity.
    pub fn new(
        cluster: Cluster,
        settings: Settings,
        reports: Sink,
        forge: Option<&Arc<Forge>>,
    ) -> Self {
        let events = to_all([reports].into_iter().chain(forge.map(Forge::sink)));
        Self {
            cluster,
            settings,
            events,
        }
    }

    /// A chart reads the cluster as the sync does.
    pub fn connect(&self, mut renderer: Renderer) -> Renderer {
        renderer.cluster = Some(self.cluster.clone());
        renderer.home.get_or_insert_with(|| self.cluster.clone());
        renderer
    }

    pub fn source(&self, location: Location, renderer: Renderer, bell: Arc<Notify>) -> Source {
        Source {
            location,
            renderer: Arc::new(self.connect(renderer)),
            interval: self.settings.interval,
            bell,
            events: self.events.clone(),
        }
    }

    pub fn engine(&self) -> Engine {
        Engine::new(
            self.cluster.clone(),
            self.settings.clone(),
            self.events.clone(),
        )
    }
}
