//! The guard's part in the roll of a set that has restart settings.
//!
//! The guard may run commands in any pod, and lends that power to nobody. So a set's own commands
//! count only with a *voucher*: a stored capture, named after them, of an update whose writer may exec.

use crate::{
    model::{
        Policy, Procedure, Profile, Restart, digest, fields, guard::DRIVEN, prelude::*, procedure,
        profile,
    },
    rollout::{
        drive, foreign,
        permit::{self, Permit},
        restarts::comparable,
    },
};

/// An allowed update, as it is admitted so that the guard can drive its roll.
pub struct Driven {
    pub set: Object,
    /// The name of the voucher that it needs, and does not have yet.
    pub voucher: Option<String>,
}

/// The name of the voucher that a set's commands need, if they need one. It refuses those that come from elsewhere.
pub fn voucher(
    seen: &Observed,
    set: &Workload,
    policy: &Policy,
    profiles: &[Profile],
) -> Reading<Option<String>> {
    let commands = policy.procedure.commands();
    if commands.is_empty() {
        return Ok(None);
    }
    let profile = foreign::owner(seen, set)?.and_then(|owner| profile::of(profiles, owner));
    let known = Procedure::default().under(&profile.map(Profile::layer).unwrap_or_default());
    if known.commands() == commands {
        return Ok(None);
    }
    if known.under(&procedure::layer(set)).commands() != commands {
        let cause = "the guard runs no command that comes from an owner, a rule or a namespace";
        let remedy = "put it into a profile of the guard, or on the StatefulSet itself";
        return Err(Reason::PermissionMissing
            .finding(cause)
            .remedy(remedy)
            .into());
    }
    let commands = commands
        .settings
        .iter()
        .map(|(setting, text)| (setting.name(), text));
    Ok(Some(digest(&(
        set.id().to_string(),
        commands.collect::<Vec<_>>(),
    ))))
}

pub fn unvouched() -> Finding {
    let cause = "its commands did not come with an update that the guard has seen";
    let remedy = format!("remove its annotation {DRIVEN}, and send the update again");
    Reason::PermissionMissing.finding(cause).remedy(remedy)
}

/// Whether a person has approved the present form of the set's owner, in the sync that applies it.
pub fn is_approved(seen: &Observed, set: &Workload, policy: &Policy) -> Reading<bool> {
    let owner = foreign::owner(seen, set)?.filter(|_| policy.procedure.needs_permit());
    let Some((owner, sync)) =
        owner.and_then(|owner| Some((owner, *fields::other_syncs(owner, "").first()?)))
    else {
        return Ok(false);
    };
    seen.get(&owner.target())?.map_or(Ok(false), |owner| {
        Permit::of_resource(owner, owner, &policy.procedure, &format!("repot/{sync}"))
            .is_approved(seen)
    })
}

/// The guard reads the settings from the set as it is stored, so one update could otherwise go unapproved.
pub fn check_approval_stays(old: &Workload, new: &Workload) -> Reading<()> {
    if permit::insists(old) && !permit::insists(new) {
        let cause =
            "it needs an approval, which an update cannot drop while its pods are to restart";
        let remedy = "drop repot.dev/approval in an update of its own";
        return Err(Reason::ApprovalMissing.finding(cause).remedy(remedy).into());
    }
    Ok(())
}

/// `None` if the roll is left to Kubernetes, or to the sync that applies the set.
pub fn driven(
    seen: &Observed,
    old: &Workload,
    new: &Workload,
    profiles: &[Profile],
) -> Reading<Option<Driven>> {
    let mark = old.annotation(DRIVEN);
    let own = drive::own_after(old, new);
    let rolls = comparable(old.template()) != comparable(new.template())
        || new.first_rolling_ordinal() < old.first_rolling_ordinal();
    if !new.is_set() || !(rolls || mark.is_some()) || !fields::other_syncs(old, "").is_empty() {
        return Ok(None);
    }
    let policy = foreign::policy_by_cluster(seen, new, profiles)?;
    let procedure = &policy.procedure;
    if rolls {
        check_approval_stays(old, new)?;
    }
    let is_wanted = if own["type"] == "OnDelete" {
        policy.restart == Restart::Auto
    } else {
        policy.drives() || procedure.needs_permit()
    };
    if !is_wanted && mark.is_none() {
        return Ok(None);
    }
    if let Some((_, fault)) = procedure.fault() {
        return Err(fault.into());
    }
    let voucher = voucher(seen, new, &policy, profiles)?;
    Ok(Some(Driven {
        set: new
            .driven(&own)
            .annotated(DRIVEN, Some(voucher.as_deref().unwrap_or_default())),
        voucher: voucher.filter(|name| Some(name.as_str()) != mark),
    }))
}
