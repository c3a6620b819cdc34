//! `repot profile`

use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{
    args,
    flags::ClusterFlags,
    output::{Output, print},
    process::Exit,
};
use crate::{
    cluster::Cluster,
    model::{Policy, Profile, Scope, prelude::*},
    observe::decide,
    operators::{Demand, inference::Family, verdict},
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
    let (profile, notes) = decide(&cluster, |seen| {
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
        let (profile, doubtful) = family.draft();
        let mut notes: Vec<_> = doubtful.iter().filter_map(verdict::doubt).collect();
        notes.extend(lags(seen, &family, &profile)?);
        Ok((profile, notes))
    })
    .await
    .map_err(Finding::from)?;
    for note in notes {
        output.warn(note);
    }
    // An empty list of fields would turn inference off.
    let keys = ["group", "kind", "sets", "fields"].into_iter();
    let filled = keys.filter(|key| *key != "fields" || !profile[key].items().is_empty());
    let ordered: IndexMap<_, _> = filled.map(|key| (key, &profile[key])).collect();
    print(&serde_saphyr::to_string(&ordered)?)
}

/// What every run would find missing with the profile, where inference looks only after a change.
fn lags(seen: &Observed, family: &Family, profile: &Value) -> Reading<Vec<Finding>> {
    let profile = Profile::deserialize(profile).ok();
    let demand = Demand::new(family.resource, profile.as_ref(), None, &[]);
    let lags = all(family
        .sets
        .iter()
        .map(|set| demand.lag(seen, set, &Policy::default())))?;
    let note = |lag: Finding| {
        lag.after("with this profile")
            .remedy("give it the strategy orphan, or go on without a profile")
    };
    Ok(lags
        .into_iter()
        .flatten()
        .map(|lag| note(lag.finding()))
        .collect())
}
