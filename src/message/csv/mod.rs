//! Reads CSV as people and spreadsheets save it, a row at a time.
//!
//! Values stay text. A row that does not fit the header is an error that names its line.

mod layout;
mod records;

use std::io::{self, Chain, Cursor, Read};

use foldhash::{HashMap, HashSet};

use self::layout::Layout;
use self::records::{Record, Records};
use super::{Map, Text};

/// How much of the start is examined for the separator and the header.
const SAMPLE: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    #[error(
        "line {line} has {cells} cells, but the header on line {header} has {columns}: \
         complete the row, or put quotes round a value that holds {separator:?}"
    )]
    Width { line: u64, cells: usize, header: u64, columns: usize, separator: char },
    #[error("the header could be line {0} or line {1}: keep one row of names, with the values straight below it")]
    TwoHeaders(u64, u64),
    #[error("line {0} is not UTF-8 text: save the file as CSV in UTF-8")]
    Encoding(u64),
    #[error("a quote on line {0} is never closed")]
    OpenQuote(u64),
    #[error("the row after line {0} is larger than limits.maxMessageSize: look for a quote that is never closed")]
    LongRow(u64),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The rows of a table, as objects. It holds one row in memory, and can go on after a row that does not fit.
pub struct CsvRows<R> {
    records: Records<Chain<Cursor<Vec<u8>>, R>>,
    separator: u8,
    header: Record,
    columns: Vec<Column>,
    /// A header with spaces round its names shows that the spaces round values are layout too.
    is_padded: bool,
    row: Record,
}

struct Column {
    name: Text,
    /// An unnamed column is most often a stray separator, so it shows only where it has a value.
    is_named: bool,
}

impl<R: Read> CsvRows<R> {
    /// Reads as far as the header. A row of more than about `longest_row` bytes ends the reading.
    pub fn new(mut input: R, longest_row: usize) -> Result<Self, CsvError> {
        let mut sample = Vec::new();
        input.by_ref().take(SAMPLE as u64).read_to_end(&mut sample)?;
        let is_whole = sample.len() < SAMPLE;
        if sample.starts_with("\u{feff}".as_bytes()) {
            sample.drain(..3);
        }
        let Layout { separator, header_line } = Layout::of(&sample, is_whole)?;
        let mut records = Records::new(Cursor::new(sample).chain(input), separator, longest_row);
        let mut header = Record::default();
        while records.read(&mut header)? && header.line < header_line {}

        let names = header.texts().collect::<Result<Vec<_>, _>>()?;
        let is_padded = names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' '));
        Ok(Self { columns: columns(&names), records, separator, header, is_padded, row: Record::default() })
    }

    /// The line on which the last row began.
    pub fn line(&self) -> u64 {
        self.row.line
    }

    fn read(&mut self) -> Result<Option<Map>, CsvError> {
        loop {
            if !self.records.read(&mut self.row)? {
                return Ok(None);
            }
            // Exports that were joined end to end repeat their header.
            if self.columns.len() == 1 || self.row.cells != self.header.cells {
                break;
            }
        }
        let (row, columns) = (&self.row, self.columns.len());
        if row.cells.len() < self.header.extent() || row.extent() > columns {
            let (header, separator) = (self.header.line, self.separator.into());
            return Err(CsvError::Width { line: row.line, cells: row.cells.len(), header, columns, separator });
        }
        let mut pairs = Vec::with_capacity(columns);
        for (column, value) in self.columns.iter().zip(row.texts()) {
            let value = if self.is_padded { value?.trim() } else { value? };
            if column.is_named || !value.is_empty() {
                pairs.push((column.name.clone(), value.into()));
            }
        }
        Ok(Some(Map::from_pairs(pairs)))
    }
}

impl<R: Read> Iterator for CsvRows<R> {
    type Item = Result<Map, CsvError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// An unnamed third column is `column3`, and a second `temp` is `temp_2`, so that no value is lost.
fn columns(header: &[&str]) -> Vec<Column> {
    let written: HashSet<_> = header.iter().map(|name| name.trim()).collect();
    let mut uses = HashMap::<String, usize>::default();
    let column = |(name, place): (&&str, usize)| {
        let is_named = !name.trim().is_empty();
        let stem = if is_named { name.trim().into() } else { format!("column{place}") };
        let count = uses.entry(stem.clone()).or_default();
        loop {
            *count += 1;
            let name = if *count == 1 { stem.clone() } else { format!("{stem}_{count}") };
            if (is_named && *count == 1) || !written.contains(name.as_str()) {
                return Column { name: name.into(), is_named };
            }
        }
    };
    header.iter().zip(1..).map(column).collect()
}

#[cfg(test)]
mod tests {
    use super::super::Value;
    use super::*;

    fn read(text: impl AsRef<[u8]>) -> Result<String, String> {
        let rows = CsvRows::new(text.as_ref(), 1 << 20).and_then(|rows| rows.map(|row| row.map(Value::from)).collect());
        rows.map(|rows: Vec<_>| Value::from(rows).to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_table_gives_the_same_rows_however_it_was_saved() {
        let clean = r#"[{"lot":"007","temp":"21,5"},{"lot":"008","temp":"22,0"}]"#;
        for saved in [
            "lot,temp\n007,\"21,5\"\n008,\"22,0\"",
            "\u{feff}lot;temp\r\n007;21,5\r\n008;22,0\r\n",
            "lot\ttemp\r007\t21,5\r008\t22,0\r",
            "\u{feff}sep=|\nlot|temp\n007|21,5\n008|22,0\n",
            "Press 4, night shift\nlot;temp\n007;21,5\n008;22,0\n",
            "Report;\n;\nlot;temp\n\n007;21,5\n;\n008;22,0\n\n",
            "Report\nExported;2027-01-02;06:00\n\nlot;temp\n007;21,5\n008;22,0\n",
            "lot;temp;\n007;21,5;\n008;22,0\n",
            ";lot;temp\n;007;21,5\n;008;22,0\n",
            "lot; temp\n007; 21,5\n008; 22,0\n",
            "lot;temp\n007;21,5\nlot;temp\n008;22,0\n",
        ] {
            assert_eq!(read(saved).as_deref(), Ok(clean), "{saved:?}");
        }
    }

    #[test]
    fn repeated_and_empty_names_lose_no_value() {
        let expected = r#"[{"t":"1","t_3":"2","column3":"3","t_2":"4"}]"#;
        assert_eq!(read("t,t,,t_2\n1,2,3,4").unwrap(), expected);
    }

    #[test]
    fn one_column_or_no_rows_is_still_a_table() {
        assert_eq!(read("note\nfine\na;b\nok\n").unwrap(), r#"[{"note":"fine"},{"note":"a;b"},{"note":"ok"}]"#);
        assert_eq!(read("lot,temp\n").unwrap(), "[]");
        assert_eq!(read("").unwrap(), "[]");
    }

    #[test]
    fn what_cannot_be_read_is_refused_with_its_line() {
        for (saved, reason) in [
            (&b"a,b\r\n\r\n\"x\r\ny\",2\r\n3\r\n4,5\r\n"[..], "line 5 has 1 cells, but the header on line 1 has 2"),
            (b"temp\n21,5\n22,5\n", "line 2 has 2 cells"),
            (b"a,b\nx,y,z\nu,v,w\n", "line 2 has 3 cells"),
            (b"a,b\n1,\"2\n3,4\n", "a quote on line 2 is never closed"),
            (b"a,b\n1,20 \xb0C\n", "line 2 is not UTF-8"),
            (b"Press 4, nights\n\nlot,temp\n7,21\n", "the header could be line 1 or line 3"),
            (b"Order,,Reading,\nlot,press,temp,unit\n7,a,21,C\n", "the header could be line 1 or line 2"),
        ] {
            let refusal = read(saved).unwrap_err();
            assert!(refusal.starts_with(reason), "{refusal}");
        }
    }

    #[test]
    fn an_endless_input_is_read_a_row_at_a_time_and_an_endless_row_is_refused() {
        let mut rows = CsvRows::new(b"a,b\n1,2\n3,\"".chain(io::repeat(b'x')), 1 << 20).unwrap();
        assert_eq!(rows.next().unwrap().unwrap(), Map::from_iter([("a", "1"), ("b", "2")]));
        assert_eq!(rows.line(), 2);
        assert!(matches!(rows.next(), Some(Err(CsvError::LongRow(2)))));
        assert!(rows.next().is_none());
    }
}
