//! `repot sync`

use super::args::SyncArgs;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use secrecy::SecretString;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    flags::ClusterFlags,
    output::Output,
    process::{Exit, shutdown},
    spec::Chosen,
};
use crate::{
    cluster::Cluster,
    controller::gitsync::{CommitStatus, SecretRef, Spec},
    http::{self, Host},
    model::prelude::*,
    observe::Watches,
    report::{Metrics, forge::Forge, to_all},
    source::{
        Access, Credential,
        dir::Folder,
        git::{Address, Workspace},
    },
    sync::{Follower, Location, Source, Wiring},
};

const STATUS_TOKEN: &str = "REPOT_COMMIT_STATUS_TOKEN";

struct Sidecar {
    id: SyncId,
    token: Option<Credential>,
    bell: Arc<Notify>,
    /// A red verdict counts: it is Git that is wrong then, not repot.
    has_verdict: AtomicBool,
}

/// What the flags and the environment name, checked before the cluster is looked for.
struct Parties {
    location: Location,
    forge: Option<(CommitStatus, Address, Access)>,
    webhook_token: Option<Credential>,
}

pub async fn run(arguments: SyncArgs, cluster: &ClusterFlags, output: &Output) -> Result<Exit> {
    let chosen = match Chosen::new(arguments.settings.clone(), cluster) {
        Ok(chosen) => chosen,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    chosen.warn(output);
    let bell = Arc::<Notify>::default();
    let create = || Workspace::create(arguments.daemon.max_repo_size);
    let workspace = arguments.dir.is_none().then(create).transpose()?;
    let misused = |problem| Ok(output.fail(&[problem], Exit::WrongUsage));
    let parties = match Parties::new(&arguments, &chosen.spec, workspace, &bell) {
        Ok(parties) => parties,
        Err(problem) => return misused(problem),
    };
    let (identity, mut settings) = chosen.resolve(cluster).await?;
    settings.interval = arguments.interval.unwrap_or(settings.interval);

    let (id, metrics) = (settings.id.clone(), Metrics::new()?);
    let sidecar = Arc::new(Sidecar {
        id: id.clone(),
        token: parties.webhook_token,
        bell: bell.clone(),
        has_verdict: false.into(),
    });
    let reports = to_all([sidecar.sink(), metrics.sink(&id), output.sink(Some(&id))]);
    let flagged = arguments.git.reference.as_deref();
    let reference = flagged.or(chosen.spec.reference.as_deref());
    let forge = parties.forge.map(|(wanted, address, access)| {
        let posting = wanted.settings(&address, reference, access, &identity.fingerprint(), &id)?;
        Forge::start(posting, reports.clone())
    });
    let forge = match forge.transpose() {
        Ok(forge) => forge,
        Err(problem) => return misused(problem),
    };
    let _leading = metrics.lead();
    if let Some(address) = &arguments.daemon.listen {
        let address = http::serve(address, sidecar, metrics).await?;
        output.say(&format!("listening on http://{address}"));
    }

    let cluster = Cluster::new(&identity, reports.clone())?;
    let watches = Watches::new(&cluster, false);
    let namespace = &settings.target_namespace;
    let renderer = arguments.rendering.renderer(&chosen.spec, id, namespace)?;
    let sync = Wiring::new(cluster, settings, reports, forge.as_ref());
    let source = sync.source(parties.location, renderer, bell);
    let stop = shutdown(sync.events.clone())?;
    if arguments.once {
        return Ok(once(source, Follower::new(sync.engine()), forge, &stop).await);
    }
    let (newest, _poller) = source.start(std::time::Instant::now());
    let mut follower = Follower::new(sync.engine().watching(&watches));
    follower.follow(newest, &stop).await;
    if let Some(forge) = forge {
        forge.finish().await;
    }
    Ok(Exit::Done)
}

async fn once(
    source: Source,
    mut follower: Follower,
    forge: Option<Arc<Forge>>,
    stop: &CancellationToken,
) -> Exit {
    let is_healthy = Box::pin(follower.once(source, stop)).await;
    let is_posted = match forge {
        Some(forge) if stop.is_cancelled() => forge.finish().await,
        Some(forge) => stop.run_until_cancelled(forge.insist()).await == Some(true),
        None => true,
    };
    if is_healthy && is_posted {
        Exit::Done
    } else {
        Exit::Failed
    }
}

impl Parties {
    fn new(
        arguments: &SyncArgs,
        spec: &Spec,
        workspace: Option<Arc<Workspace>>,
        bell: &Arc<Notify>,
    ) -> Result<Self, Finding> {
        let wanted = commit_status(arguments, spec)?;
        let webhook_token = Credential::from_env("REPOT_WEBHOOK_TOKEN")?;
        let Some(workspace) = workspace else {
            let folder = Folder::new(arguments.dir.clone().unwrap_or_default(), bell.clone())?;
            return Ok(Self {
                location: Location::Folder(folder),
                forge: None,
                webhook_token,
            });
        };
        let repo = arguments.git.wanted(spec);
        let access = Access::from_env()?;
        let to_forge = access.to_forge(Credential::from_env(STATUS_TOKEN)?);
        if wanted.is_some() && !to_forge.has_login() {
            return Err(Reason::InvalidCredential
                .finding(format!("commit statuses need a token in {STATUS_TOKEN}")));
        }
        if repo.repo.is_empty() && !spec.has_remote_charts() {
            return Err(Reason::InvalidSettings
                .finding("--spec names neither a repo nor a chart in a repository"));
        }
        let forge = match wanted {
            Some(wanted) if repo.is_git() => Some((wanted, repo.repo.parse()?, to_forge)),
            Some(_) => {
                return Err(
                    Reason::InvalidSettings.finding("commit statuses need a Git repository")
                );
            }
            None => None,
        };
        if spec.verify.is_some() && arguments.git.verify.is_none() {
            return Err(Reason::InvalidSettings
                .finding("--spec demands signed commits, and its Secrets are not read")
                .remedy("give the signers' keys with --verify"));
        }
        Ok(Self {
            location: Location::Repository(
                arguments.git.repository(spec, access, None, workspace)?,
            ),
            forge,
            webhook_token,
        })
    }
}

fn commit_status(arguments: &SyncArgs, spec: &Spec) -> Result<Option<CommitStatus>, Finding> {
    let written = spec.commit_status.as_ref();
    let choose = |flag: Option<String>, field: fn(&CommitStatus) -> &Option<String>| {
        flag.or(written.and_then(|status| field(status).clone()))
    };
    let api_url = choose(
        arguments.commit_status_api_url.clone().map(Into::into),
        |status| &status.api_url,
    );
    let target_url = choose(
        arguments.commit_status_target_url.clone().map(Into::into),
        |status| &status.target_url,
    );
    let context = choose(arguments.commit_status_context.clone(), |status| {
        &status.context
    });
    match arguments
        .commit_status
        .or(written.map(|status| status.provider))
    {
        Some(provider) => Ok(Some(CommitStatus {
            provider,
            secret_ref: SecretRef::default(),
            api_url,
            context,
            target_url,
            plan_pull_requests: None,
        })),
        None if api_url.or(target_url).or(context).is_some() => {
            Err(Reason::InvalidSettings.finding("the --commit-status-… flags need --commit-status"))
        }
        None => Ok(None),
    }
}

impl Sidecar {
    fn sink(self: &Arc<Self>) -> Sink {
        let sidecar = self.clone();
        Arc::new(move |event| {
            sidecar
                .has_verdict
                .fetch_or(matches!(event, Event::Concluded(_)), Ordering::Relaxed);
        })
    }
}

impl Host for Sidecar {
    fn readiness(&self) -> Result<(), &'static str> {
        let has_verdict = self.has_verdict.load(Ordering::Relaxed);
        has_verdict
            .then_some(())
            .ok_or("no revision has a verdict yet")
    }

    fn takes_webhooks(&self, sync: &SyncId) -> bool {
        self.token.is_some() && *sync == self.id
    }

    async fn webhook_token(&self, _: &SyncId) -> Result<SecretString, Finding> {
        self.token
            .as_ref()
            .ok_or_else(|| Reason::InvalidCredential.finding("it has no token"))?
            .read()
    }

    async fn ring(&self, _: &SyncId) -> Result<(), Finding> {
        self.bell.notify_one();
        Ok(())
    }
}
