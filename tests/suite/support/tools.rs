//! Helm and SOPS as a person runs them, and small charts.

use std::{fs, path::Path, process::Command};

use super::{Output, Site};

pub type Files = Vec<(&'static str, String)>;

/// A chart named `db`, with one template.
pub fn chart(version: &str, values: &str, template: &str) -> Files {
    vec![
        (
            "Chart.yaml",
            format!("apiVersion: v2\nname: db\nversion: {version}\n"),
        ),
        ("values.yaml", values.to_owned()),
        ("templates/all.yaml", template.to_owned()),
    ]
}

pub fn folder(files: &[(&str, impl AsRef<[u8]>)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

pub fn borrowed(files: &Files) -> Vec<(&str, &str)> {
    files
        .iter()
        .map(|(name, text)| (*name, text.as_str()))
        .collect()
}

pub fn run(program: &str, arguments: &[&str], folder: &Path, kubeconfig: &Path) -> Output {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(folder)
        .env_clear()
        .env("HOME", home.path())
        .env("KUBECONFIG", kubeconfig)
        .env("PATH", lab::renderers_path().unwrap());
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Output {
        code: output.status.code(),
        stdout,
        stderr,
    }
}

/// A file of this name, encrypted for a recipient.
pub fn encrypt(name: &str, text: &str, recipient: &str, flags: &[&str]) -> String {
    run(
        "sops",
        &[&["encrypt", "--age", recipient], flags, &[name]].concat(),
        folder(&[(name, text)]).path(),
        Path::new(""),
    )
    .succeeded()
    .stdout
}

impl Site<'_> {
    /// Runs the real Helm in this namespace, in a folder that holds these files.
    pub fn helm(&self, arguments: &[&str], files: &Files) -> Output {
        run(
            "helm",
            &[arguments, &["-n", self.ns.name()]].concat(),
            folder(files).path(),
            self.lab.kubeconfig(),
        )
    }

    /// `repot apply` of a folder that holds these files.
    pub fn applying_files(&self, files: &[(&str, impl AsRef<[u8]>)]) -> super::Repot {
        let repot = self.repot(&["apply", "deploy", "--name", "app"]).equipped();
        files.iter().fold(repot, |repot, (name, content)| {
            repot.file(&format!("deploy/{name}"), content)
        })
    }
}
