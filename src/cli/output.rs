//! Where a command's words go: to the terminal, or to the log.

use std::io::{self, Write};

use anyhow::{Context, Result};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use super::{
    args::{Arguments, Command, LogFormat},
    process::Exit,
};
use crate::{
    model::{Party, prelude::*},
    report::{Terminal, log},
};

pub enum Output {
    Terminal(Terminal),
    Log,
}

impl Output {
    pub fn install(arguments: &Arguments) -> Self {
        let is_json = arguments.log_format == LogFormat::Json;
        let level = if arguments.verbose {
            LevelFilter::DEBUG
        } else {
            LevelFilter::INFO
        };
        let layer = tracing_subscriber::fmt::layer()
            .with_ansi(false)
            .with_target(false)
            .with_writer(io::stderr)
            .log_internal_errors(false);
        let layer = if is_json {
            layer.json().flatten_event(true).boxed()
        } else {
            layer.boxed()
        };
        // Other crates log bodies, which may be Secrets.
        tracing_subscriber::registry()
            .with(layer)
            .with(Targets::new().with_target("repot", level))
            .init();
        if is_json
            || matches!(
                arguments.command,
                Command::Controller(_) | Command::Guard(_)
            )
        {
            Self::Log
        } else {
            Self::Terminal(Terminal::default())
        }
    }

    pub fn sink(&self, sync: Option<&SyncId>) -> Sink {
        match self {
            Self::Terminal(terminal) => terminal.sink(),
            Self::Log => log(sync),
        }
    }

    pub fn say(&self, line: &str) {
        match self {
            Self::Terminal(terminal) => terminal.say(line),
            Self::Log => tracing::info!("{line}"),
        }
    }

    pub fn result(&self, result: &Finding) {
        match self {
            Self::Terminal(terminal) => terminal.result(result),
            Self::Log => self.say(&result.headline()),
        }
    }

    pub fn warn(&self, finding: Finding) {
        self.sink(None)(Event::Warning(finding));
    }

    pub fn error(&self, problem: &Finding) {
        match self {
            Self::Terminal(terminal) => terminal.error(problem),
            Self::Log => log(None)(Event::Reachability(Party::Cluster, Some(problem.clone()))),
        }
    }

    pub fn fail(&self, problems: &[Finding], exit: Exit) -> Exit {
        for problem in problems {
            self.error(problem);
        }
        exit
    }
}

/// Writes a command's result. A reader may leave before its end.
pub fn print(text: &str) -> Result<Exit> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(Exit::Done),
    }
}
