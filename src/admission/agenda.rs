//! The guard's work in a namespace: its captured workloads, what it holds for them, and the Services,
//! budgets and policies whose selector the workloads' writers own.

use std::collections::BTreeMap;

use super::{
    holds::{self, is_guarded},
    progress, rolls,
};
use crate::{
    model::{
        Capture, Mover, Policy, Profile, Strategy, WORKLOADS, digest, fields,
        guard::{CAPTURE, HELD, HELD_SPEC, MANAGER, MIGRATING, ROLLING},
        json::containers,
        prelude::*,
    },
    rollout::{self, Context, Intent, Journal, classify::Forbidden, foreign, journal::Swap, terms},
    traffic::SELECTING,
};

#[derive(Default)]
pub struct Agenda {
    pub journals: Vec<Journal>,
    /// The releases that wait for no rollout.
    pub releases: Vec<(ObjectId, Next)>,
    /// The workloads whose captures cannot be carried out, and why.
    pub blocked: Vec<(Workload, Finding)>,
}

/// What the guard has that no tenant can forge.
#[derive(Clone, Copy)]
pub struct Trust<'a> {
    pub profiles: &'a [Profile],
    pub mover: &'a Mover,
    /// The stored ones, by their digests. One counts only while its set carries that digest.
    pub captures: &'a BTreeMap<String, Capture>,
}

/// The StatefulSets, Deployments and DaemonSets that are not being deleted.
pub fn workloads<'a>(seen: &'a Observed, namespace: &str) -> Reading<Vec<&'a Workload>> {
    let lists = all(WORKLOADS.map(|kind| seen.list(&kind, namespace)))?;
    let present = lists
        .into_iter()
        .flatten()
        .filter(|live| !live.is_terminating());
    Ok(present.map(Object::as_workload).collect())
}

pub fn agenda(seen: &Observed, namespace: &str, trust: Trust, open: &[Journal]) -> Reading<Agenda> {
    let armed: Vec<_> = workloads(seen, namespace)?
        .into_iter()
        .filter_map(|live| {
            Some((
                live,
                trust
                    .captures
                    .get(
                        live.annotation(CAPTURE)
                            .filter(|name| !name.starts_with(rolls::VOUCHER))?,
                    )
                    .filter(|capture| capture.set.id() == live.id()),
            ))
        })
        .collect();
    let swaps = all(armed.iter().map(|(live, capture)| {
        let lost = || {
            let cause = "its captured update is lost";
            let remedy = format!("remove the annotation {CAPTURE}, and send the update again");
            Reason::StateLost.finding(cause).remedy(remedy).into()
        };
        Halt::catch(
            capture
                .ok_or_else(lost)
                .and_then(|capture| swap(seen, live, capture)),
        )
    }))?;
    let (mut ready, mut blocked) = (Vec::new(), Vec::new());
    for ((live, _), swap) in armed.into_iter().zip(swaps) {
        match swap {
            Ok(swap) => ready.push(swap),
            Err(mut findings) => blocked.push((live.clone(), findings.remove(0))),
        }
    }
    let mut agenda = match Halt::catch(arrange(seen, namespace, &ready, trust, open))? {
        Ok(agenda) => agenda,
        Err(findings) => {
            blocked.extend(
                ready
                    .into_iter()
                    .map(|swap| (swap.old, findings[0].clone())),
            );
            arrange(seen, namespace, &[], trust, open)?
        }
    };
    agenda.blocked.extend(blocked);
    agenda.add_claims(seen, namespace, trust, open)?;
    Ok(agenda)
}

pub fn swap(seen: &Observed, live: &Workload, capture: &Capture) -> Reading<Swap> {
    let new = capture.set.edit(|body| {
        if live.replicas().unwrap_or_default() != capture.replicas {
            body["spec"]["replicas"] = live["spec"]["replicas"].clone();
        }
        if progress::is_awaited(live) {
            body["metadata"]["labels"][MIGRATING] = "true".into();
        }
    });
    // An earlier capture may have made the forbidden part of this one's change.
    let fields = Forbidden::between(live, &new)
        .map_or_else(|| vec!["metadata".to_owned()], |forbidden| forbidden.fields);
    foreign::swap(
        seen,
        live,
        new.as_workload(),
        fields,
        &foreign::policy_by_cluster(seen, &new, &[])?,
        MANAGER,
    )
}

pub fn arrange(
    seen: &Observed,
    namespace: &str,
    swaps: &[Swap],
    trust: Trust,
    open: &[Journal],
) -> Reading<Agenda> {
    let parts = all(workloads(seen, namespace)?.into_iter().map(|live| {
        let swap = swaps.iter().find(|swap| swap.old.uid() == live.uid());
        Part::of(seen, live, swap, trust, open)
    }))?;
    let intents: Vec<_> = parts.iter().map(Part::intent).collect();
    let (captured, others): (Vec<_>, Vec<_>) =
        intents.iter().partition(|intent| intent.swap.is_some());
    let pod_changes = foreign::pod_changes(seen, namespace, &[captured, others].concat(), open)?;
    let (traffic, releases) = holds::decide(seen, namespace, swaps, open, &pod_changes)?;
    let context = Context {
        manager: MANAGER,
        namespace,
        open,
        budgets: &[],
        mover: trust.mover,
    };
    let mut journals = rollout::build(seen, &context, &intents, traffic)?;
    journals.sort_by_key(|journal| !journal.members.iter().any(|member| member.inherits));
    Ok(Agenda {
        journals,
        releases,
        blocked: parts
            .iter()
            .filter_map(|part| Some((part.live.clone(), part.refusal.clone()?)))
            .collect(),
    })
}

/// What the guard does about one workload.
struct Part<'a> {
    live: &'a Workload,
    swap: Option<&'a Swap>,
    policy: Policy,
    /// Whether the guard has admitted an update of it under `OnDelete`.
    is_marked: bool,
    owner_is_approved: bool,
    /// Why its roll cannot begin.
    refusal: Option<Finding>,
}

impl<'a> Part<'a> {
    fn of(
        seen: &Observed,
        live: &'a Workload,
        swap: Option<&'a Swap>,
        trust: Trust,
        open: &[Journal],
    ) -> Reading<Self> {
        let set = swap.map_or(live, |swap| &swap.new);
        let policy = foreign::policy_by_cluster(seen, set, trust.profiles)?;
        let earlier = open.iter().find_map(|journal| journal.member(&live.id()));
        let is_marked =
            live.annotation(ROLLING).is_some() || fields::has_manager(live, fields::ROLL);
        let mut part = Self {
            live,
            swap,
            // Under `block`, nothing is done to the claims of a set that has not been captured.
            policy: Policy {
                wave: 0,
                ..policy.with_strategy(Strategy::Block)
            },
            is_marked: is_marked && fields::other_syncs(live, "").is_empty(),
            owner_is_approved: false,
            refusal: None,
        };
        if swap.is_none() && earlier.is_none() && !part.is_marked {
            return Ok(part);
        }
        part.owner_is_approved = rolls::owner_is_approved(seen, live, &policy)?;
        // The preflight of a capture has vouched for its commands.
        let vouched =
            rolls::voucher(seen, set, &policy, trust.profiles).and_then(|voucher| match voucher {
                Some(name) if swap.is_none() && !trust.captures.contains_key(&name) => {
                    Err(rolls::unvouched().into())
                }
                _ => policy
                    .procedure
                    .fault()
                    .map_or(Ok(()), |(_, fault)| Err(fault.into())),
            });
        match (Halt::catch(vouched)?, swap, earlier) {
            (Ok(()), ..) => {}
            (Err(refusals), Some(_), _) => return Err(Halt::Refuse(refusals)),
            (Err(_), None, Some(earlier)) => {
                part.policy.procedure = earlier.terms.procedure.clone();
            }
            (Err(mut refusals), None, None) => part.refusal = refusals.pop(),
        }
        Ok(part)
    }

    fn intent(&self) -> Intent<'_> {
        Intent {
            may_restart: self.is_marked && self.refusal.is_none(),
            owner_is_approved: self.owner_is_approved,
            ..Intent::foreign(self.live, self.swap, &self.policy)
        }
    }
}

/// A digest of what others have asked for. While it stays the same, a plan holds.
pub fn orders(seen: &Observed, namespace: &str) -> Reading<String> {
    let kinds = WORKLOADS.into_iter().chain(SELECTING).chain([Kind::CLAIM]);
    let lists = all(kinds.map(|kind| seen.list(&kind, namespace)))?;
    let order = |live: &Object| {
        let template = &live["spec"]["template"];
        let ports: Vec<_> = containers(template)
            .map(|container| &container["ports"])
            .collect();
        let asked = [CAPTURE, HELD, HELD_SPEC].map(|key| live.annotation(key));
        let roll = live
            .annotation(ROLLING)
            .map(|voucher| (voucher, terms::foreign_change(live.as_workload())));
        let waiver = live.annotation("repot.dev/services");
        (live.is_workload() || asked.iter().any(Option::is_some)).then(|| {
            digest(&(
                live.id(),
                asked,
                roll,
                waiver,
                &template["metadata"]["labels"],
                ports,
            ))
        })
    };
    let orders: Vec<_> = lists.into_iter().flatten().filter_map(order).collect();
    Ok(digest(&(orders, is_guarded(seen, namespace)?)))
}
