//! The LMDB environment and the version of the data format.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use heed::types::Bytes;
use heed::{CommitOrAbort, Env, EnvOpenOptions, WithoutTls};

use super::{Result, StoreError, Table};

/// Raised whenever an older Millrace would misread the data folder.
const FORMAT: u32 = 1;
const FORMAT_KEY: &[u8] = b"format";
/// Present from open to close, so that the next start can tell a crash from a stop.
const RUNNING_KEY: &[u8] = b"running";
/// Address space only. LMDB cannot even delete once its map is full, so the map is never the limit.
/// 256 GiB is what fits on Arm kernels with 39-bit addresses.
const MAP_SIZE: usize = 1 << 38;

pub(super) type Rows = heed::Database<'static, Bytes, Bytes>;

pub(super) struct Database {
    pub env: Env<WithoutTls>,
    /// The format version and the crash marker: readable by every version, so they have no checksum.
    header: Rows,
    pub blocks: Rows,
    tables: Vec<Rows>,
    _lock: File,
}

impl Database {
    /// Also says whether the last process crashed.
    pub fn open(folder: &Path) -> Result<(Self, bool)> {
        let path = folder.join("store");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(StoreError::at(&path))?;
        let lock = File::open(folder).map_err(StoreError::at(folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(folder.into()),
            TryLockError::Error(error) => StoreError::at(folder)(error),
        })?;

        let mut options = EnvOpenOptions::new().read_txn_without_tls();
        options.map_size(MAP_SIZE).max_dbs(16).max_readers(1024);
        // SAFETY: the lock on the folder keeps other nodes from changing the mapped file.
        #[allow(unsafe_code)]
        let env = unsafe { options.open(&path) }?;

        let mut crashed = false;
        let opened = env.create_databases_and_commit(env.write_txn()?, |opener, txn| {
            let header = opener.create_database::<Bytes, Bytes>(txn, Some("header"))?;
            let found =
                header.get(txn, FORMAT_KEY)?.and_then(|it| it.try_into().ok()).map_or(FORMAT, u32::from_le_bytes);
            if found > FORMAT {
                return Err(StoreError::NewerFormat { found, known: FORMAT });
            }
            crashed = header.get(txn, RUNNING_KEY)?.is_some();
            header.put(txn, FORMAT_KEY, &FORMAT.to_le_bytes())?;
            header.put(txn, RUNNING_KEY, &[])?;
            let blocks = opener.create_database(txn, Some("blocks"))?;
            let tables = Table::ALL.map(|table| opener.create_database(txn, Some(table.name())));
            Ok(CommitOrAbort::<_, ()>::Commit((header, blocks, tables)))
        })?;
        let (header, blocks, tables) = opened.unwrap_commit();
        let tables = tables.into_iter().collect::<heed::Result<_>>()?;
        // A synced file is still lost in a power cut if the folders that name it are not synced.
        for folder in [&path, folder] {
            File::open(folder).and_then(|folder| folder.sync_all()).map_err(StoreError::at(folder))?;
        }
        Ok((Self { env, header, blocks, tables, _lock: lock }, crashed))
    }

    pub fn table(&self, table: Table) -> Rows {
        self.tables[table as usize]
    }

    pub fn mark_stopped(&self) -> Result<()> {
        let mut txn = self.env.write_txn()?;
        self.header.delete(&mut txn, RUNNING_KEY)?;
        Ok(txn.commit()?)
    }
}
