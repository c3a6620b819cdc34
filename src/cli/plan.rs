//! `repot plan`

use std::sync::Arc;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;

use super::{
    Exit,
    args::{self, PlanFormat},
    flags::ClusterFlags,
    output::{Output, print},
    spec::Chosen,
};
use crate::{
    cluster::{Cluster, Depth},
    engine::Engine,
    follow::{Content, off_the_runtime},
    model::{
        finding::{Finding, Origin},
        manifest::Manifest,
        object::Kind,
    },
    plan::preview::Preview,
    render::Input,
    report,
    source::git::Workspace,
};

pub async fn run(arguments: args::Plan, flags: &ClusterFlags, output: &Output) -> Result<Exit> {
    let chosen = match choose(&arguments, flags, output).await {
        Ok(chosen) => chosen,
        Err(problems) => return Ok(output.fail(&problems, Exit::Failed)),
    };
    if arguments.files.is_none() && arguments.git.repo.is_none() && chosen.spec.repo.is_empty() {
        let problem = Finding::new("there is nothing to plan")
            .remedy("give a PATH, --repo or --spec, or the --name and namespace of a GitSync");
        return Ok(output.fail(&[problem], Exit::WrongUsage));
    }
    chosen.notice().into_iter().for_each(|it| output.warn(it));
    let (identity, settings) = chosen.resolve(flags).await?;
    let (id, cluster) = (
        settings.id.clone(),
        Cluster::new(&identity, output.sink(None))?,
    );
    let mut renderer =
        arguments
            .rendering
            .renderer(&chosen.spec, id.clone(), &settings.target_namespace)?;
    renderer.cluster = Some(cluster.clone());
    let read = if let Some(input) = arguments.files.as_deref().map(Input::named) {
        off_the_runtime(move || renderer.render(&input, None)).await?
    } else {
        let candidate = arguments
            .git
            .repository(&chosen.spec, Workspace::create(ByteSize(u64::MAX))?)?
            .read(None, Arc::new(renderer))
            .await?;
        match candidate.content.clone() {
            Content::Rendered(render) => Ok((render, candidate.notices.clone())),
            Content::Invalid(problems) => Err(problems),
            Content::Held(hold) => Err(vec![Finding::new(hold.message)]),
        }
    };
    let preview = match read {
        Ok((render, notices)) => {
            let mut preview = Engine::new(cluster, settings, output.sink(None))
                .preview(&render)
                .await?;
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
        () if !preview.blocked.is_empty() => Exit::Failed,
        () if arguments.exit_code && preview.has_changes() => Exit::Changes,
        () => Exit::Done,
    })
}

/// Without `--spec`, a `GitSync` of that name gives the settings.
async fn choose(
    arguments: &args::Plan,
    flags: &ClusterFlags,
    output: &Output,
) -> Result<Chosen, Vec<Finding>> {
    let (None, Some(name)) = (&arguments.settings.spec, &arguments.settings.name) else {
        return Chosen::new(arguments.settings.clone(), flags);
    };
    let running = async {
        let (identity, namespace) = flags.resolve().await?;
        Ok(Cluster::new(&identity, output.sink(None))?
            .get(&Kind::GIT_SYNC.at(&namespace, name), Depth::Whole)
            .await?)
    };
    let running = running
        .await
        .map_err(|it| vec![it])?
        .unwrap_or_else(|refusal| {
            output.warn(Finding::new(format!(
                "the settings of a GitSync, if there is one, are not used: {}",
                refusal.message
            )));
            None
        });
    if let Some(it) = &running {
        output.say(&format!("using the settings of the {}", it.id()));
    }
    Chosen::of(
        running
            .map(|it| Manifest::new(it, Origin::file("the cluster")))
            .as_ref(),
        arguments.settings.clone(),
        flags,
    )
}
