//! Snapshots before a migration.

use crate::support::{SETS, Site, redis::Redis};

const SNAPSHOTS: &str = "snapshot.storage.k8s.io/v1/volumesnapshots";

#[test]
fn each_migration_has_its_own_snapshots_and_one_that_fails_changes_nothing() {
    let old = Redis::new().spec("replicas", 2).deleting_claims();
    let site = old.deploy("snapshots");
    site.lab.enable_snapshots();
    let next = |class| {
        old.size("2Gi")
            .select("app", "cache")
            .orphan()
            .annotate("snapshot-class", class)
    };
    site.refuse(&next("absent").objects())
        .says("the VolumeSnapshotClass absent does not exist");

    let state = |site: &Site| {
        (
            site.get(SETS, "redis"),
            site.get("services", "redis"),
            site.capacities(),
        )
    };
    let before = state(&site);
    (site.applying(&next("broken").objects()).run().failed())
        .says("its snapshot data-redis-0-repot-1 has failed");
    let mut repot = site.applying(&next("stuck").objects()).spawn();
    repot.wait_until_it_says(
        "its snapshots are not ready: data-redis-0-repot-2, data-redis-1-repot-2",
    );
    site.crash(repot);
    assert_eq!(state(&site), before);

    // The run after a crash takes no second set, and names the first.
    let applying = site.applying(&next("standard").objects());
    site.crash(site.hold_at(applying, ["POST", "/statefulsets"]).0);
    site.apply(&next("standard").objects())
        .says("are data-redis-0-repot-3, data-redis-1-repot-3");
    let sizes = site.column(SNAPSHOTS, "/status/restoreSize");
    assert_eq!(
        (sizes.len(), &sizes[2], &sizes[5]),
        (6, &"1Gi".into(), &"1Gi".into())
    );

    site.apply(&next("standard").image("redis:8").objects())
        .omits("-repot-");
    assert_eq!(site.names(SNAPSHOTS).len(), 6);
}
