//! Runs a chart's hooks one after another, as Helm does. The inventory records how far each has come.

use std::collections::BTreeMap;

use super::{Effect, Input, Task, recreate, refusal, resolve};
use crate::{
    health,
    model::{
        finding::Finding,
        helm::{self, Hook, Stage},
        next::Wait,
        object::{Json, Kind, Object},
        observed::{Halt, Observed, Reading, all},
        request::Write,
    },
};

/// A hook's object is no part of the sync.
const MANAGER: &str = "repot/hooks";

const TTL: &str = "ttlSecondsAfterFinished";

pub type Ledger = BTreeMap<String, Stage>;
/// What to write, and what to wait for.
pub type Step = (Vec<Task>, Vec<Wait>);

fn is_run(object: &Object) -> bool {
    object.is(&Kind::JOB) || object.is(&Kind::POD)
}

/// Refuses a hook that no other could make acceptable.
pub fn validate(seen: &Observed, input: Input) -> Reading<()> {
    all(input
        .render
        .hooks()
        .filter(|it| !input.inventory.hooks.contains_key(&it.key))
        .map(|hook| {
            let body = resolve::placed(seen, &hook.manifest.object, &input.render.namespace)?;
            match seen.dry_run(if is_run(&body) {
                Write::create(&body, MANAGER)
            } else {
                Write::apply(&body, None, MANAGER)
            })? {
                Err(it)
                    if it.is_unauthorized()
                        || it.schema_errors().is_some()
                        || matches!(it.code, 400 | 422) =>
                {
                    Err(Halt::Refuse(refusal::findings(seen, &hook.manifest, it)?))
                }
                _ => Ok(()),
            }
        }))?;
    Ok(())
}

/// The next step of the hooks that run first, or of those that run last, unless all are done.
pub fn next(
    seen: &Observed,
    input: Input,
    runs_first: bool,
    ledger: &mut Ledger,
) -> Reading<Option<Step>> {
    ledger.retain(|key, _| input.render.hooks().any(|it| it.key == *key));
    let hooks: Vec<_> = input
        .render
        .hooks()
        .filter(|it| it.runs_first == runs_first)
        .collect();
    if hooks
        .iter()
        .all(|it| ledger.get(&it.key) == Some(&Stage::Done))
    {
        return Ok(None);
    }
    let mut spent = Vec::new();
    for hook in hooks {
        let body = resolve::placed(seen, &hook.manifest.object, &input.render.namespace)?;
        let live = seen.get(&body.target())?;
        if let Some(step) = step(seen, hook, &body, live, ledger)
            .map_err(|halt| halt.map_findings(|it| hook.manifest.blame(it)))?
        {
            return Ok(Some(step));
        }
        let is_spent = (helm::words(&body, "helm.sh/hook-delete-policy")
            .contains(&"hook-succeeded")
            || !body["spec"][TTL].is_null())
            && !recreate::is_excluded(&body)
            && !body.is(&Kind::STATEFUL_SET);
        spent.extend(
            live.filter(|_| is_spent)
                .map(|it| Task::groundwork(Write::delete(it), "delete the finished hook")),
        );
    }
    // The ledger is stored first, so a crash here leaves a finished hook, and runs none again.
    Ok(Some((spent, Vec::new())))
}

fn step(
    seen: &Observed,
    hook: &Hook,
    body: &Object,
    live: Option<&Object>,
    ledger: &mut Ledger,
) -> Reading<Option<Step>> {
    let stage = ledger.get(&hook.key).copied();
    let mut reach = |stage| ledger.insert(hook.key.clone(), stage);
    // A Job that could vanish by itself would leave its outcome unknown.
    let body = &body.edit(|it| {
        if let Some(spec) = it.get_mut("spec") {
            spec.forget(TTL);
        }
    });
    let start = |live| {
        (
            vec![Task {
                write: Write::apply(body, live, MANAGER),
                effect: Effect::Hook(hook.key.clone()),
            }],
            Vec::new(),
        )
    };
    let outcome = |live: &Object| {
        let is_running = live.is(&Kind::POD)
            && !matches!(
                live["status"]["phase"].as_str(),
                Some("Succeeded" | "Failed")
            );
        Halt::catch(if is_running {
            Ok(Some(Wait::new(live.id(), "the hook is running")))
        } else {
            health::check(seen, live)
        })
    };
    Ok(Some(match (stage, live) {
        (Some(Stage::Done), _) => return Ok(None),
        (Some(Stage::Started), _) if !is_run(body) => {
            reach(Stage::Done);
            return Ok(None);
        }
        // Helm would delete it first, and with it whatever it holds.
        (_, live) if !is_run(body) => start(live),
        (_, None) => {
            reach(Stage::Cleared);
            start(None)
        }
        (_, Some(live)) if live.is_terminating() => (Vec::new(), vec![health::terminating(live)]),
        (None, Some(live)) => (
            vec![Task::groundwork(
                Write::delete_as(live, "Foreground"),
                "delete the hook's last run",
            )],
            Vec::new(),
        ),
        (Some(_), Some(live)) => match outcome(live)? {
            Ok(Some(wait)) => (Vec::new(), vec![wait]),
            Ok(None) => {
                reach(Stage::Done);
                return Ok(None);
            }
            Err(findings) => {
                let explain = |it: Finding| {
                    Finding {
                        cause: format!("the hook {}", it.cause),
                        ..it
                    }
                    .remedy("read its log; then push a fix, or delete it to run it again")
                };
                return Err(Halt::Refuse(findings.into_iter().map(explain).collect()));
            }
        },
    }))
}
