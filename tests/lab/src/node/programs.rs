//! Pods that run a local program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs, future, thread};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::sync::oneshot;

use super::controls::Tenant;
use super::status::Ending;
use super::{Node, lock, volumes};
use crate::object::Object;
use crate::process::Job;

/// The exit code of a container that could not be started.
const START_ERROR: i32 = 128;
/// The kubelet keeps this many bytes, from the end.
const LONGEST_MESSAGE: usize = 4096;

/// How a pod runs whose image is a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Run {
    Program,
    /// Runs nothing, and ends with this exit code and termination message.
    Exit(i32, String),
    /// Runs nothing, and fails as under node pressure.
    Evicted,
    /// Runs nothing, and is `Running` until it is deleted.
    Hang,
}

pub(super) type Hook = Arc<dyn Fn(&Value) -> Run + Send + Sync>;

#[derive(Clone)]
pub(super) struct Program {
    pub file: PathBuf,
    pub rsync: PathBuf,
}

/// A container that is about to run its program.
pub(super) struct Launch<'a> {
    pod: &'a Arc<Value>,
    container: &'a Value,
    program: Program,
    run: Run,
}

impl<'a> Launch<'a> {
    /// Asks the hook, if one of the pod's images is a program.
    pub async fn of(tenant: &Tenant, pod: &'a Arc<Value>) -> Option<Self> {
        let mut containers = pod.items("/spec/containers").iter();
        let (container, program) = containers.find_map(|container| {
            let programs = lock(&tenant.programs);
            Some((container, programs.get(container.text("/image"))?.clone()))
        })?;
        let hook = lock(&tenant.hook).clone();
        let run = match hook {
            Some(hook) => ask(hook, pod.clone()).await,
            None => Run::Program,
        };
        Some(Self {
            pod,
            container,
            program,
            run,
        })
    }

    /// Leaves the process in `job`, so that a caller who stops waiting can see it killed.
    pub async fn finish(self, node: &Node, claims: &[Value], job: &mut Option<Job>) -> Ending {
        match &self.run {
            Run::Program => (self.execute(node, claims, job).await)
                .unwrap_or_else(|error| Ending::Exit(START_ERROR, format!("{error:#}"))),
            Run::Exit(code, message) => Ending::Exit(*code, message.clone()),
            Run::Evicted => Ending::Evicted,
            Run::Hang => future::pending().await,
        }
    }

    async fn execute(
        &self,
        node: &Node,
        claims: &[Value],
        job: &mut Option<Job>,
    ) -> Result<Ending> {
        let report = (node.folder).write(&format!("pod-{}.message", self.pod.uid()), "")?;
        let mut line = vec![self.program.file.clone().into_os_string()];
        let arguments = self.container.items("/args").iter();
        for argument in arguments.filter_map(Value::as_str) {
            line.push(if self.container["terminationMessagePath"] == argument {
                report.clone().into()
            } else if let Some((claim, part)) = self.mounted_at(argument, claims) {
                let mut folder = volumes::open(node, claim.text("/spec/volumeName"))?;
                folder.extend(part);
                fs::create_dir_all(&folder)?;
                folder.into()
            } else {
                argument.into()
            });
        }
        let log = log_file(node, self.pod);
        let job = job.insert(Job::start(&node.folder, &line, self.path()?, &log)?);
        let code = job.exit_code().await?;
        let message = fs::read(report)?;
        let kept = &message[message.len().saturating_sub(LONGEST_MESSAGE)..];
        Ok(Ending::Exit(code, String::from_utf8_lossy(kept).into()))
    }

    /// The claim at a path of the container, and the mount's `subPath`.
    fn mounted_at<'c>(&self, path: &str, claims: &'c [Value]) -> Option<(&'c Value, Option<&str>)> {
        let mut mounts = self.container.items("/volumeMounts").iter();
        let mount = mounts.find(|mount| mount["mountPath"] == path)?;
        let name = self.pod.claim_of(mount)?;
        let claim = claims.iter().find(|claim| claim.name() == name)?;
        Some((claim, mount["subPath"].as_str()))
    }

    fn path(&self) -> Result<OsString> {
        let first = self.program.rsync.parent().context("rsync has no folder")?;
        let usual = env::var_os("PATH").unwrap_or_default();
        let folders = [first.to_owned()].into_iter();
        Ok(env::join_paths(folders.chain(env::split_paths(&usual)))?)
    }
}

pub(super) fn log_file(node: &Node, pod: &Value) -> PathBuf {
    node.folder.path().join(format!("pod-{}.log", pod.uid()))
}

/// On a thread of its own: the runtime would wait for one of its pool before it ends.
async fn ask(hook: Hook, pod: Arc<Value>) -> Run {
    let (sender, answer) = oneshot::channel();
    thread::spawn(move || sender.send(hook(&pod)));
    let panicked = |_| Run::Exit(START_ERROR, "the test's hook panicked".to_owned());
    answer.await.unwrap_or_else(panicked)
}
