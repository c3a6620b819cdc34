//! `repot sync --dir`. With an interval of an hour, only `notify` can tell it of a change.

use std::{fs, io::Write, os::unix::fs::symlink, path::Path};

use serde_json::json;

use crate::support::{Running, Site, documents, objects::config_map};

fn follow(site: &Site, folder: &Path) -> Running {
    site.repot(&[
        "sync",
        "--name",
        "app",
        "--prune",
        "--interval",
        "1h",
        "--dir",
        folder.to_str().unwrap(),
    ])
    .spawn()
}

fn write(folder: &Path, name: &str, value: &str) {
    fs::create_dir_all(folder).unwrap();
    fs::write(
        folder.join(format!("{name}.yaml")),
        config_map(name, json!({"k": value})).to_string(),
    )
    .unwrap();
}

fn swap(link: &Path, target: &str) {
    let new = link.with_file_name("..tmp");
    symlink(target, &new).unwrap();
    fs::rename(new, link).unwrap();
}

fn pruned(site: &Site) -> Vec<String> {
    site.writes()
        .into_iter()
        .filter(|it| it.verb == "delete")
        .map(|it| it.name)
        .collect()
}

#[test]
fn git_syncs_link_is_followed_from_before_it_exists() {
    let (site, root) = (Site::new("git-sync"), tempfile::tempdir().unwrap());
    let mut repot = follow(&site, &root.path().join("current/prod"));
    repot.wait_until_it_says("cannot read it");

    for number in ["1", "2", "3"] {
        for name in ["a", "b"] {
            write(
                &root.path().join(".worktrees").join(number).join("prod"),
                name,
                number,
            );
        }
        let old = fs::canonicalize(root.path().join("current"));
        swap(
            &root.path().join("current"),
            &format!(".worktrees/{number}"),
        );
        if let Ok(old) = old {
            fs::remove_dir_all(old).unwrap();
        }
        site.wait_until("configmaps", "b", "/data/k", number);
    }
    site.ns.delete("configmaps", "a", "Background");
    site.wait_until("configmaps", "a", "/data/k", "3");
    assert_eq!(pruned(&site), [""; 0]);
}

#[test]
fn a_mounted_config_map_is_followed_as_the_kubelet_swaps_it() {
    let (site, root) = (Site::new("mounted"), tempfile::tempdir().unwrap());
    let (root, mut repot) = (root.path(), None);
    for (number, names) in [("1", ["a", "b"]), ("2", ["a", "c"])] {
        for name in names {
            write(&root.join(format!("..{number}")), name, number);
        }
        swap(&root.join("..data"), &format!("..{number}"));
        symlink(
            format!("..data/{}.yaml", names[1]),
            root.join(format!("{}.yaml", names[1])),
        )
        .unwrap();
        if number == "1" {
            symlink("..data/a.yaml", root.join("a.yaml")).unwrap();
        } else {
            fs::remove_file(root.join("b.yaml")).unwrap();
            fs::remove_dir_all(root.join("..1")).unwrap();
        }
        repot.get_or_insert_with(|| follow(&site, root));
        site.wait_until("configmaps", names[1], "/data/k", number);
    }
    repot.unwrap().wait_until_it_says("b pruned").omits("error");
    assert_eq!(site.names("configmaps"), ["a", "c"]);
}

#[test]
fn a_half_written_file_is_not_read_although_it_parses() {
    let (site, root) = (Site::new("half-written"), tempfile::tempdir().unwrap());
    let (file, maps) = (root.path().join("app.yaml"), |value: &str| {
        ["a", "b"].map(|name| config_map(name, json!({"k": value})))
    });
    fs::write(&file, documents(&maps("1").each_ref())).unwrap();
    let mut repot = follow(&site, root.path());
    repot.wait_until_it_says("2 objects are healthy");

    let mut open = fs::File::create(&file).unwrap();
    writeln!(open, "{}\n---", maps("2")[0]).unwrap();
    repot.wait_until_it_says("app.yaml: it is still open for writing");
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "1");
    writeln!(open, "{}", maps("2")[1]).unwrap();
    drop(open);

    site.wait_until("configmaps", "b", "/data/k", "2");
    assert_eq!(pruned(&site), [""; 0]);
}

/// A named pipe gives each read of the folder its own content, whatever the speed of the machine.
#[test]
fn a_folder_must_read_the_same_twice() {
    let (site, root) = (Site::new("twice"), tempfile::tempdir().unwrap());
    let maps = ["a", "b"].map(|name| config_map(name, json!({})));
    site.apply(&maps.each_ref());
    let pipe = root.path().join("app.yaml");
    assert!(
        std::process::Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let repot = site
        .repot(&[
            "sync",
            "--once",
            "--name",
            "app",
            "--prune",
            "--dir",
            pipe.to_str().unwrap(),
        ])
        .spawn();
    std::thread::spawn(move || {
        for objects in [&maps[..1], &maps, &maps] {
            let mut writer = fs::OpenOptions::new().write(true).open(&pipe).unwrap();
            // The reader that has this pipe open must not get the next content too.
            fs::remove_file(&pipe).unwrap();
            std::process::Command::new("mkfifo")
                .arg(&pipe)
                .status()
                .unwrap();
            writer
                .write_all(documents(&objects.iter().collect::<Vec<_>>()).as_bytes())
                .unwrap();
        }
    });

    repot.finish().succeeded().says("2 objects are healthy");
    assert_eq!(pruned(&site), [""; 0]);
}

#[test]
fn a_folder_that_is_deleted_prunes_nothing_and_is_followed_when_it_is_back() {
    let (site, root) = (Site::new("deleted-folder"), tempfile::tempdir().unwrap());
    let folder = root.path().join("manifests");
    write(&folder, "a", "1");
    let mut repot = follow(&site, &folder);
    repot.wait_until_it_says("is healthy");

    fs::remove_dir_all(&folder).unwrap();
    repot.wait_until_it_says("stays enforced");
    for value in ["2", "3"] {
        write(&folder.join("inner"), "a", value);
        site.wait_until("configmaps", "a", "/data/k", value);
    }
    assert_eq!(pruned(&site), [""; 0]);
}

#[test]
fn an_object_that_only_moves_is_reported_at_its_new_place() {
    let (site, root) = (Site::new("moved"), tempfile::tempdir().unwrap());
    let (old, new) = (root.path().join("a.yaml"), root.path().join("b.yaml"));
    let text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    fs::write(&old, format!("{text}bogus: 1\n")).unwrap();
    let mut repot = follow(&site, root.path());
    repot.wait_until_it_says("a.yaml:4");
    fs::rename(old, &new).unwrap();
    repot.wait_until_it_says("b.yaml:4");
    fs::write(new, format!("{text}\nbogus: 1\n")).unwrap();
    repot.wait_until_it_says("b.yaml:5");
}
