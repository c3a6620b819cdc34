//! Postgres, and a client that keeps its connection through the Service until a write fails.

mod wire;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use lab::Image;

use super::cluster::{Cluster, Database};
use super::moves::Movable;
use super::recipe::{HANDOVER, Recipe};
use super::writer::Client;
use crate::support::Site;
use wire::Connection;

const PASSWORD: &str = "only-for-the-lab";
const TOOLS: &str = "set -e; export PATH=/usr/lib/postgresql/15/bin PGHOST=/tmp";

pub struct Postgres;

impl Database for Postgres {
    const NAME: &str = "postgres";
    const FILE: &str = "postgres-patroni.yaml";
    const IMAGE: Image = Image::Patroni;

    fn prepare(site: &Site) {
        let [superuser, replication] =
            ["superuser", "replication"].map(|key| format!("--from-literal={key}={PASSWORD}"));
        let arguments = [
            "create",
            "secret",
            "generic",
            "postgres",
            &superuser,
            &replication,
        ];
        site.ns.kubectl(&arguments, "");
    }

    /// The first pod is the first primary.
    fn move_leader_to_last_pod(cluster: &Cluster<Self>) {
        let recipe = Recipe::of::<Self>();
        let to_last = "--force --candidate postgres-2";
        let script = recipe.annotation(HANDOVER).replace("--force", to_last);
        cluster.exec(0, &script).unwrap();
        let (site, role) = (&cluster.site, "/metadata/labels/role");
        site.wait_until("pods", "postgres-2", role, "master");
    }

    fn client(cluster: &Cluster<Self>) -> impl Client {
        let table =
            "/usr/lib/postgresql/15/bin/psql -h /tmp -c 'create table numbers (number int)'";
        cluster.exec(2, table).unwrap();
        Session {
            service: cluster.cluster_ip("postgres"),
            connection: None,
        }
    }
}

impl Movable for Postgres {
    const FOLDER: &str = "/data/postgres";
    const MEMBERS: &str = "postgres-pods";
    const LEADER: Option<&str> = Some("postgres");
    const NUMBERS: &str = "/usr/lib/postgresql/15/bin/psql -h /tmp -Atc 'table numbers'";

    fn fill(cluster: &Cluster<Self>) {
        let script = format!(
            "{TOOLS}
            pgbench --initialize --scale 2 --quiet
            psql -c 'create index on numbers (number)' -c 'create extension amcheck'"
        );
        cluster.exec(2, &script).unwrap();
    }

    /// The server verifies the checksum of each page that `pg_amcheck` has it read.
    fn check(cluster: &Cluster<Self>) {
        let script = format!(
            "{TOOLS}
            pg_amcheck --heapallindexed postgres
            psql -At -c 'show data_checksums' -c 'select sum(checksum_failures) from pg_stat_database'"
        );
        for ordinal in 0..3 {
            assert_eq!(cluster.exec(ordinal, &script).unwrap(), "on\n0\n");
        }
    }
}

struct Session {
    service: String,
    connection: Option<Connection>,
}

impl Session {
    fn query(&mut self, sql: &str) -> Result<Vec<String>> {
        let connect = || Connection::open(&self.service, "postgres", PASSWORD);
        let mut connection = self.connection.take().map_or_else(connect, Ok)?;
        let rows = connection.query(sql)?;
        self.connection = Some(connection);
        Ok(rows)
    }
}

impl Client for Session {
    fn write(&mut self, number: usize) -> Result<String> {
        // Each promotion starts a timeline, with which the name of a WAL file begins.
        let timeline = "left(pg_walfile_name(pg_current_wal_lsn()), 8)";
        let sql = format!("insert into numbers values ({number}) returning {timeline}");
        let timeline = self.query(&sql)?.pop().context("no row")?;
        Ok(format!("timeline {}", timeline.trim_start_matches('0')))
    }

    fn stored(&mut self) -> Result<BTreeSet<usize>> {
        let rows = self.query("select number from numbers")?;
        rows.iter().map(|number| Ok(number.parse()?)).collect()
    }
}
