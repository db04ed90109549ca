//! The logging thread.

use std::fmt::{self, Write as _};
use std::io::Write;
use std::sync::Arc;

use chrono::{Local, NaiveDate};
use parking_lot::Mutex;

use super::LogEntry;
use super::entry::{Line, NODE};
use super::files::Files;
use super::inbox::Inbox;
use super::recent::Recent;
use crate::settings::LogLevel;

pub(super) struct Writer<Console> {
    recent: Arc<Mutex<Recent>>,
    files: Files,
    console: Console,
    /// Lines that the files have missed since they last worked.
    missed: usize,
}

impl<Console: Write> Writer<Console> {
    pub fn new(recent: Arc<Mutex<Recent>>, files: Files, console: Console) -> Self {
        Self { recent, files, console, missed: 0 }
    }

    pub fn run(mut self, inbox: &Inbox) {
        loop {
            let mut entries = inbox.take().into_iter().map(Line::into_entry).peekable();
            while let Some(day) = entries.peek().map(day_of) {
                // In modest pieces, so that a backlog is not held twice over.
                let piece = std::iter::from_fn(|| entries.next_if(|entry| day_of(entry) == day)).take(256);
                self.write(day, piece.collect());
            }
        }
    }

    fn write(&mut self, day: NaiveDate, entries: Vec<LogEntry>) {
        let mut text = String::new();
        for entry in entries {
            let _ = writeln!(text, "{entry}");
            self.recent.lock().push(entry);
        }
        let mut unwritten = text.as_str();
        let outcome = self.files.append(day, &mut unwritten);
        // If standard error is closed, the files still have the lines.
        let _ = self.console.write_all(text.as_bytes());
        let missed = self.missed;
        self.missed = if outcome.is_ok() { 0 } else { missed + unwritten.lines().count() };
        match outcome {
            Err(error) if missed == 0 => {
                let folder = self.files.folder().to_owned();
                self.warn(format_args!("cannot write the log files in {}: {error}", folder.display()));
            }
            Ok(()) if missed > 0 => self.warn(format_args!("the log files work again, and lack {missed} lines")),
            _ => {}
        }
    }

    fn warn(&mut self, text: fmt::Arguments) {
        let entry = Line::new(LogLevel::Warn, NODE, text).into_entry();
        let line = format!("{entry}\n");
        // Whether the files work is settled by the node's lines, lest these warnings answer each other.
        let _ = self.files.append(day_of(&entry), &mut line.as_str());
        self.recent.lock().push(entry);
        let _ = self.console.write_all(line.as_bytes());
    }
}

fn day_of(entry: &LogEntry) -> NaiveDate {
    entry.time.0.with_timezone(&Local).date_naive()
}
