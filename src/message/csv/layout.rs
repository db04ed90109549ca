//! Finds the separator and the header of a table from its first rows.
//!
//! Rows are passed over as a title only on evidence. Without it the first row is the header, so
//! that a table of an odd shape ends in an error rather than in rows under the wrong names.

use super::CsvError;
use super::records::{Record, Records, is_blank};

/// In rising order of preference among equals: a comma is the likeliest to be part of a value.
const SEPARATORS: [u8; 4] = *b"|,;\t";
const ROWS: usize = 100;

pub(super) struct Layout {
    pub separator: u8,
    pub header_line: u64,
}

/// The first rows, as one separator cuts them.
struct Reading {
    separator: u8,
    /// Lines that are no part of the table: Excel's `sep=;`.
    skipped: u64,
    rows: Vec<Record>,
    /// The commonest number of cells, and how many rows have it.
    width: usize,
    agreeing: usize,
}

impl Layout {
    pub fn of(sample: &[u8], is_whole: bool) -> Result<Self, CsvError> {
        let first_line = sample.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();
        let reading = match first_line.strip_prefix(b"\"").unwrap_or(&first_line) {
            [b's', b'e', b'p', b'=', separator, ..] => Reading::of(sample, is_whole, *separator, 1),
            _ => {
                let readings = SEPARATORS.map(|separator| Reading::of(sample, is_whole, separator, 0));
                let best = readings.into_iter().filter(|it| it.width > 1).max_by_key(|it| it.agreeing);
                best.unwrap_or_else(|| Reading::of(sample, is_whole, b',', 0))
            }
        };
        Ok(Self {
            separator: reading.separator,
            header_line: reading.header()?.map_or(reading.skipped + 1, |row| row.line),
        })
    }
}

impl Reading {
    fn of(sample: &[u8], is_whole: bool, separator: u8, skipped: u64) -> Self {
        // The sample may end in the middle of a row.
        let end = sample.iter().rposition(|byte| b"\r\n".contains(byte)).filter(|_| !is_whole);
        let mut records = Records::new(&sample[..end.unwrap_or(sample.len())], separator, usize::MAX);
        let (mut rows, mut row) = (Vec::new(), Record::default());
        while rows.len() < ROWS && matches!(records.read(&mut row), Ok(true)) {
            rows.extend((row.line > skipped).then(|| row.clone()));
        }
        let agreeing = |width| rows.iter().filter(|row| row.cells.len() == width).count();
        let widths = rows.iter().map(|row| row.cells.len());
        // Among equals the later row wins, since titles come first.
        let width = widths.max_by_key(|width| (agreeing(*width), *width > 1)).unwrap_or(1);
        Self { separator, skipped, width, agreeing: agreeing(width), rows }
    }

    fn header(&self) -> Result<Option<&Record>, CsvError> {
        let rows = &self.rows[..];
        let table = rows.iter().filter(|row| row.cells.len() == self.width).map(Record::extent).max().unwrap_or(1);
        // A spreadsheet pads a title to the table's width, with its text in the first cell or two.
        let is_padded_title = |row: &Record| row.extent() < table && row.extent() <= 2 && !is_blank(&row.cells[0]);
        let fits = |row: &Record| row.cells.len() >= table && row.extent() <= table && !is_padded_title(row);
        let Some(place) = rows.iter().position(fits).filter(|_| table > 1) else { return Ok(rows.first()) };

        let (title, header, next) = (&rows[..place], &rows[place], rows.get(place + 1));
        let heads = |row: &Record, below: Option<&Record>| !has_number(row) && below.is_some_and(has_number);
        let is_set_apart = title.iter().all(|row| row.extent() == 1) || header.follows_gap;
        let is_title = (is_set_apart && !has_number(header))
            || (title.iter().all(|row| row.extent() < table) && heads(header, next))
            || (table > 2 && title.iter().all(|row| row.extent() == 1));
        if place > 0 && !is_title {
            return Ok(rows.first());
        }
        // A row of names may be under a title as wide as the table, or under names for groups of columns.
        let filled = |row: &Record| row.cells.iter().filter(|cell| !is_blank(cell)).count();
        let rivals = |next: &Record, third: &Record| {
            (next.follows_gap && !third.follows_gap) || (filled(next) == table && filled(header) + 1 < table)
        };
        match (next, rows.get(place + 2)) {
            (Some(next), Some(third)) if rivals(next, third) && heads(next, Some(third)) => {
                Err(CsvError::TwoHeaders(header.line, next.line))
            }
            _ => Ok(Some(header)),
        }
    }
}

/// Whether a cell is a number, a date or a time, as values often are and names seldom.
fn has_number(row: &Record) -> bool {
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || b"+-.,:/ TZ%".contains(byte);
    let starts_with_digit =
        |cell: &[u8]| cell.iter().find(|byte| byte.is_ascii_alphanumeric()).is_some_and(u8::is_ascii_digit);
    row.cells.iter().any(|cell| starts_with_digit(cell) && cell.iter().all(is_numeric))
}
