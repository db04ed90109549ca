//! Adding to the end of one file, durably, whatever state a crash left that end in.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::FileFormat;
use super::record::Record;
use super::table::{Table, ends_in_quotes};
use crate::module::Failure;

pub struct Appender<'a> {
    file: File,
    pub path: PathBuf,
    /// Each with its place in the batch.
    pub records: Vec<(usize, Record<'a>)>,
}

impl Appender<'_> {
    pub fn open(path: PathBuf, create_folders: bool) -> io::Result<Self> {
        if create_folders {
            create_folder(folder_of(&path))?;
        }
        // A pipe or a device could block for ever, and cannot be synced.
        if fs::metadata(&path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::options().read(true).append(true).create(true).open(&path)?;
        Ok(Self { file, path, records: Vec::new() })
    }

    /// Writes and syncs the records, and lists those that do not suit the file. Unless `ends_soundly`
    /// vouches for it, a CSV file is read through to see how it ends.
    pub fn commit(&self, format: FileFormat, ends_soundly: bool) -> io::Result<Vec<(usize, Failure)>> {
        // Other lanes and modules may write here too. Closing the file unlocks it.
        self.file.lock().or_else(|error| if error.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(error) })?;
        let length = self.file.metadata()?.len();
        if length == 0 {
            // Before the first write, so that a file with something in it is sure to have its name on disk.
            File::open(folder_of(&self.path))?.sync_all()?;
        }
        let is_torn = length > 0 && format != FileFormat::Bytes && self.read(length - 1, 1)? != b"\n";
        let is_table = length > 0 && format == FileFormat::Csv;

        if is_table && is_torn {
            // A file that holds only the start of the header that an empty one would get is given the rest.
            let mut whole = Vec::new();
            let refused = self.encode(Table::default(), &mut whole);
            let header = whole.iter().position(|byte| *byte == b'\n').unwrap_or(0);
            if length <= header as u64 && whole.starts_with(&self.read(0, length as usize)?) {
                return self.write(&whole[length as usize..], length).map(|()| refused);
            }
        }
        let mut out = Vec::new();
        if is_table && (is_torn || !ends_soundly) && ends_in_quotes(self.rewound()?)? {
            out.extend(b"\"\n");
        } else if is_torn {
            out.push(b'\n');
        }
        let table = if is_table { Table::read(self.rewound()?)? } else { Table::default() };
        let refused = self.encode(table, &mut out);
        self.write(&out, length).map(|()| refused)
    }

    fn encode(&self, mut table: Table, out: &mut Vec<u8>) -> Vec<(usize, Failure)> {
        let mut refused = Vec::new();
        for (place, record) in &self.records {
            match record {
                Record::Line(line) => {
                    out.extend_from_slice(line);
                    out.push(b'\n');
                }
                Record::Bytes(bytes) => out.extend_from_slice(bytes),
                Record::Rows(rows) => refused.extend(table.write(rows, out).err().map(|failure| (*place, failure))),
            }
        }
        refused
    }

    fn write(&self, bytes: &[u8], length: u64) -> io::Result<()> {
        (&self.file).write_all(bytes).and_then(|()| self.file.sync_data()).inspect_err(|_| {
            // The batch will come again. If its start cannot be taken back, it is a torn line like any other.
            drop(self.file.set_len(length));
        })
    }

    fn read(&self, offset: u64, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    fn rewound(&self) -> io::Result<&File> {
        (&self.file).rewind().map(|()| &self.file)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Like `fs::create_dir_all`, but each new name is synced.
fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists());
    let missing: Vec<_> = missing.collect();
    missing.first().map_or(Ok(()), fs::create_dir_all)?;
    missing.iter().try_for_each(|created| File::open(folder_of(created))?.sync_all())
}
