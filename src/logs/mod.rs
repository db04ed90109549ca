//! The node's log: standard error, rolling files, and the recent lines that the API serves.
//!
//! - Logging never waits for a disk or a terminal. Lines go to one thread, and any that do not fit
//!   are counted and reported.
//! - Every line is redacted, and stays one line whatever its text holds.
//! - One source's warnings and errors are rationed, so that a failing module cannot bury the rest.

mod entry;
mod files;
mod inbox;
mod recent;
mod throttle;
mod writer;

#[cfg(test)]
mod tests;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use log::{Level, LevelFilter};
use parking_lot::Mutex;

pub use entry::{LogEntry, target};
pub use recent::{LogFilter, LogPage};

use crate::settings::{Logging, Settings};
use files::Files;
use inbox::Inbox;
use recent::Recent;
use writer::Writer;

/// A handle on the log.
#[derive(Clone)]
pub struct Logs {
    inbox: Arc<Inbox>,
    recent: Arc<Mutex<Recent>>,
}

/// Sends the process's log lines and panics here. `data_folder` is not touched before the first line.
pub fn start(settings: &Settings, data_folder: &Path) -> Logs {
    let logs = Logs::open(&settings.logging, data_folder, io::stderr());
    // A program that embeds the node may have a logger of its own, which then keeps the lines.
    if logs.logger(&settings.logging).parse_default_env().try_init().is_ok() {
        logs.catch_panics();
    }
    logs
}

impl Logs {
    fn open(settings: &Logging, data_folder: &Path, console: impl Write + Send + 'static) -> Self {
        let logs = Self { inbox: Arc::default(), recent: Arc::new(Mutex::new(Recent::new())) };
        let writer = Writer::new(logs.recent.clone(), Files::new(data_folder.join("logs"), settings), console);
        let inbox = logs.inbox.clone();
        let thread = std::thread::Builder::new().name("logs".into());
        thread.spawn(move || writer.run(&inbox)).expect("a node cannot run without threads");
        logs
    }

    /// env_logger picks the lines. It would also write them on the caller's thread, so they leave it at the format step.
    fn logger(&self, settings: &Logging) -> env_logger::Builder {
        let level = Level::from(settings.level).to_level_filter();
        let inbox = self.inbox.clone();
        let mut logger = env_logger::Builder::new();
        logger
            .filter_level(level.min(LevelFilter::Warn))
            // The backbone reports what is wrong with NATS once, and the library at every attempt.
            .filter_module("async_nats::connector", LevelFilter::Off)
            .filter_module(entry::NODE, level)
            .filter_module(entry::FLOW, level)
            .target(env_logger::Target::Pipe(Box::new(io::sink())))
            .format(move |_, record| {
                inbox.offer(record.level().into(), record.target(), *record.args());
                Ok(())
            });
        logger
    }

    fn catch_panics(&self) {
        let inbox = self.inbox.clone();
        std::panic::set_hook(Box::new(move |panic| {
            let trace = Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
            let trace = trace.map(|trace| format!("\n{trace}")).unwrap_or_default();
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            let reason = panic.payload_as_str().unwrap_or("no reason given");
            let target = format!("{}::panic", entry::NODE);
            if inbox.offer(Level::Error.into(), &target, format_args!("panic at {place}: {reason}{trace}")) {
                // The process may be about to end.
                inbox.wait_until_written();
            }
        }));
    }

    /// The latest lines that match, oldest first.
    pub fn recent(&self, filter: &LogFilter) -> LogPage {
        self.recent.lock().page(filter)
    }

    /// Writes what is waiting, and the counts of suppressed lines. Blocks for two seconds at most.
    pub fn flush(&self) {
        self.inbox.end_suppression();
        self.inbox.wait_until_written();
    }
}
