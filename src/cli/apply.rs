//! `repot apply`

use anyhow::{Context, Result, bail};

use super::{Exit, args::Apply, flags::ClusterFlags, output::Output, shutdown, spec::Chosen};
use crate::{
    cluster::Cluster,
    engine::{Interrupt, Provenance},
    model::{Outcome, Settings},
    sync::{Wiring, off_the_runtime},
};

pub async fn run(arguments: Apply, cluster: &ClusterFlags, output: &Output) -> Result<Exit> {
    let chosen = match Chosen::new(arguments.settings, cluster) {
        Ok(chosen) => chosen,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    chosen.notice().into_iter().for_each(|it| output.warn(it));
    let resolved = chosen.resolve(cluster).await;
    let Settings {
        id,
        target_namespace,
        ..
    } = resolved
        .as_ref()
        .map_or(&chosen.settings, |(_, settings)| settings);
    let mut renderer =
        (arguments.rendering).renderer(&chosen.spec, id.clone(), target_namespace)?;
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
        .map_err(|it| output.fail(&it, Exit::Failed));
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
    match engine
        .reconcile(&render, Provenance::Files, &Interrupt::new(&interrupt))
        .await?
        .outcome
    {
        Some(Outcome::Healthy(_)) => Ok(Exit::Done),
        Some(_) => Ok(Exit::Failed),
        None => bail!("interrupted before it was healthy"),
    }
}
