//! Refuses a Git LFS pointer that would be read in place of its file. One that nothing reads does no harm.

use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use sha2::{Digest, Sha256};

use crate::model::{labels, prelude::*, secret};

const LONGEST: usize = 1024;
const VERSIONS: [&str; 3] = [
    "https://git-lfs.github.com/spec/v1",
    "https://hawser.github.com/spec/v1",
    "http://git-media.io/v/2",
];
/// The files of a chart that Helm itself reads, by their ending and by their folder.
const HELM_FILES: [&str; 7] = [
    "Chart.yaml",
    "Chart.lock",
    "values.yaml",
    "values.schema.json",
    "requirements.yaml",
    "requirements.lock",
    ".tgz",
];
const HELM_FOLDERS: [&str; 2] = ["templates", "crds"];
/// The endings of the files that a template can parse, with the end of the name of a function that does.
const PARSERS: [(&str, &str); 5] = [
    ("json", "romJson"),
    ("json", "romYaml"),
    ("yaml", "romYaml"),
    ("yml", "romYaml"),
    ("toml", "romToml"),
];

/// The line that names the real file's digest, if these bytes are a pointer.
fn oid(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|_| bytes.len() < LONGEST)?;
    let mut lines = text.trim().lines();
    let version = lines.next()?.strip_prefix("version ")?;
    let is_oid = |line: &&str| {
        line.strip_prefix("oid sha256:")
            .is_some_and(|digest| digest.len() == 64)
    };
    let oid = lines.find(is_oid).filter(|_| VERSIONS.contains(&version))?;
    lines.next()?.starts_with("size ").then_some(oid)
}

fn refusal(subject: &str) -> Finding {
    let cause = format!("{subject} is a Git LFS pointer, and repot does not fetch from LFS");
    let remedy = "commit the file itself: `git lfs pull`, `git lfs untrack` its pattern, and `git add --renormalize .`; \
         for a folder that repot reads directly, `git lfs pull` is enough";
    Reason::LfsPointer.finding(cause).remedy(remedy)
}

/// For a file that is sure to be read.
pub fn check(name: &str, bytes: &[u8]) -> Result<(), Finding> {
    oid(bytes).map_or(Ok(()), |_| Err(refusal("it").at(Origin::file(name))))
}

/// Finds what a program has taken from a remote base or chart, whose files repot never sees.
pub fn check_output(manifest: &Manifest) -> Option<Finding> {
    let object = &manifest.object;
    let pointer_in = |field: &str| {
        let is_encoded = field == "binaryData" || (field == "data" && object.is(&Kind::SECRET));
        labels::read(&object[field]).into_iter().find(|(_, value)| {
            let bytes = is_encoded.then(|| secret::decode(value)).flatten();
            oid(bytes.as_deref().unwrap_or(value.as_bytes())).is_some()
        })
    };
    let (key, _) = ["data", "stringData", "binaryData"]
        .into_iter()
        .find_map(pointer_in)?;
    let refusal = refusal(&format!("the file behind its key {key}"));
    Some(refusal.on(object.id()).at(manifest.origin.clone()))
}

/// The pointers in the folders that are given to a program whole, where only its run tells what is read.
#[derive(Default)]
pub struct Pointers {
    found: Vec<Pointer>,
    /// Each chart whose templates parse its files, with the ending of those. That leaves no trace of a pointer.
    parsed: Vec<(PathBuf, &'static str)>,
}

struct Pointer {
    name: String,
    path: PathBuf,
    /// Whether it is where Helm looks by itself.
    is_helms: bool,
    /// What shows in the output, without its blanks, if a template has copied, encoded or hashed it.
    traces: Vec<String>,
}

impl Pointers {
    /// Takes note of a file at or under `named`, which is a path that a user has written.
    pub fn note(
        &mut self,
        name: String,
        named: &Path,
        path: &Path,
        bytes: &[u8],
    ) -> Result<(), Finding> {
        if path == named {
            return check(&name, bytes);
        }
        let folder = |names: &[&str]| {
            let ancestors = path.ancestors();
            let mut folders = ancestors.skip(1).take_while(|folder| *folder != named);
            folders.find(|folder| names.iter().any(|name| folder.ends_with(name)))
        };
        if let Some(oid) = oid(bytes) {
            // One of three starts is in step with the base64 of any text around it.
            let encoded = (0..3).map(|start| STANDARD.encode(&oid.as_bytes()[start..start + 72]));
            let plain = [oid.replace(' ', ""), hex::encode(Sha256::digest(bytes))];
            self.found.push(Pointer {
                is_helms: folder(&HELM_FOLDERS).is_some()
                    || HELM_FILES.iter().any(|ending| name.ends_with(ending)),
                name,
                path: path.to_owned(),
                traces: encoded.chain(plain).collect(),
            });
        } else if let Some(chart) = folder(&["templates"]).and_then(Path::parent) {
            let text = String::from_utf8_lossy(bytes);
            let used = PARSERS
                .iter()
                .filter(|(_, function)| text.contains(".Files") && text.contains(function));
            (self.parsed).extend(used.map(|(ending, _)| (chart.to_owned(), *ending)));
        }
        Ok(())
    }

    /// Passes on what a program has made of the files, unless it has read a pointer.
    pub fn judge(&self, run: Result<Vec<u8>, Finding>) -> Result<Vec<u8>, Finding> {
        if self.found.is_empty() {
            return run;
        }
        let output = String::from_utf8_lossy(run.as_deref().unwrap_or_default());
        let output = output.replace(char::is_whitespace, "");
        let is_read = |pointer: &&Pointer| {
            let is_parsed = self.parsed.iter().any(|(chart, ending)| {
                pointer.path.starts_with(chart) && pointer.path.extension() == Some(ending.as_ref())
            });
            is_parsed
                || (pointer.is_helms && run.is_err())
                || pointer.traces.iter().any(|trace| output.contains(trace))
        };
        if let Some(pointer) = self.found.iter().find(is_read) {
            return Err(refusal("it").at(Origin::file(&pointer.name)));
        }
        let suspects = self.found.iter().take(10);
        run.map_err(|problem| {
            problem.details(suspects.map(|pointer| {
                format!(
                    "{} is a Git LFS pointer, which may be the cause",
                    pointer.name
                )
            }))
        })
    }
}

#[test]
fn only_a_whole_pointer_is_one() {
    let digest = "a".repeat(64);
    let pointer = format!("version {}\noid sha256:{digest}\nsize 7\n", VERSIONS[0]);
    for (text, is_pointer) in [
        (pointer.clone(), true),
        (pointer.replace('\n', "\r\n"), true),
        (pointer.replace(VERSIONS[0], VERSIONS[1]), true),
        (
            pointer.replace("oid", &format!("ext-0-a sha256:{digest}\noid")),
            true,
        ),
        (pointer.replace("size 7", ""), false),
        (pointer.replace(VERSIONS[0], "2"), false),
        (format!("# as in\n{pointer}"), false),
        (String::new(), false),
    ] {
        assert_eq!(oid(text.as_bytes()).is_some(), is_pointer, "{text}");
    }
}

#[test]
fn a_pointer_is_found_in_the_binary_data_of_a_program() {
    let pointer = format!("version {}\noid sha256:{:064}\nsize 7\n", VERSIONS[0], 0);
    let data = serde_json::json!({"store.jks": STANDARD.encode(pointer)});
    let object = serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "binaryData": data});
    let found = check_output(&Manifest::new(object.into(), Origin::file("chart")));
    assert!(
        found
            .unwrap()
            .cause
            .contains("store.jks is a Git LFS pointer")
    );
}
