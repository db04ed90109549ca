//! Finding damage, and moving it out of the store and into `damaged/`.
//!
//! A damaged record is taken out where it lies. Damage to the pages themselves is past that, because
//! LMDB would act on what they say: the whole file is set aside, and a salvage takes its place.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::block::BlockKey;
use super::database::Tree;
use super::draft::Draft;
use super::folder::{self, DAMAGED, DATA, DRAFT, Folder, RESTORING, STORE, SUSPECT};
use super::pages::Pages;
use super::queue::Row;
use super::salvage::salvage;
use super::walk::Walk;
use super::{Queue, Result, Store, StoreError, Table, Txn, table};

/// How much of the file an ordinary start looks at, so that its time does not grow with the backlog.
const GLANCE: u64 = 4 << 20;
/// A longer row may lie on pages of its own. If it is damaged, so may be the header by which LMDB frees them.
const SHORT_ROW: usize = 1500;

/// Leaves a file in `folder` that LMDB can open: a new one, the present one, or a salvage of it.
pub(super) fn prepare(folder: &Folder) -> Result<()> {
    if !folder.has_store() {
        if folder.has(RESTORING) {
            return Err(StoreError::UnfinishedRestore(folder.path.clone()));
        }
        Draft::new(folder)?.finish()?;
        folder.adopt_draft()?;
    } else if !folder.has(DATA) && folder.has(DRAFT) {
        // A salvage stopped between its two renames.
        folder.adopt_draft()?;
    } else if !folder.has(DATA) {
        folder::write_synced(&folder.join(DATA), &[])?;
    }
    folder::remove(&folder.join(DRAFT))?;
    let budget = if folder.has(SUSPECT) {
        log::warn!("The last run ended in a fatal fault, so the whole store is being checked");
        u64::MAX
    } else {
        GLANCE
    };
    let pages = Pages::open(&folder.join(DATA))?;
    if let Some(fault) = Walk::latest(&pages, budget).structure().faults.first() {
        rebuild(folder, fault, BTreeMap::new())?;
    }
    if folder.format()?.is_none() {
        folder.write_format()?;
    }
    folder::remove(&folder.join(SUSPECT))
}

/// Replaces the store's file, which must be closed, by what is intact in it.
pub(super) fn rebuild(folder: &Folder, fault: &str, known: BTreeMap<u64, Row>) -> Result<()> {
    log::error!("The store is damaged: {fault}. What is intact is being copied to a fresh file");
    let notes = salvage(&folder.join(DATA), folder, known)?;
    let path = unused_name(folder)?;
    folder::rename(&folder.join(DATA), &path)?;
    folder::sync_name(&folder.join(STORE))?;
    folder.adopt_draft()?;
    for note in notes {
        log::error!("Damaged data: {note}");
    }
    log::error!("The damaged file is kept as {}", path.display());
    Ok(())
}

fn unused_name(folder: &Folder) -> Result<PathBuf> {
    folder::create_private(&folder.join(DAMAGED))?;
    let day = chrono::Local::now().format("%Y%m%d");
    let mut names = (1..).map(|number| folder.join(DAMAGED).join(format!("store-{day}-{number}.mdb")));
    Ok(names.find(|path| !path.exists()).expect("the numbers do not end"))
}

impl Store {
    /// Readers cannot write, so they leave the repair to the writer. If it fails, the next read asks again.
    pub(super) fn repair(&self, tree: Tree, key: &[u8]) {
        let key = key.to_vec();
        drop(self.write(move |txn| match tree {
            Tree::Table(table) => txn.repair_row(table, &key),
            Tree::Blocks => {
                let key = BlockKey::from_bytes(&key).and_then(|key| Some((txn.store.queue_by_id(key.queue)?, key)));
                key.map_or(Ok(()), |(queue, key)| txn.rewrite(&queue, key, &[]).map(drop))
            }
        }));
    }

    pub(super) fn set_aside(&self, what: &str, key: &[u8], row: &[u8]) -> Result<()> {
        let folder = self.0.folder.join(DAMAGED);
        let path = folder.join(format!("record-{:032x}.bin", u128::from_be_bytes(table::hashed(&[key, row].concat()))));
        folder::create_private(&folder)?;
        folder::write_synced(&path, row)?;
        log::error!("Damaged data: {what} failed the checksum. The bytes are kept in {}", path.display());
        self.0.gauge.expire();
        Ok(())
    }
}

impl Txn<'_> {
    fn repair_row(&mut self, table: Table, key: &[u8]) -> Result<()> {
        let row = self.database.table(table).get(&self.lmdb, key)?;
        let Some(row) = row.filter(|row| table::verified(table, key, row).is_none()) else { return Ok(()) };
        let owner = key.first_chunk().and_then(|id| self.store.queue_by_id(u64::from_be_bytes(*id)));
        let whose = owner.as_ref().map_or_else(|| key.escape_ascii().to_string(), Queue::label);
        let (what, size) = (format!("a row of the table {} ({whose})", table.name()), row.len());
        // Only a salvage can count and name a queue again.
        if matches!(table, Table::Queues | Table::Node) || size > SHORT_ROW {
            return Err(StoreError::Damaged(format!("{what} fails its checksum")));
        }
        self.store.set_aside(&what, key, row)?;
        match owner.zip(key.last_chunk()).filter(|_| table == Table::Letters) {
            Some((queue, id)) => self.remove_letter(&queue, u64::from_be_bytes(*id)).map(drop),
            None => self.delete(table, key).map(drop),
        }
    }
}
