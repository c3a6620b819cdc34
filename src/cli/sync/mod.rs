//! `repot sync`

mod follower;
mod source;

use std::{
    path::{Component, Path},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::{
    Exit,
    args::{self, ClusterFlags},
    shutdown, sink,
};
use crate::{
    cluster::Cluster,
    engine::Engine,
    http::{self, Readiness},
    model::{event::Sink, finding::Finding},
    report::{
        Terminal,
        forge::{self, Forge},
    },
    source::{Credential, git::Remote},
};
use follower::Follower;
use source::Source;

const STATUS_TOKEN: &str = "REPOT_COMMIT_STATUS_TOKEN";

pub async fn run(
    arguments: args::Sync,
    cluster: ClusterFlags,
    terminal: &Arc<Terminal>,
) -> Result<Exit> {
    let workspace = tempfile::Builder::new()
        .prefix("repot-")
        .tempdir()
        .context("cannot create a folder for the clone; TMPDIR names its place")?;
    let wrong_usage = |problem: Finding| {
        terminal.error(&problem);
        Ok(Exit::WrongUsage)
    };
    let (remote, token) = match sources(&arguments, workspace.path()) {
        Ok(sources) => sources,
        Err(problem) => return wrong_usage(problem),
    };
    let (identity, settings) = cluster
        .resolve(arguments.settings, arguments.interval)
        .await?;

    let context = arguments.commit_status_context.unwrap_or_else(|| {
        format!(
            "repot/{}/{}/{}",
            identity.fingerprint(),
            settings.namespace,
            settings.name
        )
    });
    let forge = arguments.commit_status.zip(token).map(|(provider, token)| {
        let settings = forge::Settings {
            provider,
            repository: &remote.address,
            api_url: arguments.commit_status_api_url,
            context,
            token,
        };
        Forge::start(settings, sink(terminal)).map(Arc::new)
    });
    let forge = match forge.transpose() {
        Ok(forge) => forge,
        Err(problem) => return wrong_usage(problem),
    };
    let readiness = Readiness::default();
    if let Some(address) = &arguments.listen {
        terminal.say(&format!(
            "listening on http://{}",
            http::serve(address, readiness.clone()).await?
        ));
    }
    let reports = (terminal.clone(), forge.clone());
    let events: Sink = Arc::new(move |event| {
        readiness.show(&event);
        reports.0.show(&event);
        reports.1.iter().for_each(|forge| forge.show(&event));
    });

    let engine = Engine::new(
        Cluster::new(&identity, events.clone())?,
        settings,
        events.clone(),
    );
    let mut follower = Follower::new(engine, events.clone(), arguments.once);
    let source = Source {
        remote,
        path: arguments.path,
        events: events.clone(),
    };
    let stop = shutdown(events)?;
    let is_done = if arguments.once {
        let commit = stop.run_until_cancelled(source.fetch(None)).await;
        follower.attempt(commit.flatten().as_deref(), &stop).await
    } else {
        follower.follow(source, arguments.interval, &stop).await;
        true
    };
    let is_posted = match forge {
        Some(forge) => forge.finish().await,
        None => true,
    };
    Ok(if is_done && (is_posted || !arguments.once) {
        Exit::Done
    } else {
        Exit::Failed
    })
}

fn sources(
    arguments: &args::Sync,
    workspace: &Path,
) -> Result<(Remote, Option<Credential>), Finding> {
    if !arguments
        .path
        .components()
        .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
    {
        return Err(Finding::new("--path leads out of the repository")
            .remedy("write it from the repository's root, without a leading / or .."));
    }
    if arguments
        .commit_status_api_url
        .as_ref()
        .is_some_and(|it| it.authority().contains('@'))
    {
        return Err(Finding::new("--commit-status-api-url holds credentials")
            .remedy(format!("put the token in {STATUS_TOKEN}")));
    }
    let remote = Remote {
        address: arguments.repo.parse()?,
        reference: arguments.reference.clone(),
        username: Credential::from_env("REPOT_GIT_USERNAME")?,
        password: Credential::from_env("REPOT_GIT_PASSWORD")?,
        workspace: workspace.to_owned(),
    };
    match Credential::from_env(STATUS_TOKEN)? {
        None if arguments.commit_status.is_some() => Err(Finding::new(format!(
            "--commit-status needs a token in {STATUS_TOKEN}"
        ))),
        token => Ok((remote, token)),
    }
}

fn backoff(interval: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(interval.min(Duration::from_secs(1)))
        .with_max_delay(interval)
        .without_max_times()
        .build()
}
