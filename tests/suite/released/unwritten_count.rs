//! A released journal whose set has a replica count that Git does not write.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use lab::wait_for;
use serde_json::json;

use crate::support::{CLAIMS, LEASES, SETS, objects::object, redis::Redis};

/// As 4bf3db2 wrote it in the migration below. Only its namespace and UIDs are placeholders.
const STATE: &str = include_str!("../../fixtures/open-journal-1.json");

#[test]
fn an_open_journal_of_format_1_is_finished() {
    let old = Redis::new().without_replicas();
    let site = old.deploy("released");
    site.ns
        .patch(SETS, "redis", json!({"spec": {"replicas": 2}}));
    site.wait_until(SETS, "redis", "/status/readyReplicas", 2);
    let uid = |resource| site.uids(resource)[0].as_str().unwrap().to_owned();
    let state = STATE
        .replace("NAMESPACE", site.ns.name())
        .replace("SET-UID", &uid(SETS))
        .replace("SERVICE-UID", &uid("services"));
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(state.as_bytes()).unwrap();
    let data = json!({"data": {"state": BASE64_STANDARD.encode(packed.finish().unwrap())}});
    site.ns.patch("secrets", "repot.app", data);
    let witness = site.ns.witness();
    site.ns.delete(SETS, "redis", "Orphan");
    wait_for("the set to go", || {
        site.ns.get(SETS, "redis").is_none().then_some(())
    });

    // The journal alone brings the set back, since this revision is invalid.
    site.applying(&[&object("v1", "Unknown", "a", json!({}))])
        .run()
        .failed();
    assert_eq!(site.get(SETS, "redis")["spec"]["serviceName"], "peers");

    let next = old.hardest();
    site.applying(&next.objects()).unplanned().run().succeeded();
    site.assert_is(&next);
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (1, vec![]));
    assert_eq!(site.column("pods", "/spec/subdomain"), ["peers"; 2]);
    assert_eq!(
        site.column(CLAIMS, "/status/capacity/storage"),
        ["2Gi", "2Gi", "1Gi", "1Gi"]
    );
    assert_eq!(site.names(LEASES), [""; 0]);
}
