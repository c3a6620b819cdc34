//! Results on stdout and progress on stderr: live on a terminal, and as plain lines in a pipe.

use std::{
    io::{self, IsTerminal, Write},
    sync::Arc,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::{
    news::{News, Tone},
    printable,
};
use crate::model::prelude::*;

const MOST_WAITS_SHOWN: usize = 8;

#[derive(Clone, Default)]
pub struct Terminal(Arc<Mutex<Screen>>);

#[derive(Default)]
struct Screen {
    spinner: Option<ProgressBar>,
    news: News,
}

impl Terminal {
    pub fn sink(&self) -> Sink {
        let screen = self.0.clone();
        Arc::new(move |event| screen.lock().show(&event))
    }

    pub fn say(&self, line: &str) {
        self.0
            .lock()
            .tell(Tone::Progress, &Reason::Progressing.finding(line));
    }

    pub fn result(&self, result: &Finding) {
        self.end(Tone::Result, result);
    }

    pub fn error(&self, problem: &Finding) {
        self.end(Tone::Error, problem);
    }

    fn end(&self, tone: Tone, finding: &Finding) {
        let mut screen = self.0.lock();
        screen.stop_waiting();
        screen.tell(tone, finding);
    }
}

impl Screen {
    fn show(&mut self, event: &Event) {
        match event {
            Event::Waiting(waits) if io::stderr().is_terminal() => self.spin(waits),
            Event::Concluded(_) => self.stop_waiting(),
            _ => {}
        }
        for (tone, finding) in self.news.of(event) {
            self.tell(tone, &finding);
        }
    }

    fn tell(&self, tone: Tone, finding: &Finding) {
        match tone {
            Tone::Progress => self.print(io::stderr(), &block("", finding)),
            Tone::Result => self.print(io::stdout(), &block("", finding)),
            Tone::Note => self.print(io::stdout(), &block("note: ", finding)),
            // The spinner shows it. A request's remedy does not fit there.
            Tone::Waiting if self.spinner.is_some() => {}
            Tone::Waiting | Tone::Request => self.print(io::stderr(), &block("waiting: ", finding)),
            Tone::Warning => self.print(io::stderr(), &block("warning: ", finding)),
            Tone::Error => self.print(io::stderr(), &block("error: ", finding)),
        }
    }

    fn spin(&mut self, waits: &[Wait]) {
        let mut lines: Vec<_> = waits
            .iter()
            .take(MOST_WAITS_SHOWN)
            .map(|wait| printable(&wait.finding.headline()))
            .collect();
        lines.extend(
            (waits.len() > lines.len()).then(|| format!("and {} more", waits.len() - lines.len())),
        );
        self.spinner
            .get_or_insert_with(spinner)
            .set_message(lines.join("\n  "));
    }

    fn stop_waiting(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    /// A reader that has gone away must not stop a migration.
    fn print(&self, mut stream: impl Write, text: &str) {
        let mut write = || drop(stream.write_all(format!("{text}\n").as_bytes()));
        match &self.spinner {
            Some(spinner) => spinner.suspend(write),
            None => write(),
        }
    }
}

fn spinner() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

pub fn block(label: &str, finding: &Finding) -> String {
    let details = finding.details.iter().map(|line| format!("    {line}"));
    let lines = [format!("{label}{}", finding.headline())]
        .into_iter()
        .chain(details)
        .chain(
            finding
                .remedy
                .iter()
                .map(|remedy| format!("  remedy: {remedy}")),
        );
    let lines = lines.map(|line| printable(&line));
    lines.collect::<Vec<_>>().join("\n")
}
