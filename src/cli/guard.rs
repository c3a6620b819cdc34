//! `repot guard`

use std::sync::Arc;

use anyhow::Result;

use super::{
    args,
    flags::ClusterFlags,
    output::Output,
    own_pod,
    process::{Exit, instance, shutdown},
};
use crate::{
    cluster::Cluster,
    guard::{self, Guard},
    render,
};

pub async fn run(
    arguments: args::GuardArgs,
    cluster: &ClusterFlags,
    output: &Output,
) -> Result<Exit> {
    let (identity, home) = cluster.resolve().await?;
    let stop = shutdown(output.sink(None))?;
    let guard = Arc::new(Guard {
        cluster: Cluster::new(&identity, output.sink(None))?,
        home,
        scope: arguments.watch_namespace.unwrap_or_default(),
        url: arguments.url,
        certificate_lifetime: arguments.certificate_lifetime,
        profiles: render::profiles(arguments.profiles.profiles.as_deref())?,
        mover: own_pod::mover(arguments.mover, &identity, output, &stop).await?,
        instance: instance(),
        stop,
    });
    let address = guard::serve(&guard, &arguments.listen).await?;
    output.say(&format!("listening on https://{address}"));
    guard.run().await;
    Ok(Exit::Done)
}
