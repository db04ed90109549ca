//! How the bytes of a payload become a value.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{CsvRows, Value, json};

/// How a payload is read when a module first uses `data`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    /// One JSON value.
    #[default]
    Json,
    /// UTF-8 text.
    Text,
    /// The bytes as they are.
    Bytes,
    /// A JSON value on each line, read as a list.
    Ndjson,
    /// A header and rows, read as a list of objects whose values are text.
    Csv,
}

/// Why a payload is not what its format says, and where.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(super) String);

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Text => "text/plain; charset=utf-8",
            Self::Bytes => "application/octet-stream",
            Self::Ndjson => "application/x-ndjson",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }

    /// The format that a Content-Type names, if it names one.
    pub fn of_content_type(header: &str) -> Option<Self> {
        let media = header.split(';').next()?.trim();
        let (kind, name) = media.split_once('/')?;
        // A suffix, as in `application/problem+json`, names the syntax.
        let syntax = name.rsplit('+').next()?;
        let is = |names: &[&str]| names.iter().any(|name| syntax.eq_ignore_ascii_case(name));
        if is(&["json"]) {
            Some(Self::Json)
        } else if is(&["x-ndjson", "ndjson", "jsonl", "x-jsonlines", "jsonlines"]) {
            Some(Self::Ndjson)
        } else if is(&["csv", "tab-separated-values"]) {
            Some(Self::Csv)
        } else if is(&["xml"]) || kind.eq_ignore_ascii_case("text") {
            Some(Self::Text)
        } else {
            is(&["octet-stream"]).then_some(Self::Bytes)
        }
    }

    pub(super) fn parse(self, bytes: &Bytes) -> Result<Value, ParseError> {
        match self {
            Self::Json => json::parse(text(bytes)?).map_err(|error| ParseError(format!("invalid JSON: {error}"))),
            Self::Text => Ok(text(bytes)?.into()),
            Self::Bytes => Ok(bytes.clone().into()),
            Self::Ndjson => lines(text(bytes)?),
            Self::Csv => rows(bytes),
        }
    }
}

fn text(bytes: &[u8]) -> Result<&str, ParseError> {
    let text = str::from_utf8(bytes)
        .map_err(|error| ParseError(format!("the payload is not UTF-8 text, from byte {}", error.valid_up_to())))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn lines(text: &str) -> Result<Value, ParseError> {
    let filled = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let values = filled.map(|(line, number): (_, u64)| {
        json::parse(line).map_err(|error| {
            let reason = error.to_string().replace("at line 1 column", &format!("at line {number} column"));
            ParseError(format!("invalid JSON: {reason}"))
        })
    });
    values.collect::<Result<Vec<_>, _>>().map(Value::from)
}

fn rows(bytes: &[u8]) -> Result<Value, ParseError> {
    /// Every row repeats the header, so a small payload with a huge header could fill the memory.
    const MOST_MEBIBYTES: usize = 256;
    let invalid = |error| ParseError(format!("invalid CSV: {error}"));
    let (mut rows, mut size) = (Vec::new(), 0);
    for row in CsvRows::new(bytes, bytes.len()).map_err(invalid)? {
        let row = row.map_err(invalid)?;
        size += row.size();
        if size > MOST_MEBIBYTES << 20 {
            return Err(ParseError(format!(
                "the CSV rows come to more than {MOST_MEBIBYTES} MiB: send fewer at a time"
            )));
        }
        rows.push(Value::from(row));
    }
    Ok(rows.into())
}
