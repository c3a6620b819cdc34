//! What other tools' marks mean for the objects of a plan.

use crate::{
    model::{Deletion, Policy, Procedure, Restart, Role, Strategy, marks, prelude::*},
    ownership::adopt,
    plan::{assessed::Assessed, input::Input, recreate},
};

/// The object's strategy. One that an annotation or a rule chooses stands in for the marks that
/// have other tools replace it.
pub fn strategy(assessed: &Assessed) -> Reading<Option<Strategy>> {
    if let chosen @ Some(_) = assessed.policy.chosen_strategy {
        return Ok(chosen);
    }
    let manifest = assessed.body.opened();
    let forced = marks::flux(&manifest, "force", "enabled");
    // To recreate these takes an outage or their data, which only repot's own annotation may ask for.
    let (is_precious, example) = match () {
        () if manifest.is_workload() => (true, "orphan"),
        () if recreate::is_excluded(&manifest) => (true, "block"),
        () => (false, "recreate"),
    };
    let unfollowed = marks::replacing(&manifest).or(forced.clone().filter(|_| is_precious));
    let Some(mark) = unfollowed else {
        return Ok(forced.map(|_| Strategy::Recreate));
    };
    let naming = if manifest["metadata"]["generateName"].as_str() > Some("") {
        "give it a metadata.name; then "
    } else {
        ""
    };
    let cause = format!("repot does not follow {mark}");
    let finding = Reason::UnsupportedMark.finding(cause).remedy(format!(
        "{naming}remove it, or choose a strategy in its place, with a rule or an annotation such as repot.dev/strategy: {example}"
    ));
    Err(assessed.manifest.blame_field(&mark.path(), finding).into())
}

/// Tells whether a mark keeps an object that exists from being written, and if so, ends its assessment.
pub fn leave_alone(seen: &Observed, input: Input, assessed: &mut Assessed) -> Reading<bool> {
    let Some(live) = &assessed.live.clone() else {
        return Ok(false);
    };
    let manifest = assessed.body.opened();
    let (mark, remedy) = if let Some(mark) = marks::ignored(live) {
        (mark, "remove that from the live object to have it applied")
    } else if let Some(mark) = marks::flux(&manifest, "ssa", "IfNotPresent") {
        assessed.groundwork = adopt::unchanged(
            seen,
            input.settings,
            &assessed.manifest,
            &assessed.body,
            live,
        )?
        .map(Box::new);
        (mark, "remove that from the manifest to have it applied")
    } else if let Some(mark) = marks::tolerates_drift(&manifest).filter(|_| assessed.has_matched) {
        (mark, "change the manifest to have it applied")
    } else {
        return Ok(false);
    };
    let cause = format!("it is left as it is, and may differ from its manifest: it has {mark}");
    assessed
        .notes
        .push(Reason::Ignored.finding(cause).remedy(remedy));
    assessed.is_left_alone = true;
    // Nor may the manifest reach its pods and claims.
    assessed.policy = Policy {
        chosen_strategy: Some(Strategy::Block),
        restart: Restart::default(),
        procedure: Procedure::default(),
        ..assessed.policy
    };
    Ok(true)
}

/// Names the manifests that are not applied or not run, and the objects whose health does not count.
pub fn notes(input: Input, assessed: &[Assessed]) -> Vec<Finding> {
    let unchecked = assessed.iter().filter_map(|entry| {
        let mark = marks::unchecked_health(&entry.body)?;
        Some(entry.manifest.blame(
            Reason::NotVerified.finding(format!("its health is not verified: it has {mark}")),
        ))
    });
    let skipped = input.render.aside().filter_map(|(manifest, role)| {
        let is_skipped = role == Role::Hook && input.render.hooks.is_empty();
        let skipped = || manifest.blame(Reason::Ignored.finding("the hook is skipped"));
        manifest.omission().or_else(|| is_skipped.then(skipped))
    });
    let is_meant_to_pass = |entry: &&Assessed| {
        !marks::phases(&entry.body).is_empty()
            && (entry.body.kind().is_custom() || Deletion::of(&entry.body).after_success)
    };
    let lasting = assessed.iter().filter(is_meant_to_pass).map(|entry| {
        entry.manifest.blame(Reason::Ignored.finding(
            "it is an ordinary object, so its annotations neither run it again nor delete it",
        ))
    });
    let unawaited = (input.render.hooks().map(|hook| &hook.manifest))
        .filter(|hook| hook.object.kind().is_custom() && !marks::is_run(&hook.object))
        .map(|hook| {
            hook.blame(
                Reason::NotVerified.finding("the outcome of a hook of this kind is not verified"),
            )
        });
    (unchecked.chain(skipped).chain(lasting).chain(unawaited)).collect()
}
