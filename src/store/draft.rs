//! Builds the store's next file beside the present one: for a new store, a compaction, a salvage or a restore.

use std::path::PathBuf;

use heed::{MdbError, PutFlags};

use super::database::{Database, Span, Tree};
use super::folder::{self, DRAFT, Folder, STORE};
use super::{Result, table};

/// How much is gathered for one transaction.
const BATCH: usize = 4 << 20;

enum Edit {
    Put(Tree, Vec<u8>, Vec<u8>),
    Clear(Span),
}

/// Deletes its file when it is dropped unfinished.
pub(super) struct Draft {
    database: Database,
    edits: Vec<Edit>,
    gathered: usize,
    unfinished: Unfinished,
}

struct Unfinished(Option<PathBuf>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        // What cannot be removed here is removed by the next start.
        drop(self.0.as_deref().map(folder::remove));
    }
}

impl Draft {
    pub fn new(folder: &Folder) -> Result<Self> {
        let path = folder.join(DRAFT);
        folder::create_private(&folder.join(STORE))?;
        folder::remove(&path)?;
        let unfinished = Unfinished(Some(path.clone()));
        Ok(Self { database: Database::create(&path)?, edits: Vec::new(), gathered: 0, unfinished })
    }

    pub fn put(&mut self, tree: Tree, key: &[u8], row: &[u8]) -> Result<()> {
        let mut row = row.to_vec();
        if tree != Tree::Blocks {
            table::clear_stamp(&mut row);
        }
        self.gathered += key.len() + row.len() + size_of::<Edit>();
        self.edits.push(Edit::Put(tree, key.into(), row));
        if self.gathered >= BATCH { self.write() } else { Ok(()) }
    }

    pub fn clear(&mut self, span: Span) {
        self.edits.push(Edit::Clear(span));
    }

    fn write(&mut self) -> Result<()> {
        let mut txn = self.database.env.write_txn()?;
        for edit in self.edits.drain(..) {
            match edit {
                Edit::Clear(span) => drop(self.database.delete(&mut txn, &span)?),
                Edit::Put(tree, key, row) => {
                    let rows = self.database.rows(tree);
                    // Appending packs pages full, and is refused for a key that is out of order.
                    match rows.put_with_flags(&mut txn, PutFlags::APPEND, &key, &row) {
                        Err(heed::Error::Mdb(MdbError::KeyExist)) => rows.put(&mut txn, &key, &row)?,
                        appended => appended?,
                    }
                }
            }
        }
        self.gathered = 0;
        Ok(txn.commit()?)
    }

    pub fn sync(&mut self) -> Result<()> {
        self.write()?;
        Ok(self.database.env.force_sync()?)
    }

    /// Leaves the file complete, synced and closed, for [`Folder::adopt_draft`].
    pub fn finish(mut self) -> Result<()> {
        self.write()?;
        let live = self.database.live_bytes(&self.database.env.read_txn()?)?;
        self.database.refill_cushion(live)?;
        self.sync()?;
        self.unfinished.0 = None;
        Ok(())
    }
}
