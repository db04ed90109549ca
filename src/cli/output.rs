//! Standard output and standard error, safe for a terminal and for a pipe that closes.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use super::{Error, Result};
use crate::wording::{escaped, on_one_line};

/// Writes `text` and a line end.
pub fn print(text: impl Display) -> Result {
    write(format!("{}\n", on_lines(&text.to_string())).as_bytes())
}

pub fn print_json(value: &impl Serialize) -> Result {
    print(harmless_json(&serde_json::to_string_pretty(value).expect("every result has a JSON form")))
}

/// A file as it is, unless it is going to a terminal.
pub fn print_file(text: &str) -> Result {
    if io::stdout().is_terminal() { print(text) } else { write(text.as_bytes()) }
}

/// For bytes that are the product's own, or that are not going to a terminal.
pub fn write(bytes: &[u8]) -> Result {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::cannot("write the output")(error),
    })
}

/// Writes to standard error. If that is closed, the exit status still tells.
pub fn warn(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", on_lines(&text.to_string()));
}

fn on_lines(text: &str) -> String {
    text.lines().map(on_one_line).collect::<Vec<_>>().join("\n")
}

/// The same JSON. Its writer escapes only the ASCII control characters, and the others can occur in strings alone.
pub fn harmless_json(json: &str) -> String {
    escaped(json, |character, shown| match character {
        '\n' => shown.push('\n'),
        _ => _ = write!(shown, "\\u{:04x}", u32::from(character)),
    })
}

/// "1 flow" or "2 flows".
pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
