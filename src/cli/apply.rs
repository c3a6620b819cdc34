//! `repot apply`

use anyhow::{Result, bail};

use super::{
    Exit,
    args::{Apply, ClusterFlags},
    output::Output,
    shutdown,
    spec::Chosen,
};
use crate::{
    cluster::Cluster,
    engine::{Engine, Provenance},
    model::{event::Outcome, manifest::Render},
    render,
};

pub async fn run(arguments: Apply, cluster: &ClusterFlags, output: &Output) -> Result<Exit> {
    let chosen = match Chosen::new(arguments.settings, cluster) {
        Ok(chosen) => chosen,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    chosen.notice().into_iter().for_each(|it| output.warn(it));
    let rendered =
        render::render(&arguments.files.input()).map_err(|it| output.fail(&it, Exit::Failed));

    let engine = chosen
        .resolve(cluster)
        .await
        .and_then(|(identity, settings)| {
            let events = output.sink(Some(&settings.id));
            Ok(Engine::new(
                Cluster::new(&identity, events.clone())?,
                settings,
                events,
            ))
        });
    let interrupt = shutdown(output.sink(None))?;
    let Ok(rendered) = rendered else {
        // Bad files must not keep orphaned pods from their controller.
        if let Ok(engine) = engine
            && let Some(Ok(state)) = interrupt.run_until_cancelled(engine.state()).await
            && let Some(open) = engine.rescue(&state.journals).await?
        {
            output.warn(open.remedy("apply a valid revision to finish it"));
        }
        return Ok(Exit::Failed);
    };

    let mut engine = engine?;
    rendered.notices.into_iter().for_each(|it| output.warn(it));
    let render = Render::of_content(&engine.settings().target_namespace, rendered.manifests);
    match engine
        .reconcile(&render, Provenance::Files, &interrupt)
        .await?
        .outcome
    {
        Some(Outcome::Healthy(_)) => Ok(Exit::Done),
        Some(_) => Ok(Exit::Failed),
        None => bail!("interrupted before it was healthy"),
    }
}
