//! Faults in a flow file, each with its place.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wording::{nearest, on_one_line};

/// Locating a fault and finding a suggestion each cost a pass over part of the file, so their number is bounded.
const MOST_FAULTS: usize = 200;
/// Bytes of settings that may be parsed again in search of more faults, or of their exact places.
const MOST_SEARCHED: usize = 4 << 20;
/// Characters of a key or message. Either may quote the file, whose lines can be of any length.
const LONGEST_TEXT: usize = 600;

/// One fault in a flow file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    /// Counted from 1.
    pub line: usize,
    /// In characters, counted from 1.
    pub column: usize,
    /// The path of the key, such as `modules.cloud.retry.max`. Empty for the file as a whole.
    pub key: String,
    pub message: String,
    /// What to try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

/// The faults of a flow file, in the order of the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// A line `file:line:column: key: message` for each fault, with no line end after the last.
    pub fn render(&self, file: impl fmt::Display) -> String {
        self.0.iter().map(|fault| format!("{file}:{fault}")).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.line, self.column)?;
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.message)?;
        self.suggestion.iter().try_for_each(|suggestion| write!(f, "; {suggestion}"))
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };
}

/// A position, and the path of the key that is there.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub at: Position,
    key: String,
}

impl Place {
    pub fn unnamed(at: Position) -> Self {
        Self { at, key: String::new() }
    }

    pub fn field(&self, name: &str, at: Position) -> Self {
        let dot = if self.key.is_empty() { "" } else { "." };
        self.extended(format_args!("{dot}{name}"), at)
    }

    pub fn item(&self, index: usize, at: Position) -> Self {
        self.extended(format_args!("[{index}]"), at)
    }

    pub fn moved_to(&self, at: Position) -> Self {
        Self { at, key: self.key.clone() }
    }

    /// Every value below a key holds a copy of its path, so the copy is kept short.
    fn extended(&self, step: fmt::Arguments<'_>, at: Position) -> Self {
        let mut key = format!("{}{step}", self.key);
        key.truncate(key.floor_char_boundary(256));
        key.shrink_to(256);
        Self { at, key }
    }
}

/// The faults found so far.
#[derive(Default)]
pub(super) struct Faults {
    found: Vec<Diagnostic>,
    searched: usize,
}

impl Faults {
    pub fn add(&mut self, place: &Place, message: impl fmt::Display) {
        self.suggest(place, message, None);
    }

    pub fn advise(&mut self, place: &Place, message: impl fmt::Display, advice: impl ToString) {
        self.suggest(place, message, Some(advice.to_string()));
    }

    /// Reports a word that is none of `known`, and gives the one that was probably meant.
    pub fn unknown<'a>(
        &mut self,
        place: &Place,
        message: impl fmt::Display,
        word: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> Option<&'a str> {
        if self.is_full() {
            return None;
        }
        let known: Vec<_> = known.collect();
        let meant = nearest(word, known.iter().copied());
        let suggestion = match meant {
            Some(meant) => Some(format!("did you mean `{meant}`?")),
            None => (1..=40).contains(&known.len()).then(|| format!("use one of: {}", known.join(", "))),
        };
        self.suggest(place, message, suggestion);
        meant
    }

    pub fn suggest(&mut self, place: &Place, message: impl fmt::Display, suggestion: Option<String>) {
        if !self.is_full() {
            self.found.push(Diagnostic {
                line: place.at.line,
                column: place.at.column,
                key: printable(&place.key),
                message: printable(&message.to_string()),
                suggestion: suggestion.as_deref().map(printable),
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn is_on_line(&self, line: usize) -> bool {
        self.found.iter().any(|fault| fault.line == line)
    }

    pub fn is_full(&self) -> bool {
        self.found.len() >= MOST_FAULTS
    }

    /// Whether settings of this size may be parsed once more.
    pub fn may_search(&mut self, bytes: usize) -> bool {
        self.searched = self.searched.saturating_add(bytes);
        self.searched <= MOST_SEARCHED && !self.is_full()
    }

    pub fn finish(mut self) -> Diagnostics {
        self.found.sort_by_key(|fault| (fault.line, fault.column));
        if let Some(last) = self.found.get(MOST_FAULTS - 1) {
            let message = format!("checking stopped after {MOST_FAULTS} faults");
            self.found.push(Diagnostic { key: String::new(), message, suggestion: None, ..*last });
        }
        Diagnostics(self.found)
    }
}

/// One line of bounded length, with nothing in it that a terminal would obey.
fn printable(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => on_one_line(&text[..end]) + "...",
        None => on_one_line(text),
    }
}
