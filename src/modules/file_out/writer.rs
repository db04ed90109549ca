//! Sorts a batch into its files, and says what became of each message. Everything here blocks.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::append::Appender;
use super::record::Record;
use super::{FileFormat, FileOut};
use crate::expr::{FilePath, Template};
use crate::message::Message;
use crate::module::{Failure, FailureKind};
use crate::settings::{Access, AccessError};

const MOST_OPEN_FILES: usize = 128;
const MOST_REMEMBERED_FILES: usize = 10_000;

type Written = Result<(), Failure>;
type OpenFiles<'a> = HashMap<Cow<'a, str>, Appender<'a>>;

pub struct Writer {
    path: Template<FilePath>,
    format: FileFormat,
    create_folders: bool,
    access: Access,
    /// The files whose last write from here succeeded.
    sound: Mutex<HashSet<PathBuf>>,
}

impl Writer {
    pub fn new(settings: &FileOut, access: Access) -> Result<Self, Failure> {
        let FileOut { ref path, format, create_folders } = *settings;
        Ok(Self { path: path.bind(&access)?, format, create_folders, access, sound: Mutex::default() })
    }

    /// Finds at the start that a fixed path is out of bounds, rather than once for each message.
    pub fn check_access(&self) -> Written {
        match self.path.constant().map(|path| self.access.path(Path::new(path))) {
            None | Some(Ok(_) | Err(AccessError::Io { .. })) => Ok(()),
            Some(Err(refusal)) => Err(Failure::permanent(refusal)),
        }
    }

    /// A result for each message, up to and including the first that must be tried again.
    pub fn write(&self, batch: &[Message]) -> Vec<Written> {
        let (mut results, mut open) = (Vec::with_capacity(batch.len()), OpenFiles::default());
        for (place, message) in batch.iter().enumerate() {
            results.push(self.add(place, message, &mut open));
            if open.len() == MOST_OPEN_FILES {
                self.commit(&mut open, &mut results);
            }
            if results.last().is_some_and(|last| last.as_ref().is_err_and(|it| it.kind != FailureKind::Permanent)) {
                break;
            }
        }
        self.commit(&mut open, &mut results);
        results
    }

    fn add<'a>(&'a self, place: usize, message: &'a Message, open: &mut OpenFiles<'a>) -> Written {
        let record = Record::of(&message.data, self.format)?;
        let file = match open.entry(self.path.render(message)?) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let file = self.open(Path::new(&**entry.key()))?;
                entry.insert(file)
            }
        };
        file.records.push((place, record));
        Ok(())
    }

    fn open<'a>(&self, path: &Path) -> Result<Appender<'a>, Failure> {
        let place = self.access.path(path).map_err(|error| match error {
            AccessError::Io { source, .. } => self.failure(path, &source),
            refusal => Failure::permanent(refusal),
        })?;
        Appender::open(place, self.create_folders).map_err(|error| self.failure(path, &error))
    }

    /// Goes by each file's first message, so that every message before a failure has been written.
    fn commit(&self, open: &mut OpenFiles, results: &mut Vec<Written>) {
        let mut files: Vec<_> = open.drain().map(|(_, file)| file).collect();
        files.sort_unstable_by_key(|file| file.records[0].0);
        for file in files {
            let ends_soundly = self.sound.lock().remove(&file.path);
            match file.commit(self.format, ends_soundly) {
                Ok(refused) => refused.into_iter().for_each(|(place, failure)| results[place] = Err(failure)),
                Err(error) => {
                    results.truncate(file.records[0].0);
                    return results.push(Err(Failure::unreachable(cannot_write(&file.path, &error))));
                }
            }
            let mut sound = self.sound.lock();
            if sound.len() == MOST_REMEMBERED_FILES {
                sound.clear();
            }
            sound.insert(file.path);
        }
    }

    /// A name that one message brought must not hold up the others.
    fn failure(&self, path: &Path, error: &io::Error) -> Failure {
        use ErrorKind::{AlreadyExists, InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
        let bad_name =
            matches!(error.kind(), InvalidFilename | InvalidInput | IsADirectory | NotADirectory | AlreadyExists);
        let reason = cannot_write(path, error);
        if bad_name && self.path.constant().is_none() {
            Failure::permanent(reason)
        } else {
            Failure::unreachable(reason)
        }
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write to {:.500}: {error}", path.to_string_lossy())
}
