//! A shell command in a pod, and what came of it.

use std::time::Duration;

use super::{Procedure, Setting, prelude::*};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Command {
    pub pod: Target,
    /// It tells the pod from its successor.
    pub uid: String,
    pub container: String,
    pub text: String,
    pub limit: Duration,
}

#[derive(Clone)]
pub struct Ran {
    pub end: End,
    /// The last of what it printed, or why it did not start. It may hold anything, so it goes
    /// only into a finding's details, which no forge or status gets.
    pub output: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exit(i32),
    Overdue(Duration),
    Endless,
    NotRun,
}

impl Command {
    /// `None` if the procedure has no such command.
    pub fn of(procedure: &Procedure, setting: Setting, pod: &Pod) -> Option<Self> {
        let container = procedure.get(Setting::CommandContainer);
        let seconds = if setting == Setting::HandoverCommand {
            30
        } else {
            10
        };
        Some(Self {
            text: procedure.get(setting)?.to_owned(),
            pod: pod.target(),
            uid: pod.uid().to_owned(),
            container: container.unwrap_or(pod.default_container()).to_owned(),
            limit: Duration::from_secs(seconds),
        })
    }
}

impl Ran {
    /// Says how a command has ended in a pod.
    pub fn finding(&self, reason: Reason, setting: Setting, pod: &str) -> Finding {
        let end = match self.end {
            End::Exit(code) => format!("exits with {code}"),
            End::Overdue(limit) => format!("has not ended in {}s", limit.as_secs()),
            End::Endless => "prints without end".to_owned(),
            End::NotRun => "cannot be run".to_owned(),
        };
        let finding = reason.finding(format!("the {} {end} in {pod}", setting.name()));
        finding.details(self.output.lines().map(str::to_owned))
    }
}
