//! A chart's values: its files, then `ConfigMap`s and Secrets, then those in the settings.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    model::{DataKind, Helm, ValuesRef, digest, prelude::*},
    render::{
        self,
        job::Job,
        stage::{Stage, write},
        yaml,
    },
};

#[derive(Default)]
pub struct Values {
    /// For Helm. Of a Secret, only a single number or boolean stands in them.
    pub flags: Vec<OsString>,
    /// A digest of each that does not come from the stage's files.
    pub taken: Vec<String>,
    /// With the variables filled in.
    pub inline: Option<Value>,
    /// Each values file, and its copy.
    copies: Vec<(PathBuf, PathBuf)>,
}

impl Values {
    fn add_file(&mut self, path: &Path) {
        self.flags.extend(["--values".into(), path.into()]);
    }
}

impl Job<'_> {
    pub(super) fn stage_values(
        &self,
        stage: &mut Stage,
        settings: &Helm,
    ) -> Result<Values, Finding> {
        let (mut values, folder) = (Values::default(), stage.root().join("values"));
        for file in self.values_files_of(settings) {
            let name = self.input.name_of(&file);
            let copy = folder.join(name.replace('/', "_"));
            stage.copy(&file, &copy)?;
            // Helm takes a byte order mark for part of the first key.
            let read = self.input.read(&copy, false).map_err(|finding| Finding {
                origin: Some(Box::new(Origin::file(&name))),
                ..finding
            });
            write(&copy, read?.text)?;
            values.add_file(&copy);
            values.copies.push((file, copy));
        }
        for (index, reference) in settings.values_from.iter().flatten().enumerate() {
            self.take_values(
                reference,
                &folder.join(format!("from/{index}")),
                &mut values,
            )?;
        }
        let written = settings.values.clone().map(Value::Object);
        values.inline = written
            .map(|written| self.fill_values(written))
            .transpose()?;
        let inline = folder.join("inline");
        write(
            &inline,
            values.inline.as_ref().unwrap_or(&json!({})).to_string(),
        )?;
        values.add_file(&inline);
        Ok(values)
    }

    fn take_values(
        &self,
        reference: &ValuesRef,
        copy: &Path,
        values: &mut Values,
    ) -> Result<(), Finding> {
        let source = reference.source();
        let id = source.target(&self.renderer.sync.namespace).id();
        let invalid = |cause: String| Reason::InvalidSettings.finding(cause).on(id.clone());
        let key = reference.values_key.as_deref().unwrap_or("values.yaml");
        let mut data = self.data(&source)?;
        let text = match data.remove(key) {
            Some(text) => text,
            None if source.optional == Some(true) => return Ok(()),
            None => {
                let remedy = format!(
                    "add it, or set valuesKey; the keys there are: {}",
                    list(data.keys())
                );
                return Err(invalid(format!("it has no key {key}")).remedy(remedy));
            }
        };
        values.taken.push(digest(&(&text, &reference.target_path)));
        let taken = match &reference.target_path {
            Some(path) if !is_plain_path(path) => {
                let remedy = "write keys with dots between them, such as auth.users[0].password";
                return Err(invalid(format!("the targetPath {path} is not valid")).remedy(remedy));
            }
            Some(path) if is_typed_by_helm(&text) => {
                values.flags.push(format!("--set={path}={text}").into());
                Value::String(text)
            }
            Some(path) => {
                let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
                let text = unquoted('"').or(unquoted('\'')).unwrap_or(&text);
                write(copy, text)?;
                values
                    .flags
                    .push(format!("--set-file={path}={}", copy.display()).into());
                text.into()
            }
            None => {
                let parsed = render::value(&format!("the key {key} of {id}"), &text)?;
                if !parsed.is_object() && !parsed.is_null() {
                    let remedy = "for a single value, name its place in targetPath";
                    return Err(invalid(format!("its key {key} holds no map")).remedy(remedy));
                }
                write(copy, &text)?;
                values.add_file(copy);
                parsed
            }
        };
        if source.kind == DataKind::Secret {
            self.secrets.borrow_mut().decrypted.extend(texts(&taken));
        }
        Ok(())
    }

    /// Where Helm cannot parse a values file, it names the copy, and seldom the cause.
    pub(super) fn blame_values(&self, problem: Finding, values: &Values) -> Finding {
        let fault = |(file, copy): &(PathBuf, PathBuf)| {
            yaml::generated(&self.input.name_of(file), &fs::read_to_string(copy).ok()?).err()
        };
        if problem.reason == Reason::InvalidYaml {
            values.copies.iter().find_map(fault).unwrap_or(problem)
        } else {
            problem
        }
    }
}

/// A comma or an equals sign would let it name any file for Helm to read.
fn is_plain_path(path: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "._-/[]\\".contains(letter);
    !path.is_empty() && !path.ends_with('\\') && path.chars().all(is_allowed)
}

/// Whether Helm's `--set` reads it as something other than a text.
pub fn is_typed_by_helm(text: &str) -> bool {
    let is_number = text.parse::<i64>().is_ok() && (text == "0" || !text.starts_with('0'));
    is_number
        || ["true", "false", "null"]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word))
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Object(map) => map.values().flat_map(texts).collect(),
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::String(text) if !text.trim().is_empty() => vec![text.trim().to_owned()],
        _ => Vec::new(),
    }
}
