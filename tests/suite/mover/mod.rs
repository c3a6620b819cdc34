//! `repot mover`, on folders.

mod failures;
mod settings;

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use lab::wait_for;
use rustix::{
    fs::{CWD, FileType, Mode, XattrFlags, lremovexattr, lsetxattr, mknodat},
    process::geteuid,
};
use serde_json::Value;

use crate::support::{
    Output,
    volumes::{Volumes, describe, overwrite},
};

const MIB: usize = 1 << 20;
/// As root, a mover has no more than in its pod.
const POD: &str = "--bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+setfcap,+mknod";

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}

fn set(path: &Path, name: &str, value: &[u8]) {
    lsetxattr(path, name, value, XattrFlags::empty()).unwrap();
}

/// An ACL that lets this user read.
fn acl(user: u32) -> Vec<u8> {
    let entries = [
        (1u16, 7u16, !0),
        (2, 4, user),
        (4, 5, !0),
        (16, 5, !0),
        (32, 5, !0),
    ];
    let entries = entries.map(|(tag, bits, id)| {
        [
            &tag.to_le_bytes()[..],
            &bits.to_le_bytes(),
            &id.to_le_bytes(),
        ]
        .concat()
    });
    [vec![2, 0, 0, 0], entries.concat()].concat()
}

/// The bytes that the copying had to get through.
fn copied(output: &Output) -> u64 {
    let lines = output
        .stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut lines = lines.filter(|line| line["activity"] == "copying");
    lines.next().unwrap()["total"].as_u64().unwrap()
}

fn fill_with_everything(volumes: &Volumes) {
    let names: [&[u8]; 9] = [
        b"new\nline",
        b"\xff\xfe",
        b"--delete",
        b"*[a]?\\",
        b"#a",
        b";a",
        b" ",
        b"a:b",
        b"- a",
    ];
    for name in names.map(|name| Path::new(OsStr::from_bytes(name))) {
        volumes.write(name.join(name).join(name), noise(100));
    }
    let at = |name| volumes.from.join(name);
    let file = volumes.write("a/b/file", noise(MIB + 1));
    fs::hard_link(&file, at("link")).unwrap();
    fs::hard_link(&file, at("a/link")).unwrap();
    symlink("/nowhere", at("a/symlink")).unwrap();
    let sparse = File::create(at("a/sparse")).unwrap();
    sparse.set_len(16 << 20).unwrap();
    sparse.write_all_at(b"middle", 8 << 20).unwrap();
    for (name, kind) in [("a/fifo", FileType::Fifo), ("a/socket", FileType::Socket)] {
        mknodat(CWD, at(name), kind, Mode::RUSR, 0).unwrap();
    }
    let program = volumes.write("a/b/program", "text");
    if geteuid().is_root() {
        for (id, name) in (1000..).zip(["", "a", "a/symlink", "a/b/file", "a/b/program"]) {
            lchown(at(name), Some(id), Some(id + 50)).unwrap();
        }
        let capability = [0x0200_0000u32, 1 << 10, 0, 0, 0].map(u32::to_le_bytes);
        set(&program, "security.capability", capability.as_flattened());
    }
    fs::set_permissions(program, Permissions::from_mode(0o6750)).unwrap();
    for path in [&file, &at("a"), &at("")] {
        set(path, "user.note", &noise(100));
        set(path, "system.posix_acl_access", &acl(1234));
    }
    set(&at("a"), "system.posix_acl_default", &acl(4321));
}

#[test]
fn every_kind_of_file_arrives_with_or_without_a_warm_copy() {
    let (cold, warm) = (&["last"][..], &["warm", "warm", "last", "last"][..]);
    for (passes, is_resumed) in [(cold, false), (warm, false), (cold, true)] {
        let mut volumes = Volumes::new();
        if is_resumed {
            volumes.write("first", "");
            volumes.warm();
        }
        fill_with_everything(&volumes);
        volumes.settle();
        let wrapper = if geteuid().is_root() {
            vec!["setpriv", POD]
        } else {
            vec!["env"]
        };
        for pass in passes {
            volumes.run_under(&wrapper, pass).succeeded();
        }
        assert_eq!(describe(&volumes.to), describe(&volumes.from));
        assert!(volumes.to.join("a/sparse").metadata().unwrap().blocks() < 100);
    }
}

#[test]
fn every_kind_of_change_follows_and_what_is_unchanged_is_not_read() {
    let mut volumes = Volumes::new();
    fill_with_everything(&volumes);
    for name in [
        "gone/deep/file",
        "x/file",
        "x/folder/file",
        "x/y/one",
        "x/y/two",
        "z/z/gone",
    ] {
        volumes.write(name, "equal");
    }
    let small = volumes.write("cold/small", "");
    fs::hard_link(small, volumes.from.join("z/small")).unwrap();
    volumes.write("cold/large", noise(32 * MIB));
    volumes.settle();
    volumes.warm();

    let at = |name| volumes.from.join(name);
    for name in ["gone", "x/folder"] {
        fs::remove_dir_all(at(name)).unwrap();
    }
    for name in ["x/file", "x/y/two", "a/link", "a/symlink", "z/z/gone"] {
        fs::remove_file(at(name)).unwrap();
    }
    volumes.write("x/file/inside", "");
    volumes.write("cold/new", "");
    symlink("../cold", at("x/folder")).unwrap();
    symlink("/elsewhere", at("a/symlink")).unwrap();
    fs::hard_link(at("x/y/one"), at("x/y/two")).unwrap();
    fs::rename(at("z"), at("renamed")).unwrap();
    fs::copy(at("link"), at("a/link")).unwrap();
    fs::create_dir_all(at("a/a/a")).unwrap();
    fs::hard_link(at("link"), at("a/a/a/first")).unwrap();
    lremovexattr(at("link"), "user.note").unwrap();
    lremovexattr(at("a/a/a"), "system.posix_acl_access").unwrap();
    set(&at("#a/#a"), "user.new", b"1");
    overwrite(&at("a/b/program"), 0, b"T");
    volumes.write(";a/;a/;a", "shorter");
    volumes.write("#a/#a/#a", noise(200));
    let inode = || volumes.to.join("cold/small").metadata().unwrap().ino();
    let before = inode();

    assert!(copied(&volumes.last()) < 4 << 20);
    assert_eq!(inode(), before);
}

#[test]
fn a_mapped_file_that_is_written_and_files_that_vanish_do_not_fail_a_warm_copy() {
    let mut volumes = Volumes::new();
    let path = volumes.write("db/pages", noise(4 * MIB));
    let file = File::options().read(true).write(true).open(path).unwrap();
    // SAFETY: nothing else changes the file.
    let mut pages = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    // These pages are dirty before `--since`, and so a write to them changes no time.
    pages.fill(1);
    volumes.settle();
    let is_done = AtomicBool::new(false);
    let runs = std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                pages[round * 4099 % (4 * MIB)] ^= 1;
                volumes.write(
                    format!("db/wal/{}/log", round % 50),
                    noise(round % 9 * 9999),
                );
                let _ = fs::remove_dir_all(volumes.from.join(format!("db/wal/{}", round * 7 % 50)));
            }
        });
        let runs = [(); 3].map(|()| volumes.mover("warm").run());
        is_done.store(true, Ordering::Relaxed);
        runs
    });
    let _ = runs.map(Output::succeeded);
    volumes.last();
}

#[test]
fn a_write_to_a_page_that_was_dirty_before_the_warm_copy_is_noticed() {
    let mut volumes = Volumes::new();
    let path = volumes.write("pages", noise(MIB));
    let file = File::options().read(true).write(true).open(path).unwrap();
    // SAFETY: nothing else changes the file.
    let mut pages = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    pages[0] = 1;
    volumes.settle();
    // After the mover's flush of the source, and before that of the target, on the same disk.
    let gate = volumes.folder.path().join("gate");
    let wait = format!(
        "touch {0}; while [ -e {0} ]; do sleep 0.01; done",
        gate.display()
    );
    volumes.rsync(&format!(r#""$RSYNC" "$@"; {wait}"#));
    let warm = volumes.mover("warm").spawn();
    wait_for("the copy", || gate.exists().then_some(()));
    pages[0] = 2;
    fs::remove_file(gate).unwrap();
    warm.finish().succeeded();
    pages[0] = 3;
    volumes.rsync(r#"exec "$RSYNC" "$@""#);
    volumes.last();
}

#[test]
fn changes_that_keep_size_and_modification_time_are_noticed() {
    let changes: [fn(&Path); 3] = [
        |from| overwrite(&from.join("a/in/file"), 0, b"c"),
        |from| fs::rename(from.join("b/in/file"), from.join("a/in/file")).unwrap(),
        |from| {
            for (old, new) in [("a", "c"), ("b", "a"), ("c", "b")] {
                fs::rename(from.join(old), from.join(new)).unwrap();
            }
        },
    ];
    for change in changes {
        let mut volumes = Volumes::new();
        for name in ["a", "b"] {
            let file = File::open(volumes.write(format!("{name}/in/file"), name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::new(9, 9))
                .unwrap();
        }
        volumes.settle();
        volumes.warm();
        change(&volumes.from);
        volumes.last();
    }
}

/// A second write within the clock's tick would leave even the ctime as it was.
#[test]
fn a_file_whose_ctime_is_not_before_since_is_compared_though_it_was_verified() {
    let mut volumes = Volumes::new();
    volumes.write("file", noise(1000));
    volumes.settle();
    volumes.warm();
    assert_eq!(copied(&volumes.warm()), 0);
    volumes.since = SystemTime::UNIX_EPOCH;
    assert_eq!(copied(&volumes.last()), 1000);
}

#[test]
fn a_target_that_was_changed_or_never_verified_is_not_trusted() {
    let mut volumes = Volumes::new();
    volumes.write("a/file", "right");
    volumes.settle();
    volumes.warm();
    overwrite(&volumes.to.join("a/file"), 0, b"wrong");
    volumes.last();
    overwrite(&volumes.to.join("a/file"), 0, b"wrong");
    volumes.last();

    fs::create_dir(volumes.from.join("a/deep")).unwrap();
    volumes.last();
    let folder = File::open(volumes.to.join("a/deep")).unwrap();
    let modified = folder.metadata().unwrap().modified().unwrap();
    fs::write(volumes.to.join("a/deep/.temporary"), "").unwrap();
    folder.set_modified(modified).unwrap();
    volumes.last();
}

#[test]
fn a_killed_mover_takes_its_rsync_along_and_the_next_goes_on() {
    for (signal, code) in [("TERM", 1), ("KILL", -1)] {
        let mut volumes = Volumes::new();
        volumes.write("a/large", noise(32 * MIB));
        volumes.settle();
        volumes.rsync(r#"echo $$ > "$TO/pid"; exec "$RSYNC" "$@""#);
        let warm = volumes
            .mover("warm")
            .args(&["--bandwidth", "100000"])
            .spawn();
        let partial = || volumes.to.join("a/large").metadata().ok();
        let inode = wait_for("a part", || partial().filter(|it| it.len() > 0)).ino();
        warm.signal(signal);
        warm.finish().exited(code);
        let pid = fs::read_to_string(volumes.to.join("pid")).unwrap();
        wait_for("rsync to end", || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
            stat.map_or(true, |stat| stat.contains(") Z "))
                .then_some(())
        });

        volumes.rsync(r#"exec "$RSYNC" "$@""#);
        volumes.warm();
        assert_eq!(partial().unwrap().ino(), inode);
        assert_eq!(copied(&volumes.last()), 0);
    }
}

#[test]
fn a_few_changed_blocks_cost_few_writes_and_a_new_hole_is_kept() {
    let mut volumes = Volumes::new();
    let path = volumes.write("large", noise(16 * MIB));
    volumes.settle();
    volumes.warm();
    overwrite(&path, 5000, b"changed");
    overwrite(&path, 8 << 20, &vec![0; 4 * MIB]);
    // A shell's counts include those of the children that have ended.
    let counted = ["sh", "-c", r#""$@" && grep wchar /proc/$$/io >&2"#, "sh"];
    let stderr = volumes.run_under(&counted, "last").succeeded().stderr;
    assert!(stderr["wchar:".len()..].trim().parse::<usize>().unwrap() < MIB / 8);
    assert_eq!(describe(&volumes.to), describe(&volumes.from));
    assert!(volumes.to.join("large").metadata().unwrap().blocks() * 512 < 13 << 20);
}

#[test]
fn lost_and_found_is_data_only_if_it_holds_something() {
    let volumes = Volumes::new();
    let [source, target] = [&volumes.from, &volumes.to].map(|root| root.join("lost+found"));
    for (present, absent) in [(&source, &target), (&target, &source)] {
        fs::create_dir(present).unwrap();
        volumes.mover("last").run().succeeded();
        assert!(!absent.exists());
        fs::remove_dir(present).unwrap();
    }
    volumes.write("lost+found/#12", "found");
    volumes.write(".repot-verified", "the user's own");
    volumes.warm();
    volumes.last();
}

#[test]
fn only_a_warm_copy_is_limited_and_progress_counts_all_volumes() {
    let (volumes, more) = (Volumes::new(), Volumes::new());
    volumes.write("file", noise(100));
    more.write("file", noise(23));
    volumes.rsync(r#"echo "$@" > "$TO/../arguments"; exec "$RSYNC" "$@""#);
    for (pass, is_limited) in [("warm", true), ("last", false)] {
        let [from, to] = [&more.from, &more.to].map(|path| path.to_str().unwrap());
        let flags = ["--bandwidth", "2097152", "--copy", from, to, "1000000"];
        assert_eq!(
            copied(&volumes.mover(pass).args(&flags).run().succeeded()),
            123
        );
        let arguments = fs::read_to_string(volumes.folder.path().join("arguments")).unwrap();
        assert_eq!(arguments.contains("--bwlimit=2048 "), is_limited);
    }
    assert_eq!(describe(&more.to), describe(&more.from));
}

#[test]
fn a_folder_that_is_renamed_during_the_warm_copy_is_left_to_the_last() {
    let mut volumes = Volumes::new();
    for name in ["a/file", "b/file", "b/more"] {
        volumes.write(name, name);
    }
    volumes.settle();
    volumes.rsync(r#""$RSYNC" "$@"; cd "$FROM"; mv a c; mv b a; mv c b"#);
    volumes.warm();
    volumes.rsync(r#"exec "$RSYNC" "$@""#);
    volumes.last();
}

#[test]
fn each_side_keeps_its_selinux_label() {
    let volumes = Volumes::new();
    let label = |path: &Path| lsetxattr(path, "security.selinux", b"a:b:c", XattrFlags::empty());
    // It takes CAP_SYS_ADMIN, and a kernel that does not know the label to be wrong.
    if label(&volumes.write("file", "")).is_ok() && label(&volumes.to).is_ok() {
        volumes.mover("last").run().succeeded();
        let labelled = describe(&volumes.to)
            .into_values()
            .map(|it| it.contains("selinux"));
        assert_eq!(labelled.collect::<Vec<_>>(), [true, false]);
    }
}
