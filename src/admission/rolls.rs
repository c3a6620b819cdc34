//! The guard's part in the roll of a set that has restart settings.
//!
//! The guard may run commands in any pod, and lends that power to nobody. So a set's own commands
//! count only with a *voucher*: a stored capture, named after them, of an update whose writer may exec.

use crate::{
    model::{
        Policy, Procedure, Profile, Restart, Setting, digest, fields, guard::ROLLING, prelude::*,
        procedure, profile,
    },
    rollout::{drive, foreign, permit::Permit, restarts::comparable},
};

/// What the name of each begins with, so that none passes for a captured update.
pub const VOUCHER: &str = "voucher-";

/// An allowed update, as it is admitted so that the guard can drive its roll.
pub struct Driven {
    pub set: Object,
    /// The name of the voucher to store for it, if its writer may exec.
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
    let known = Procedure::of(&profile.map(Profile::layer).unwrap_or_default());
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
    let commands: Vec<_> = commands.collect();
    Ok(Some(format!(
        "{VOUCHER}{}",
        digest(&(set.id().to_string(), commands))
    )))
}

pub fn unvouched() -> Finding {
    let cause = "its commands did not come with an update that the guard has seen";
    let remedy = format!("as a user who may exec in its pods, remove its annotation {ROLLING}");
    Reason::PermissionMissing.finding(cause).remedy(remedy)
}

/// Whether a person has approved the present form of the set's owner, in the sync that applies it.
pub fn owner_is_approved(seen: &Observed, set: &Workload, policy: &Policy) -> Reading<bool> {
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
pub fn check_approval_stays(
    seen: &Observed,
    old: &Workload,
    new: &Workload,
    profiles: &[Profile],
) -> Reading<()> {
    let needs_one = |set| {
        Reading::Ok(
            foreign::policy_by_cluster(seen, set, profiles)?
                .procedure
                .has(Setting::Approval),
        )
    };
    if needs_one(old)? && !needs_one(new)? {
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
    let mark = old.annotation(ROLLING);
    let own = drive::own_after(old, new);
    let rolls = comparable(old.template()) != comparable(new.template())
        || new.first_rolling_ordinal() < old.first_rolling_ordinal();
    // The garbage collector has to finish with a set that is being deleted.
    let is_ours = new.is_set() && !old.is_terminating() && fields::other_syncs(old, "").is_empty();
    if !is_ours || !(rolls || mark.is_some()) {
        return Ok(None);
    }
    let policy = foreign::policy_by_cluster(seen, new, profiles)?;
    let procedure = &policy.procedure;
    if rolls {
        check_approval_stays(seen, old, new, profiles)?;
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
    // Whoever only pauses or scales the set asks for no command.
    let commands = |set: &Workload| Procedure::of(&procedure::layer(set)).commands();
    if !rolls && mark == new.annotation(ROLLING) && commands(old) == commands(new) {
        let set = new.driven(&own).0;
        return Ok(Some(Driven { set, voucher: None }));
    }
    let voucher = voucher(seen, new, &policy, profiles)?;
    let set = new
        .driven(&own)
        .annotated(ROLLING, Some(voucher.as_deref().unwrap_or_default()));
    Ok(Some(Driven { set, voucher }))
}

/// Names a setting that will have no say in the roll that an update begins.
pub fn warning(old: &Workload, new: &Workload) -> Option<Finding> {
    let (policy, mut faults) = Policy::default().read(new);
    let is_idle = !new.is_set() && !policy.procedure.is_empty();
    let idle = is_idle.then(|| {
        Reason::Ignored.finding("the guard follows restart settings only on a StatefulSet")
    });
    let warning = faults.pop().map(|(_, fault)| fault).or(idle);
    warning.filter(|_| old.template() != new.template())
}
