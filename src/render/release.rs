//! Makes a chart's output fit to be applied again and again: steady, and without its hooks.

use std::{collections::BTreeSet, path::Path};

use super::{
    copies::{self, Install},
    hooks,
    job::Job,
    renderer::Rendered,
    secrets,
    steady::{Past, spare_pods},
};
use crate::{
    model::{
        Chance, Hook, HookPhase, HookState, Hooks, Packed, Release, Resolution, digest,
        helm_records, prelude::*,
    },
    observe::decide,
    state::{State, Store},
};

pub struct Source<'a> {
    pub name: &'a str,
    /// A digest of its files and values.
    pub input: String,
    pub hooks: Option<Hooks>,
    pub origin: &'a Origin,
    /// The chart's.
    pub version: &'a str,
    /// The folder with the private copy of its files.
    pub stage: &'a Path,
    /// What its ranges have given. `input` depends on these versions.
    pub charts: Vec<Resolution>,
    /// Where a person can give it a value.
    pub home_of_values: &'a str,
    pub build: &'a dyn Fn(Pass) -> Result<String, Finding>,
}

/// One render of a chart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pass {
    pub is_upgrade: bool,
    /// It never falls from one pass over a source to the next.
    pub revision: u64,
    /// Whether lookups find other values in Secrets than the real ones.
    pub has_decoys: bool,
}

/// What Helm has installed under a release's name.
struct Installed {
    /// The revision that runs.
    deployed: u64,
    newest: u64,
    /// Whether the newest revision runs, and is of this very chart.
    is_same: bool,
}

impl Source<'_> {
    /// Charts tell their users to pass `--set`, which only Helm has.
    fn blame(&self, mut problem: Finding) -> Vec<Finding> {
        let names_set = |line: &String| line.contains("--set");
        if names_set(&problem.cause) || problem.details.iter().any(names_set) {
            let place = self.home_of_values;
            problem.remedy = Some(format!(
                "repot takes no values as flags: put them in {place}"
            ));
        }
        vec![problem.at(self.origin.clone())]
    }

    fn objects(&self, pass: Pass) -> Result<Rendered, Vec<Finding>> {
        let output = (self.build)(pass).map_err(|problem| self.blame(problem))?;
        Job::objects(&output, self.origin)
    }
}

fn part<'a>(render: &'a Render, name: &str, input: &str) -> Option<(&'a Release, Vec<Manifest>)> {
    let release = render
        .releases
        .iter()
        .filter(|release| release.name == name)
        .max_by_key(|release| release.input == input)?;
    Some((release, members(render, release)))
}

fn members(render: &Render, release: &Release) -> Vec<Manifest> {
    let ids: BTreeSet<_> = release.members.iter().collect();
    let manifests = render.all().map(Packed::unpack);
    manifests
        .filter(|manifest| ids.contains(&manifest.object.id()))
        .collect()
}

fn output_digest(output: &Rendered) -> String {
    let objects = output.manifests.iter().map(|manifest| &manifest.object);
    digest(&objects.collect::<Vec<_>>())
}

impl Job<'_> {
    pub(super) fn release(&self, source: &Source) -> Result<Rendered, Vec<Finding>> {
        let renderer = self.renderer;
        let fault = |finding: Finding| vec![finding.at(source.origin.clone())];
        self.tell_of(&source.charts);
        let input = digest(&(&source.input, &renderer.namespace, source.hooks));
        // What is stored of a release lacks the objects that were excluded.
        let exclusions = renderer.shaping.exclude.iter();
        let input = exclusions.fold(input, |input, exclusion| digest(&(input, exclusion)));
        let state = self.state().map_err(fault)?;
        let last = (renderer.last.lock().as_ref()).map(|last| last.render.clone());
        let part = |render: Option<_>| part(render?, source.name, &input);
        let (stored, last) = (part(state.render.as_ref()), part(last.as_deref()));
        let mut known = stored.iter().chain(&last);
        if let Some((release, manifests)) = known.find(|(release, _)| release.input == input) {
            return Ok(reused(source, release, manifests));
        }
        let is_done = |hook: &Hook| {
            hook.phase == HookPhase::Failed
                || state.inventory.hooks.get(&hook.key) == Some(&HookState::Done)
        };
        let has_run = |release: &Release| release.hooks.iter().all(is_done);
        let former = stored
            .as_ref()
            .map(|(release, _)| (*release, has_run(release)));
        let (next, is_as_installed) = self.next_pass(source, former).map_err(fault)?;
        let earlier = Past::of(stored.as_ref(), last.as_ref());
        let before = stored.as_ref().map(|(_, manifests)| &manifests[..]);
        let build = |pass| self.output(source, pass, &earlier, before);
        let unchanged = former.and_then(|(release, _)| {
            let same = self.unchanged(release, next, build)?;
            Some((same, release.is_upgrade, release.revision))
        });
        let anew = || build(next).map(|built| (built, next.is_upgrade, Some(next.revision)));
        let ((mut output, chance), is_upgrade, revision) = unchanged.map_or_else(anew, Ok)?;
        let run = output_digest(&output);
        let hooks = hooks::extract(&mut output.manifests);
        let is_skipped = source.hooks == Some(Hooks::Skip) || renderer.cluster.is_none();
        let hooks = match &stored {
            _ if is_skipped || is_as_installed => {
                output.notices.extend(skipped(source, &hooks));
                Vec::new()
            }
            Some((old, _)) if old.output == run && has_run(old) => old.hooks.clone(),
            _ => hooks::of_chart(hooks, is_upgrade, &run),
        };
        if stored.is_none() {
            let originals = self.originals(source, &output.manifests, state.render.as_ref());
            output.originals = originals.map_err(fault)?;
        }
        let members = output.manifests.iter().map(|member| member.object.id());
        output.releases.push(Release {
            name: source.name.to_owned(),
            input,
            output: run,
            is_upgrade,
            revision,
            charts: source.charts.clone(),
            members: members.collect(),
            hooks,
            chance,
        });
        Ok(output)
    }

    fn tell_of(&self, charts: &[Resolution]) {
        let notes = charts.iter().map(ToString::to_string);
        let notes = notes.map(|cause| Reason::Advice.finding(cause));
        self.notices.borrow_mut().extend(notes);
    }

    pub(super) fn state(&self) -> Result<State, Finding> {
        let Some(cluster) = &self.renderer.cluster else {
            return Ok(State::default());
        };
        Ok(Self::wait(Store::open(cluster, &self.renderer.sync))?.state)
    }

    /// The output of the stored release's own pass, if that is still the stored one. An edit that changes
    /// nothing must not count as an upgrade, or the count alone would restart pods and run hooks.
    fn unchanged(
        &self,
        stored: &Release,
        next: Pass,
        build: impl Fn(Pass) -> Result<(Rendered, Chance), Vec<Finding>>,
    ) -> Option<(Rendered, Chance)> {
        let pass = Pass {
            is_upgrade: stored.is_upgrade,
            revision: stored.revision.unwrap_or(1),
            has_decoys: false,
        };
        let notices = self.notices.borrow().len();
        let result = (pass != next).then(|| build(pass))?.ok();
        let same = result.filter(|(output, _)| output_digest(output) == stored.output);
        if same.is_none() {
            self.notices.borrow_mut().truncate(notices);
        }
        same
    }

    /// A chart's objects and hooks, which differ from those `before` only where they have to.
    fn output(
        &self,
        source: &Source,
        pass: Pass,
        earlier: &Past,
        before: Option<&[Manifest]>,
    ) -> Result<(Rendered, Chance), Vec<Finding>> {
        self.secrets.borrow_mut().looked_up.clear();
        let mut output = source.objects(pass)?;
        if self.renderer.cluster.is_none() {
            return Ok((output, Chance::default()));
        }
        let build = |pass| source.objects(pass).map(|output| output.manifests);
        let chance = self.steady(
            source.stage,
            source.origin,
            &mut output.manifests,
            &|| build(pass),
            earlier,
        )?;
        secrets::list_random(&mut output.manifests, &chance);
        self.list_looked_up(&mut output.manifests, |has_decoys| {
            build(Pass { has_decoys, ..pass }).ok()
        });
        if let Some(before) = before.filter(|_| pass.is_upgrade)
            && let Ok(as_install) = build(Pass {
                is_upgrade: false,
                ..pass
            })
        {
            spare_pods(&mut output.manifests, &as_install, before);
        }
        Ok((output, chance))
    }

    /// How to render a changed input, and whether Helm has installed this very chart. That is rendered as
    /// it was, or the adoption alone could restart its pods. `stored` also tells whether its hooks have run.
    fn next_pass(
        &self,
        source: &Source,
        stored: Option<(&Release, bool)>,
    ) -> Result<(Pass, bool), Finding> {
        let (revision, is_as_installed) = match stored {
            Some((release, false)) if !release.is_upgrade => (1, false),
            Some((
                Release {
                    revision: Some(revision),
                    ..
                },
                _,
            )) => (revision + 1, false),
            _ => match self.installed_by_helm(source)? {
                Some(helm) if helm.is_same && stored.is_none() => (helm.deployed, true),
                Some(helm) => (helm.newest + 1, false),
                None if stored.is_some() => (2, false),
                None => (1, false),
            },
        };
        let pass = Pass {
            is_upgrade: revision > 1,
            revision,
            has_decoys: false,
        };
        Ok((pass, is_as_installed))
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

    fn installed_by_helm(&self, source: &Source) -> Result<Option<Installed>, Finding> {
        let Some(cluster) = &self.renderer.cluster else {
            return Ok(None);
        };
        let (namespace, home) = (&self.renderer.namespace, &self.renderer.sync.namespace);
        let deployed = Self::wait(decide(cluster, |seen| {
            // An adoption that was interrupted has left only the copies.
            let lists = all([(namespace, "helm"), (home, helm_records::COPY)].map(
                |(place, owner)| {
                    Halt::catch(helm_records::records(seen, place, owner, source.name))
                },
            ))?;
            let mut deployed = lists.iter().flatten().filter_map(|records| {
                Some((
                    helm_records::decode(helm_records::deployed(records)?)?,
                    records.last()?["metadata"]["labels"].clone(),
                ))
            });
            Ok(deployed.find(|(record, _)| record["namespace"] == **namespace))
        }))?;
        Ok(deployed.map(|(release, newest)| {
            let deployed = release["version"].as_u64().unwrap_or(1);
            Installed {
                deployed,
                newest: newest["version"].text().parse().unwrap_or(deployed),
                is_same: newest["status"] == "deployed"
                    && release["chart"]["metadata"]["version"] == source.version,
            }
        }))
    }
}

fn skipped(source: &Source, hooks: &[Manifest]) -> Option<Finding> {
    let names = list(hooks.iter().map(|hook| hook.object.id()));
    let note = Reason::Ignored.finding(format!("skipped the hooks {names}"));
    (!hooks.is_empty()).then(|| note.at(source.origin.clone()))
}

fn reused(source: &Source, release: &Release, manifests: &[Manifest]) -> Rendered {
    let mut release = release.clone();
    release.charts.clone_from(&source.charts);
    Rendered {
        manifests: manifests.to_vec(),
        releases: vec![release],
        ..Rendered::default()
    }
}
