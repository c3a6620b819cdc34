//! `repot status`

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use serde_json::json;

use super::{
    args::{self, StatusFormat},
    flags::ClusterFlags,
    output::{Output, print},
    process::Exit,
};
use crate::{
    cluster::Cluster,
    controller::overview::{Overview, Row},
    model::prelude::*,
    report::{cut, printable},
};

pub async fn run(
    arguments: &args::StatusArgs,
    flags: &ClusterFlags,
    output: &Output,
) -> Result<Exit> {
    let (identity, namespace) = flags.resolve().await?;
    let namespace = if arguments.all_namespaces {
        ""
    } else {
        &namespace
    };
    let overview = Overview::read(
        &Cluster::new(&identity, output.sink(None))?,
        namespace,
        arguments.name.as_deref(),
    )
    .await?;
    let Overview {
        syncs: rows,
        guard: notices,
        gaps,
    } = &overview;
    for gap in gaps {
        output.warn(gap.clone());
    }
    let place = if namespace.is_empty() {
        "any namespace".to_owned()
    } else {
        format!("the namespace {namespace}")
    };
    match (&arguments.name, arguments.output) {
        (Some(name), _) if rows.is_empty() => Err(Reason::SyncNotFound
            .finding(format!("there is no sync {name} in {place}"))
            .into()),
        (_, StatusFormat::Json) => print(&format!("{:#}\n", json!(overview))),
        _ if rows.is_empty() && notices.is_empty() => {
            output.say(&format!("there is no sync in {place}"));
            Ok(Exit::Done)
        }
        _ => {
            let lines = notices.iter().map(|notice| {
                format!(
                    "{}: {}\n",
                    notice.kind,
                    printable(&notice.finding().brief())
                )
            });
            let guard = (!notices.is_empty())
                .then(|| format!("The guard:\n  {}", lines.collect::<Vec<_>>().join("  ")));
            print(
                &(!rows.is_empty())
                    .then(|| table(rows))
                    .into_iter()
                    .chain(guard)
                    .collect::<Vec<_>>()
                    .join("\n"),
            )
        }
    }
}

impl Row {
    /// All that the table has no room for.
    fn details(&self) -> Vec<String> {
        let is_cut = cut(&self.health.message, WIDTH) != self.health.message;
        let lines = self.health.message.lines();
        let message = lines.filter(|_| is_cut).map(str::to_owned);
        let migrations = self.migrations.iter().flat_map(|migration| {
            let held = (!migration.held.is_empty())
                .then(|| format!("held until then: {}", migration.held.join(", ")));
            [format!("rolling out: {}", migration.workloads.join(", "))]
                .into_iter()
                .chain(held)
        });
        message
            .chain(migrations)
            .chain(self.charts.iter().map(ToString::to_string))
            .chain(self.problems.iter().cloned())
            .collect()
    }
}

const WIDTH: usize = 50;

fn table(rows: &[Row]) -> String {
    let short = |revision: &Option<String>| {
        revision
            .as_ref()
            .map_or("-".to_owned(), |id| format!("{id:.8}"))
    };
    let mut table = Table::new();
    table.load_style(NOTHING).set_header([
        "NAMESPACE",
        "NAME",
        "PHASE",
        "APPLIED",
        "ATTEMPTED",
        "MESSAGE",
    ]);
    for row in rows {
        let message = cut(&row.health.message.replace('\n', " "), WIDTH);
        let cells = [
            &row.namespace,
            &row.name,
            &row.health.phase.to_string(),
            &short(&row.applied_revision),
            &short(&row.attempted_revision),
            &message,
        ];
        table.add_row(cells.map(|cell| printable(cell)));
    }
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 3)));
    let mut lines = vec![table.trim_fmt()];
    for (row, details) in rows
        .iter()
        .map(|row| (row, row.details()))
        .filter(|(_, lines)| !lines.is_empty())
    {
        lines.push(format!("\n{}/{}:", row.namespace, row.name));
        lines.extend(details.iter().map(|line| format!("  {}", printable(line))));
    }
    lines.join("\n") + "\n"
}
