//! Objects as the rows of a CSV file.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use foldhash::HashMap;

use crate::message::{Map, Value};
use crate::module::Failure;

/// Bounds what is read of a file that turns out to have no line breaks.
const LONGEST_HEADER: u64 = 16 << 20;

/// The columns of one file.
#[derive(Default)]
pub struct Table {
    places: HashMap<String, usize>,
    width: usize,
}

impl Table {
    /// Takes the columns from a file's first line.
    pub fn read(file: impl Read) -> io::Result<Self> {
        let mut reader = csv::Reader::from_reader(file.take(LONGEST_HEADER));
        let header = reader.byte_headers()?;
        let names = header.iter().map(|name| String::from_utf8_lossy(name).into_owned());
        Ok(Self { places: names.zip(0..).collect(), width: header.len() })
    }

    /// Adds `rows` to `out`, all or none, after a header if the table has no columns yet.
    pub fn write(&mut self, rows: &[&Map], out: &mut Vec<u8>) -> Result<(), Failure> {
        let mut names = rows.iter().flat_map(|row| row.iter()).map(|(name, _)| defused(name.as_str().into()));
        let mut header = Vec::new();
        if self.width == 0 {
            for name in names {
                self.places.entry(name.to_string()).or_insert_with(|| {
                    header.push(name);
                    header.len() - 1
                });
            }
            self.width = header.len();
        } else if let Some(name) = names.find(|name| !self.places.contains_key(&**name)) {
            let advice = match self.places.keys().any(|column| column.contains([';', '\t'])) {
                true => "its columns are not separated by commas, so write to another file",
                false => "remove the field with a map, or write to another file",
            };
            return Err(Failure::permanent(format_args!("the file's header has no column {name:.100?}: {advice}")));
        }

        let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(out);
        let mut put = |cells: &[Cow<str>]| writer.write_record(cells.iter().map(|cell| cell.as_bytes()));
        if !header.is_empty() {
            put(&header).map_err(Failure::permanent)?;
        }
        for row in rows {
            let mut cells = vec![Cow::Borrowed(""); self.width];
            for (name, value) in row.iter() {
                cells[self.places[&*defused(name.as_str().into())]] = cell(value);
            }
            put(&cells).map_err(Failure::permanent)?;
        }
        writer.flush().map_err(Failure::permanent)
    }
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::Text(text) => defused(text.as_str().into()),
        other => defused(other.to_string().into()),
    }
}

/// A spreadsheet runs a cell that starts like a formula, quoted or not. A signed number is harmless.
fn defused(text: Cow<str>) -> Cow<str> {
    let is_number = || text.replace(',', ".").parse().is_ok_and(f64::is_finite);
    let starts_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if starts_formula && !is_number() { format!("'{text}").into() } else { text }
}

/// Whether a file breaks off within a quoted cell, which would swallow every row added to it.
pub fn ends_in_quotes(file: impl Read) -> io::Result<bool> {
    let mut file = BufReader::with_capacity(1 << 16, file);
    // A quote opens a cell only at its start, or straight after one that closed it, as in `""`.
    let (mut quoted, mut may_open) = (false, true);
    while let chunk @ [_, ..] = file.fill_buf()? {
        for byte in chunk {
            (quoted, may_open) = match (quoted, byte) {
                (true, b'"') => (false, true),
                (true, _) => (true, false),
                (false, b'"') => (may_open, false),
                (false, _) => (false, matches!(byte, b',' | b'\n' | b'\r')),
            };
        }
        let read = chunk.len();
        file.consume(read);
    }
    Ok(quoted)
}
