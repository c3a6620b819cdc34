//! `repot apply`

use anyhow::{Context, Result, bail};

use super::{
    args::ApplyArgs,
    flags::ClusterFlags,
    output::Output,
    process::{Exit, shutdown},
    spec::Chosen,
};
use crate::{
    cluster::Cluster,
    engine::{Interrupt, Provenance},
    model::Outcome,
    source::off_the_runtime,
    sync::Wiring,
};

pub async fn run(arguments: ApplyArgs, cluster: &ClusterFlags, output: &Output) -> Result<Exit> {
    let mut chosen = match Chosen::new(arguments.settings, cluster) {
        Ok(chosen) => chosen,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    chosen.settings.approved = arguments.approvals.approve;
    chosen.warn(output);
    let resolved = chosen.resolve(cluster).await;
    let settings = resolved
        .as_ref()
        .map_or(&chosen.settings, |(_, settings)| settings);
    let (id, namespace) = (settings.id.clone(), &settings.target_namespace);
    let mut renderer = arguments.rendering.renderer(&chosen.spec, id, namespace)?;
    // Bad files are reported even if there is no cluster.
    let sync = resolved.and_then(|(identity, settings)| {
        let reports = output.sink(Some(&settings.id));
        let cluster = Cluster::new(&identity, reports.clone())?;
        Ok(Wiring::new(cluster, settings, reports, None))
    });
    if let Ok(sync) = &sync {
        renderer = sync.connect(renderer);
    }
    let input = arguments.files.input();
    let interrupt = shutdown(output.sink(None))?;
    let read = interrupt
        .run_until_cancelled(off_the_runtime(move || renderer.render(&input, None)))
        .await
        .context("interrupted")??
        .map_err(|problems| output.fail(&problems, Exit::Failed));
    let engine = sync.map(|sync| sync.engine());

    let Ok((render, notices)) = read else {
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
    for notice in notices {
        output.warn(notice);
    }
    let interrupt = Interrupt::new(&interrupt);
    let reconciled = engine.reconcile(&render, Provenance::Files, &interrupt);
    match reconciled.await?.outcome {
        Some(Outcome::Healthy(_)) => Ok(Exit::Done),
        Some(_) => Ok(Exit::Failed),
        None => bail!("interrupted before it was healthy"),
    }
}
