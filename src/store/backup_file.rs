//! The layout of a backup: one stream, which needs no seeking to write or to read.
//!
//! After [`MAGIC`] and the format (4 bytes) come entries: a kind (1), the lengths of a key (2) and
//! a value (4), both of those, and a checksum (8) that also covers every entry before. Numbers are
//! little-endian. The last entry is of the kind [`END`].

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::database::Tree;
use super::folder::{self, FORMAT};
use super::{Progress, Result, StoreError};

const MAGIC: &[u8; 16] = b"Millrace backup\n";
const BUFFER: usize = 256 << 10;
const HEADING: usize = 7;

/// The kinds below these are rows, by the index of their tree.
const ARCHIVE: u8 = 0xf0;
const PIECE: u8 = 0xf1;
const END: u8 = 0xff;

pub(super) enum Entry<'a> {
    Row(Tree, &'a [u8], &'a [u8]),
    /// Starts the file of this name in `archive/`.
    Archive(&'a OsStr),
    /// The next part of that file.
    Piece(&'a [u8]),
}

fn chain(sum: u64, parts: [&[u8]; 3]) -> u64 {
    parts.into_iter().fold(sum, |sum, part| xxh3_64_with_seed(part, sum))
}

pub(super) struct Writer<W: Write> {
    out: BufWriter<W>,
    sum: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut out = BufWriter::with_capacity(BUFFER, out);
        out.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat()).map_err(StoreError::Output)?;
        Ok(Self { out, sum: FORMAT.into() })
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let written = match entry {
            Entry::Row(tree, key, row) => self.write(tree.index() as u8, key, row),
            Entry::Archive(name) => self.write(ARCHIVE, name.as_bytes(), &[]),
            Entry::Piece(bytes) => self.write(PIECE, &[], bytes),
        };
        written.map_err(StoreError::Output)
    }

    pub fn finish(mut self) -> Result<()> {
        self.write(END, &[], &[]).and_then(|()| self.out.flush()).map_err(StoreError::Output)
    }

    fn write(&mut self, kind: u8, key: &[u8], value: &[u8]) -> io::Result<()> {
        let mut heading = [kind; HEADING];
        heading[1..3].copy_from_slice(&(key.len() as u16).to_le_bytes());
        heading[3..].copy_from_slice(&(value.len() as u32).to_le_bytes());
        self.sum = chain(self.sum, [&heading, key, value]);
        [&heading, key, value, &self.sum.to_le_bytes()].into_iter().try_for_each(|part| self.out.write_all(part))
    }
}

pub(super) struct Reader {
    path: PathBuf,
    input: BufReader<File>,
    entry: Vec<u8>,
    progress: Progress,
    sum: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(StoreError::at(path))?;
        let progress = Progress { done: 0, total: file.metadata().map_err(StoreError::at(path))?.len() };
        let input = BufReader::with_capacity(BUFFER, file);
        let mut reader = Self { path: path.into(), input, entry: Vec::new(), progress, sum: 0 };
        let start = reader.read(MAGIC.len() + 4).ok().and_then(|()| reader.entry.strip_prefix(MAGIC)?.try_into().ok());
        let format = start.map(u32::from_le_bytes).ok_or_else(|| reader.bad("it does not start as a backup does"))?;
        folder::readable(format)?;
        reader.sum = format.into();
        Ok(reader)
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn next(&mut self) -> Result<Option<Entry<'_>>> {
        let start = self.progress.done;
        self.read(HEADING)?;
        let heading @ [kind, k0, k1, v0, v1, v2, v3] = *self.entry.first_chunk().expect("a heading was read");
        let (key, value) = (usize::from(u16::from_le_bytes([k0, k1])), u32::from_le_bytes([v0, v1, v2, v3]) as usize);
        self.read(key + value + 8)?;
        let (key, rest) = self.entry.split_at(key);
        let (value, sum) = rest.split_at(value);
        self.sum = chain(self.sum, [&heading, key, value]);
        let name = OsStr::from_bytes(key);
        match (kind, Tree::all().nth(kind.into())) {
            _ if sum != self.sum.to_le_bytes() => {
                Err(self.bad(&format!("the entry at byte {start} fails its checksum")))
            }
            (_, Some(tree)) => Ok(Some(Entry::Row(tree, key, value))),
            // A name with a path in it would be written outside the data folder.
            (ARCHIVE, _) if Path::new(name).file_name() == Some(name) => Ok(Some(Entry::Archive(name))),
            (PIECE, _) => Ok(Some(Entry::Piece(value))),
            (END, _) if self.progress.done == self.progress.total => Ok(None),
            _ => Err(self.bad(&format!("the entry at byte {start} does not belong there"))),
        }
    }

    fn read(&mut self, length: usize) -> Result<()> {
        if length as u64 > self.progress.total - self.progress.done {
            return Err(self.bad(&format!("it is cut short or damaged after byte {}", self.progress.done)));
        }
        self.entry.resize(length, 0);
        self.progress.done += length as u64;
        self.input.read_exact(&mut self.entry).map_err(StoreError::at(&self.path))
    }

    fn bad(&self, reason: &str) -> StoreError {
        StoreError::BadBackup { path: self.path.clone(), reason: reason.into() }
    }
}
