//! The pages of the manual, and the commands in them.

use std::{env, path::Path, process::Command};

use super::{ROOT, Site};

pub fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/docs/{name}")).unwrap()
}

pub fn shell_blocks(name: &str) -> Vec<String> {
    let page = read(name);
    let blocks = page.split("```sh\n").skip(1);
    blocks
        .map(|it| it.split_once("```").unwrap().0.to_owned())
        .collect()
}

/// Runs a script in a folder, with kubectl set to the site's namespace.
#[track_caller]
pub fn run(site: &Site, script: &str, folder: &Path) {
    let prelude = r#"set -e; kubectl() { "$KUBECTL" -n "$NAMESPACE" "$@"; }; jq() { "$JQ" "$@"; }"#;
    let home = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("{prelude}\n{script}")])
        .current_dir(folder)
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap());
    shell.envs([
        ("HOME", home.path()),
        ("KUBECONFIG", site.lab.kubeconfig()),
        ("KUBECTL", site.lab.kubectl_path()),
        ("JQ", &lab::jq_program().unwrap()),
    ]);
    let output = shell.env("NAMESPACE", site.ns.name()).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
