//! What a message adds to a file.

use std::borrow::Cow;

use super::FileFormat;
use crate::message::{Data, Format, Map, Value};
use crate::module::Failure;

pub enum Record<'a> {
    /// Is followed by a line break.
    Line(Cow<'a, [u8]>),
    Bytes(&'a [u8]),
    Rows(Vec<&'a Map>),
}

impl<'a> Record<'a> {
    pub fn of(data: &'a Data, format: FileFormat) -> Result<Self, Failure> {
        Ok(match format {
            FileFormat::Ndjson => Self::Line(json_line(data)?),
            FileFormat::Text => Self::Line(data.bytes().strip_suffix(b"\n").unwrap_or(data.bytes()).into()),
            FileFormat::Bytes => Self::Bytes(data.bytes()),
            FileFormat::Csv => Self::Rows(rows(data.value()?)?),
        })
    }
}

fn json_line(data: &Data) -> Result<Cow<'_, [u8]>, Failure> {
    let value = data.value()?;
    if data.format() != Format::Json {
        return serde_json::to_vec(value).map(Cow::Owned).map_err(Failure::permanent);
    }
    let json = data.bytes().strip_prefix("\u{feff}".as_bytes()).unwrap_or(data.bytes());
    if !json.contains(&b'\n') && !json.contains(&b'\r') {
        return Ok(json.into());
    }
    // In valid JSON a line break is only ever layout. Leaving the rest keeps every number as it was spelled.
    Ok(json.split(|byte| matches!(byte, b'\n' | b'\r')).flat_map(<[u8]>::trim_ascii).copied().collect())
}

fn rows(data: &Value) -> Result<Vec<&Map>, Failure> {
    let items = if let Value::List(items) = data { items } else { std::slice::from_ref(data) };
    let rows = items.iter().map(|item| match item {
        Value::Map(row) if !row.is_empty() => Ok(&**row),
        Value::Map(_) => Err(Failure::permanent("a CSV row needs at least one field")),
        other => Err(Failure::permanent(format_args!("a CSV row is made from an object, not from {}", other.kind()))),
    });
    rows.collect()
}
