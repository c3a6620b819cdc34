//! Adds up what journals need of a namespace's quotas. Dry runs cannot: each one fits alone.

use super::{Journal, claims};
use crate::model::{
    Finding, Json, Kind, Object, Observed, Quantity, Reading, all,
    workload::{self, requested},
};

/// An amount of a resource, by the name that a quota gives it.
type Need = (String, Quantity);

pub fn check(seen: &Observed, namespace: &str, journals: &[Journal]) -> Reading<()> {
    let needs: Vec<Need> = all(journals.iter().map(|journal| needs(seen, journal)))?.concat();
    if needs.is_empty() {
        return Ok(());
    }
    let quotas = seen.list(&Kind::QUOTA, namespace)?;
    let limits = quotas
        .iter()
        .filter(|it| it["spec"]["scopes"].is_null() && it["spec"]["scopeSelector"].is_null());
    let limits = limits.flat_map(|quota| {
        quota["spec"]["hard"]
            .as_object()
            .into_iter()
            .flatten()
            .map(move |it| (quota, it))
    });
    all(limits.map(|(quota, (resource, hard))| {
        let needed: Quantity = needs
            .iter()
            .filter(|(name, _)| name == resource)
            .map(|(_, amount)| *amount)
            .sum();
        let free = Quantity::read(hard) - Quantity::read(&quota["status"]["used"][resource]);
        if needed <= free {
            return Ok(());
        }
        let cause = format!(
            "the quota {} has {free} of {resource} left, and the migration needs {needed}",
            quota.name()
        );
        Err(Finding::new(cause)
            .remedy(format!(
                "raise it by {}, in an earlier commit",
                needed - free
            ))
            .into())
    }))?;
    Ok(())
}

fn needs(seen: &Observed, journal: &Journal) -> Reading<Vec<Need>> {
    let mut needs = Vec::new();
    for _ in journal
        .services
        .iter()
        .filter(|service| service.bridge.is_some())
    {
        needs.extend(["services", "count/services"].map(|name| (name.to_owned(), Quantity::ONE)));
    }
    for member in &journal.members {
        let Some(set) = member
            .swap
            .as_ref()
            .map(|swap| &swap.new)
            .or(member.manifest.as_ref())
        else {
            continue;
        };
        for it in workload::claims(seen, set)?
            .iter()
            .filter(|it| member.updates_claims && it.can_grow())
        {
            needs.extend(by_class(
                it.claim,
                "requests.storage",
                requested(it.template) - requested(it.claim),
            ));
        }
        let Some(swap) = &member.swap else { continue };
        for claim in claims::absent(seen, &swap.new, workload::ordinals(&swap.new))? {
            // The dry run fills in the default class.
            let claim = seen.dry_run(claims::create(&claim))?.unwrap_or(&claim);
            needs.extend(by_class(claim, "requests.storage", requested(claim)));
            needs.extend(by_class(claim, "persistentvolumeclaims", Quantity::ONE));
            needs.push(("count/persistentvolumeclaims".to_owned(), Quantity::ONE));
        }
    }
    Ok(needs)
}

fn by_class(claim: &Object, resource: &str, amount: Quantity) -> [Need; 2] {
    let class = claim["spec"]["storageClassName"].text();
    [
        (resource.to_owned(), amount),
        (
            format!("{class}.storageclass.storage.k8s.io/{resource}"),
            amount,
        ),
    ]
}
