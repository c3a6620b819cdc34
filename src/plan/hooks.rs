//! Runs hooks one after another, as Helm does. The inventory records how far each has come.

use std::collections::BTreeMap;

use super::{
    WaveLimit,
    assessed::Assessed,
    input::Input,
    prune, recreate,
    resolve::{self, refusal},
};
use crate::{
    health,
    model::{
        Deletion, Effect, Hook, HookPhase, HookState, Policy, Prune, fields,
        marks::{self, is_run},
        policy,
        prelude::*,
    },
    ownership::adopt,
};

/// A hook's object is no part of the sync.
const MANAGER: &str = "repot/hooks";

/// The fields by which a finished Job or Workflow goes by itself.
const TTLS: [&str; 2] = ["ttlSecondsAfterFinished", "ttlStrategy"];

pub type Ledger = BTreeMap<String, HookState>;
/// What to write, and what to wait for.
pub type HookWork = (Vec<Task>, Vec<Wait>);

/// How far the revision's hooks have come. One that the enforced revision has among its manifests,
/// and not among its hooks, has been applied as an object or skipped, and waits for the next change.
pub fn ledger(input: Input) -> Ledger {
    let is_settled = |hook: &Hook| {
        let json = hook.manifest.object.json();
        input.enforced.is_some_and(|enforced| {
            enforced.hooks.is_empty()
                && enforced
                    .manifests
                    .iter()
                    .any(|packed| packed.json() == json)
        })
    };
    let stage = |hook: &Hook| {
        let stored = input.inventory.hooks.get(&hook.key).copied();
        let stage = stored.or_else(|| is_settled(hook).then_some(HookState::Done))?;
        Some((hook.key.clone(), stage))
    };
    input.render.hooks().filter_map(stage).collect()
}

/// The hooks of a phase that have yet to end.
pub fn due<'a>(input: Input<'a>, phase: HookPhase, ledger: &Ledger) -> Vec<&'a Hook> {
    let hooks = input.render.hooks();
    hooks
        .filter(|hook| hook.phase == phase && ledger.get(&hook.key) != Some(&HookState::Done))
        .collect()
}

/// The wave of a hook that runs amid the objects.
pub fn wave(hook: &Hook) -> i32 {
    marks::wave(&hook.manifest.object).unwrap_or_default()
}

/// Refuses a hook that no other could make acceptable, and no CRD of the revision.
pub fn validate(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<()> {
    let ledger = ledger(input);
    let awaits_crd = |hook: &Hook| {
        let kind = hook.manifest.object.kind();
        (assessed.iter()).any(|crd| crd.next().is_some() && resolve::defines(&crd.body, &kind))
    };
    let hooks = input.render.hooks();
    let fresh = hooks.filter(|hook| !ledger.contains_key(&hook.key) && !awaits_crd(hook));
    all(fresh.map(|hook| {
        let body = resolve::placed(seen, &hook.manifest.object, &input.render.namespace)?;
        let live = seen.get_if_permitted(&body.target())?;
        // Helm leaves a chart's hooks behind unmarked, so no adoption covers them.
        let is_loose = input.render.hooks.iter().any(|loose| loose.key == hook.key);
        if let Some(live) = live.filter(|live| is_loose && !fields::has_manager(live, MANAGER)) {
            adopt::check(
                seen,
                input.settings,
                &hook.manifest,
                &hook.manifest.object,
                live,
            )
            .map_err(|halt| halt.map_findings(|finding| hook.manifest.blame(finding)))?;
        }
        let (writes, replaced) = match live {
            Some(live) if is_replaced(seen, &body, live)? => (
                vec![Write::create(&body, MANAGER), Write::delete(live)],
                Some(live),
            ),
            _ if is_run(&body) => (vec![Write::create(&body, MANAGER)], None),
            _ => (vec![Write::apply(&body, None, MANAGER)], None),
        };
        for refusal in all(writes.into_iter().map(|write| seen.dry_run(write)))? {
            let Err(refusal) = refusal else { continue };
            let is_final = refusal.is_unauthorized()
                || refusal.schema_errors().is_some()
                || matches!(refusal.code, 400 | 422);
            if is_final && !replaced.is_some_and(|live| recreate::is_in_its_own_way(refusal, live))
            {
                let findings = refusal::findings(seen, &hook.manifest, refusal)?;
                return Err(Halt::Refuse(findings));
            }
        }
        Ok(())
    }))?;
    Ok(())
}

/// Whether the object of a hook's last run is deleted before the next. If not, that is applied over it.
fn is_replaced(seen: &Observed, body: &Object, live: &Object) -> Reading<bool> {
    // A role has no immutable field, and running pods may have their rights from it.
    let is_role = matches!(
        body.group_kind(),
        ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
    );
    let is_asked = Deletion::of(body).before_creation && !is_role;
    Ok(is_run(body) || (is_asked && is_dispensable(seen, live)?))
}

/// Whether a hook's object can go without any data, any sync's object or what a workload uses going with it.
fn is_dispensable(seen: &Observed, live: &Object) -> Reading<bool> {
    // What a pod owns are its ephemeral volumes.
    if live.is(&Kind::POD) {
        return Ok(true);
    }
    let is_kept = !fields::other_syncs(live, MANAGER).is_empty()
        || recreate::is_excluded(live)
        || live.is(&Kind::STATEFUL_SET)
        || !marks::protections(live).is_empty()
        || Policy::of(live).prune == Some(Prune::Disabled);
    if !is_run(live) && (is_kept || prune::is_in_use(seen, live)?) {
        return Ok(false);
    }
    let claims = Halt::catch(seen.claims(live.namespace()))?.unwrap_or_default();
    Ok(!claims.iter().any(|claim| claim.is_owned_by(live)))
}

/// What keeps a hook's live object from being written or deleted.
fn hold(body: &Object, live: &Object) -> Option<Wait> {
    let ignored = marks::ignored(live).map(|mark| {
        Wait::new(live.id(), format!("the hook cannot run: it has {mark}"))
            .by_person(Reason::HookFailed, "remove that from the live object")
    });
    ignored.or_else(|| policy::pause(live, Some(body), MANAGER))
}

/// The next step of a phase's hooks, unless all are done.
pub fn next(
    seen: &Observed,
    input: Input,
    phase: HookPhase,
    limit: WaveLimit,
    ledger: &mut Ledger,
) -> Reading<Option<HookWork>> {
    let is_admitted = |hook: &&Hook| limit.admits(wave(hook));
    if !due(input, phase, ledger).iter().any(is_admitted) {
        return Ok(None);
    }
    let mut spent = Vec::new();
    let hooks = input.render.hooks().filter(|hook| hook.phase == phase);
    for hook in hooks.filter(is_admitted) {
        let body = resolve::placed(seen, &hook.manifest.object, &input.render.namespace)?;
        let live = seen.get(&body.target())?;
        if let Some(step) = step(seen, hook, &body, live, ledger)
            .map_err(|halt| halt.map_findings(|finding| hook.manifest.blame(finding)))?
        {
            return Ok(Some(step));
        }
        if let Some(live) = live
            && (Deletion::of(&body).after_success
                || TTLS.iter().any(|ttl| !body["spec"][ttl].is_null()))
            && hold(&body, live).is_none()
            && is_dispensable(seen, live)?
        {
            let deletion = Write::delete(live);
            spent.push(Task::groundwork(deletion, "delete the finished hook"));
        }
    }
    // The ledger is stored first, so a crash here leaves a finished hook, and runs none again.
    Ok(Some((spent, Vec::new())))
}

/// The next step after a revision has failed: its failed hooks are deleted where they ask for it, and then
/// those run that are for a failure. The ledger must be stored before the tasks are run.
pub fn after_failure(
    seen: &Observed,
    input: Input,
    ledger: &mut Ledger,
) -> Reading<Option<HookWork>> {
    let asks_for_it = |hook: &&Hook| Deletion::of(&hook.manifest.object).after_failure;
    for hook in input.render.hooks().filter(asks_for_it) {
        let stage = ledger.get(&hook.key);
        if !matches!(
            stage,
            Some(HookState::Cleared | HookState::Started | HookState::Failed)
        ) {
            continue;
        }
        let body = resolve::placed(seen, &hook.manifest.object, &input.render.namespace)?;
        if let Some(live) = seen.get(&body.target())?
            && !live.is_terminating()
            && Halt::catch(outcome(seen, live))?.is_err()
            && hold(&body, live).is_none()
            && is_dispensable(seen, live)?
        {
            ledger.insert(hook.key.clone(), HookState::Failed);
            let deletion = Task::groundwork(Write::delete(live), "delete the failed hook");
            return Ok(Some((vec![deletion], Vec::new())));
        }
    }
    next(seen, input, HookPhase::Failed, WaveLimit::OPEN, ledger)
}

fn step(
    seen: &Observed,
    hook: &Hook,
    body: &Object,
    live: Option<&Object>,
    ledger: &mut Ledger,
) -> Reading<Option<HookWork>> {
    let stage = ledger.get(&hook.key).copied();
    let mut reach = |stage| ledger.insert(hook.key.clone(), stage);
    let body = &lasting(body);
    let only = |task| (vec![task], Vec::new());
    let wait = |why| (Vec::new(), vec![why]);
    let start = |live| {
        let write = Write::apply(body, live, MANAGER);
        let effect = Effect::Hook(hook.key.clone());
        only(Task { write, effect })
    };
    let clear = |live, propagation| {
        let deletion = Write::delete_as(live, propagation);
        only(Task::groundwork(deletion, "delete the hook's last run"))
    };
    Ok(Some(match (stage, live) {
        (Some(HookState::Done), _) => return Ok(None),
        (Some(HookState::Failed), _) => {
            let cause = "the hook has failed, and was deleted as its policy asks";
            let remedy = "push a fix; to keep its log next time, take HookFailed out of the policy";
            return Err(Reason::HookFailed.finding(cause).remedy(remedy).into());
        }
        (Some(HookState::Started), _) if !is_run(body) => {
            reach(HookState::Done);
            return Ok(None);
        }
        (_, None) => {
            reach(HookState::Cleared);
            start(None)
        }
        (_, Some(live)) if live.is_terminating() => wait(health::terminating(live)),
        (None | Some(HookState::Cleared), Some(live)) if let Some(why) = hold(body, live) => {
            wait(why)
        }
        (_, Some(live)) if !is_replaced(seen, body, live)? => start(Some(live)),
        (None, Some(run)) if is_run(body) && is_dispensable(seen, run)? => clear(run, "Foreground"),
        (None, Some(run)) if is_run(body) => clear(run, "Orphan"),
        // A controller may create it again at once, so one deletion has to do, unless that failed.
        (None, Some(live)) => {
            check_creation(seen, body, live)?;
            reach(HookState::Cleared);
            clear(live, "Background")
        }
        (Some(_), Some(live)) if !is_run(body) => {
            let update = Write::apply(body, Some(live), MANAGER);
            if seen.dry_run(update)?.is_ok() {
                start(Some(live))
            } else {
                check_creation(seen, body, live)?;
                clear(live, "Background")
            }
        }
        (Some(_), Some(live)) if let Some(why) = outcome(seen, live)? => wait(why),
        (Some(_), Some(_)) => {
            reach(HookState::Done);
            return Ok(None);
        }
    }))
}

/// A Job that could vanish by itself would leave its outcome unknown.
fn lasting(hook: &Object) -> Object {
    hook.edit(|body| {
        if let Some(spec) = body.get_mut("spec") {
            for ttl in TTLS {
                spec.forget(ttl);
            }
        }
    })
}

/// Pods may depend on the object, so it goes only if its successor will be admitted.
fn check_creation(seen: &Observed, body: &Object, live: &Object) -> Reading<()> {
    match seen.dry_run(Write::create(body, MANAGER))? {
        Err(refusal) if !recreate::is_in_its_own_way(refusal, live) => {
            Err(refusal.finding().into())
        }
        _ => Ok(()),
    }
}

/// What a run has yet to do. Refuses one that has failed.
fn outcome(seen: &Observed, live: &Object) -> Reading<Option<Wait>> {
    // Tekton has a condition where a Pod and a Workflow have a phase.
    let report = live.condition("Succeeded").unwrap_or(&live["status"]);
    let outcome = match (report["phase"].text(), report["status"].text()) {
        _ if live.is(&Kind::JOB) => health::check(seen, live),
        ("Succeeded", _) | (_, "True") => Ok(None),
        ("Failed" | "Error", _) | (_, "False") => Err(health::failure(live, report).into()),
        _ => Ok(Some(Wait::new(live.id(), "the hook is running"))),
    };
    outcome.map_err(|halt| {
        halt.map_findings(|failure| {
            let cause = format!("the hook {}", failure.cause);
            let failure = failure.with_reason(Reason::HookFailed).with_cause(cause);
            failure.remedy("read its log; then push a fix, or delete it to run it again")
        })
    })
}
