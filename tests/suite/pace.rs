//! A StatefulSet's `maxUnavailable`, whose gate is on by default from Kubernetes 1.37.

use lab::Lab;
use serde_json::json;

use crate::support::{SETS, Site, redis::Redis};

const LIMIT: &str = "/spec/updateStrategy/rollingUpdate/maxUnavailable";

#[test]
fn a_migration_restarts_one_pod_at_a_time_whatever_max_unavailable_allows() {
    let lab = Lab::with_gates("MaxUnavailableStatefulSet=true").unwrap();
    let site = Site::on(&lab, "pace");
    let strategy = json!({"rollingUpdate": {"maxUnavailable": "100%"}});
    let parallel = Redis::new().spec("podManagementPolicy", "Parallel");
    let old = parallel.spec("updateStrategy", strategy.clone());
    site.apply(&old.objects());
    let plan = |redis: &Redis| site.planning(&redis.objects()).run();

    // The run that takes over from a dead one holds it too.
    let (witness, next) = (site.ns.witness(), old.select("app", "cache").orphan());
    let first = site.applying(&next.objects()).unplanned();
    let (first, _proxy) = site.hold_at(first, ["PATCH", "/statefulsets/"]);
    site.crash(first);
    let output = site.apply(&next.objects());
    let record = witness.finish();
    output.says("one at a time");
    assert_eq!(record.restarted_pods(), ["redis-2", "redis-1", "redis-0"]);
    assert_eq!(record.min_endpoints("redis"), 2);
    assert_eq!(site.column(SETS, LIMIT), ["100%"]);
    plan(&next).succeeded().omits("maxUnavailable");
    plan(&next.image("redis:8")).says("restart 3 pods at once");

    // repot cannot give back a value that is not Git's.
    let silent = parallel.select("app", "cache").orphan();
    site.apply(&silent.objects());
    let patch = json!({"spec": {"updateStrategy": strategy}});
    site.ns.patch(SETS, "redis", patch);
    let renamed = silent.select("app", "store");
    site.refuse(&renamed.objects())
        .says("restart 3 pods at once");
    let single = json!({"rollingUpdate": {"maxUnavailable": 1}});
    plan(&renamed.spec("updateStrategy", single)).succeeded();
    plan(&silent.size("2Gi")).succeeded();
}
