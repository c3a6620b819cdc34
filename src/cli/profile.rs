//! `repot profile`

use anyhow::Result;
use indexmap::IndexMap;

use super::{
    args,
    flags::ClusterFlags,
    output::{Output, print},
    process::Exit,
};
use crate::{
    cluster::Cluster,
    model::{Scope, prelude::*},
    observe::decide,
    operators::{inference::Family, verdict},
};

pub async fn run(
    arguments: &args::ProfileArgs,
    flags: &ClusterFlags,
    output: &Output,
) -> Result<Exit> {
    let (identity, namespace) = flags.resolve().await?;
    let cluster = Cluster::new(&identity, output.sink(None))?;
    let (word, name) = &arguments.resource;
    let mut kinds = cluster.kinds_called(word).await.map_err(Finding::from)?;
    kinds.retain(Kind::is_custom);
    let [kind] = &kinds[..] else {
        let groups = list(
            kinds
                .iter()
                .map(|kind| format!("{word}.{}/{name}", kind.group())),
        );
        let fault = if kinds.is_empty() {
            let cause = format!("the cluster has no custom resource of the kind {word}");
            Reason::UnknownKind
                .finding(cause)
                .remedy("`kubectl api-resources` lists the kinds")
        } else {
            let cause = format!("several groups have the kind {word}");
            Reason::UnknownKind
                .finding(cause)
                .remedy(format!("write one of {groups}"))
        };
        return Err(fault.into());
    };
    let (profile, doubtful) = decide(&cluster, |seen| {
        let is_namespaced = *seen.scope(kind)? == Scope::Namespaced;
        let target = kind.at(if is_namespaced { &namespace } else { "" }, name);
        let absent = || {
            Reason::NotVerified
                .finding("it does not exist")
                .on(target.id())
        };
        let family = Family::read(seen, seen.get(&target)?.ok_or_else(absent)?)?;
        if family.sets.is_empty() {
            let fault = Reason::NotVerified.finding("it has no StatefulSet to infer from");
            return Err(fault.on(target.id()).into());
        }
        Ok(family.draft())
    })
    .await
    .map_err(Finding::from)?;
    for note in doubtful.iter().filter_map(verdict::doubt) {
        output.warn(note);
    }
    let keys = ["group", "kind", "sets", "fields"];
    let ordered = IndexMap::from(keys.map(|key| (key, &profile[key])));
    print(&serde_saphyr::to_string(&ordered)?)
}
