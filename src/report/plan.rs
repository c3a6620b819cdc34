//! A plan as text for a terminal, or as Markdown for a pull request.

use console::Style;

use super::{printable, terminal::block};
use crate::{
    model::list,
    plan::preview::{Change, Preview},
    rollout::{
        forecast::{Forecast, WorkloadForecast},
        moves::forecast::MoveForecast,
    },
};

/// Under GitHub's limit on a comment, in characters.
const COMMENT: usize = 60_000;

pub fn summary(preview: &Preview) -> String {
    let count = |action: &str| {
        let changes = preview.changes.iter();
        changes.filter(|change| change.action == action).count()
    };
    let counts = [
        "create", "update", "replace", "recreate", "prune", "release",
    ]
    .into_iter()
    .filter(|action| count(action) > 0)
    .map(|action| format!("{} to {action}", count(action)));
    let (ordinary, ordered): (Vec<_>, Vec<_>) = preview
        .migrations
        .iter()
        .partition(|rollout| rollout.steps.is_empty());
    let counts = counts.chain(
        [
            (ordered.len(), "ordered rollout"),
            (ordinary.len(), "rolling update"),
            (preview.hooks.len(), "hook"),
        ]
        .into_iter()
        .filter(|count| count.0 > 0)
        .map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" })),
    );
    let failure = if preview.failures.is_empty() {
        ""
    } else {
        "; the revision would fail"
    };
    match preview.blocked.len() {
        0 if preview.has_changes() => counts.collect::<Vec<_>>().join(", ") + failure,
        0 => format!("no changes{failure}"),
        _ => "blocked, so nothing would be applied".to_owned(),
    }
}

fn title(change: &Change) -> String {
    let wave = if change.wave == 0 {
        String::new()
    } else {
        format!(", in wave {}", change.wave)
    };
    printable(&format!(
        "{} {}{wave}{}",
        change.action,
        change.object,
        if change.changes_pod_template {
            " (its pod template changes)"
        } else {
            ""
        }
    ))
}

fn migration(rollout: &Forecast) -> Vec<String> {
    let mut lines = Vec::new();
    for workload in &rollout.workloads {
        let fields = list(&workload.forbidden_fields);
        lines.push(format!(
            "{}{}",
            workload.object,
            if fields.is_empty() {
                fields
            } else {
                format!(": Kubernetes forbids changing {fields}")
            }
        ));
        let stops_pods = workload.moves.iter().any(|moves| !moves.down.is_empty());
        lines.extend(
            (workload.restarts.is_empty() && !stops_pods).then(|| "  no pod restarts".to_owned()),
        );
        for pods in workload
            .restarts
            .chunk_by(|a, b| (a.reason, a.by) == (b.reason, b.by))
        {
            lines.push(format!(
                "  restarted by {}, for {}: {}",
                pods[0].by,
                pods[0].reason,
                list(pods.iter().map(|restart| &restart.pod))
            ));
        }
        lines.extend(gates(workload));
        lines.extend(workload.moves.iter().flat_map(moves));
        for claims in workload
            .claims
            .chunk_by(|a, b| (&a.from, &a.to) == (&b.from, &b.to))
        {
            let (to, names) = (&claims[0].to, list(claims.iter().map(|claim| &claim.name)));
            lines.push(claims[0].from.as_ref().map_or_else(
                || format!("  new claims of {to}: {names}"),
                |from| format!("  claims grow from {from} to {to}: {names}"),
            ));
        }
    }
    lines.extend(rollout.services.iter().map(|service| {
        format!(
            "{} selects {}",
            service.object,
            service.selectors.join(", then ")
        )
    }));
    lines.extend(
        (1..)
            .zip(&rollout.steps)
            .map(|(number, step)| format!("  {number:2}. {}: {}", step.object, step.action)),
    );
    lines.iter().map(|line| printable(line)).collect()
}

fn moves(forecast: &MoveForecast) -> Vec<String> {
    let renames = forecast.renames.iter();
    let renames = list(renames.map(|rename| format!("{} to {}", rename.from, rename.to)));
    let mut lines =
        Vec::from_iter((!renames.is_empty()).then(|| format!("  volumes pass from {renames}")));
    for copies in forecast
        .copies
        .chunk_by(|a, b| (&a.from, &a.to) == (&b.from, &b.to))
    {
        let (first, names) = (&copies[0], list(copies.iter().map(|copy| &copy.claim)));
        lines.push(format!(
            "  copied from {} to {}: {names}",
            first.from, first.to
        ));
    }
    if !forecast.copies.is_empty() {
        let added = &forecast.added_storage;
        lines.push(format!(
            "  that takes {added} more storage, until you delete the old claims"
        ));
    }
    if !forecast.down.is_empty() {
        lines.push(format!(
            "  down for the last copy: {}",
            list(&forecast.down)
        ));
    }
    lines
}

fn gates(workload: &WorkloadForecast) -> Vec<String> {
    let outlook = &workload.outlook;
    let leaders = Some(list(&outlook.leaders)).filter(|names| !names.is_empty());
    let is_everyone = workload.restarts.len() > 1
        && workload
            .restarts
            .iter()
            .all(|restart| outlook.leaders.contains(&restart.pod));
    let doubt = if is_everyone {
        " (all that restart: is that meant?)"
    } else {
        ""
    };
    let leaders = leaders.map(|names| format!("  leads now: {names}{doubt}"));
    let gates = outlook.gates.iter();
    let gates = gates.map(|gate| format!("  gate {}: open when {}", gate.gate, gate.open_when));
    let closed = outlook.closed_gates.iter().map(|gate| match &gate.remedy {
        Some(remedy) if gate.reason.is_hold() => {
            format!("  it would now wait: {}; {remedy}", gate.cause)
        }
        _ => format!("  a restart would now wait: {}", gate.cause),
    });
    leaders.into_iter().chain(gates).chain(closed).collect()
}

/// The parts after the diffs, each with its heading.
fn sections(preview: &Preview) -> Vec<(&'static str, Vec<String>)> {
    let hooks = preview
        .hooks
        .iter()
        .map(|hook| printable(&format!("{}, {} the apply", hook.object, hook.when)))
        .collect();
    let [notes, failures, blocked] = [&preview.notes, &preview.failures, &preview.blocked]
        .map(|all| all.iter().map(|finding| block("", finding)).collect());
    let migrations = preview.migrations.iter();
    let rollouts = migrations.map(|rollout| ("Rollout", migration(rollout)));
    [("Hooks", hooks)]
        .into_iter()
        .chain(rollouts)
        .chain([
            ("Notes", notes),
            ("Fails after the apply", failures),
            ("Blocked", blocked),
        ])
        .filter(|(_, lines): &(_, Vec<_>)| !lines.is_empty())
        .collect()
}

/// It has colours where stdout is a terminal, unless `NO_COLOR` is set.
pub fn text(preview: &Preview) -> String {
    let (plain, mut parts) = (Style::new(), Vec::new());
    let paint = |line: &str| {
        let style = match line.chars().next() {
            Some('+') => plain.clone().green(),
            Some('-') => plain.clone().red(),
            Some('@') => plain.clone().cyan(),
            _ => plain.clone(),
        };
        format!("\n{}", style.apply_to(printable(line)))
    };
    let bold = |text: &str| plain.clone().bold().apply_to(text).to_string();
    parts.extend(
        preview.changes.iter().map(|change| {
            bold(&title(change)) + &change.diff.lines().map(paint).collect::<String>()
        }),
    );
    parts.extend(
        sections(preview)
            .into_iter()
            .map(|(heading, lines)| format!("{}\n{}", bold(heading), lines.join("\n"))),
    );
    parts.push(bold(&format!("Plan: {}", summary(preview))));
    parts.join("\n\n") + "\n"
}

/// Users' text stands only in code blocks, whose fences are longer than any in it.
pub fn markdown(preview: &Preview) -> String {
    let fenced = |language: &str, text: &str| {
        let runs = text.split(|c| c != '`');
        let fence = "`".repeat(runs.map(str::len).max().unwrap_or(0).max(2) + 1);
        format!("{fence}{language}\n{text}\n{fence}")
    };
    let mut sections = sections(preview);
    sections.sort_by_key(|(heading, _)| *heading != "Blocked");
    let sections = sections
        .into_iter()
        .map(|(heading, lines)| format!("**{heading}**\n\n{}", fenced("text", &lines.join("\n"))));
    let diffs = preview.changes.iter().map(|change| {
        fenced(
            "diff",
            &[format!("# {}", title(change))]
                .into_iter()
                .chain(change.diff.lines().map(printable))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    });
    let (mut text, mut left_out) = (format!("### repot plan: {}\n", summary(preview)), 0);
    for part in sections.chain(diffs) {
        if text.len() + part.len() > COMMENT {
            left_out += 1;
        } else {
            text = format!("{text}\n{part}\n");
        }
    }
    if left_out > 0 {
        format!(
            "{text}\n{left_out} more parts do not fit a comment. `repot plan` shows them all.\n"
        )
    } else {
        text
    }
}
