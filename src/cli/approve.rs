//! `repot approve`

use anyhow::Result;

use super::{
    args::ApproveArgs,
    flags::ClusterFlags,
    output::{Output, print},
    process::Exit,
};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    controller::destination,
    execute::approve,
    model::{guard, prelude::*},
    state::Store,
};

pub async fn run(arguments: &ApproveArgs, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let (identity, namespace) = flags.resolve().await?;
    let cluster = Cluster::new(&identity, output.sink(None))?;
    let id = SyncId::new(&namespace, &arguments.name);
    let elsewhere = destination::elsewhere(&cluster, &id, output.sink(None)).await?;
    let cluster = elsewhere.unwrap_or(cluster);
    for digest in &arguments.digests {
        if let Some(doubt) = check(&cluster, &id, digest).await.map_err(Finding::from)? {
            output.warn(doubt);
        }
    }
    for digest in &arguments.digests {
        approve(&cluster, &id, digest)
            .await
            .map_err(Finding::from)?;
        print(&format!("{digest} approved\n"))?;
    }
    Ok(Exit::Done)
}

/// Refuses a digest that is known to be the wrong one, and gives a warning where that is not known.
async fn check(cluster: &Cluster, id: &SyncId, digest: &str) -> Result<Option<Finding>, Trouble> {
    let board = cluster
        .get(&guard::board(&id.namespace), Depth::Whole)
        .await?;
    let notices = guard::notices(board.unwrap_or_default().as_ref()).into_values();
    let mut remedies = notices.filter_map(|notice| notice.remedy);
    if remedies.any(|remedy| remedy.contains(digest)) {
        return Ok(None);
    }
    let doubt = |cause: String| Ok(Some(Reason::NotVerified.finding(cause)));
    let store = match Store::open(cluster, id).await {
        Err(Trouble::Refused(refusal)) => {
            return doubt(format!(
                "whether a change waits for {digest} is not known: {}",
                refusal[0]
            ));
        }
        store => store?,
    };
    let permits = &store.state.permits;
    let refusal = match () {
        () if permits.iter().any(|permit| permit.digest == digest) => return Ok(None),
        () if !store.exists() => Reason::SyncNotFound
            .finding(format!(
                "there is no sync {id}, and the guard does not wait for {digest}"
            ))
            .remedy("`repot status -A` shows what waits; a first apply takes --approve"),
        () if permits.is_empty() => {
            return doubt(format!(
                "no change waits yet, so {digest} counts only if one comes with that digest"
            ));
        }
        () => Reason::ApprovalMissing
            .finding(format!("no change waits for {digest}"))
            .details(
                permits
                    .iter()
                    .map(|permit| format!("{} has the digest {}", permit.object, permit.digest)),
            )
            .remedy(
                "see what it would do with `repot plan`, and approve the digest that it prints",
            ),
    };
    Err(Trouble::Refused(vec![refusal]))
}
