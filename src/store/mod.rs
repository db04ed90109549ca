//! Everything that must outlive the process, in one LMDB environment with one writer thread.
//!
//! - Work handed to the writer is committed in order and in groups, so one sync covers every flow
//!   and the broker. Nobody hears of a write before it is synced.
//! - A queue's records and its counters change in the same transaction.
//! - Every record has a checksum. A damaged one is set aside in a file, never handed out.

mod block;
mod counts;
mod damage;
mod database;
mod gauge;
mod letters;
mod queue;
mod records;
mod room;
mod table;
mod txn;
mod writer;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Mutex, RecursiveRwLock};

pub use block::Records;
pub use counts::{Counts, Fate};
pub use gauge::{Condition, DiskUsage};
pub use letters::{DeadLetter, LetterId};
pub use queue::{Queue, QueueState, Suspect};
pub use table::{Table, hashed};
pub use txn::{Txn, View};
pub use writer::Job;

use database::Database;
use gauge::Gauge;

/// The folder, inside the data folder, for files of expired dead letters.
pub const ARCHIVE: &str = "archive";
const DAMAGED: &str = "damaged";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Lmdb(#[from] heed::Error),
    #[error("cannot use {path}: {source}")]
    Io { path: PathBuf, source: std::io::Error },
    #[error("another node is using the data folder {0}: stop it, or choose another folder with --data")]
    InUse(PathBuf),
    #[error("the data folder has format {found}, and this Millrace reads up to {known}: run a newer Millrace")]
    NewerFormat { found: u32, known: u32 },
    #[error("the store is closed")]
    Closed,
}

impl StoreError {
    fn at(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A handle on the node's store.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    /// Readers and the writer share this lock. Only swapping the file takes it whole.
    database: RecursiveRwLock<Database>,
    queues: Mutex<Queues>,
    work: Arc<writer::Work>,
    writer: Mutex<Option<JoinHandle<()>>>,
    gauge: Gauge,
    crashed: bool,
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
        let (database, crashed) = Database::open(folder)?;
        let store = Self(Arc::new(Shared {
            folder: folder.into(),
            database: RecursiveRwLock::new(database),
            queues: Mutex::default(),
            work: Arc::default(),
            writer: Mutex::default(),
            gauge: Gauge::new(max_disk_usage),
            crashed,
        }));
        store.load_queues()?;
        store.measure(Some(store.read(|view| view.live_bytes())?));
        *store.0.writer.lock() = Some(writer::spawn(store.clone()).map_err(StoreError::at(folder))?);
        Ok(store)
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Whether the last process to use this store ended without [`Self::close`].
    pub fn crashed(&self) -> bool {
        self.0.crashed
    }

    /// Reads on this thread, which may wait for the disk. Async code calls [`Self::fetch`].
    pub fn read<T>(&self, read: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let database = self.0.database.read();
        let lmdb = database.env.read_txn()?;
        read(&View { store: self, database: &database, lmdb: &lmdb })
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
        self.0.database.read().mark_stopped()
    }
}
