//! A shell command in a pod, and what came of it.

use std::{collections::BTreeSet, time::Duration};

use super::{Mask, Procedure, Setting, prelude::*, secret};

const CHARACTERS_SHOWN: usize = 300;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Command {
    pub setting: Setting,
    pub pod: Target,
    /// It tells the pod from its successor.
    pub uid: String,
    pub container: String,
    pub text: String,
    pub age: Age,
    /// The names of the Secrets whose values it may print.
    pub secrets: BTreeSet<String>,
}

/// How old its answer may be.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Age {
    Fresh,
    /// Enough for advice to a person, which is given for hours on end.
    Recent,
}

#[derive(Clone)]
pub struct Ran {
    pub end: End,
    /// What it printed, or why it did not start. It may hold anything, so it goes
    /// only into a finding's details, which no forge or status gets.
    pub output: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exit(i32),
    Overdue,
    Endless,
    NotRun,
}

impl Command {
    /// `None` if the procedure has no such command.
    pub fn of(procedure: &Procedure, setting: Setting, pod: &Pod) -> Option<Self> {
        let container = procedure.get(Setting::CommandContainer);
        Some(Self {
            setting,
            age: Age::Fresh,
            text: procedure.get(setting)?.to_owned(),
            pod: pod.target(),
            uid: pod.uid().to_owned(),
            container: container.unwrap_or(pod.default_container()).to_owned(),
            secrets: pod.secrets().map(str::to_owned).collect(),
        })
    }

    pub fn limit(&self) -> Duration {
        let is_handover = self.setting == Setting::HandoverCommand;
        Duration::from_secs(if is_handover { 30 } else { 10 })
    }
}

impl Ran {
    /// Says how a command has ended, with the last of what it printed.
    pub fn finding(&self, seen: &Observed, command: &Command, reason: Reason) -> Reading<Finding> {
        let end = match self.end {
            End::Exit(code) => format!("exits with {code}"),
            End::Overdue => format!("has not ended in {}s", command.limit().as_secs()),
            End::Endless => "prints without end".to_owned(),
            End::NotRun => "cannot be run".to_owned(),
        };
        let (setting, pod) = (command.setting.name(), &command.pod.name);
        let finding = reason.finding(format!("the {setting} {end} in {pod}"));
        if self.output.is_empty() {
            return Ok(finding);
        }
        let secrets = command.secrets.iter();
        let secrets = secrets.map(|name| seen.get(&Kind::SECRET.at(&command.pod.namespace, name)));
        let Ok(secrets) = Halt::catch(all(secrets))? else {
            let why = "its output is not shown, since the pod's Secrets cannot be read to mask it";
            return Ok(finding.details([why.to_owned()]));
        };
        let values = secrets
            .into_iter()
            .flatten()
            .flat_map(|live| secret::values(live));
        let words: Vec<_> = values
            .flat_map(|value| secret::with_fields(&value))
            .collect();
        let text = Mask::new(&words).hide(&self.output);
        let skipped = text.chars().count().saturating_sub(CHARACTERS_SHOWN);
        let last: String = text.chars().skip(skipped).collect();
        Ok(finding.details(last.lines().map(str::to_owned)))
    }
}
