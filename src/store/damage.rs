//! Moving damaged records out of the store and into files.

use std::fs::{self, File};
use std::io::Write;

use super::block::BlockKey;
use super::{DAMAGED, Queue, Result, Store, StoreError, Table, table};

impl Store {
    /// Readers cannot write, so they leave the repair to the writer. If it fails, the next read asks again.
    pub(super) fn repair_block(&self, queue: &Queue, key: BlockKey) {
        let queue = queue.clone();
        drop(self.write(move |txn| txn.rewrite(&queue, key, &[])));
    }

    pub(super) fn repair_row(&self, table: Table, key: &[u8]) {
        let key = key.to_vec();
        drop(self.write(move |txn| {
            let row = txn.database.table(table).get(&txn.lmdb, &key)?;
            if let Some(row) = row.filter(|row| table::verified(&key, row).is_none()) {
                txn.store.set_aside(&format!("a record in {}", table.name()), &key, row)?;
                let size = row.len();
                txn.delete(table, &key)?;
                if table == Table::Letters {
                    txn.uncount_letter(&key, size);
                }
            }
            Ok(())
        }));
    }

    pub(super) fn set_aside(&self, what: &str, key: &[u8], row: &[u8]) -> Result<()> {
        let folder = self.folder().join(DAMAGED);
        let path = folder.join(format!("record-{:032x}.bin", u128::from_be_bytes(table::hashed(&[key, row].concat()))));
        let write = || {
            fs::create_dir_all(&folder)?;
            let mut file = File::create(&path)?;
            file.write_all(row)?;
            file.sync_all()
        };
        write().map_err(StoreError::at(&path))?;
        log::error!("Damaged data: {what} failed the checksum. The bytes are kept in {}", path.display());
        Ok(())
    }
}
