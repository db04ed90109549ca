//! The rows of a CSV text that hold something, each with its line.

use std::io::{self, Chain, ErrorKind, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::CsvError;

/// Follows every input as a last row. The parser lets an open quote run to the end without a word,
/// so finding this inside a cell is the only sign of one. The character is DOS's end-of-file mark.
const END: &[u8] = b"\n\x1a\n";
/// What the parser may have read beyond the row in hand.
const BUFFER: usize = 32 << 10;

#[derive(Clone, Default)]
pub(super) struct Record {
    pub cells: ByteRecord,
    pub line: u64,
    pub follows_gap: bool,
}

impl Record {
    /// The number of cells up to the last that holds something.
    pub fn extent(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| is_blank(cell)).count()
    }

    pub fn texts(&self) -> impl Iterator<Item = Result<&str, CsvError>> {
        self.cells.iter().map(|cell| str::from_utf8(cell).map_err(|_| CsvError::Encoding(self.line)))
    }
}

pub(super) fn is_blank(cell: &[u8]) -> bool {
    matches!(cell.trim_ascii(), b"" | b"\x1a")
}

pub(super) struct Records<R> {
    reader: Reader<Feed<Chain<R, &'static [u8]>>>,
    longest_row: usize,
    last_line: u64,
}

impl<R: Read> Records<R> {
    pub fn new(input: R, separator: u8, longest_row: usize) -> Self {
        let feed = Feed { input: input.chain(END), after_return: false, allowance: 0 };
        let mut builder = ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true).buffer_capacity(BUFFER);
        Self { reader: builder.from_reader(feed), longest_row, last_line: 0 }
    }

    /// False at the end.
    pub fn read(&mut self, record: &mut Record) -> Result<bool, CsvError> {
        loop {
            self.reader.get_mut().allowance = self.longest_row.saturating_add(BUFFER);
            match self.reader.read_byte_record(&mut record.cells) {
                Ok(false) => return Ok(false),
                Ok(true) if record.extent() == 0 && !record.cells.as_slice().ends_with(END) => {}
                Ok(true) => break,
                Err(_) if self.reader.get_ref().allowance == 0 => return Err(CsvError::LongRow(self.last_line)),
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        // Counted back from the end, since the parser's own start of a row includes empty lines before it.
        let (text, next_line) = (record.cells.as_slice(), self.reader.position().line());
        let breaks = text.iter().filter(|byte| **byte == b'\n').count() as u64;
        if text.ends_with(END) {
            return Err(CsvError::OpenQuote(next_line - breaks));
        }
        record.line = next_line - breaks - 1;
        record.follows_gap = record.line > self.last_line + 1;
        self.last_line = next_line - 1;
        Ok(true)
    }
}

/// Gives the parser one kind of line ending, which is the one it counts, and no more than a row may hold.
struct Feed<R> {
    input: R,
    after_return: bool,
    allowance: usize,
}

impl<R: Read> Read for Feed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.allowance == 0 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        loop {
            let (length, mut kept) = (self.input.read(buffer)?, 0);
            for place in 0..length {
                let byte = buffer[place];
                if !(byte == b'\n' && self.after_return) {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            if kept > 0 || length == 0 {
                self.allowance = self.allowance.saturating_sub(kept);
                return Ok(kept);
            }
        }
    }
}
