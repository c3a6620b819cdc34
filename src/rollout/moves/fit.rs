//! Which claims do not fit what Git asks of them, and can only follow it by a copy.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Moves, renames};
use crate::{
    model::{
        ClaimTemplate, Quantity, SetClaim,
        fields::{self, CLAIMS, GROWN},
        json::{at, put},
        labels,
        prelude::*,
    },
    rollout::{Intent, claims, journal::Swap},
};

const SIZE: &str = "resources.requests.storage";

/// What a spec alone does not tell of the claims that it asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goal {
    /// The class that it names, or the default where it has dropped one. With `None`, any class fits.
    pub class: Option<String>,
    /// The size to which it has been lowered. Only that shrinks a claim which someone else has grown.
    pub lowered_to: Option<String>,
    /// The classes in which its claims cannot grow.
    pub rigid_classes: BTreeSet<String>,
}

/// A claim, and the spec of the one that is to take its place.
pub struct Misfit<'a> {
    pub claim: &'a Claim,
    pub spec: Value,
    /// Those of its template or its manifest.
    pub annotations: Labels,
}

/// The claims that move in one restart.
pub struct Replica<'a> {
    /// Its pod's, or a plain claim's own.
    pub name: String,
    pub ordinal: i64,
    pub misfits: Vec<Misfit<'a>>,
}

/// The goal of each of a set's templates. `before` is what an open journal has.
pub fn goals(
    seen: &Observed,
    intent: &Intent,
    set: &Workload,
    renames: &[(String, String)],
    before: Option<&Moves>,
) -> Reading<BTreeMap<String, Goal>> {
    let swap = intent.swap;
    let used = with_renamed(seen, swap, set, renames)?;
    let goals = all(set.claim_templates().iter().map(|template| {
        let pair = renames.iter().find(|(_, new)| new == template.name());
        let old_name = pair.map_or(template.name(), |(old, _)| old);
        let old = swap.and_then(|swap| swap.old.claim_template(old_name));
        let earlier = before.and_then(|moves| moves.goals.get(old_name));
        let own = used.iter().filter(|used| used.template == template);
        let claims: Vec<_> = own.map(|used| used.claim).collect();
        let sample = claims::instance(set, template, 0);
        let old = old.map_or(&template["spec"], |old| &old["spec"]);
        let mut goal = goal(seen, &sample, old, earlier, &claims)?;
        if intent.lowered.iter().any(|name| name == template.name()) {
            goal.lowered_to = Some(template.requested().to_string());
        }
        Ok((template.name().to_owned(), goal))
    }))?;
    Ok(goals.into_iter().collect())
}

/// The goal of a plain claim's manifest. `old` is the spec that was written before it.
pub fn goal_of_claim(
    seen: &Observed,
    manifest: &Claim,
    live: &Claim,
    old: &Value,
    before: Option<&Moves>,
) -> Reading<Goal> {
    // The live claim tells whether a class was dropped, also in a later plan.
    let earlier = before.and_then(|moves| moves.goals.get(live.name()));
    let earlier = earlier.cloned().map(|goal| Goal {
        class: None,
        ..goal
    });
    goal(seen, manifest, old, earlier.as_ref(), &[live])
}

fn goal(
    seen: &Observed,
    wanted: &Claim,
    old: &Value,
    earlier: Option<&Goal>,
    claims: &[&Claim],
) -> Reading<Goal> {
    let earlier = earlier.cloned().unwrap_or_default();
    let class = match wanted["spec"]["storageClassName"].as_str() {
        Some(class) => Some(class.to_owned()),
        None if old["storageClassName"].is_string() => default_class(seen, wanted)?,
        None => earlier.class,
    };
    let size = wanted.requested();
    let is_lowered = size < Quantity::read(at(old, SIZE));
    let lowered_to = Some(size.to_string())
        .filter(|size| is_lowered || earlier.lowered_to.as_ref() == Some(size));
    let small = claims
        .iter()
        .filter(|claim| claim.is_bound() && claim.requested() < size);
    let rigid = all(small.map(|claim| {
        let growth = json!({"spec": {"resources": {"requests": {"storage": size.to_string()}}}});
        let answer = seen.dry_run(Write::patch(claim, CLAIMS, growth))?;
        Ok(answer
            .is_err_and(Refusal::is_of_a_rigid_class)
            .then(|| claim.class().to_owned()))
    }))?;
    let rigid_classes = earlier.rigid_classes.into_iter().filter(|class| {
        // A claim that waits for its volume cannot be asked.
        (claims.iter()).any(|claim| claim.class() == class && !claim.is_bound())
    });
    Ok(Goal {
        class,
        lowered_to,
        rigid_classes: rigid_classes.chain(rigid.into_iter().flatten()).collect(),
    })
}

/// The class that the server gives a claim which names none.
pub fn default_class(seen: &Observed, wanted: &Claim) -> Reading<Option<String>> {
    let name = format!("{:.200}-as-new", wanted.name()).replace(".-", "-");
    let trial = wanted.edit(|body| body["metadata"]["name"] = name.into());
    let answer = seen.dry_run(Write::create(&trial, CLAIMS))?;
    let answer = answer.map_err(|refusal| refusal.finding().after("a new claim is refused"))?;
    Ok(answer["spec"]["storageClassName"]
        .as_str()
        .map(str::to_owned))
}

/// The spec of the claim that has to take this one's place, if one has to.
pub fn successor(claim: &Claim, wanted: &Value, goal: &Goal) -> Option<Value> {
    let (present, written) = (claim.requested(), Quantity::read(at(wanted, SIZE)));
    let keeps_size = is_grown_by_others(claim) && goal.lowered_to != Some(written.to_string());
    let size = if keeps_size {
        written.max(present)
    } else {
        written
    };
    let modes = |spec: &Value| -> BTreeSet<String> {
        let modes = spec["accessModes"].items().iter();
        modes.map(|mode| mode.text().to_owned()).collect()
    };
    let class = goal.class.as_deref().unwrap_or(claim.class());
    let differs = class != claim.class()
        || modes(wanted) != modes(&claim["spec"])
        || size < present
        || (size > present && goal.rigid_classes.contains(claim.class()));
    (differs && !claim.volume().is_empty()).then(|| {
        let mut spec = wanted.clone();
        spec["storageClassName"] = class.into();
        put(&mut spec, SIZE, &size.to_string().into());
        spec
    })
}

/// Whether a set's claim is to be copied, and so is not to be changed in place.
pub fn is_misfit(used: SetClaim, moves: Option<&Moves>) -> bool {
    moves.is_some_and(|moves| misfit(used, moves).is_some())
}

fn misfit<'a>(used: SetClaim<'a>, moves: &Moves) -> Option<Misfit<'a>> {
    let goal = moves.goals.get(used.template.name())?;
    let spec = successor(used.claim, &used.template["spec"], goal)?;
    Some(Misfit {
        claim: used.claim,
        spec,
        annotations: labels::read(&used.template["metadata"]["annotations"]),
    })
}

/// Whether a person or an autoresizer has set its size, and not whoever made it.
fn is_grown_by_others(claim: &Claim) -> bool {
    let makers = fields::owners(claim, &["spec", "accessModes"]);
    let sizers = fields::owners(claim, &["spec", "resources", "requests", "storage"]);
    let is_other =
        |manager: &&str| *manager == GROWN || (*manager != CLAIMS && !makers.contains(manager));
    sizers.iter().any(is_other)
}

/// The field manager of a claim that takes this one's place, by which its size is still known to be another's.
pub fn heir_manager(claim: &Claim) -> &'static str {
    if is_grown_by_others(claim) {
        GROWN
    } else {
        CLAIMS
    }
}

/// The replicas of a set that have claims to copy, lowest first.
pub fn replicas<'a>(
    seen: &'a Observed,
    set: &'a Workload,
    moves: &Moves,
) -> Reading<Vec<Replica<'a>>> {
    if !moves.copies() {
        return Ok(Vec::new());
    }
    Ok(group(set, set.claims(seen)?, moves))
}

/// As `replicas`, with the claims that a swap has yet to rename.
pub fn foreseen<'a>(
    seen: &'a Observed,
    swap: Option<&Swap>,
    set: &'a Workload,
    moves: &Moves,
) -> Reading<Vec<Replica<'a>>> {
    Ok(group(
        set,
        with_renamed(seen, swap, set, &moves.renames)?,
        moves,
    ))
}

fn with_renamed<'a>(
    seen: &'a Observed,
    swap: Option<&Swap>,
    set: &'a Workload,
    renames: &[(String, String)],
) -> Reading<Vec<SetClaim<'a>>> {
    let mut used = set.claims(seen)?;
    let rebindings = swap.map_or(Ok(Vec::new()), |swap| {
        renames::rebindings(seen, swap, renames)
    })?;
    for rebinding in rebindings {
        let template: Option<&ClaimTemplate> = set.claim_template(&rebinding.volume);
        if used.iter().all(|used| used.claim.name() != rebinding.name) {
            used.extend(template.map(|template| SetClaim {
                claim: rebinding.source,
                template,
                ordinal: rebinding.ordinal,
            }));
        }
    }
    Ok(used)
}

/// A partition holds claims back with their pods, and those that a scale-down deletes stay where they are.
fn group<'a>(set: &Workload, used: Vec<SetClaim<'a>>, moves: &Moves) -> Vec<Replica<'a>> {
    let held_back = set.ordinals().start..set.first_rolling_ordinal();
    let is_doomed = |used: &SetClaim| {
        used.claim
            .owners()
            .iter()
            .any(|owner| owner["kind"] == "Pod")
    };
    let mut by_ordinal = BTreeMap::<_, Vec<_>>::new();
    for used in used {
        if let Some(misfit) = misfit(used, moves)
            && !held_back.contains(&used.ordinal)
            && !is_doomed(&used)
        {
            by_ordinal.entry(used.ordinal).or_default().push(misfit);
        }
    }
    let replica = |(ordinal, misfits)| Replica {
        name: format!("{}-{ordinal}", set.name()),
        ordinal,
        misfits,
    };
    by_ordinal.into_iter().map(replica).collect()
}
