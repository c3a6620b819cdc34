//! What a release has stored is finished by this code.
//!
//! A fixture has the writes of a release in one kind of journal. They are made again up to a stop in
//! each section of that journal, and this code then has to bring the change to its end.

mod cases;
mod recording;
mod unwritten_count;

use serde_json::{Value, json};

use self::{
    cases::{Case, NAMES, applying},
    recording::Recording,
};
use crate::support::{CLAIMS, LEASES, SETS, Site, objects::object};

/// `tests/fixtures/journals-1` was recorded from 4bf3db2.
const FORMAT: u32 = 1;
const WORKLOADS: [&str; 3] = [SETS, "apps/v1/deployments", "apps/v1/daemonsets"];

fn workloads(site: &Site) -> Vec<Value> {
    WORKLOADS
        .iter()
        .flat_map(|resource| site.ns.list(resource))
        .collect()
}

fn finish(name: &'static str) {
    let (case, recording) = (Case::named(name), Recording::read(FORMAT, name));
    for stop in 1..=case.stops.len() {
        eprintln!("stopped before {:?}", case.stops[stop - 1]);
        let site = case.deploy();
        let claims = site.uids(CLAIMS);
        recording.replay(&site, stop);
        let witness = site.ns.witness();
        if case.is_guarded() {
            let _guard = site.guarded();
            site.wait_until(SETS, "redis", "/spec/serviceName", "peers");
            for pod in ["redis-0", "redis-1"] {
                site.wait_until("pods", pod, "/spec/subdomain", "peers");
            }
            site.wait_until_settled();
        } else {
            if workloads(&site).is_empty() {
                // The journal alone brings the workload back, since this revision is invalid.
                applying(&site, &[object("v1", "Unknown", "a", json!({}))])
                    .run()
                    .failed();
                assert_eq!(workloads(&site).len(), 1);
            }
            let _operator = case.operator(&site);
            applying(&site, &case.next).run().succeeded();
            assert_eq!(site.names(LEASES), [""; 0]);
        }
        assert_ended(&site, &case);
        assert_eq!(site.uids(CLAIMS)[..claims.len()], claims);
        let record = witness.record();
        let mut broken = record.broken().to_vec();
        // The witness takes a probe that was there at its start for a user's Service.
        broken.retain(|breach| !breach.contains("Service repot-probe-"));
        broken.retain(|breach| !(name == "recreate" && breach.starts_with("promise 2")));
        assert_eq!(broken, [""; 0]);
        assert_eq!(record.marks(), [""; 0]);
    }
}

fn assert_ended(site: &Site, case: &Case) {
    let (live, wanted) = (&workloads(site)[0]["spec"], &case.next[0]["spec"]);
    let request = live.pointer("/volumeClaimTemplates/0/spec/resources/requests/storage");
    assert_eq!(site.capacities().first(), request);
    if case.name == "operator" {
        return assert_eq!(request.unwrap(), "9Gi");
    }
    for key in ["selector", "serviceName"] {
        assert_eq!(live[key], wanted[key]);
    }
    assert_eq!(
        site.column("services", "/spec/selector"),
        [case.next[1]["spec"]["selector"].clone()]
    );
}

#[test]
fn a_released_journal_that_replaces_a_set_is_finished() {
    finish("set");
}

#[test]
fn a_released_journal_that_undoes_a_migration_is_finished() {
    finish("undoing");
}

#[test]
fn a_released_journal_that_recreates_a_set_is_finished() {
    finish("recreate");
}

#[test]
fn a_released_journal_that_holds_a_service_is_finished() {
    finish("held-service");
}

#[test]
fn a_released_journal_that_grows_claims_is_finished() {
    finish("claims");
}

#[test]
fn a_released_journal_that_replaces_a_deployment_is_finished() {
    finish("deployment");
}

#[test]
fn a_released_journal_that_replaces_a_daemon_set_is_finished() {
    finish("daemon-set");
}

#[test]
fn a_released_journal_of_an_operators_set_is_finished() {
    finish("operator");
}

#[test]
fn a_released_journal_of_the_guard_is_finished() {
    finish("guard");
}

#[test]
#[ignore = "it writes the fixtures of a new format, from the program of its release"]
fn record_the_journals_of_this_format() {
    for name in NAMES {
        Recording::record(FORMAT, &Case::named(name));
    }
}
