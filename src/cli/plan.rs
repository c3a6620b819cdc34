//! `repot plan`

use std::sync::Arc;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;

use super::{
    args::{self, PlanFormat},
    flags::ClusterFlags,
    output::{Output, print},
    process::Exit,
    spec::Chosen,
};
use crate::{
    cluster::{Cluster, Depth},
    controller::{destination, gitsync::Spec, secrets::Secrets},
    model::prelude::*,
    plan::preview::Preview,
    render::{Input, Renderer},
    report,
    source::off_the_runtime,
    source::{Access, git::Workspace},
    sync::{Content, Wiring},
};

pub async fn run(arguments: args::PlanArgs, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let (chosen, is_running) = match choose(&arguments, flags, output).await {
        Ok(chosen) => chosen,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    let has_source =
        !arguments.git.wanted(&chosen.spec).repo.is_empty() || chosen.spec.has_remote_charts();
    if arguments.files.is_none() && !has_source {
        let problem = Reason::InvalidSettings
            .finding("there is nothing to plan")
            .remedy("give a PATH, --repo or --spec, or the --name and namespace of a GitSync");
        return Ok(output.fail(&[problem], Exit::WrongUsage));
    }
    if chosen.spec.verify.is_some() && !is_running && arguments.git.verify.is_none() {
        let cause = "signatures are not checked";
        let remedy = "give the signers' keys with --verify";
        output.warn(Reason::NotVerified.finding(cause).remedy(remedy));
    }
    chosen.warn(output);
    let (identity, mut settings) = if is_running {
        chosen.resolve_at_home(flags).await?
    } else {
        chosen.resolve(flags).await?
    };
    settings.approved.clone_from(&arguments.approvals.approve);
    let id = settings.id.clone();
    let cluster = Cluster::new(&identity, output.sink(None))?;
    let (secrets, elsewhere) = if is_running {
        let elsewhere = destination::elsewhere(&cluster, &id, output.sink(None)).await?;
        (
            Some(Secrets::of(&cluster, &id, &chosen.spec).await),
            elsewhere,
        )
    } else {
        (None, None)
    };
    let namespace = &settings.target_namespace;
    let mut renderer = (arguments.rendering).renderer(&chosen.spec, id.clone(), namespace)?;
    renderer.home = Some(cluster.clone());
    let sync = Wiring::new(
        elsewhere.unwrap_or(cluster),
        settings,
        output.sink(None),
        None,
    );
    let renderer = sync.connect(renderer);
    let read = read(&arguments, &chosen.spec, secrets.as_ref(), renderer).await?;
    let preview = match read {
        Ok((render, notices)) => {
            let mut preview = sync.engine().preview(&render).await?;
            preview.notes.extend(notices);
            preview
        }
        Err(blocked) => Preview {
            blocked,
            ..Preview::default()
        },
    };
    print(&match arguments.output {
        PlanFormat::Text => report::plan::text(&preview),
        PlanFormat::Markdown => report::plan::markdown(&preview),
        PlanFormat::Json => {
            let mut document = json!(preview);
            (document["version"], document["sync"]) = (1.into(), id.to_string().into());
            format!("{document:#}\n")
        }
    })?;
    Ok(match () {
        () if !(preview.blocked.is_empty() && preview.failures.is_empty()) => Exit::Failed,
        () if arguments.exit_code && preview.has_changes() => Exit::Changes,
        () => Exit::Done,
    })
}

/// `secrets` are those of a `GitSync` in the cluster. A host that it names gets those, and nothing of the
/// user's own. The inner error is the revision's fault.
async fn read(
    arguments: &args::PlanArgs,
    spec: &Spec,
    secrets: Option<&Secrets>,
    mut renderer: Renderer,
) -> Result<Result<(Arc<Render>, Vec<Finding>), Vec<Finding>>, Finding> {
    if let Some(secrets) = secrets {
        if arguments.rendering.helm_repo.is_none() {
            renderer.logins = secrets.helm_logins(spec)?;
        }
        if renderer.age_keys.is_none() {
            renderer.age_keys = secrets.age_keys(spec)?;
        }
    }
    if let Some(input) = arguments.files.as_deref().map(Input::named) {
        return off_the_runtime(move || renderer.render(&input, None)).await;
    }
    let access = match secrets.filter(|_| arguments.git.repo.is_none()) {
        Some(secrets) => secrets.access(spec, Arc::new(|_| Ok(())))?,
        None => Access::from_env()?,
    };
    let keyring = secrets.map(|secrets| secrets.signers(spec));
    let signers = keyring.transpose()?.flatten();
    let repository = arguments.git.repository(
        spec,
        access,
        signers,
        Workspace::create(ByteSize(u64::MAX))?,
    )?;
    let candidate = repository.read_once(Arc::new(renderer)).await?;
    Ok(match candidate.content.clone() {
        Content::Rendered(render) => Ok((render, candidate.notices.clone())),
        Content::Invalid(problems) => Err(problems),
        Content::Rendering => unreachable!("a read gives what has been rendered"),
        Content::Held(hold) => Err(vec![Reason::Advice.finding(hold.message)]),
    })
}

/// Without `--spec`, a `GitSync` of that name gives the settings. It also tells whether one has.
async fn choose(
    arguments: &args::PlanArgs,
    flags: &ClusterFlags,
    output: &Output,
) -> Result<(Chosen, bool), Vec<Finding>> {
    let (None, Some(name)) = (&arguments.settings.spec, &arguments.settings.name) else {
        return Ok((Chosen::new(arguments.settings.clone(), flags)?, false));
    };
    let running = async {
        let (identity, namespace) = flags.resolve().await?;
        Ok(Cluster::new(&identity, output.sink(None))?
            .get(&Kind::GIT_SYNC.at(&namespace, name), Depth::Whole)
            .await?)
    };
    let reply = running.await.map_err(|finding| vec![finding])?;
    let running = reply.unwrap_or_else(|refusal| {
        output.warn(Reason::Ignored.finding(format!(
            "the settings of a GitSync, if there is one, are not used: {}",
            refusal.message
        )));
        None
    });
    if let Some(sync) = &running {
        output.say(&format!("using the settings of the {}", sync.id()));
    }
    let manifest = running.map(|sync| Manifest::new(sync, Origin::file("the cluster")));
    Ok((
        Chosen::of(manifest.as_ref(), arguments.settings.clone(), flags)?,
        manifest.is_some(),
    ))
}
