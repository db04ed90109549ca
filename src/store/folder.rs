//! The files of a data folder, its lock and the version of its format.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{Result, StoreError};

/// Raised whenever an older Millrace would misread a data folder or a backup.
pub(super) const FORMAT: u32 = 1;

/// The folder, inside the data folder, for files of expired dead letters.
pub const ARCHIVE: &str = "archive";
pub const DAMAGED: &str = "damaged";
pub(super) const STORE: &str = "store";
/// Where a restore builds what it then moves into place.
pub(super) const RESTORING: &str = "restoring";

pub(super) const DATA: &str = "store/data.mdb";
pub(super) const READERS: &str = "store/lock.mdb";
/// The next [`DATA`], while it is being built.
pub(super) const DRAFT: &str = "store/draft.mdb";
/// Plain text, so that any version can read it without opening anything else. It is written last,
/// so it also says that the store once existed.
const VERSION: &str = "store/format";
/// Present from open to close, so that the next start can tell a crash from a stop.
pub(super) const RUNNING: &str = "store/running";
/// Left by a process that died of a fault that a damaged file can cause.
pub(super) const SUSPECT: &str = "store/suspect";

/// A data folder that no other process is using, in a format that this version reads.
pub(super) struct Folder {
    pub path: PathBuf,
    /// The lock is on the folder itself, so taking it changes nothing on disk.
    _lock: File,
}

impl Folder {
    pub fn create(path: &Path) -> Result<Self> {
        create_private(path)?;
        Self::lock(path)
    }

    pub fn lock(path: &Path) -> Result<Self> {
        let lock = File::open(path).map_err(StoreError::at(path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(path.into()),
            TryLockError::Error(error) => StoreError::at(path)(error),
        })?;
        let folder = Self { path: path.into(), _lock: lock };
        folder.format()?.map_or(Ok(()), readable)?;
        Ok(folder)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.join(name).exists()
    }

    /// Whether a store was ever completed here.
    pub fn has_store(&self) -> bool {
        self.has(VERSION) || self.has(DATA)
    }

    /// `None` if the file is missing or damaged.
    pub fn format(&self) -> Result<Option<u32>> {
        match fs::read(self.join(VERSION)) {
            Ok(text) => Ok(str::from_utf8(&text).ok().and_then(|text| text.trim().parse().ok())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StoreError::at(&self.join(VERSION))(error)),
        }
    }

    pub fn write_format(&self) -> Result<()> {
        write_synced(&self.join(VERSION), format!("{FORMAT}\n").as_bytes())
    }

    /// Makes the finished draft the store's file, in one step.
    pub fn adopt_draft(&self) -> Result<()> {
        rename(&self.join(DRAFT), &self.join(DATA))
    }
}

pub(super) fn readable(found: u32) -> Result<()> {
    if found > FORMAT { Err(StoreError::NewerFormat { found, known: FORMAT }) } else { Ok(()) }
}

pub(super) fn create_private(path: &Path) -> Result<()> {
    if !path.is_dir() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::at(path))?;
        sync_name(path)?;
    }
    Ok(())
}

pub(super) fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    File::create(path).and_then(|mut file| file.write_all(bytes).and(file.sync_all())).map_err(StoreError::at(path))?;
    sync_name(path)
}

pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(StoreError::at(from))?;
    sync_name(to)
}

/// Removes a file, if it is there.
pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(StoreError::at(path)).and_then(|()| sync_name(path)),
    }
}

/// A synced file is still lost in a power cut if the folder that names it is not synced.
pub fn sync_name(path: &Path) -> Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    File::open(parent).and_then(|parent| parent.sync_all()).map_err(StoreError::at(parent))
}

/// The files directly inside a folder, which may be missing, with their sizes.
pub(super) fn files(path: &Path) -> impl Iterator<Item = (PathBuf, u64)> + use<> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok().filter(fs::Metadata::is_file)?.len())))
}

/// The size and the free space of the volume that holds `path`. One that cannot be measured is
/// limited by its refusals alone.
pub(super) fn volume(path: &Path) -> (u64, u64) {
    // Some file systems have no blocks to count and report zero.
    let volume = rustix::fs::statvfs(path).ok().filter(|it| it.f_blocks > 0);
    volume.map_or((0, u64::MAX), |it| (it.f_blocks * it.f_frsize, it.f_bavail * it.f_frsize))
}
