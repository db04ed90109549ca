//! Read and write transactions. The files beside this one add their methods.

use std::collections::BTreeMap;
use std::mem;

use heed::{RoTxn, RwTxn, WithoutTls};

use super::database::{Database, Rows};
use super::queue::Row;
use super::{Fate, Queue, QueueState, Result, Store, Table};
use crate::message::{Claim, Tally};

/// One consistent reading of the store. Keep it short: the file grows while it is open.
pub struct View<'a> {
    pub(super) store: &'a Store,
    pub(super) database: &'a Database,
    pub(super) lmdb: &'a RoTxn<'a, WithoutTls>,
}

impl View<'_> {
    /// The size of the pages that hold something.
    pub(super) fn live_bytes(&self) -> Result<u64> {
        let size = |rows: Rows| {
            let stat = rows.stat(self.lmdb)?;
            Ok((stat.branch_pages + stat.leaf_pages + stat.overflow_pages) as u64 * u64::from(stat.page_size))
        };
        Table::ALL.map(|table| self.database.table(table)).into_iter().chain([self.database.blocks]).map(size).sum()
    }
}

/// The writer's transaction, shared by every job in a group.
pub struct Txn<'a> {
    pub(super) store: &'a Store,
    pub(super) database: &'a Database,
    pub(super) lmdb: RwTxn<'a>,
    touched: BTreeMap<u64, (Queue, Row)>,
    tally: Tally,
    released: BTreeMap<u64, Vec<(u64, Fate)>>,
}

impl<'a> Txn<'a> {
    pub(super) fn begin(store: &'a Store, database: &'a Database) -> Result<Self> {
        let lmdb = database.env.write_txn()?;
        Ok(Self { store, database, lmdb, touched: BTreeMap::new(), tally: Tally::default(), released: BTreeMap::new() })
    }

    /// Reads that see this transaction's writes.
    pub fn view(&self) -> View<'_> {
        View { store: self.store, database: self.database, lmdb: &self.lmdb }
    }

    pub fn state(&self, queue: &Queue) -> QueueState {
        self.touched.get(&queue.id()).map_or_else(|| queue.state(), |(_, row)| row.state)
    }

    /// Also makes the queue exist on disk, which it must before anything is stored under its id.
    pub fn state_mut(&mut self, queue: &Queue) -> &mut QueueState {
        &mut self.row(queue).state
    }

    pub(super) fn row(&mut self, queue: &Queue) -> &mut Row {
        &mut self.touched.entry(queue.id()).or_insert_with(|| (queue.clone(), queue.0.row.lock().clone())).1
    }

    /// Says that this transaction stores the message behind `claim`. If that message came from a
    /// persistent queue and has no other copy in flight, it leaves that queue in this transaction too.
    pub fn take_over(&mut self, claim: &Claim) {
        if let Some(receipt) = claim.receipt(&mut self.tally) {
            self.released.entry(receipt.queue).or_default().push((receipt.seq, Fate::Completed));
        }
    }

    /// Syncs, shows the new states, and gives the queues that changed.
    pub(super) fn commit(mut self) -> Result<Vec<Queue>> {
        for (id, mut records) in mem::take(&mut self.released) {
            if let Some(queue) = self.store.queue_by_id(id) {
                self.remove(&queue, &mut records)?;
            }
        }
        let touched = mem::take(&mut self.touched);
        for (id, (_, row)) in touched.iter().filter(|(_, (_, row))| !row.deleted) {
            self.put(Table::Queues, &id.to_be_bytes(), &serde_json::to_vec(row).expect("a row has a JSON form"))?;
        }
        let live = self.view().live_bytes()?;
        self.lmdb.commit()?;
        let mut queues = self.store.0.queues.lock();
        let publish = |(queue, row)| {
            queues.publish(&queue, row);
            queue
        };
        let changed = touched.into_values().map(publish).collect();
        drop(queues);
        self.store.measure(Some(live));
        Ok(changed)
    }
}
