//! What a move expects of a kubelet, a scheduler and a container runtime, held against real ones.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use lab::{Image, RealNode, wait_for};
use serde_json::{Value, json};

use crate::moves::KEPT;
use crate::renames::CACHE;
use crate::support::{
    CLAIMS, Repot, Site,
    moving::{DATA, in_class, web},
    objects::object,
    redis::Redis,
    volumes::describe,
};

pub const MOVER: Image = Image::Repot(env!("CARGO_BIN_EXE_repot"));

/// Files that take each of the mover's capabilities to read, or to copy.
const AWKWARD_FILES: &str = "
    cd /data
    mkdir -m 700 private
    mkdir -m 1777 shared
    echo secret >private/key
    ln private/key linked
    ln -s private/key symbolic
    mkfifo pipe
    mknod null c 1 3
    touch program
    chown -hR 101:103 .
    chmod 0 private/key
    chmod 6755 program
    chmod 2770 .";

pub fn moving(site: &Site, objects: &[&Value]) -> Repot {
    site.applying(objects)
        .args(&["--mover-image", MOVER.name()])
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn a_warm_copy_only_reads_shows_its_bytes_and_keeps_owners_and_modes() -> Result<()> {
    RealNode::run(&[MOVER], |node| {
        let site = deploy(node, &sleepers(1).objects());
        exec(&site, "redis-0", AWKWARD_FILES).unwrap();
        site.write(DATA[0], "large", &"x".repeat(8 << 20));
        let (witness, before) = (site.ns.witness(), describe(&site.ns.volume(DATA[0])));

        // A count is printed every 30 seconds, and the first may be of no bytes.
        let apply = || moving(&site, &sleepers(1).class("late").moving().objects());
        let mut repot = apply().args(&["--mover-bandwidth", "100Ki"]).spawn();
        repot.wait_until_it_says("MiB of 8.0 MiB copied");
        let pod = site.get("pods", "redis-0");
        assert_eq!(pod["metadata"]["deletionTimestamp"], Value::Null);
        let write = exec(&site, "repot-mover-redis-0", "touch /from/*/large").unwrap_err();
        assert!(format!("{write:#}").contains("Read-only file system"));
        site.crash(repot);
        apply().run().succeeded();

        assert_eq!(witness.finish().marks(), [""; 0]);
        site.assert_data(&DATA[..1], &DATA[..1], &KEPT[..1]);
        assert_eq!(describe(&site.ns.volume(DATA[0])), before);
        assert_eq!(describe(&site.ns.volume(KEPT[0])), before);
    })
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn an_evicted_pod_lingers_until_its_volume_for_one_pod_is_swapped() -> Result<()> {
    RealNode::run(&[MOVER], |node| {
        let old = sleepers(1).claim("accessModes", json!(["ReadWriteOncePod"]));
        let site = deploy(node, &old.objects());
        let (witness, pod) = (site.ns.witness(), site.get("pods", "redis-0"));
        let apply = || moving(&site, &old.class("late").moving().objects());

        // The second stop is where the claim is deleted, and its successor not yet made.
        for method in ["DELETE", "POST"] {
            let (repot, _proxy) = site.hold_at(apply(), [method, CLAIMS]);
            site.crash(repot);
            let held = site.get("pods", "redis-0");
            assert_eq!(held["metadata"]["uid"], pod["metadata"]["uid"]);
            assert_eq!(held["status"]["phase"], "Failed");
        }
        assert_eq!(site.ns.get(CLAIMS, DATA[0]), None);
        apply().run().succeeded();

        assert_eq!(witness.finish().marks(), [""; 0]);
        site.assert_data(&DATA[..1], &DATA[..1], &KEPT[..1]);
        assert_eq!(site.classes(&DATA[..1]), ["late"]);
        assert_eq!(origin(&site, "redis-0"), DATA[0]);
    })
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn a_full_disk_stops_the_move_before_any_restart_and_room_lets_it_go_on() -> Result<()> {
    RealNode::run(&[MOVER], |node| {
        let site = deploy(node, &sleepers(1).objects());
        site.write(DATA[0], "large", &"x".repeat(4 << 20));
        // The disk is large enough, so only a write can tell that it has no room.
        let disk = Path::new("/var/lib/small");
        offer_tmpfs(&site, disk, "8m", "fast");
        fs::write(disk.join("neighbour"), vec![1; 6 << 20]).unwrap();
        let apply = || moving(&site, &sleepers(1).class("fast").moving().objects()).run();

        let witness = site.ns.witness();
        apply()
            .failed()
            .says("the warm copy of redis-0 has found that the data does not fit")
            .says("No space left on device");
        assert_eq!(site.evictions(), [""; 0]);

        fs::remove_file(disk.join("neighbour")).unwrap();
        let (copy, failure) = (&site.copy_of(DATA[0]), "move.repot.dev/failed-");
        site.ns.kubectl(&["annotate", "pvc", copy, failure], "");
        let before = describe(&site.ns.volume(DATA[0]));
        apply().succeeded();
        witness.finish();
        assert_eq!(describe(&disk.join("volume")), before);
        assert_eq!(origin(&site, "redis-0"), DATA[0]);
    })
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn the_pods_of_a_renamed_set_start_on_the_old_volumes() -> Result<()> {
    RealNode::run(&[], |node| {
        let site = deploy(node, &sleepers(3).objects());
        let witness = site.ns.witness().renaming("redis", "cache");
        site.apply(
            &sleepers(3)
                .renamed("cache")
                .select("app", "cache")
                .objects(),
        );

        let record = witness.finish();
        assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
        site.assert_data(&CACHE, &DATA, &[]);
        let pods = ["cache-0", "cache-1", "cache-2"];
        assert_eq!(pods.map(|pod| origin(&site, pod)), DATA);
    })
}

#[test]
#[ignore = "needs root and containerd: see docs/real-node.md"]
fn the_pod_of_a_deployment_starts_on_the_copy_of_its_plain_claim() -> Result<()> {
    RealNode::run(&[MOVER], |node| {
        let (mut deployment, claim) = web();
        make_sleeper(&mut deployment);
        let site = deploy(node, &[&deployment, &claim]);
        let witness = site.ns.witness();
        let apply = moving(&site, &[&deployment, &in_class(&claim, "late")]);
        apply.run().succeeded();

        assert_eq!(witness.finish().marks(), [""; 0]);
        site.assert_data(&["files"], &["files"], &["files-old-1"]);
        assert_eq!(site.classes(&["files"]), ["late"]);
        exec(&site, "deployment/web", "echo -n new >/data/today").unwrap();
        let today = ["files", "files-old-1"].map(|claim| site.read(claim, "today"));
        assert_eq!(today, ["new", ""]);
    })
}

fn sleepers(replicas: u32) -> Redis {
    let set = Redis::new().spec("replicas", replicas);
    set.edit(|it| make_sleeper(&mut it.set))
}

/// As a container's first process, `sleep` ignores SIGTERM, so its pod ends as `Failed`.
fn make_sleeper(workload: &mut Value) {
    let pod = &mut workload["spec"]["template"]["spec"];
    pod["containers"][0]["image"] = Image::Busybox.name().into();
    pod["terminationGracePeriodSeconds"] = 1.into();
}

fn deploy<'a>(node: &'a RealNode, objects: &[&Value]) -> Site<'a> {
    let site = Site::on(&node.lab, "real");
    site.apply(objects);
    site.fill();
    site
}

fn exec(site: &Site, pod: &str, script: &str) -> Result<String> {
    let arguments = ["exec", pod, "--", "sh", "-ec", script];
    site.ns.try_kubectl(&arguments, "")
}

/// What `Site::fill` wrote, as the pod sees it.
fn origin(site: &Site, pod: &str) -> String {
    exec(site, pod, "cat /data/origin").unwrap()
}

/// The next claim of `class` gets the folder `volume` on a new file system at `disk`.
fn offer_tmpfs(site: &Site, disk: &Path, room: &str, class: &str) {
    let options = format!("size={room},X-mount.mkdir");
    let mut mount = Command::new("mount");
    mount
        .args(["-t", "tmpfs", "-o", &options, "small"])
        .arg(disk);
    assert!(mount.status().unwrap().success());
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": disk.join("volume"), "type": "DirectoryOrCreate"},
    });
    site.create(&object("v1", "PersistentVolume", "small", spec));
    wait_for("the volume to be available", || {
        let phase = ["get", "pv", "small", "-o", "jsonpath={.status.phase}"];
        (site.ns.kubectl(&phase, "") == "Available").then_some(())
    });
}
