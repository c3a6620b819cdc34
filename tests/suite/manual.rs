//! The examples and the commands in `docs/` do what the pages say.

use crate::support::{CLAIMS, ROOT, SETS, Site, page, redis::Redis};

#[test]
fn each_strategy_has_an_example_that_works() {
    for (strategy, code, words, size, restarts) in [
        (
            "block",
            1,
            "Kubernetes forbids changing spec.volumeClaimTemplates",
            "1Gi",
            0,
        ),
        ("ignore", 0, "ignored the change", "1Gi", 3),
        ("orphan", 0, "delete it and keep its pods", "2Gi", 3),
        (
            "recreate",
            0,
            "delete its pods and keep their claims",
            "1Gi",
            3,
        ),
    ] {
        let site = Site::new(strategy);
        let apply = |path: &str| {
            site.repot(&[
                "apply",
                &format!("{ROOT}/examples/{path}"),
                "--name",
                "redis",
            ])
            .run()
        };
        apply("redis").succeeded();
        let (witness, claims) = (site.ns.witness(), site.uids(CLAIMS));
        apply(&format!("strategies/{strategy}.yaml"))
            .exited(code)
            .says(words);

        let record = if strategy == "recreate" {
            witness.record()
        } else {
            witness.finish()
        };
        assert_eq!(
            (record.restarted_pods().len(), site.uids(CLAIMS)),
            (restarts, claims)
        );
        assert_eq!(site.capacities(), [size; 3]);
    }
}

/// Runs the shell blocks of `docs/by-hand.md` with these numbers.
fn by_hand(site: &Site, numbers: &[usize]) {
    let blocks = page::shell_blocks("by-hand.md");
    let script: String = numbers.iter().map(|it| &*blocks[*it]).collect();
    page::run(
        site,
        &script.replace("repot.redis", "repot.app"),
        tempfile::tempdir().unwrap().path(),
    );
}

#[test]
fn a_migration_can_be_finished_and_undone_by_hand() {
    let old = Redis::new().deleting_claims();
    let next = old.select("app", "cache").size("2Gi").orphan();
    for (blocks, end) in [(&[0, 1, 3][..], &next), (&[0, 2, 3, 4], &old)] {
        let site = old.deploy("by-hand");
        let witness = site.ns.witness();
        site.crash(
            site.hold_at(
                site.applying(&next.objects()),
                ["DELETE", "/services/repot-probe"],
            )
            .0,
        );
        by_hand(&site, blocks);
        site.wait_until(SETS, "redis", "/status/replicas", 3);
        assert_eq!(
            site.get(SETS, "redis")["spec"]["selector"],
            end.set["spec"]["selector"]
        );

        site.apply(&end.objects());
        site.assert_is(end);
        let record = witness.record();
        assert!(
            !record.broken().iter().any(|it| it.starts_with("promise 1")),
            "{:?}",
            record.broken()
        );
        assert_eq!(record.marks(), [""; 0]);
    }
}
