//! Kubeconfig files, merged by kubectl's rules. kube's own merge stops at a file that is absent, and takes
//! an empty text for a value.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use kube::config::{AuthInfo, Cluster};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::model::prelude::*;

/// The keys whose values are relative to the file that holds them.
const PATHS: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

/// The first file that has a name, or a current context, wins.
pub struct Files(Vec<File>);

struct File {
    path: PathBuf,
    content: Value,
}

#[derive(Deserialize)]
pub struct Context {
    #[serde(default)]
    pub cluster: String,
    #[serde(default)]
    pub user: String,
    pub namespace: Option<String>,
}

impl Files {
    /// Passes over the files that do not exist.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Finding> {
        let files = paths.iter().filter_map(|path| File::read(path).transpose());
        files.collect::<Result<_, _>>().map(Self)
    }

    /// `name` tells where it is from.
    pub fn of_text(name: &str, text: &str) -> Result<Self, Finding> {
        Ok(Self(vec![File::parse(Path::new(name), text.as_bytes())?]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn current_context(&self) -> Option<&str> {
        let mut names = (self.0.iter()).map(|file| file.content["current-context"].text());
        names.find(|name| !name.is_empty())
    }

    pub fn context(&self, name: &str) -> Result<Context, Finding> {
        self.entry("context", name)?.ok_or_else(|| {
            self.lacks(&format!("context {name:?}"))
                .remedy(self.choice_of_contexts())
        })
    }

    pub fn cluster(&self, name: &str) -> Result<Cluster, Finding> {
        self.entry("cluster", name)?.ok_or_else(|| {
            self.lacks(&format!("cluster {name:?}"))
                .remedy("add it, or choose another context with --context")
        })
    }

    /// One that no file has is anonymous.
    pub fn user(&self, name: &str) -> Result<AuthInfo, Finding> {
        Ok(self.entry("user", name)?.unwrap_or_default())
    }

    pub fn lacks(&self, what: &str) -> Finding {
        let paths = list(self.0.iter().map(|file| file.path.display()));
        Reason::InvalidKubeconfig.finding(format!("the kubeconfig {paths} has no {what}"))
    }

    pub fn choice_of_contexts(&self) -> String {
        let contexts = (self.0.iter()).flat_map(|file| file.content["contexts"].items());
        match list(contexts.map(|context| context["name"].text())) {
            names if names.is_empty() => "name another with --kubeconfig".to_owned(),
            names => format!("give --context one of {names}"),
        }
    }

    fn entry<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<T>, Finding> {
        let mut entries = (self.0.iter()).filter_map(|file| file.entry(kind, name).transpose());
        entries.next().transpose()
    }
}

impl File {
    fn read(path: &Path) -> Result<Option<Self>, Finding> {
        let shown = path.display();
        let bytes = match fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => {
                return Err(Reason::InvalidKubeconfig
                    .finding(format!("cannot read the kubeconfig {shown}: {error}"))
                    .remedy("name another with --kubeconfig"));
            }
        };
        Self::parse(path, &bytes).map(Some)
    }

    fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Finding> {
        let shown = path.display();
        // The parser would quote the lines around the fault, which hold credentials.
        let first = serde_saphyr::from_multiple::<Value>(&encoding_rs::UTF_8.decode(bytes).0)
            .ok()
            .map(|documents| documents.into_iter().next().unwrap_or_default());
        let content = first.filter(is_kubeconfig).ok_or_else(|| {
            let cause = format!("the kubeconfig {shown} is not valid YAML, or not a kubeconfig");
            let remedy = "mend it, or name another with --kubeconfig";
            Reason::InvalidKubeconfig.finding(cause).remedy(remedy)
        })?;
        let path = path.to_owned();
        Ok(Self { path, content })
    }

    fn entry<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<T>, Finding> {
        let faulty = |fault: &str| {
            let path = self.path.display();
            let cause = format!("the {kind} {name:?} of the kubeconfig {path} {fault}");
            Reason::InvalidKubeconfig.finding(cause)
        };
        let mut entries = (self.content[format!("{kind}s")].items().iter())
            .filter(|entry| entry["name"].text() == name);
        let Some(entry) = entries.next() else {
            return Ok(None);
        };
        if entries.next().is_some() {
            return Err(faulty("is there twice").remedy("remove one"));
        }
        let fields = (entry[kind].as_object().into_iter().flatten())
            .filter(|(_, value)| !value.is_null() && **value != "")
            .map(|(key, value)| (key.clone(), self.resolved(key, value)));
        // The error itself would quote the value.
        serde_path_to_error::deserialize(Value::Object(fields.collect::<Map<_, _>>()))
            .map(Some)
            .map_err(|error| faulty(&format!("has a value of the wrong type: {}", error.path())))
    }

    fn resolved(&self, key: &str, value: &Value) -> Value {
        let beside = |path: &str| {
            let path = self.path.with_file_name("").join(path);
            Value::from(path.to_string_lossy())
        };
        match value.as_str() {
            Some(path) if PATHS.contains(&key) => beside(path),
            Some(data) if key.ends_with("-data") => data.replace(['\r', '\n'], "").into(),
            // A bare name is looked for on the PATH.
            None if key == "exec" && value["command"].text().contains('/') => {
                let mut exec = value.clone();
                exec["command"] = beside(value["command"].text());
                exec
            }
            _ => value.clone(),
        }
    }
}

fn is_kubeconfig(content: &Value) -> bool {
    let is_null_or =
        |key: &str, is_right: fn(&Value) -> bool| content[key].is_null() || is_right(&content[key]);
    (content.is_null() || content.is_object())
        && ["", "Config"].contains(&content["kind"].text())
        && is_null_or("current-context", Value::is_string)
        && (["clusters", "contexts", "users"].iter()).all(|key| is_null_or(key, Value::is_array))
}
