//! Read and write transactions. The files beside this one add their methods.

use std::collections::BTreeMap;
use std::io::Write;
use std::mem;

use heed::{RoTxn, RwTxn, WithoutTls};

use super::database::{Database, Span, Tree, cushion};
use super::queue::{self, Row};
use super::{Fate, Queue, QueueState, Result, Store, Table};
use crate::message::{Claim, Tally};

/// One consistent reading of the store. Keep it short: the file grows while it is open.
pub struct View<'a> {
    pub(super) store: &'a Store,
    pub(super) database: &'a Database,
    pub(super) lmdb: &'a RoTxn<'a, WithoutTls>,
}

/// The writer's transaction, shared by every job in a group.
pub struct Txn<'a> {
    pub(super) store: &'a Store,
    pub(super) database: &'a Database,
    pub(super) lmdb: RwTxn<'a>,
    touched: BTreeMap<u64, (Queue, Row)>,
    tally: Tally,
    released: BTreeMap<u64, Vec<(u64, Fate)>>,
    pub(super) appended: bool,
    /// The keys that were written, while a compaction needs to know.
    spans: Option<Vec<Span>>,
}

impl<'a> Txn<'a> {
    pub(super) fn begin(store: &'a Store, database: &'a Database, noting: bool) -> Result<Self> {
        let lmdb = database.env.write_txn()?;
        Ok(Self {
            store,
            database,
            lmdb,
            touched: BTreeMap::new(),
            tally: Tally::default(),
            released: BTreeMap::new(),
            appended: false,
            spans: noting.then(Vec::new),
        })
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

    /// Stores the row that `parts` make up.
    pub(super) fn put_row(&mut self, tree: Tree, key: &[u8], parts: &[&[u8]]) -> Result<()> {
        let size = parts.iter().map(|part| part.len()).sum();
        self.note(|| Span::key(tree, key));
        // The kernel maps the neighbours of each page that is looked at, so writing fills memory too.
        self.database.touch(size / 2);
        let write = |row: &mut heed::ReservedSpace| parts.iter().try_for_each(|part| row.write_all(part));
        Ok(self.database.rows(tree).put_reserved(&mut self.lmdb, key, size, write)?)
    }

    pub(super) fn delete_row(&mut self, tree: Tree, key: &[u8]) -> Result<bool> {
        self.note(|| Span::key(tree, key));
        Ok(self.database.rows(tree).delete(&mut self.lmdb, key)?)
    }

    pub(super) fn delete_span(&mut self, span: Span) -> Result<usize> {
        let deleted = self.database.delete(&mut self.lmdb, &span)?;
        self.database.touch(deleted * 1024);
        self.note(|| span);
        Ok(deleted)
    }

    fn note(&mut self, span: impl FnOnce() -> Span) {
        if let Some(spans) = &mut self.spans {
            spans.push(span());
        }
    }

    /// Syncs, and shows the queues' states.
    pub(super) fn commit(mut self) -> Result<Committed> {
        for (id, mut records) in mem::take(&mut self.released) {
            if let Some(queue) = self.store.queue_by_id(id) {
                self.remove(&queue, &mut records)?;
            }
        }
        let mut touched = mem::take(&mut self.touched);
        for (queue, row) in touched.values_mut().filter(|(_, row)| !row.deleted) {
            self.save(queue, row)?;
        }
        let (store, database) = (self.store, self.database);
        let live = database.live_bytes(&self.lmdb)?;
        // On a full volume, messages may not take the pages that deletes need. Dead letters and
        // deploys may take more of them, but not all.
        if live > store.0.gauge.live() {
            database.allocate(live + cushion(live) / if self.appended { 2 } else { 4 }, cushion(live))?;
        }
        self.lmdb.commit()?;
        // This fails on a full volume, which the measurement below reports.
        drop(database.refill_cushion(live));
        let mut register = store.0.queues.lock();
        let publish = |(queue, row)| {
            register.publish(&queue, row);
            queue
        };
        let queues = touched.into_values().map(publish).collect();
        drop(register);
        store.measure(Some(live));
        Ok(Committed { queues, spans: self.spans.unwrap_or_default() })
    }

    fn save(&mut self, queue: &Queue, row: &mut Row) -> Result<()> {
        if !mem::replace(&mut row.named, true) {
            let last_id = self.store.0.queues.lock().last_id;
            self.put(Table::Node, queue::LAST_ID_KEY, &last_id.to_le_bytes())?;
            self.put(Table::Node, &queue::name_key(queue.id()), row.name.as_bytes())?;
        }
        row.oldest = self.view().first_block(queue)?.unwrap_or(row.state.next_seq);
        self.put(Table::Queues, &queue.id().to_be_bytes(), &row.encode())
    }
}

/// What a commit changed.
pub(super) struct Committed {
    pub queues: Vec<Queue>,
    /// Empty unless they were asked for.
    pub spans: Vec<Span>,
}
