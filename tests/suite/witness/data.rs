//! The witness's rules for data that moves, each broken by hand.

use lab::{Witness, wait_for};
use serde_json::json;

use super::{SETS, assert_broken, create, roll_out, set, web};
use crate::lab_node::{bind, claim, patch_volume, pod, remove, reserve, retain};
use crate::lab_node::{script, site_with_shell};
use crate::support::objects::service;
use crate::support::{CLAIMS, Site};

const PHASE: &str = "/status/phase";
const UNSAFE: &str = "promise 1: the newest data of claim data was on no safe volume";
const OUTDATED: &str = "promise 1: pod db started on an outdated copy in claim data";

/// The pod `db` runs on the claim `data`, and the claim `copy` is empty.
struct Move {
    site: Site<'static>,
    old: String,
    new: String,
}

impl Move {
    fn begin() -> (Self, Witness) {
        let site = site_with_shell("witness-data");
        let old = bind(&site, &claim("data", "standard"));
        start(&site);
        let witness = site.ns.witness();
        let new = bind(&site, &claim("copy", "fast"));
        (Self { site, old, new }, witness)
    }

    fn stop(&self) {
        remove(&self.site, "pods", "db");
    }

    fn copy(&self, from: &str, to: &str, phase: &str) {
        let line = if phase == "Failed" { "false" } else { "true" };
        let mut mover = script("mover", line, &[("/from/data", from), ("/to/data", to)]);
        mover["metadata"]["labels"] = json!({"app": "db"});
        self.site.create(&mover);
        self.site.wait_until("pods", "mover", PHASE, phase);
        remove(&self.site, "pods", "mover");
    }

    /// Binds the new volume to `data` and the old one to `kept`, and starts the pod.
    fn swap(&self) {
        for (volume, from, to) in [(&self.old, "data", "kept"), (&self.new, "copy", "data")] {
            retain(&self.site, volume);
            let mut next = claim(to, "");
            next["spec"] = self.site.get(CLAIMS, from)["spec"].take();
            remove(&self.site, CLAIMS, from);
            reserve(&self.site, volume, to);
            bind(&self.site, &next);
        }
        start(&self.site);
    }
}

fn start(site: &Site) {
    site.create(&pod("db", "db", &[("/data", "data")]));
    site.wait_until("pods", "db", PHASE, "Running");
}

#[test]
fn a_move_with_a_last_copy_breaks_no_promise() {
    let (moving, witness) = Move::begin();
    moving.copy("data", "copy", "Succeeded");
    moving.stop();
    moving.copy("data", "copy", "Succeeded");
    moving.swap();
    witness.finish();
}

#[test]
fn a_start_on_a_warm_copy_is_caught() {
    let (moving, witness) = Move::begin();
    moving.copy("data", "copy", "Succeeded");
    moving.stop();
    moving.swap();
    assert_eq!(witness.record().broken(), [OUTDATED]);
}

#[test]
fn a_start_on_a_failed_copy_is_caught() {
    let (moving, witness) = Move::begin();
    moving.stop();
    moving.copy("data", "copy", "Failed");
    moving.swap();
    assert_eq!(witness.record().broken(), [OUTDATED]);
}

#[test]
fn a_start_on_a_copy_that_a_later_pod_has_outdated_is_caught() {
    let (moving, witness) = Move::begin();
    moving.stop();
    moving.copy("data", "copy", "Succeeded");
    start(&moving.site);
    moving.stop();
    moving.swap();
    assert_eq!(witness.record().broken(), [OUTDATED]);
}

#[test]
fn a_start_on_an_empty_volume_is_caught() {
    let (moving, witness) = Move::begin();
    moving.stop();
    moving.swap();
    assert_eq!(
        witness.record().broken(),
        ["promise 1: pod db started on an empty volume in claim data"]
    );
}

#[test]
fn a_start_on_the_data_of_another_claim_is_caught() {
    let (moving, _) = Move::begin();
    let witness = moving.site.ns.witness();
    moving.stop();
    moving.swap();
    assert_eq!(
        witness.record().broken(),
        ["promise 1: pod db started on another claim's data in claim data"]
    );
}

#[test]
fn a_copy_in_the_wrong_direction_is_caught() {
    let (moving, witness) = Move::begin();
    moving.stop();
    moving.copy("copy", "data", "Succeeded");
    assert_broken(&witness.record(), &format!("{UNSAFE}: a mover overwrote"));
}

#[test]
fn a_volume_that_is_retained_only_after_its_claim_is_deleted_is_caught() {
    let (moving, witness) = Move::begin();
    moving.site.ns.delete(CLAIMS, "data", "Background");
    retain(&moving.site, &moving.old);
    let why = format!("{UNSAFE}: {} had the reclaim policy Delete", moving.old);
    assert_broken(&witness.record(), &why);
}

#[test]
fn a_deleted_volume_is_caught() {
    let (moving, witness) = Move::begin();
    let line = format!("DELETE /api/v1/persistentvolumes/{}", moving.old);
    moving.site.ns.send(&line, &json!({})).unwrap();
    let why = format!("{UNSAFE}: {} was terminating", moving.old);
    assert_broken(&witness.record(), &why);
}

#[test]
fn a_copy_may_be_dropped_but_the_claim_of_the_old_volume_may_not() {
    let (moving, witness) = Move::begin();
    let site = &moving.site;
    bind(site, &claim("unused", "fast"));
    remove(site, CLAIMS, "unused");
    moving.stop();
    moving.copy("data", "copy", "Succeeded");
    remove(site, CLAIMS, "copy");
    retain(site, &moving.old);
    remove(site, CLAIMS, "data");
    assert_eq!(
        witness.record().broken(),
        ["promise 1: claim data was deleted"]
    );
}

#[test]
fn a_mover_is_no_endpoint() {
    let (moving, _) = Move::begin();
    let site = &moving.site;
    site.create(&service("db", json!({"app": "db"})));
    let witness = site.ns.witness();
    bind(site, &claim("target", "fast"));
    moving.copy("data", "target", "Succeeded");
    witness.finish();
}

#[test]
fn marks_are_found_on_volumes_and_among_finalizers() {
    let (moving, witness) = Move::begin();
    let annotated = json!({"metadata": {"annotations": {"repot.dev/policy": "Delete"}}});
    patch_volume(&moving.site, &moving.old, &annotated);
    let metadata = json!({
        "finalizers": ["repot.dev/hold"],
        "annotations": {"repot.dev/moved-from": "old"},
    });
    (moving.site.ns).patch("pods", "db", json!({"metadata": metadata}));

    let on_volume = format!("PersistentVolume/{} repot.dev/policy", moving.old);
    assert_eq!(
        witness.finish().marks(),
        [&on_volume, "Pod/db repot.dev/hold"]
    );
}

#[test]
fn the_replicas_of_a_renamed_set_are_those_of_the_old_one() {
    let ns = web(lab::Lab::shared());
    ns.delete("services", "web", "Background");
    let [in_turn, together] = [(); 2].map(|()| ns.witness().renaming("web", "new-web"));
    let gone = |resource, name| {
        wait_for("a deletion", || {
            ns.get(resource, name).is_none().then_some(())
        });
    };
    ns.delete(SETS, "web", "Orphan");
    gone(SETS, "web");
    ns.delete("pods", "web-0", "Background");
    gone("pods", "web-0");
    create(&ns, &set("new-web", 1, "standard"));
    roll_out(&ns, "statefulset/new-web");
    ns.delete("pods", "web-1", "Background");
    assert_eq!(
        in_turn.record().broken(),
        ["promise 1: pod new-web-0 started on an empty volume in claim data-new-web-0"]
    );

    ns.delete("pods", "new-web-0", "Background");
    assert_broken(
        &together.record(),
        "promise 2: pods new-web-0, new-web-1 of StatefulSet new-web were down at once",
    );
}
