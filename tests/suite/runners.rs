//! Two runners of one sync. The one that is behind never takes the other's revision back.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::{Project, Running, Site, documents, objects::config_map};

/// `a` has the revision's number, and `b` is there to drift.
fn revision(number: &str) -> String {
    documents(&[
        &config_map("a", json!({"k": number})),
        &config_map("b", json!({"k": "same"})),
    ])
}

fn follow(site: &Site, kind: &str, source: &Path) -> Running {
    let source = source.to_str().unwrap();
    site.repot(&["sync", "--name", "app", "--interval", "1h", kind, source])
        .spawn()
}

/// Waits for a repair, and checks the revision that it was made from.
#[track_caller]
fn assert_repairs_from(site: &Site, number: &str) {
    site.ns
        .patch("configmaps", "b", json!({"data": {"k": "edited"}}));
    site.wait_until("configmaps", "b", "/data/k", "same");
    assert_eq!(site.get("configmaps", "a")["data"]["k"], number);
}

#[test]
fn a_runner_that_has_not_fetched_repairs_from_the_newer_commit_and_follows_a_force_push() {
    let project = Project::new("behind-git");
    let (site, local) = (&project.site, project.repository.work_tree());
    let once = || {
        let repo = local.to_str().unwrap();
        site.repot(&["sync", "--once", "--name", "app", "--repo", repo])
            .run()
            .succeeded()
    };
    let first = project.push(&revision("1"));
    let mut slow = follow(site, "--repo", local);
    slow.wait_until_it_says("2 objects are healthy");

    let second = project.push(&revision("2"));
    once();
    assert_repairs_from(site, "2");
    slow.wait_until_it_says(&format!("{second:.8}: 2 objects are healthy"));

    // Its commit descends from the stored one, and is the older all the same.
    project.repository.git(&["reset", "--hard", &first]);
    once();
    assert_repairs_from(site, "1");

    // The branch comes and goes between two of its looks.
    slow.signal("STOP");
    site.ns
        .kubectl(&["delete", "lease", "repot.app", "--ignore-not-found"], "");
    project.repository.git(&["reset", "--hard", &second]);
    once();
    project.repository.git(&["reset", "--hard", &first]);
    site.ns.delete("configmaps", "b", "Background");
    slow.signal("CONT");
    site.wait_until("configmaps", "a", "/data/k", "1");
}

#[test]
fn a_folder_that_lags_is_not_applied_after_a_restart_either_and_its_revert_is() {
    let (site, folder) = (Site::new("behind-folder"), tempfile::tempdir().unwrap());
    let write = |number| fs::write(folder.path().join("app.yaml"), revision(number)).unwrap();
    let apply = |number| site.applying_text(&revision(number)).run().succeeded();
    let start = |words| {
        let mut runner = follow(&site, "--dir", folder.path());
        runner.wait_until_it_says(words);
        runner
    };
    let stop = |runner: Running| {
        runner.terminate();
        runner.finish().succeeded()
    };
    write("1");
    let slow = start("2 objects are healthy");
    apply("2");
    apply("3");
    assert_repairs_from(&site, "3");
    stop(slow).says("another runner has applied");

    let mut slow = start("stays enforced: 2 objects are healthy");
    assert_repairs_from(&site, "3");
    write("2");
    lab::wait_for("it to stand back again", || {
        let stderr = slow.output().stderr;
        (stderr.matches("another runner has applied").count() == 2).then_some(())
    });
    assert_repairs_from(&site, "3");

    for number in ["4", "2"] {
        write(number);
        site.wait_until("configmaps", "a", "/data/k", number);
    }
    stop(slow);
    write("1");
    let _runner = start("a configured");
    assert_repairs_from(&site, "1");
}
