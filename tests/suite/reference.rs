//! The manual names all that the program has, and nothing that it lacks.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::support::{ROOT, Repot, page};

/// The text of every file under a folder of the project, with its path.
fn files(folder: &str, ending: &str) -> Vec<(std::path::PathBuf, String)> {
    let paths = walkdir::WalkDir::new(Path::new(ROOT).join(folder))
        .into_iter()
        .map(|it| it.unwrap().into_path());
    paths
        .filter(|it| it.to_string_lossy().ends_with(ending))
        .map(|it| (it.clone(), fs::read_to_string(it).unwrap()))
        .collect()
}

fn manual() -> String {
    files("docs", ".md")
        .into_iter()
        .map(|(_, text)| text)
        .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !(it.is_ascii_alphanumeric() || "-_".contains(it)))
}

#[test]
fn every_command_has_an_example_and_every_flag_is_in_the_manual() {
    let (help, manual) = (Repot::new(&["--help"]).run().stdout, manual());
    let commands: Vec<_> = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .map_while(|it| it.split_whitespace().next())
        .filter(|it| *it != "help")
        .collect();
    assert!(commands.len() > 10);
    for command in commands {
        let help = Repot::new(&[command, "--help"]).run().stdout;
        assert!(
            help.split("Example:")
                .nth(1)
                .is_some_and(|it| it.contains(&format!("repot {command}"))),
            "{command} has no example"
        );
        assert!(
            page::read("commands.md").contains(&format!("`repot {command}")),
            "{command}"
        );
        for flag in words(help.split("Example:").next().unwrap())
            .filter(|it| it.starts_with("--") && *it != "--help")
        {
            assert!(
                words(&manual).any(|it| it == flag),
                "the manual lacks {flag}"
            );
        }
    }
}

#[test]
fn every_field_annotation_and_variable_is_in_the_manual() {
    fn fields(schema: &Value) -> Vec<String> {
        let own = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .flat_map(|(key, it)| [key.clone()].into_iter().chain(fields(it)));
        own.chain(schema.get("items").into_iter().flat_map(fields))
            .collect()
    }
    let (crd, manual) = (
        Repot::new(&[
            "render",
            &format!("{ROOT}/config/gitsync.yaml"),
            "-o",
            "json",
        ])
        .run()
        .stdout,
        manual(),
    );
    let crd: Value = serde_json::from_str(&crd).unwrap();
    let fields = fields(
        &crd["items"][0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
    );
    let unknown = Repot::new(&["render", "-"])
        .stdin("{apiVersion: v1, kind: A, metadata: {name: a, annotations: {repot.dev/zzz: a}}}")
        .run()
        .stderr;
    let annotations: Vec<_> = unknown
        .split("use one of ")
        .nth(1)
        .unwrap()
        .trim()
        .split(", ")
        .collect();
    let source: String = files("src", ".rs")
        .into_iter()
        .map(|(_, text)| text)
        .collect();
    let variables = words(&source).filter(|it| it.len() > 6 && it.starts_with("REPOT_"));
    assert!(fields.len() > 30 && annotations.len() == 17);
    for name in fields
        .iter()
        .map(String::as_str)
        .chain(annotations)
        .chain(variables)
    {
        assert!(manual.contains(name), "the manual lacks {name}");
    }
}

#[test]
fn every_message_in_the_troubleshooting_page_is_one_of_the_programs() {
    let source: String = files("src", ".rs")
        .into_iter()
        .map(|(_, text)| text)
        .collect();
    let page = page::read("troubleshooting.md");
    let messages: Vec<_> = page
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split('|').nth(1))
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    assert!(messages.len() > 15);
    for part in messages.iter().flat_map(|it| it.split('…')) {
        assert!(source.contains(part.trim()), "no message has {part:?}");
    }
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let readme = files("README.md", "").remove(0);
    for (path, text) in files("docs", ".md").iter().chain([&readme]) {
        assert!(
            *path == readme.0
                || readme
                    .1
                    .contains(&format!("docs/{}", path.file_name().unwrap().display())),
            "{path:?}"
        );
        for link in text
            .split("](")
            .skip(1)
            .map(|it| it.split(')').next().unwrap())
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = fs::read(if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            })
            .unwrap_or_else(|_| panic!("{link} in {path:?}"));
            let slug = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ','], "")
            };
            assert!(
                anchor.is_empty()
                    || String::from_utf8_lossy(&target)
                        .lines()
                        .any(|it| it.starts_with('#') && slug(it) == anchor),
                "{link} in {path:?}"
            );
        }
    }
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let lib = files("src/lib.rs", "").remove(0).1;
    let modules: Vec<_> = lib
        .lines()
        .filter_map(|it| it.strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    let page = page::read("architecture.md");
    assert_eq!(
        page.lines()
            .filter_map(|it| it.strip_prefix("| `")?.split('`').next())
            .collect::<Vec<_>>(),
        modules
    );
    for (index, module) in modules.iter().enumerate() {
        for (path, text) in files("src", ".rs").iter().filter(|(it, _)| {
            it.strip_prefix(format!("{ROOT}/src"))
                .unwrap()
                .with_extension("")
                .starts_with(module)
        }) {
            for below in &modules[index + 1..] {
                let lists = text.split("use crate::{").skip(1).map(|it| {
                    it.split("\n};")
                        .next()
                        .unwrap()
                        .split("};\n")
                        .next()
                        .unwrap()
                });
                let is_listed = lists.flat_map(str::lines).any(|line| {
                    [
                        format!("    {below}::"),
                        format!("    {below},"),
                        format!("{below}::"),
                    ]
                    .iter()
                    .any(|it| line.starts_with(it))
                });
                assert!(
                    !is_listed && !text.contains(&format!("crate::{below}")),
                    "{path:?} imports {below}"
                );
            }
        }
    }
}

#[test]
fn the_workflows_and_the_example_jobs_pass_actionlint() {
    let workflows = files(".github", ".yaml")
        .into_iter()
        .chain(files("examples/ci", "github.yaml"))
        .map(|(path, _)| path);
    let output = Command::new(lab::actionlint_program().unwrap())
        .args(workflows)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
}

#[test]
fn completions_and_the_version_are_printed_and_a_closed_pipe_is_no_error() {
    Repot::new(&["--version"])
        .run()
        .succeeded()
        .says(env!("CARGO_PKG_VERSION"));
    for shell in ["bash", "zsh", "fish"] {
        Repot::new(&["completions", shell])
            .run()
            .succeeded()
            .says("exit-code");
    }
    for arguments in [
        &["completions", "bash"][..],
        &["manifests", "--crds"],
        &["render", "examples/redis"],
        &["--help"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Command::new(env!("CARGO_BIN_EXE_repot"))
            .args(arguments)
            .current_dir(ROOT)
            .stdout(Stdio::from(writer))
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), &*output.stderr),
            (Some(0), &b""[..]),
            "{arguments:?}"
        );
    }
}

#[test]
fn the_readme_opens_with_both_wordings_of_a_forbidden_update() {
    let (_, readme) = files("README.md", "").remove(0);
    let opening = readme.split("\n\n").nth(1).unwrap();
    for wording in ["updates to statefulset spec", "field is immutable"] {
        assert!(opening.contains(wording), "{wording}");
    }
}
