//! The LMDB environment, and the spare pages at the end of its file.

use std::fs::{self, File};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use heed::types::Bytes;
use heed::{CommitOrAbort, Env, EnvFlags, EnvOpenOptions, RoTxn, RwTxn, WithoutTls};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::folder::{self, DATA, Folder, READERS, STORE};
use super::{Result, StoreError, Table};

/// Address space only. LMDB cannot even delete once its map is full, so the map is never the limit.
/// 256 GiB is what fits on Arm kernels with 39-bit addresses.
const MAP_SIZE: usize = 1 << 38;
/// A header and 64 bytes for each of about a thousand readers.
const READERS_SIZE: usize = 64 << 10;
/// How much of the file may gather in the process's memory.
const MOST_TOUCHED: u64 = 32 << 20;
pub(super) const LONGEST_KEY: usize = 511;

pub(super) type Rows = heed::Database<'static, Bytes, Bytes>;

/// One of the B-trees in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Tree {
    Table(Table),
    Blocks,
}

impl Tree {
    pub const COUNT: usize = Table::ALL.len() + 1;

    /// In the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        Table::ALL.into_iter().map(Self::Table).chain([Self::Blocks])
    }

    pub fn index(self) -> usize {
        match self {
            Self::Table(table) => table as usize,
            Self::Blocks => Table::ALL.len(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Table(table) => table.name(),
            Self::Blocks => "blocks",
        }
    }
}

/// The keys of a tree from `first` to `last`, both included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub tree: Tree,
    pub first: Vec<u8>,
    pub last: Vec<u8>,
}

impl Span {
    pub fn key(tree: Tree, key: &[u8]) -> Self {
        Self { tree, first: key.into(), last: key.into() }
    }

    pub fn prefix(tree: Tree, prefix: &[u8]) -> Self {
        let mut last = prefix.to_vec();
        last.resize(LONGEST_KEY, u8::MAX);
        Self { tree, first: prefix.into(), last }
    }

    pub fn contains(&self, tree: Tree, key: &[u8]) -> bool {
        self.tree == tree && *self.first <= *key && *key <= *self.last
    }

    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        // LMDB refuses to seek an empty key.
        let first = if self.first.is_empty() { Bound::Unbounded } else { Bound::Included(&self.first[..]) };
        (first, Bound::Included(&self.last))
    }
}

pub(super) struct Database {
    pub env: Env<WithoutTls>,
    trees: Vec<Rows>,
    path: PathBuf,
    file: File,
    /// How far the file is known to have its space on the volume.
    allocated: AtomicU64,
    /// Roughly how much of the file this process has mapped into its memory.
    touched: AtomicU64,
}

/// Deletes need pages too. So the file ends in this much unused space, which nobody else on the
/// volume can take. A large store needs more, to list its pages as free.
pub(super) fn cushion(live: u64) -> u64 {
    (512 << 10) + live / 256
}

impl Database {
    /// Writes nothing to an existing store, so that a node starts on a full volume.
    pub fn open(folder: &Folder) -> Result<Self> {
        // LMDB would make a sparse file, and touching a hole in it on a full volume raises SIGBUS.
        if !fs::metadata(folder.join(READERS)).is_ok_and(|file| file.len() == READERS_SIZE as u64) {
            folder::write_synced(&folder.join(READERS), &[0; READERS_SIZE])?;
        }
        let env = environment(&folder.join(STORE), EnvFlags::empty())?;
        let opened = env.open_databases_and_commit(env.read_txn()?, |opener, txn| {
            let trees: [_; Tree::COUNT] = each_tree(|name| opener.open_database::<Bytes, Bytes>(txn, Some(name)));
            Ok::<_, StoreError>(CommitOrAbort::<_, ()>::Commit(trees))
        })?;
        let missing = || StoreError::Damaged("a table is missing".into());
        let trees = opened.unwrap_commit().into_iter().map(|tree| tree?.ok_or_else(missing)).collect::<Result<_>>()?;
        Self::of(env, trees, folder.join(DATA))
    }

    /// An empty database that one thread fills, and that syncs only when told to.
    pub fn create(path: &Path) -> Result<Self> {
        let env = environment(path, EnvFlags::NO_SUB_DIR | EnvFlags::NO_LOCK | EnvFlags::NO_SYNC)?;
        let created = env.create_databases_and_commit(env.write_txn()?, |opener, txn| {
            let trees = each_tree(|name| opener.create_database::<Bytes, Bytes>(txn, Some(name)));
            Ok::<_, StoreError>(CommitOrAbort::<_, ()>::Commit(trees))
        })?;
        let trees = created.unwrap_commit().into_iter().collect::<heed::Result<_>>()?;
        Self::of(env, trees, path.into())
    }

    fn of(env: Env<WithoutTls>, trees: Vec<Rows>, path: PathBuf) -> Result<Self> {
        let (file, allocated) = (env.try_clone_inner_file()?, env.real_disk_size()?.into());
        Ok(Self { env, trees, path, file, allocated, touched: AtomicU64::new(0) })
    }

    pub fn rows(&self, tree: Tree) -> Rows {
        self.trees[tree.index()]
    }

    pub fn table(&self, table: Table) -> Rows {
        self.rows(Tree::Table(table))
    }

    pub fn blocks(&self) -> Rows {
        self.rows(Tree::Blocks)
    }

    pub fn delete(&self, txn: &mut RwTxn, span: &Span) -> Result<usize> {
        Ok(self.rows(span.tree).delete_range(txn, &span.bounds())?)
    }

    /// The size of the pages that hold something.
    pub fn live_bytes(&self, txn: &RoTxn<WithoutTls>) -> Result<u64> {
        let size = |rows: &Rows| {
            let stat = rows.stat(txn)?;
            Ok((stat.branch_pages + stat.leaf_pages + stat.overflow_pages) as u64 * u64::from(stat.page_size))
        };
        self.trees.iter().map(size).sum()
    }

    /// The size of the pages that LMDB has ever used.
    pub fn extent(&self) -> u64 {
        (self.env.info().last_page_number as u64 + 1) * u64::from(self.env.unnamed_database_stat().page_size)
    }

    /// Makes sure that the file has `size` bytes on the volume, and takes `step` more if it has to grow.
    pub fn allocate(&self, size: u64, step: u64) -> Result<()> {
        let allocated = self.allocated.load(Relaxed);
        if allocated >= size {
            return Ok(());
        }
        let extend = |size: u64| match fallocate(&self.file, FallocateFlags::empty(), allocated, size - allocated) {
            // Such a file system cannot promise space, so the writes themselves find out.
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(size),
            Err(error) => Err(error),
        };
        let size = extend(size + step).or_else(|_| extend(size)).map_err(|it| StoreError::at(&self.path)(it.into()))?;
        self.allocated.store(size, Relaxed);
        Ok(())
    }

    pub fn refill_cushion(&self, live: u64) -> Result<()> {
        self.allocate(self.extent() + cushion(live), cushion(live))
    }

    pub fn touch(&self, bytes: usize) {
        self.touched.fetch_add(bytes as u64, Relaxed);
    }

    pub fn is_bloated(&self) -> bool {
        self.touched.load(Relaxed).min(self.allocated.load(Relaxed)) > MOST_TOUCHED
    }

    /// After it fails to write a meta page, LMDB refuses every transaction until it is opened again.
    pub fn is_fatal(&self) -> bool {
        matches!(self.env.read_txn(), Err(heed::Error::Mdb(heed::MdbError::Panic)))
    }
}

fn each_tree<T>(mut open: impl FnMut(&str) -> T) -> [T; Tree::COUNT] {
    let mut trees = Tree::all();
    std::array::from_fn(|_| open(trees.next().expect("there are that many trees").name()))
}

#[allow(unsafe_code)]
fn environment(path: &Path, flags: EnvFlags) -> Result<Env<WithoutTls>> {
    let mut options = EnvOpenOptions::new().read_txn_without_tls();
    options.map_size(MAP_SIZE).max_dbs(Tree::COUNT as u32);
    // SAFETY: the lock on the folder keeps other nodes from changing the mapped file. Only a draft
    // goes without LMDB's own locks, and it has one user with one transaction at a time.
    Ok(unsafe { options.flags(flags).open(path) }?)
}
