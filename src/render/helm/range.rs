//! Finds the newest version in a range. A range that has had a version needs no repository.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    dependencies::version_of,
    fetch::{Visit, is_exact},
};
use crate::{
    model::{Resolution, prelude::*},
    render::{job::Job, program::Purpose, stage::unwritable, yaml},
};

/// A repository that has taken this long to fail is not asked again before the next render has ended.
const HANG: Duration = Duration::from_secs(2);

impl Job<'_> {
    /// What Helm picks for a range today. It is `None` for an exact version.
    pub(in crate::render) fn resolve(
        &self,
        repo: &str,
        chart: &str,
        range: &str,
    ) -> Result<Option<Resolution>, Finding> {
        if is_exact(range) {
            return Ok(None);
        }
        let range = if range.is_empty() { "*" } else { range };
        // The stored render counts before the last, which may have been refused.
        let stored = self.state()?.render.map(|render| render.charts());
        let last = (self.renderer.last.lock().as_ref()).map(|last| last.render.charts());
        let mut known = stored.into_iter().chain(last).flatten();
        let is_same =
            |known: &Resolution| known.repo == repo && known.name == chart && known.range == range;
        if let Some(known) = known.find(is_same) {
            return Ok(Some(self.refresh(known)));
        }
        let visit = self.visit(repo, chart, range, Purpose::Download)?;
        Ok(Some(Resolution {
            name: chart.to_owned(),
            repo: repo.to_owned(),
            range: range.to_owned(),
            version: self.download_newest(&visit, repo, chart, range)?,
        }))
    }

    /// Today's version or else, with a notice, the known one.
    pub(in crate::render) fn refresh(&self, known: Resolution) -> Resolution {
        let Resolution {
            name,
            repo,
            version,
            ..
        } = &known;
        let (unanswered, began) = (&self.renderer.unanswered, Instant::now());
        let is_first = unanswered.lock().insert(repo.clone());
        let newest = if is_first {
            self.newest(&known)
        } else {
            Err(Reason::FetchFailed
                .finding(format!("{repo} did not answer when it was last asked")))
        };
        if is_first && (newest.is_ok() || began.elapsed() < HANG) {
            unanswered.lock().remove(repo);
        }
        match newest {
            Ok(version) => Resolution { version, ..known },
            Err(problem) => {
                let cause = format!("the chart {name} stays at {version}: {}", problem.cause);
                let notice = self.redact(problem.with_cause(cause));
                self.notices.borrow_mut().push(notice);
                known
            }
        }
    }

    fn newest(&self, known: &Resolution) -> Result<String, Finding> {
        let Resolution {
            name,
            repo,
            range,
            version,
        } = known;
        let visit = self.visit(repo, name, range, Purpose::Refresh)?;
        let is_newest = if visit.is_oci() {
            // The tags do not tell whether the known version is still there, so that must be at hand.
            self.cached(repo, name, version)?.exists() && has_no_higher_tag(&visit, known)?
        } else {
            leads_the_index(&visit, known)?
        };
        if is_newest {
            return Ok(version.clone());
        }
        self.download_newest(&visit, repo, name, range)
    }

    /// Puts it in the cache, and gives its version.
    fn download_newest(
        &self,
        visit: &Visit,
        repo: &str,
        chart: &str,
        range: &str,
    ) -> Result<String, Finding> {
        let archive = visit.download(range)?;
        let shown = visit.helm(&["show", "chart", &archive.to_string_lossy()])?;
        let metadata = yaml::generated(chart, &String::from_utf8_lossy(&shown))?.pop();
        let version = version_of(&metadata.map(|document| document.value).unwrap_or_default());
        fs::rename(archive, self.cached(repo, chart, &version)?).map_err(unwritable)?;
        Ok(version)
    }
}

fn leads_the_index(visit: &Visit, known: &Resolution) -> Result<bool, Finding> {
    let name = format!("repo/{}", known.name);
    let range = format!("--version={}", known.range);
    let found = visit.helm(&["search", "repo", &name, &range, "--output=json"])?;
    let found: Value = serde_json::from_slice(&found).unwrap_or_default();
    let newest = found.items().iter().find(|chart| chart["name"] == name);
    Ok(newest.is_some_and(|chart| chart["version"] == known.version))
}

/// Helm has no command that lists tags, but a pull that no tag matches reads nothing else.
fn has_no_higher_tag(visit: &Visit, known: &Resolution) -> Result<bool, Finding> {
    // One more bound would shut out the pre-releases that a range admits.
    if known.range.contains('-') {
        return Ok(false);
    }
    let higher = |part: &str| format!("{}, >{}", part.trim(), known.version);
    let parts: Vec<_> = known.range.split("||").map(higher).collect();
    match visit.download(&parts.join(" || ")) {
        Ok(archive) => fs::remove_file(archive).map(|()| false).map_err(unwritable),
        Err(problem) if problem.reason == Reason::NoChartVersion => Ok(true),
        Err(problem) => Err(problem),
    }
}
