//! Finds a chart's dependencies, and holds them against its lock as `helm dependency build` does.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::fetch::{Remote, is_exact};
use crate::{
    model::{digest, prelude::*, settings::is_dns_label},
    render::{
        job::Job,
        stage::{Stage, write},
        yaml,
    },
};

/// The first of each pair is that of `apiVersion: v2`.
const LISTS: [&str; 2] = ["Chart.yaml", "requirements.yaml"];
const LOCKS: [&str; 2] = ["Chart.lock", "requirements.lock"];
const DEEPEST: usize = 8;

/// A version that has to be in the range that a chart asks for.
struct Claim {
    name: String,
    range: String,
    version: String,
    /// The file that has the version.
    holder: String,
    remedy: String,
}

struct Lock {
    name: &'static str,
    content: Value,
}

/// YAML takes `version: 2` for a number.
pub fn version_of(entry: &Value) -> String {
    match &entry["version"] {
        Value::Number(number) => number.to_string(),
        other => other.text().to_owned(),
    }
}

impl Lock {
    /// A chart may be needed several times, under aliases. The lock has them in the same order.
    fn version(&self, name: &str, earlier: &[Value]) -> Option<String> {
        let is_namesake = |entry: &&Value| entry["name"] == name;
        let entries = || {
            let dependencies = self.content["dependencies"].items();
            dependencies.iter().filter(is_namesake)
        };
        let entry = entries().nth(earlier.iter().filter(is_namesake).count());
        entry.or(entries().next()).map(version_of)
    }

    fn remedy(&self) -> String {
        format!("run `helm dependency update`, and commit {}", self.name)
    }

    fn out_of_date(&self) -> Finding {
        let cause = format!(
            "its dependencies have changed since {} was written",
            self.name
        );
        Reason::InvalidChart.finding(cause).remedy(self.remedy())
    }
}

fn is_vendored(charts: &Path, name: &str, version: &str) -> bool {
    let is_packed = |file: &str| {
        file == format!("{name}-{version}.tgz")
            || (!is_exact(version) && file.starts_with(&format!("{name}-")))
    };
    let mut files = fs::read_dir(charts).into_iter().flatten().flatten();
    charts.join(name).exists() || files.any(|file| is_packed(&file.file_name().to_string_lossy()))
}

impl Job<'_> {
    /// The one document of a chart's file, or `null` if there is no such file.
    pub(super) fn metadata(&self, file: &Path) -> Result<Value, Finding> {
        if !file.exists() {
            return Ok(Value::Null);
        }
        self.input.confine(file)?;
        let file = self.input.read(file, false)?;
        let last = yaml::generated(&file.name, &file.text)?.pop();
        Ok(last.map(|document| document.value).unwrap_or_default())
    }

    fn lock(&self, chart: &Path) -> Result<Option<Lock>, Finding> {
        let Some(name) = LOCKS.into_iter().find(|name| chart.join(name).exists()) else {
            return Ok(None);
        };
        let content = self.metadata(&chart.join(name))?;
        Ok(Some(Lock { name, content }))
    }

    /// Copies a chart with its local dependencies, and lists the remote ones.
    pub(super) fn gather(
        &self,
        stage: &mut Stage,
        chart: &Path,
        to: &Path,
        depth: usize,
    ) -> Result<Vec<Remote>, Finding> {
        let invalid = |cause: String| Err(Reason::InvalidChart.finding(cause));
        if depth > DEEPEST {
            return invalid("its local dependencies form a loop".into());
        }
        stage.copy(chart, to)?;
        let dependencies = self.dependencies(chart)?;
        let lock = self.lock(chart)?;
        let (lock, charts) = (lock.as_ref(), to.join("charts"));
        let (mut remote, mut claims, mut needs_build) = (Vec::new(), Vec::new(), false);
        for (index, dependency) in dependencies.iter().enumerate() {
            let [name, repo] = ["name", "repository"].map(|key| dependency[key].text());
            if !is_dns_label(&name.to_lowercase().replace(['_', '.'], "-")) {
                return invalid(format!("{name:?} is not the name of a chart"));
            }
            let range = version_of(dependency);
            let claim = |version: String, holder: String, remedy: String| Claim {
                name: name.to_owned(),
                range: range.clone(),
                version,
                holder,
                remedy,
            };
            let locked = lock.and_then(|lock| lock.version(name, &dependencies[..index]));
            if let Some((lock, version)) = lock.zip(locked.clone()) {
                claims.push(claim(version, lock.name.to_owned(), lock.remedy()));
            }
            let version = locked.as_ref().unwrap_or(&range);
            if is_vendored(&charts, name, version) {
                continue;
            }
            if repo.is_empty() {
                let fault = "is not in charts/, and names no repository";
                return invalid(format!("its dependency {name} {fault}"));
            }
            if let Some(lock) = lock.filter(|_| locked.is_none()) {
                return Err(lock.out_of_date());
            }
            needs_build = true;
            if let Some(path) = repo.strip_prefix("file://") {
                let folder = chart.join(path);
                remote.extend(self.gather(stage, &folder, &charts.join(name), depth + 1)?);
                let local = version_of(&self.metadata(&folder.join(LISTS[0]))?);
                claims.push(claim(local, path.into(), "make the two agree".into()));
            } else {
                let place = charts.join(format!("{name}-{}.tgz", digest(&version)));
                remote.push(Remote::new(place, repo, name, version));
            }
        }
        self.check_claims(claims)?;
        let lock = lock.filter(|lock| needs_build && lock.content["digest"].is_string());
        lock.map_or(Ok(()), |lock| self.check_digest(chart, &dependencies, lock))?;
        Ok(remote)
    }

    fn dependencies(&self, chart: &Path) -> Result<Vec<Value>, Finding> {
        let [new, old] = LISTS.map(|name| self.metadata(&chart.join(name)));
        Ok([new?["dependencies"].items(), old?["dependencies"].items()].concat())
    }

    /// Asks Helm, whose ranges are neither npm's nor Cargo's.
    fn check_claims(&self, mut claims: Vec<Claim>) -> Result<(), Finding> {
        claims.retain(|claim| !claim.range.is_empty() && claim.range != claim.version);
        if claims.is_empty() {
            return Ok(());
        }
        let pairs: Vec<_> = (claims.iter())
            .map(|claim| [&claim.range, &claim.version])
            .collect();
        let (home, values) = (self.home()?, json!({"pairs": pairs}).to_string());
        for (name, text) in [
            (
                "Chart.yaml",
                "{apiVersion: v2, name: ranges, version: 1.0.0}",
            ),
            ("values.yaml", &values),
            (
                "templates/fits.yaml",
                "fits: [{{ range .Values.pairs }}{{ semverCompare (first .) (last .) }},{{ end }}]",
            ),
        ] {
            write(&home.path().join("ranges").join(name), text)?;
        }
        let mut helm = self.helm_program(home.path())?;
        helm.command.args(["template", "./ranges"]);
        let output = self.execute(helm, &[])?.output()?;
        let answer = yaml::generated("", &String::from_utf8_lossy(&output))?.pop();
        let answer = answer.map(|document| document.value).unwrap_or_default();
        let mut claims = claims.into_iter().enumerate();
        match claims.find(|(index, _)| answer["fits"][index] != true) {
            Some((_, claim)) => Err(Reason::InvalidChart
                .finding(format!(
                    "it asks for {} {}, and {} has {}",
                    claim.name, claim.range, claim.holder, claim.version
                ))
                .remedy(claim.remedy)),
            None => Ok(()),
        }
    }

    /// Has Helm begin a build. It checks the lock first, and then fails before any download, at a file that
    /// stands in the place of `charts/`.
    fn check_digest(
        &self,
        chart: &Path,
        dependencies: &[Value],
        lock: &Lock,
    ) -> Result<(), Finding> {
        let home = self.home()?;
        let mirror = |folder: &Path| -> PathBuf {
            let folder = folder.canonicalize().unwrap_or_default();
            (home.path().join("files")).join(folder.strip_prefix("/").unwrap_or(&folder))
        };
        let copy = mirror(chart);
        write(&copy.join("charts"), "")?;
        for name in LISTS.iter().chain(&LOCKS) {
            if let Ok(bytes) = fs::read(chart.join(name)) {
                write(&copy.join(name), bytes)?;
            }
        }
        let repos = dependencies.iter().map(|entry| entry["repository"].text());
        for path in repos.filter_map(|repo| repo.strip_prefix("file://")) {
            // One inside `charts/` cannot be made, and Helm then gives no verdict.
            let _ = fs::create_dir_all(mirror(&chart.join(path)));
        }
        let mut helm = self.helm_program(home.path())?;
        helm.command
            .args(["dependency", "build", "--skip-refresh"])
            .arg(copy);
        if self.execute(helm, &[])?.said.contains("is out of sync") {
            return Err(lock.out_of_date());
        }
        Ok(())
    }
}
