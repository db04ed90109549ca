//! Everything that must outlive the process, in one LMDB environment with one writer thread.
//!
//! - Work handed to the writer is committed in order and in groups, so one sync covers every flow
//!   and the broker. Nobody hears of a write before it is synced.
//! - A queue's records and its counters change in the same transaction.
//! - Every record has a checksum. Whatever is damaged is set aside in a file, never handed out or deleted.
//! - The file is only ever replaced whole, by renaming a synced draft over it.
//! - Opening a sound store takes the same time whatever it holds, and needs no free space.

mod audit;
mod backup;
mod backup_file;
mod block;
mod check;
mod compaction;
mod counts;
mod damage;
mod database;
mod draft;
mod folder;
mod gauge;
mod letters;
mod pages;
mod queue;
mod records;
mod restore;
mod room;
mod salvage;
mod table;
mod tripwire;
mod txn;
mod upkeep;
mod walk;
mod work;
mod writer;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use heed::MdbError;
use parking_lot::{MappedRecursiveRwLockReadGuard, Mutex, RecursiveRwLock, RecursiveRwLockReadGuard};

pub use audit::Report;
pub use backup::{backup, backup_folder};
pub use block::Records;
pub use check::{Progress, check};
pub use counts::{Counts, Fate};
pub use folder::{ARCHIVE, DAMAGED, sync_name};
pub use gauge::{Condition, DiskUsage};
pub use letters::{DeadLetter, LetterId};
pub use queue::{Queue, QueueState, Suspect};
pub use restore::restore;
pub use table::{Table, hashed};
pub use txn::{Txn, View};
pub use work::Job;

use database::Database;
use folder::{Folder, RUNNING, SUSPECT};
use gauge::Gauge;

/// Starts the name of a queue that a salvage found without its own.
pub const NAMELESS: &str = "nameless/";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Lmdb(#[from] heed::Error),
    #[error("cannot use {path}: {source}")]
    Io { path: PathBuf, source: std::io::Error },
    #[error("another node is using the data folder {0}: stop it, or choose another folder with --data")]
    InUse(PathBuf),
    #[error("the data has format {found}, and this Millrace reads up to {known}: run a newer Millrace")]
    NewerFormat { found: u32, known: u32 },
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error("no backup was made: {0}. A running node sets aside the damage that a backup finds, so a second try works")]
    BackupDamaged(String),
    #[error("{0} holds no store: name a node's data folder")]
    NoStore(PathBuf),
    #[error("{0} is not empty: restore into an empty or a new folder")]
    NotEmpty(PathBuf),
    #[error("a restore into {0} did not finish: run it again")]
    UnfinishedRestore(PathBuf),
    #[error("{path} is not a whole backup: {reason}")]
    BadBackup { path: PathBuf, reason: String },
    #[error("cannot write the backup: {0}")]
    Output(std::io::Error),
    #[error("the backup was given up because the node cannot write: see to the node's disk, then try again")]
    BackupGaveWay,
    #[error("a write to the store panicked")]
    Panicked,
    #[error("the store is closed")]
    Closed,
}

impl StoreError {
    fn at(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }

    /// What is wrong with the file, if this error shows it to be damaged.
    fn fault(&self) -> Option<String> {
        use MdbError::{Corrupted, CursorFull, Incompatible, Invalid, PageFull, PageNotFound, Problem};
        match self {
            Self::Damaged(fault) => Some(fault.clone()),
            Self::Lmdb(heed::Error::Mdb(
                error @ (Corrupted | CursorFull | Incompatible | Invalid | PageFull | PageNotFound | Problem),
            )) => Some(error.to_string()),
            _ => None,
        }
    }

    /// Whether the same write may succeed later. LMDB reports a write that a full volume cut short as `EIO`.
    fn is_the_disks(&self) -> bool {
        use MdbError::{MapFull, Panic};
        let lmdb = matches!(self, Self::Lmdb(heed::Error::Io(_) | heed::Error::Mdb(MapFull | Panic)));
        lmdb || matches!(self, Self::Io { .. }) || self.fault().is_some()
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A handle on the node's store.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    /// Readers and the writer share this lock. Only swapping the file takes it whole.
    database: RecursiveRwLock<Option<Database>>,
    queues: Mutex<Queues>,
    work: Arc<work::Work>,
    writer: Mutex<Option<JoinHandle<()>>>,
    gauge: Gauge,
    crashed: bool,
    /// Last, so that its lock outlasts the open file.
    folder: Folder,
}

#[derive(Default)]
struct Queues {
    by_name: BTreeMap<Arc<str>, Queue>,
    by_id: BTreeMap<u64, Queue>,
    last_id: u64,
}

impl Store {
    /// Opens the store in the data folder `folder`, creating both if need be.
    pub fn open(folder: &Path, max_disk_usage: Option<u64>) -> Result<Self> {
        let folder = Folder::create(folder)?;
        damage::prepare(&folder)?;
        tripwire::arm(&std::path::absolute(folder.join(SUSPECT)).map_err(StoreError::at(&folder.path))?);
        let store = Self(Arc::new(Shared {
            crashed: folder.has(RUNNING),
            folder,
            database: RecursiveRwLock::new(None),
            queues: Mutex::default(),
            work: Arc::default(),
            writer: Mutex::default(),
            gauge: Gauge::new(max_disk_usage),
        }));
        if let Err(error) = store.load(|| Ok(())) {
            let fault = error.fault().ok_or(error)?;
            store.load(|| damage::rebuild(&store.0.folder, &fault, BTreeMap::new()))?;
        }
        // An empty file takes no space, but a full volume may lack even an entry for it.
        if let Err(error) = folder::write_synced(&store.0.folder.join(RUNNING), &[]) {
            log::warn!("A crash of this run will look like a clean stop: {error}");
        }
        *store.0.writer.lock() = Some(writer::spawn(store.clone()).map_err(StoreError::at(store.folder()))?);
        Ok(store)
    }

    /// Opens the file, after `change` has had the chance to replace it, and reads the queues from it.
    fn load(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.reopen(&mut self.0.database.write(), change)?;
        self.load_queues()?;
        self.measure_afresh()
    }

    /// After an error the file stays closed, until the writer recovers.
    fn reopen(&self, database: &mut Option<Database>, change: impl FnOnce() -> Result<()>) -> Result<()> {
        *database = None;
        change()?;
        *database = Some(Database::open(&self.0.folder)?);
        Ok(())
    }

    fn database(&self) -> Result<MappedRecursiveRwLockReadGuard<'_, Database>> {
        let closed = |_| StoreError::Lmdb(MdbError::Panic.into());
        RecursiveRwLockReadGuard::try_map(self.0.database.read(), Option::as_ref).map_err(closed)
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder.path
    }

    /// Whether the last process to use this store ended without [`Self::close`].
    pub fn crashed(&self) -> bool {
        self.0.crashed
    }

    /// Reads on this thread, which may wait for the disk. Async code calls [`Self::fetch`].
    pub fn read<T>(&self, read: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let database = self.database()?;
        let result = read(&View { store: self, database: &database, lmdb: &database.env.read_txn()? });
        if let Some(fault) = result.as_ref().err().and_then(StoreError::fault) {
            self.0.work.suspect(&fault);
        }
        let bloated = database.is_bloated();
        drop(database);
        if bloated {
            self.0.work.survey();
        }
        result
    }

    /// Reads on a thread that is allowed to wait for the disk.
    pub async fn fetch<T: Send + 'static>(&self, read: impl FnOnce(&View) -> Result<T> + Send + 'static) -> Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || store.read(read)).await.map_err(|_| StoreError::Closed)?
    }

    /// Commits what is pending, records a clean stop and ends the writer.
    pub fn close(&self) -> Result<()> {
        self.0.work.close();
        let Some(writer) = self.0.writer.lock().take() else { return Ok(()) };
        writer.join().map_err(|_| StoreError::Closed)?;
        folder::remove(&self.0.folder.join(RUNNING))
    }
}
