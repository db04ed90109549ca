//! Rolling log files: `log20270102.log`, then `log20270102_001.log`, and so on.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use chrono::NaiveDate;

use crate::settings::Logging;

const DAY: &str = "%Y%m%d";

/// Sorts from the oldest file to the newest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    day: NaiveDate,
    part: u32,
}

impl Name {
    /// Only a name that this code would write, so that nobody else's file is ever deleted.
    fn parse(text: &str) -> Option<Self> {
        let stem = text.strip_prefix("log")?.strip_suffix(".log")?;
        let (day, part) = stem.split_once('_').unwrap_or((stem, "0"));
        let name = Self { day: NaiveDate::parse_from_str(day, DAY).ok()?, part: part.parse().ok()? };
        (name.text() == text).then_some(name)
    }

    fn text(self) -> String {
        match self.part {
            0 => format!("log{}.log", self.day.format(DAY)),
            part => format!("log{}_{part:03}.log", self.day.format(DAY)),
        }
    }
}

pub(super) struct Files {
    folder: PathBuf,
    max_size: u64,
    max_files: usize,
    current: Option<(Name, File)>,
}

impl Files {
    pub fn new(folder: PathBuf, settings: &Logging) -> Self {
        Self { folder, max_size: settings.max_file_size.0, max_files: settings.max_files, current: None }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Appends whole lines to the files of `day`. On an error, `lines` is left at those not written.
    pub fn append(&mut self, day: NaiveDate, lines: &mut &str) -> io::Result<()> {
        while self.max_files > 0 && !lines.is_empty() {
            // An error leaves no file open, so that the next call starts afresh.
            let (name, mut file) = match self.current.take() {
                // An operator may have deleted it to make room.
                Some((name, file)) if name.day == day && file.metadata()?.nlink() > 0 => (name, file),
                _ => self.open(
                    self.names()?.into_iter().filter(|name| name.day == day).max().unwrap_or(Name { day, part: 0 }),
                )?,
            };
            let size = file.metadata()?.len();
            let length = self.fitting(lines, size);
            if length == 0 {
                let part = name.part.checked_add(1).ok_or_else(|| io::Error::other("the day has too many files"))?;
                self.current = Some(self.open(Name { day, part })?);
                continue;
            }
            // A full disk may take half a line, to which the next line would be glued.
            file.write_all(&lines.as_bytes()[..length]).inspect_err(|_| drop(file.set_len(size)))?;
            *lines = &lines[length..];
            self.current = Some((name, file));
        }
        Ok(())
    }

    /// The length of the whole lines that fit in a file of `size`. An empty file takes one, however long.
    fn fitting(&self, lines: &str, size: u64) -> usize {
        let room = usize::try_from(self.max_size.saturating_sub(size)).unwrap_or(usize::MAX);
        match lines[..lines.floor_char_boundary(room)].rfind('\n') {
            Some(end) => end + 1,
            None if size == 0 => lines.find('\n').map_or(lines.len(), |end| end + 1),
            None => 0,
        }
    }

    /// Deletes the oldest files first, which on a full disk may make the room for this one.
    fn open(&self, name: Name) -> io::Result<(Name, File)> {
        let mut others = self.names()?;
        others.retain(|other| *other != name);
        others.sort_unstable();
        for old in others.iter().rev().skip(self.max_files - 1) {
            // One file too many is better than no log.
            let _ = fs::remove_file(self.folder.join(old.text()));
        }
        Ok((name, File::options().create(true).append(true).mode(0o640).open(self.folder.join(name.text()))?))
    }

    fn names(&self) -> io::Result<Vec<Name>> {
        DirBuilder::new().recursive(true).mode(0o750).create(&self.folder)?;
        Ok(fs::read_dir(&self.folder)?.filter_map(|entry| Name::parse(entry.ok()?.file_name().to_str()?)).collect())
    }
}
