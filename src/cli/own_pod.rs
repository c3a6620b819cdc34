//! The movers of a command that runs in a pod.

use std::{env, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{flags::MoverFlags, output::Output};
use crate::{
    cluster::{Cluster, Depth, Identity, Trouble},
    model::{Mover, prelude::*},
};

/// Without `--mover-image`, they take the image of the pod that the downward API names.
pub async fn mover(
    flags: MoverFlags,
    identity: &Identity,
    output: &Output,
    stop: &CancellationToken,
) -> Result<Mover, Finding> {
    let mut mover = flags.over(Mover::default());
    if let (None, Ok(namespace), Ok(name)) = (
        &mover.image,
        env::var("POD_NAMESPACE"),
        env::var("POD_NAME"),
    ) {
        let cluster = Cluster::new(identity, output.sink(None))?;
        let pod = Kind::POD.at(&namespace, &name);
        let read = stop.run_until_cancelled(image(&cluster, &pod)).await;
        match read.transpose() {
            Ok(image) => mover.image = image.flatten(),
            Err(finding) => output.warn(finding.remedy("to move volumes, give --mover-image")),
        }
    }
    if let Some(image) = &mover.image {
        output.say(&format!("movers run the image {image}"));
    }
    Ok(mover)
}

/// It is read only once, and so waits for a cluster that does not answer.
async fn image(cluster: &Cluster, pod: &Target) -> Result<Option<String>, Finding> {
    let pod = loop {
        match cluster.get(pod, Depth::Whole).await {
            Err(Trouble::Passing(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
            reply => break reply?.map_err(|refusal| refusal.finding())?,
        }
    };
    Ok(pod.and_then(|pod| {
        // A mesh may put its sidecar first.
        let containers = pod["spec"]["containers"].as_array()?;
        let named = containers.iter().find(|it| it["name"] == "repot");
        Some(named.or(containers.first())?["image"].text().to_owned())
    }))
}
