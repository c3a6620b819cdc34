//! `repot status`

use std::collections::BTreeMap;

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use kube::core::Expression;
use serde::Serialize;
use serde_json::json;

use super::{
    Exit,
    args::{self, ClusterFlags, StatusFormat},
    output::{Output, print},
};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    controller::gitsync::{self, Status},
    migrate::Journal,
    model::{
        event::Migration,
        finding::Finding,
        guard::{self, Notice},
        health::{Health, Phase},
        labels::Selector,
        object::{Json, Kind, Object},
        observed::Listing,
        settings::SyncId,
    },
    report::{brief, cut, printable},
    state::{self, Store},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    name: String,
    /// `controller`, or `command` for `apply` and `sync`.
    run_by: &'static str,
    #[serde(flatten)]
    health: Health,
    applied_revision: Option<String>,
    attempted_revision: Option<String>,
    migrations: Vec<Migration>,
    problems: Vec<String>,
}

pub async fn run(arguments: &args::Status, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let (identity, namespace) = flags.resolve().await?;
    let cluster = Cluster::new(&identity, output.sink(None))?;
    let namespace = if arguments.all_namespaces {
        ""
    } else {
        &namespace
    };
    let is_wanted = |id: &SyncId| arguments.name.as_ref().is_none_or(|it| *it == id.name);

    let listing = Listing {
        kind: Kind::GIT_SYNC,
        namespace: namespace.to_owned(),
        selector: Selector::default(),
    };
    let syncs = cluster
        .list(&listing, Depth::Whole)
        .await
        .map_err(Finding::from)?
        .map_err(Trouble::from);
    let (syncs, stored) = match (syncs, state::records(&cluster, namespace).await) {
        (Err(trouble), Err(_)) => return Err(Finding::from(trouble).into()),
        (syncs, stored) => (
            or_warn(syncs, "GitSyncs", output),
            or_warn(stored, "syncs without a GitSync", output),
        ),
    };
    let mut rows: BTreeMap<_, _> = syncs
        .iter()
        .map(|it| (gitsync::id(it), Row::of_gitsync(it)))
        .filter(|(id, _)| is_wanted(id))
        .collect();
    for id in stored
        .into_iter()
        .filter(|it| is_wanted(it) && !it.name.contains('.'))
    {
        if let std::collections::btree_map::Entry::Vacant(place) = rows.entry(id.clone()) {
            place.insert(Row::of_state(&cluster, id).await);
        }
    }
    let rows: Vec<_> = rows.into_values().collect();
    let notices = if arguments.name.is_some() {
        Vec::new()
    } else {
        or_warn(
            notices(&cluster, namespace).await,
            "the guard's notices",
            output,
        )
    };
    let place = if namespace.is_empty() {
        "any namespace".to_owned()
    } else {
        format!("the namespace {namespace}")
    };
    match (&arguments.name, arguments.output) {
        (Some(name), _) if rows.is_empty() => {
            Err(Finding::new(format!("there is no sync {name} in {place}")).into())
        }
        (_, StatusFormat::Json) => {
            print(&format!("{:#}\n", json!({"syncs": rows, "guard": notices})))
        }
        _ if rows.is_empty() && notices.is_empty() => {
            output.say(&format!("there is no sync in {place}"));
            Ok(Exit::Done)
        }
        _ => {
            let lines = notices
                .iter()
                .map(|it| format!("{:?}: {}\n", it.state, printable(&brief(&it.finding()))));
            let guard = (!notices.is_empty())
                .then(|| format!("The guard:\n  {}", lines.collect::<Vec<_>>().join("  ")));
            print(
                &(!rows.is_empty())
                    .then(|| table(&rows))
                    .into_iter()
                    .chain(guard)
                    .collect::<Vec<_>>()
                    .join("\n"),
            )
        }
    }
}

async fn notices(cluster: &Cluster, namespace: &str) -> Result<Vec<Notice>, Trouble> {
    let listing = Listing {
        kind: Kind::CONFIG_MAP,
        namespace: namespace.to_owned(),
        selector: Expression::Exists(guard::BOARD.to_owned()).into(),
    };
    Ok(cluster
        .list(&listing, Depth::Whole)
        .await??
        .iter()
        .flat_map(|it| guard::notices(Some(it)).into_values())
        .collect())
}

fn or_warn<T: Default>(listed: Result<T, Trouble>, what: &str, output: &Output) -> T {
    listed.unwrap_or_else(|trouble| {
        output.warn(Finding::new(format!(
            "{what} are not shown: {}",
            Finding::from(trouble)
        )));
        T::default()
    })
}

/// What a `GitSync`'s conditions say of its present spec.
pub fn health(sync: &Object) -> Health {
    let Some(ready) = sync.condition("Ready").filter(|_| sync.is_observed()) else {
        return Health::new(
            Phase::Reconciling,
            "Progressing",
            "no controller has seen this spec yet",
        );
    };
    let phase = Phase::ALL
        .into_iter()
        .find(|it| sync.true_condition(&it.to_string()).is_some());
    Health::new(
        phase.unwrap_or(Phase::Paused),
        ready["reason"].text(),
        ready["message"].text(),
    )
}

impl Row {
    fn of_gitsync(sync: &Object) -> Self {
        let status = Status::of(sync);
        let degraded = sync
            .true_condition("Degraded")
            .map(|it| it["message"].text())
            .unwrap_or_default();
        Self {
            namespace: sync.namespace().to_owned(),
            name: sync.name().to_owned(),
            run_by: "controller",
            health: health(sync),
            applied_revision: status.applied_revision,
            attempted_revision: status.attempted_revision,
            migrations: status.migrations,
            problems: degraded.lines().map(str::to_owned).collect(),
        }
    }

    /// A revision that was refused has left nothing in the state.
    async fn of_state(cluster: &Cluster, id: SyncId) -> Self {
        let (state, health) = match Store::open(cluster, &id).await {
            Ok(Store { mut state, .. }) => {
                let health = state.health.take();
                (
                    state,
                    health.unwrap_or_else(|| {
                        Health::new(Phase::Reconciling, "Progressing", "it has no verdict yet")
                    }),
                )
            }
            Err(trouble) => (
                state::State::default(),
                Health::new(Phase::Stalled, "ClusterFailed", brief(&trouble.into())),
            ),
        };
        let revision = state.render.map(|it| it.revision.id().to_owned());
        Self {
            namespace: id.namespace,
            name: id.name,
            run_by: "command",
            applied_revision: revision.clone().filter(|_| health.phase == Phase::Ready),
            attempted_revision: revision,
            health,
            migrations: state.journals.iter().map(Journal::summary).collect(),
            problems: Vec::new(),
        }
    }

    /// All that the table has no room for.
    fn details(&self) -> Vec<String> {
        let is_cut = cut(&self.health.message, WIDTH) != self.health.message;
        let message = self
            .health
            .message
            .lines()
            .filter(|_| is_cut)
            .map(str::to_owned);
        let migrations = self.migrations.iter().flat_map(|it| {
            let held =
                (!it.held.is_empty()).then(|| format!("held until then: {}", it.held.join(", ")));
            [format!("rolling out: {}", it.workloads.join(", "))]
                .into_iter()
                .chain(held)
        });
        message
            .chain(migrations)
            .chain(self.problems.iter().cloned())
            .collect()
    }
}

const WIDTH: usize = 50;

fn table(rows: &[Row]) -> String {
    let short = |revision: &Option<String>| {
        revision
            .as_ref()
            .map_or("-".to_owned(), |it| format!("{it:.8}"))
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
        table.add_row(cells.map(|it| printable(it)));
    }
    table
        .column_iter_mut()
        .for_each(|it| _ = it.set_padding((0, 3)));
    let mut lines = vec![table.trim_fmt()];
    for (row, details) in rows
        .iter()
        .map(|it| (it, it.details()))
        .filter(|(_, it)| !it.is_empty())
    {
        lines.push(format!("\n{}/{}:", row.namespace, row.name));
        lines.extend(details.iter().map(|it| format!("  {}", printable(it))));
    }
    lines.join("\n") + "\n"
}
