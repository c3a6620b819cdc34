//! `repot controller`

use anyhow::Result;

use super::{
    args,
    flags::ClusterFlags,
    output::Output,
    own_pod,
    process::{Exit, instance, shutdown},
};
use crate::{
    controller::{Controller, Options, Tenancy},
    http, render,
    report::Metrics,
};

pub async fn run(
    arguments: args::ControllerArgs,
    cluster: &ClusterFlags,
    output: &Output,
) -> Result<Exit> {
    let (identity, home) = cluster.resolve().await?;
    let stop = shutdown(output.sink(None))?;
    let options = Options {
        tenancy: Tenancy {
            home,
            hosts: arguments.allow_host,
        },
        watch_namespace: arguments.watch_namespace,
        selector: arguments.selector.filter(|text| !text.trim().is_empty()),
        max_repo_size: arguments.daemon.max_repo_size,
        profiles: render::profiles(arguments.profiles.profiles.as_deref())?,
        mover: own_pod::mover(arguments.mover, &identity, output, &stop).await?,
        render_limits: arguments.limit.into(),
        instance: instance(),
    };
    let metrics = Metrics::new()?;
    let controller = Controller::new(&identity, options, metrics.clone(), stop)?;
    if let Some(address) = &arguments.daemon.listen {
        output.say(&format!(
            "listening on http://{}",
            http::serve(address, controller.clone(), metrics).await?
        ));
    }
    controller.run().await;
    Ok(Exit::Done)
}
