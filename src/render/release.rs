//! Makes a chart's output fit to be applied again and again: steady, and without its hooks.

use std::{collections::BTreeSet, path::Path};

use super::{
    Job, Rendered,
    copies::{self, Install},
    steady::{Past, spare_pods},
};
use crate::{
    model::{
        digest,
        finding::{Finding, Origin, list},
        helm::{self, Chance, Hook, Hooks, Release, Stage},
        manifest::{Manifest, Packed, Render},
        object::Object,
        observed::{Halt, all},
        settings::Settings,
    },
    observe::decide,
    state::{State, Store},
};

const HOOK: &str = "helm.sh/hook";

pub struct Source<'a> {
    pub name: &'a str,
    /// A digest of its files and values.
    pub input: String,
    pub origin: &'a Origin,
    /// The chart's.
    pub version: &'a str,
    /// The folder with the private copy of its files.
    pub stage: &'a Path,
    /// Renders it, for an upgrade or else for an install.
    pub build: &'a dyn Fn(bool) -> Result<String, Finding>,
}

fn part<'a>(render: &'a Render, name: &str, input: &str) -> Option<(&'a Release, Vec<Manifest>)> {
    let release = render
        .releases
        .iter()
        .filter(|it| it.name == name)
        .max_by_key(|it| it.input == input)?;
    Some((release, members(render, release)))
}

fn members(render: &Render, release: &Release) -> Vec<Manifest> {
    let ids: BTreeSet<_> = release.members.iter().collect();
    let manifests = render.manifests.iter().map(Packed::unpack);
    manifests
        .filter(|manifest| ids.contains(&manifest.object.id()))
        .collect()
}

impl Job<'_> {
    pub(super) fn release(&self, source: &Source) -> Result<Rendered, Vec<Finding>> {
        let (renderer, fault) = (self.renderer, |it: Finding| {
            vec![it.at(source.origin.clone())]
        });
        let input = digest(&(&source.input, &renderer.namespace, renderer.helm.hooks));
        let state = match &renderer.cluster {
            Some(cluster) => {
                Self::wait(Store::open(cluster, &renderer.sync))
                    .map_err(fault)?
                    .state
            }
            None => State::default(),
        };
        let last = renderer.last.lock().as_ref().map(|(it, _)| it.clone());
        let [stored, last] =
            [state.render.as_ref(), last.as_deref()].map(|it| part(it?, source.name, &input));
        if let Some((release, manifests)) =
            stored.iter().chain(&last).find(|(it, _)| it.input == input)
        {
            return Ok(Rendered {
                manifests: manifests.clone(),
                releases: vec![(*release).clone()],
                ..Rendered::default()
            });
        }
        let has_run = |it: &Release| {
            it.hooks
                .iter()
                .all(|hook| state.inventory.hooks.get(&hook.key) == Some(&Stage::Done))
        };
        let (is_upgrade, is_as_installed) = match &stored {
            Some((release, _)) => (release.is_upgrade || has_run(release), false),
            None => self.installed_by_helm(source).map_err(fault)?,
        };
        let build = || Self::objects(&(source.build)(is_upgrade).map_err(fault)?, source.origin);
        let mut output = build()?;
        let chance = if renderer.cluster.is_some() {
            let past = Past::of(stored.as_ref(), last.as_ref());
            self.steady(
                source,
                &mut output.manifests,
                &|| Ok(build()?.manifests),
                &past,
            )?
        } else {
            Chance::default()
        };
        if let Some((_, before)) = stored.as_ref().filter(|_| is_upgrade)
            && let Ok(as_install) = (source.build)(false)
                .map_err(fault)
                .and_then(|it| Self::objects(&it, source.origin))
        {
            spare_pods(&mut output.manifests, &as_install.manifests, before);
        }
        let run = digest(
            &output
                .manifests
                .iter()
                .map(|it| &it.object)
                .collect::<Vec<_>>(),
        );
        let hooks: Vec<_> = output
            .manifests
            .extract_if(.., |it| it.object.annotation(HOOK).is_some())
            .collect();
        let hooks = match &stored {
            _ if renderer.helm.hooks == Some(Hooks::Skip)
                || is_as_installed
                || renderer.cluster.is_none() =>
            {
                let names = list(hooks.iter().map(|it| it.object.id()));
                output.notices.extend((!hooks.is_empty()).then(|| {
                    Finding::new(format!("skipped the hooks {names}")).at(source.origin.clone())
                }));
                Vec::new()
            }
            Some((release, _)) if release.output == run && has_run(release) => {
                release.hooks.clone()
            }
            _ => schedule(hooks, is_upgrade, &run),
        };
        if stored.is_none() {
            output.originals = self
                .originals(source, &output.manifests, state.render.as_ref())
                .map_err(fault)?;
        }
        let members = output.manifests.iter().map(|it| it.object.id()).collect();
        output.releases.push(Release {
            name: source.name.to_owned(),
            input,
            output: run,
            is_upgrade,
            members,
            hooks,
            chance,
        });
        Ok(output)
    }

    /// The releases of which a first install of these objects would be a second copy.
    fn originals(
        &self,
        source: &Source,
        manifests: &[Manifest],
        enforced: Option<&Render>,
    ) -> Result<Vec<(String, Finding)>, Finding> {
        let Some(cluster) = &self.renderer.cluster else {
            return Ok(Vec::new());
        };
        let own = enforced.into_iter().flat_map(|render| {
            let releases = render.releases.iter();
            releases.map(move |release| (&*release.name, members(render, release)))
        });
        let install = Install {
            name: source.name,
            origin: source.origin,
            namespace: &self.renderer.namespace,
            manager: Settings::new(self.renderer.sync.clone(), String::new()).manager(),
            manifests,
            own: own.collect(),
        };
        Self::wait(decide(cluster, |seen| copies::others(seen, &install)))
    }

    /// Whether to render an upgrade of what Helm has installed, and whether that is this very chart. The
    /// first revision of the same chart is rendered as it was, or the adoption alone could restart its pods.
    fn installed_by_helm(&self, source: &Source) -> Result<(bool, bool), Finding> {
        let Some(cluster) = &self.renderer.cluster else {
            return Ok((false, false));
        };
        let (namespace, home) = (&self.renderer.namespace, &self.renderer.sync.namespace);
        let deployed =
            Self::wait(decide(cluster, |seen| {
                // An adoption that was interrupted has left only the copies.
                let lists = all([(namespace, "helm"), (home, helm::COPY)].map(
                    |(place, owner)| Halt::catch(helm::records(seen, place, owner, source.name)),
                ))?;
                let mut deployed = lists.iter().flatten().filter_map(|records| {
                    Some((
                        helm::decode(helm::deployed(records)?)?,
                        records.last()?["metadata"]["labels"]["status"] == "deployed",
                    ))
                });
                Ok(deployed.find(|(it, _)| it["namespace"] == **namespace))
            }))?;
        Ok(deployed.map_or((false, false), |(it, is_newest)| {
            let is_same = is_newest && it["chart"]["metadata"]["version"] == source.version;
            (it["version"] != 1 || !is_same, is_same)
        }))
    }
}

/// The install or upgrade hooks, in Helm's order. `run` names the objects that they come with.
fn schedule(mut manifests: Vec<Manifest>, is_upgrade: bool, run: &str) -> Vec<Hook> {
    let weight = |it: &Object| {
        it.annotation("helm.sh/hook-weight")
            .and_then(|it| it.trim().parse::<i64>().ok())
            .unwrap_or_default()
    };
    manifests.sort_by_key(|it| (weight(&it.object), it.object.name().to_owned()));
    let events = [("pre", true), ("post", false)].map(|(when, runs_first)| {
        (
            format!("{when}-{}", if is_upgrade { "upgrade" } else { "install" }),
            runs_first,
        )
    });
    let hooks = events.iter().flat_map(|(event, runs_first)| {
        let due = manifests
            .iter()
            .filter(move |it| helm::words(&it.object, HOOK).contains(&&**event));
        due.map(move |it| Hook {
            key: digest(&(run, event, &it.object)),
            runs_first: *runs_first,
            manifest: it.clone(),
        })
    });
    hooks.collect()
}
