//! `repot import`

use std::{env, path::Path};

use anyhow::Result;
use url::Url;

use super::{
    args::ImportArgs,
    flags::ClusterFlags,
    output::{Output, print},
    process::Exit,
};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    import::{self, Imported, WorkingCopy},
    model::{Listing, prelude::*},
    render::{Input, Renderer},
    source::Credential,
    source::off_the_runtime,
};

pub async fn run(arguments: ImportArgs, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let home = flags.namespace.clone().unwrap_or("repot-system".to_owned());
    let imported = match arguments.path {
        Some(path) => off_the_runtime(move || of_files(&path, arguments.repo, &home)).await?,
        None => Ok(import::import(live(flags, output).await?, &home, None)),
    };
    let Imported {
        syncs,
        failures,
        notes,
    } = match imported {
        Ok(imported) => imported,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    let warnings = syncs.iter().flat_map(|draft| &draft.warnings);
    for warning in warnings.chain(&notes) {
        output.warn(warning.clone());
    }
    for draft in &syncs {
        print(&draft.document()?)?;
    }
    if syncs.is_empty() && failures.is_empty() {
        let cause =
            "there is no Kustomization or HelmRelease of Flux, and no Application of Argo CD";
        return Err(Reason::NotImported.finding(cause).into());
    }
    Ok(if failures.is_empty() {
        Exit::Done
    } else {
        output.fail(&failures, Exit::Failed)
    })
}

fn of_files(path: &Path, url: Option<String>, home: &str) -> Result<Imported, Vec<Finding>> {
    let age_keys = Credential::from_env("REPOT_AGE_KEY").map_err(|problem| vec![problem])?;
    let mut renderer = Renderer::new(SyncId::new("", "release-name"), "default");
    renderer.age_keys.clone_from(&age_keys);
    let (render, _) = renderer.render(&Input::named(path), None)?;
    let start = path
        .canonicalize()
        .or_else(|_| env::current_dir())
        .unwrap_or_default();
    let repository = git2::Repository::discover(&start).ok();
    let root = repository
        .as_ref()
        .and_then(|found| found.workdir()?.canonicalize().ok());
    let copy = WorkingCopy {
        root: root.or(env::current_dir().ok()).unwrap_or(start),
        url: url.or_else(|| origin(repository.as_ref()?)),
        age_keys,
    };
    let objects = render.all().map(import::without_secrets);
    Ok(import::import(objects.collect(), home, Some(&copy)))
}

/// Without the token that a CI system may have put in it.
fn origin(repository: &git2::Repository) -> Option<String> {
    let written = repository
        .config()
        .ok()?
        .get_string("remote.origin.url")
        .ok()?;
    let Some(mut url) = Url::parse(&written)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
    else {
        return Some(written);
    };
    url.set_password(None).and(url.set_username("")).ok()?;
    Some(url.into())
}

async fn live(flags: &ClusterFlags, output: &Output) -> Result<Vec<Object>, Finding> {
    let cluster = Cluster::new(&flags.resolve().await?.0, output.sink(None))?;
    let mut objects = Vec::new();
    for name in import::KINDS {
        for kind in cluster.kinds_called(name).await? {
            let listing = Listing {
                kind,
                namespace: SmolStr::default(),
                selector: Selector::default(),
            };
            objects.extend(
                cluster
                    .list(&listing, Depth::Whole)
                    .await?
                    .map_err(Trouble::from)?,
            );
        }
    }
    Ok(objects)
}
