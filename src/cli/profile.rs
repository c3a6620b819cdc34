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
    model::{Profile, Scope, prelude::*},
    observe::decide,
    operators::{inference::Family, verdict},
    rollout::classify::Forbidden,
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
    let ((profile, doubtful), live, sets) = decide(&cluster, |seen| {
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
        Ok((family.draft(), family.resource.clone(), family.sets))
    })
    .await
    .map_err(Finding::from)?;
    for note in doubtful.iter().filter_map(verdict::doubt) {
        output.warn(note);
    }
    let parsed: Profile = serde_json::from_value(profile.clone())?;
    for set in &sets {
        let intended = parsed.intended(&live, set);
        if let Some(fields) = intended.and_then(|intended| Forbidden::between(set, &intended)) {
            let cause = format!(
                "with this profile, every run finds its {} not propagated",
                fields.names()
            );
            let remedy = "give it the strategy orphan, which brings the set up to date, or go on without a profile";
            output.warn(Reason::Advice.finding(cause).on(set.id()).remedy(remedy));
        }
    }
    // An empty list of fields would turn inference off.
    let keys = ["group", "kind", "sets", "fields"].into_iter();
    let filled = keys.filter(|key| *key != "fields" || !profile[key].items().is_empty());
    let ordered: IndexMap<_, _> = filled.map(|key| (key, &profile[key])).collect();
    print(&serde_saphyr::to_string(&ordered)?)
}
