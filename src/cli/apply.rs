//! `repot apply`

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};

use super::{
    Exit,
    args::{Apply, ClusterFlags},
    shutdown, sink,
};
use crate::{
    cluster::Cluster,
    engine::Engine,
    model::{
        digest,
        event::{Event, Outcome},
        manifest::{Render, Revision},
    },
    render,
    report::Terminal,
};

const INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(
    arguments: Apply,
    cluster: ClusterFlags,
    terminal: &Arc<Terminal>,
) -> Result<Exit> {
    let rendered = render::render(&arguments.files.input());
    rendered
        .as_ref()
        .err()
        .into_iter()
        .flatten()
        .for_each(|it| terminal.error(it));

    let events = sink(terminal);
    let engine = cluster
        .resolve(arguments.settings, INTERVAL)
        .await
        .and_then(|(identity, settings)| {
            Ok(Engine::new(
                Cluster::new(&identity, events.clone())?,
                settings,
                events.clone(),
            ))
        });
    let interrupt = shutdown(events.clone())?;
    let Ok(rendered) = rendered else {
        // Bad files must not keep orphaned pods from their controller.
        if let Ok(engine) = engine
            && let Some(Ok(journals)) = interrupt.run_until_cancelled(engine.journals()).await
        {
            engine.rescue(&journals).await?;
        }
        return Ok(Exit::Failed);
    };

    let mut engine = engine?;
    let revision = Revision::Content(digest(
        &rendered
            .manifests
            .iter()
            .map(|it| &it.object)
            .collect::<Vec<_>>(),
    ));
    rendered
        .notices
        .into_iter()
        .for_each(|it| events(Event::Warning(it)));
    match engine
        .reconcile(
            &Render {
                revision,
                manifests: rendered.manifests,
            },
            &interrupt,
        )
        .await?
        .outcome
    {
        Some(Outcome::Healthy(_)) => Ok(Exit::Done),
        Some(_) => Ok(Exit::Failed),
        None => bail!("interrupted before it was healthy"),
    }
}
