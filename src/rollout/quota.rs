//! Adds up what journals need of a namespace's quotas. Dry runs cannot: each one fits alone.

use super::{Journal, claims, moves::forecast::Outline};
use crate::model::{Quantity, prelude::*};

/// An amount of a resource, by the name that a quota gives it.
type Need = (String, Quantity);

pub fn check(seen: &Observed, namespace: &str, journals: &[Journal]) -> Reading<()> {
    let needs: Vec<Need> = all(journals.iter().map(|journal| needs(seen, journal)))?.concat();
    if needs.is_empty() {
        return Ok(());
    }
    let quotas = seen.list(&Kind::QUOTA, namespace)?;
    let limits = quotas.iter().filter(|quota| {
        quota["spec"]["scopes"].is_null() && quota["spec"]["scopeSelector"].is_null()
    });
    let limits = limits.flat_map(|quota| {
        let limits = quota["spec"]["hard"].as_object().into_iter().flatten();
        limits.map(move |limit| (quota, limit))
    });
    all(limits.map(|(quota, (resource, hard))| {
        let matching = needs.iter().filter(|(name, _)| name == resource);
        let needed: Quantity = matching.map(|(_, amount)| *amount).sum();
        let free = Quantity::read(hard) - Quantity::read(&quota["status"]["used"][resource]);
        if needed <= free {
            return Ok(());
        }
        let cause = format!(
            "the quota {} has {free} of {resource} left, and the migration needs {needed}",
            quota.name()
        );
        let remedy = format!("raise it by {}, in an earlier commit", needed - free);
        Err(Reason::QuotaExceeded.finding(cause).remedy(remedy).into())
    }))?;
    Ok(())
}

fn needs(seen: &Observed, journal: &Journal) -> Reading<Vec<Need>> {
    let mut needs = Vec::new();
    let services = journal.services.iter();
    for _ in services.filter(|service| service.bridge.is_some()) {
        needs.extend(["services", "count/services"].map(|name| (name.to_owned(), Quantity::ONE)));
    }
    let outlines = Outline::all(seen, journal)?;
    let mut added: Vec<_> = outlines.iter().flat_map(Outline::added_claims).collect();
    for member in &journal.members {
        let replacement = member.swap.as_ref().map(|swap| &swap.new);
        let Some(set) = replacement.or(member.manifest.as_ref()) else {
            continue;
        };
        for used in set.claims(seen)?.iter().filter(|used| member.grows(used)) {
            needs.extend(by_class(
                used.claim,
                "requests.storage",
                used.template.requested() - used.claim.requested(),
            ));
        }
        let Some(swap) = &member.swap else { continue };
        for claim in claims::absent(seen, &swap.new, swap.new.ordinals())? {
            if !outlines
                .iter()
                .any(|outline| outline.provides(claim.name()))
            {
                // The dry run fills in the default class.
                let answer = seen.dry_run(claims::create(&claim))?;
                added.push(answer.map_or(&claim, Object::as_claim).clone());
            }
        }
    }
    for claim in &added {
        needs.extend(by_class(claim, "requests.storage", claim.requested()));
        needs.extend(by_class(claim, "persistentvolumeclaims", Quantity::ONE));
        needs.push(("count/persistentvolumeclaims".to_owned(), Quantity::ONE));
    }
    Ok(needs)
}

fn by_class(claim: &Claim, resource: &str, amount: Quantity) -> [Need; 2] {
    let class = claim.class();
    [
        (resource.to_owned(), amount),
        (
            format!("{class}.storageclass.storage.k8s.io/{resource}"),
            amount,
        ),
    ]
}
