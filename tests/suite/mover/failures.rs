//! What fails a mover, and how it says so.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
};

use rustix::process::geteuid;

use super::{MIB, noise, set};
use crate::support::volumes::{Volumes, describe};

#[test]
fn data_beyond_the_capacity_is_refused_before_any_write_and_links_and_holes_count_once() {
    let mut volumes = Volumes::new();
    let file = volumes.write("file", noise(MIB));
    fs::hard_link(file, volumes.from.join("link")).unwrap();
    File::create(volumes.from.join("sparse"))
        .unwrap()
        .set_len(8 << 20)
        .unwrap();
    volumes.capacity = 1 << 19;
    volumes
        .mover("warm")
        .run()
        .exited(10)
        .says("room for 512.0 KiB");
    assert!(volumes.report().contains("holds 1.0 MiB"));
    assert_eq!(describe(&volumes.to).len(), 1);
    volumes.capacity = 3 << 19;
    volumes.last();
}

#[test]
fn a_small_file_system_is_full_only_if_the_data_does_not_fit() {
    let volumes = Volumes::new();
    volumes.write("a/file", noise(3 * MIB));
    let run = |size: &str, prepare: &str| {
        let script = format!(
            r#"mount -t tmpfs -o size={size} none "$TO" && mkdir "$TO/a" && {prepare} && exec "$@""#
        );
        volumes.run_under(&["unshare", "-Urm", "sh", "-c", &script, "sh"], "last")
    };
    run("2m", "true").exited(10).says("room for 2.0 MiB");
    for name in ["old", "a/file"] {
        run("4m", &format!(r#"head -c 3M /dev/urandom > "$TO/{name}""#)).succeeded();
    }
    // A file that has no name takes room all the same.
    let ballast = r#"exec 9> "$TO/x" && rm "$TO/x" && head -c 2M /dev/urandom >&9"#;
    for prepare in [ballast, &format!(r#"{ballast} && touch "$TO/a/file""#)] {
        run("4m", prepare)
            .exited(10)
            .says("No space left on device");
    }
}

#[test]
fn a_file_or_folder_that_cannot_be_read_fails_the_copy() {
    let long = "n".repeat(250);
    let deep = format!("{long}/{long}/{long}/{long}/secret");
    for (pass, name) in [("warm", &*deep), ("last", "a/secret"), ("warm", "secret")] {
        let volumes = Volumes::new();
        for name in [&*deep, "a/secret", "secret/file"] {
            volumes.write(name, "password");
        }
        let path = volumes.from.join(name);
        fs::set_permissions(&path, Permissions::from_mode(0o000)).unwrap();
        let powerless = ["setpriv", "--bounding-set=-all"];
        let wrapper = if geteuid().is_root() {
            &powerless[..]
        } else {
            &["env"]
        };
        volumes
            .run_under(wrapper, pass)
            .exited(11)
            .omits("password");
        assert!(volumes.report().contains("secret\""));
        assert!(volumes.report().contains("Permission denied"));
        fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
    }
}

#[test]
fn a_wrong_copy_fails_the_verification() {
    for (damage, what) in [
        (
            "echo wrong > a/file; touch -r $FROM/a/file a/file",
            "content",
        ),
        ("chmod 600 a/file", "mode"),
        ("touch a", "modification time"),
        ("rm a/file; touch -r $FROM/a a", "presence"),
        (
            "cp -p a/one x; mv x a/one; touch -r $FROM/a a; touch -r $FROM .",
            "hard links",
        ),
        (
            "cp -p a/noted x; mv x a/noted; touch -r $FROM/a a; touch -r $FROM .",
            "extended",
        ),
    ] {
        for pass in ["warm", "last"] {
            let mut volumes = Volumes::new();
            volumes.write("a/file", "right\n");
            set(&volumes.write("a/noted", ""), "user.note", b"1");
            fs::hard_link(volumes.write("a/one", ""), volumes.from.join("a/two")).unwrap();
            volumes.settle();
            volumes.rsync(&format!(r#""$RSYNC" "$@"; cd "$TO"; {damage}"#));
            volumes.mover(pass).run().exited(12);
            assert!(volumes.report().contains(&format!("differs in its {what}")));
        }
    }
}

#[test]
fn any_other_failure_is_reported_with_status_1() {
    let volumes = Volumes::new();
    volumes.mover("warm").env("PATH", "/nowhere").run().failed();
    assert!(volumes.report().starts_with("cannot run rsync"));
    volumes.rsync("echo out of memory >&2; exit 22");
    volumes.mover("warm").run().failed().says("out of memory");
}

#[test]
fn volumes_that_share_a_folder_are_left_alone() {
    let mut volumes = Volumes::new();
    let inner = volumes.from.join("a/b");
    fs::create_dir_all(&inner).unwrap();
    let before = describe(&volumes.from);
    for to in [volumes.folder.path().into(), volumes.from.clone(), inner] {
        volumes.to = to;
        volumes.mover("last").run().exited(13).says("overlap");
        assert_eq!(describe(&volumes.from), before);
    }
}
