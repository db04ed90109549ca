//! One line of the log, from the caller's text to its written form.

use std::fmt::{self, Write};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::{FlowId, ModuleKey, Timestamp};
use crate::settings::{LogLevel, redact};
use crate::wording::on_one_line;

/// How the targets of the node's own lines start.
pub(super) const NODE: &str = env!("CARGO_CRATE_NAME");
/// How the targets of flows and modules start. No crate's name has a space.
pub(super) const FLOW: &str = "flow ";

/// The most bytes of a caller's text that are taken.
const LONGEST: usize = 64 << 10;
/// Redaction cannot recognise the first half of a secret, so a text that was cut loses this much more after it.
const CUT_MARGIN: usize = 8 << 10;

/// The `target` with which a flow, or one of its modules, logs. A module gives its key and its name.
pub fn target(flow: &FlowId, module: Option<(&ModuleKey, &str)>) -> Arc<str> {
    match module {
        Some((key, name)) => format!("{FLOW}{flow} {key} {name}").into(),
        None => format!("{FLOW}{flow}").into(),
    }
}

/// A line as its caller gave it.
pub(super) struct Line {
    time: Timestamp,
    level: LogLevel,
    target: String,
    text: Capped,
}

#[derive(Default)]
struct Capped {
    kept: String,
    left_out: usize,
}

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = if self.left_out == 0 { text.floor_char_boundary(LONGEST - self.kept.len()) } else { 0 };
        self.kept.push_str(&text[..room]);
        self.left_out += text.len() - room;
        Ok(())
    }
}

impl Line {
    pub fn new(level: LogLevel, target: &str, text: fmt::Arguments) -> Self {
        let mut capped = Capped::default();
        // If a value fails to format, the text before it is still worth having.
        let _ = capped.write_fmt(text);
        Self { time: Timestamp::now(), level, target: target.into(), text: capped }
    }

    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.target.len() + self.text.kept.capacity()
    }

    pub fn into_entry(self) -> LogEntry {
        let mut text = redact(&self.text.kept).into_owned();
        if self.text.left_out > 0 {
            let end = text.floor_char_boundary(text.len().saturating_sub(CUT_MARGIN));
            let left_out = self.text.left_out + text.len() - end;
            text.replace_range(end.., &format!("... ({left_out} more bytes)"));
        }
        let source = self.target.strip_prefix(FLOW);
        if source.is_none() && !self.target.starts_with(NODE) {
            text = format!("{}: {text}", self.target);
        }
        let mut names = source.into_iter().flat_map(|source| source.splitn(3, ' ')).map(on_one_line);
        let (flow, module, module_name) = (names.next(), names.next(), names.next());
        LogEntry { time: self.time, level: self.level, flow, module, module_name, message: on_one_line(&text) }
    }
}

/// A line of the log, free of secrets and control characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogEntry {
    pub time: Timestamp,
    pub level: LogLevel,
    /// The flow's `id`. Null for the node's own lines.
    pub flow: Option<String>,
    /// The module's key.
    pub module: Option<String>,
    /// The module's `name`, else its key.
    pub module_name: Option<String>,
    pub message: String,
}

impl LogEntry {
    /// Roughly the memory that it takes.
    pub(super) fn weight(&self) -> usize {
        let names = [&self.flow, &self.module, &self.module_name].into_iter().flatten();
        size_of::<Self>() + self.message.len() + names.map(String::len).sum::<usize>()
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:5} ", self.time, log::Level::from(self.level))?;
        match (&self.flow, &self.module_name) {
            (Some(flow), Some(name)) => write!(f, "[{flow}/{name}] ")?,
            (Some(flow), None) => write!(f, "[{flow}] ")?,
            (None, _) => {}
        }
        f.write_str(&self.message)
    }
}
