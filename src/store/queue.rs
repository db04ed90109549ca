//! Handles on persistent queues, and the register of their names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::database::{Span, Tree};
use super::work::Work;
use super::{Counts, Fate, Queues, Result, Store, StoreError, Table, Txn, table};

/// In [`Table::Node`]: a second copy of each queue's name, without which its records would belong to nobody.
pub(super) const NAME_PREFIX: &[u8] = b"queueName";
/// In [`Table::Node`]. Ids are never used twice, so old pages cannot pass for a later queue's.
pub(super) const LAST_ID_KEY: &[u8] = b"lastQueue";

pub(super) fn name_key(id: u64) -> Vec<u8> {
    [NAME_PREFIX, &id.to_be_bytes()].concat()
}

/// All that is stored for a queue.
pub(super) fn spans(id: u64) -> impl Iterator<Item = Span> {
    let trees = [Table::Letters, Table::State, Table::Queues].map(Tree::Table).into_iter().chain([Tree::Blocks]);
    trees
        .map(move |tree| Span::prefix(tree, &id.to_be_bytes()))
        .chain([Span::key(Tree::Table(Table::Node), &name_key(id))])
}

/// A queue of records with rising sequence numbers, and the dead letters and state that go with it.
#[derive(Clone)]
pub struct Queue(pub(super) Arc<Shared>);

pub(super) struct Shared {
    id: u64,
    pub row: Mutex<Row>,
    pub finished: Mutex<Vec<(u64, Fate)>>,
    pub changed: Notify,
    /// Whether the gauge lists this queue as being at its limit.
    pub refused: AtomicBool,
    work: Arc<Work>,
}

/// What [`Table::Queues`] holds for a queue, as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Row {
    pub name: Arc<str>,
    pub state: QueueState,
    /// Blocks that end before this record are finished, which a salvage needs to know.
    pub oldest: u64,
    /// Whether the name is on disk.
    #[serde(skip)]
    pub named: bool,
    /// Work that arrives for a deleted queue must not bring it back.
    #[serde(skip)]
    pub deleted: bool,
}

impl Row {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a row has a JSON form")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueState {
    pub len: u64,
    pub bytes: u64,
    /// The sequence number of the next record. Numbers are never used twice.
    pub next_seq: u64,
    /// Of the messages that passed through this queue.
    pub counts: Counts,
    /// Of the messages that its module finished straight from memory, as last saved.
    pub unstored: Counts,
    pub letters: u64,
    pub letter_bytes: u64,
    pub suspect: Option<Suspect>,
}

impl QueueState {
    /// The bytes that count against the queue's share of the disk.
    pub fn held(&self) -> u64 {
        self.bytes + self.letter_bytes
    }
}

/// The record that was in hand, alone, when the process last died.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub seq: u64,
    pub attempts: u32,
}

impl Queue {
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn name(&self) -> Arc<str> {
        self.0.row.lock().name.clone()
    }

    /// Its name for people. A module's is written as commands take it.
    pub(super) fn label(&self) -> String {
        let name = self.name();
        name.strip_prefix("flow/").map_or_else(|| name.to_string(), |module| module.replacen('/', ".", 1))
    }

    /// As of the last commit.
    pub fn state(&self) -> QueueState {
        self.0.row.lock().state
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.0.row.lock().deleted
    }

    /// Ends at the next commit that changes this queue. Call it before reading [`Self::state`].
    pub fn changed(&self) -> Notified<'_> {
        self.0.changed.notified()
    }

    /// Deletes a record, with the next commit or within a few milliseconds. The first fate given
    /// for a record is the one that counts.
    pub fn finish(&self, seq: u64, fate: Fate) {
        self.finish_all([(seq, fate)]);
    }

    pub fn finish_all(&self, records: impl IntoIterator<Item = (u64, Fate)>) {
        let mut finished = self.0.finished.lock();
        let first = finished.is_empty();
        finished.extend(records);
        if first && !finished.is_empty() {
            self.0.work.sweep(self.clone());
        }
    }

    /// Commits finished records now, for a caller that waits for the room that they take.
    pub fn hurry(&self) {
        self.0.work.hurry();
    }

    /// The key in [`Table::State`] of something that belongs to this queue and is deleted with it.
    pub fn state_key(&self, key: &[u8]) -> Vec<u8> {
        [&self.id().to_be_bytes(), key].concat()
    }
}

impl Queues {
    fn add(&mut self, id: u64, row: Row, work: &Arc<Work>) -> Queue {
        let name = row.name.clone();
        let queue = Queue(Arc::new(Shared {
            id,
            row: Mutex::new(row),
            finished: Mutex::default(),
            changed: Notify::new(),
            refused: AtomicBool::new(false),
            work: work.clone(),
        }));
        self.by_name.insert(name, queue.clone());
        self.by_id.insert(id, queue.clone());
        self.last_id = self.last_id.max(id);
        queue
    }

    /// Shows a committed row to the queue's users.
    pub(super) fn publish(&mut self, queue: &Queue, row: Row) {
        let mut shown = queue.0.row.lock();
        if row.deleted || row.name != shown.name {
            if self.by_name.get(&shown.name).is_some_and(|holder| holder.id() == queue.id()) {
                self.by_name.remove(&shown.name);
            }
            if row.deleted {
                self.by_id.remove(&queue.id());
            } else {
                self.by_name.insert(row.name.clone(), queue.clone());
            }
        }
        *shown = row;
    }
}

impl Store {
    /// The queue of this name. A new one takes no space until something is written to it.
    pub fn queue(&self, name: &str) -> Queue {
        let mut queues = self.0.queues.lock();
        queues.by_name.get(name).cloned().unwrap_or_else(|| {
            let id = queues.last_id + 1;
            queues.add(id, Row { name: name.into(), ..Row::default() }, &self.0.work)
        })
    }

    /// The queues whose names start with `prefix`.
    pub fn queues(&self, prefix: &str) -> Vec<Queue> {
        let queues = self.0.queues.lock();
        let from = queues.by_name.range(Arc::from(prefix)..);
        from.take_while(|(name, _)| name.starts_with(prefix)).map(|(_, queue)| queue.clone()).collect()
    }

    pub(super) fn queue_by_id(&self, id: u64) -> Option<Queue> {
        self.0.queues.lock().by_id.get(&id).cloned()
    }

    pub(super) fn stored_rows(&self) -> BTreeMap<u64, Row> {
        let queues = self.0.queues.lock();
        let rows = queues.by_id.iter().map(|(id, queue)| (*id, queue.0.row.lock().clone()));
        rows.filter(|(_, row)| row.named).collect()
    }

    /// Shows the queues as the file has them.
    pub(super) fn load_queues(&self) -> Result<()> {
        let damaged = || StoreError::Damaged("the counters of a queue fail their checksum".into());
        let database = self.database()?;
        let lmdb = database.env.read_txn()?;
        let last_id = database.table(Table::Node).get(&lmdb, LAST_ID_KEY)?.map(|row| {
            let id = table::verified(Table::Node, LAST_ID_KEY, row).and_then(|id| id.try_into().ok());
            id.map(u64::from_le_bytes).ok_or_else(damaged)
        });
        let mut queues = self.0.queues.lock();
        queues.last_id = queues.last_id.max(last_id.transpose()?.unwrap_or(0));
        for row in database.table(Table::Queues).iter(&lmdb)? {
            let (key, row) = row?;
            let row = table::verified(Table::Queues, key, row).and_then(|row| serde_json::from_slice(row).ok());
            let (id, row) = key.try_into().ok().map(u64::from_be_bytes).zip(row).ok_or_else(damaged)?;
            let row = Row { named: true, ..row };
            if let Some(queue) = queues.by_id.get(&id).cloned() {
                queues.publish(&queue, row);
                queue.0.changed.notify_waiters();
            } else {
                queues.add(id, row, &self.0.work);
            }
        }
        Ok(())
    }
}

impl Txn<'_> {
    /// Gives a queue, with all that it holds, a name that no other queue has.
    pub fn rename_queue(&mut self, queue: &Queue, name: &str) {
        let row = self.row(queue);
        (row.name, row.named) = (name.into(), false);
    }

    /// Deletes a queue with its records, dead letters and state.
    pub fn delete_queue(&mut self, queue: &Queue) -> Result<()> {
        for span in spans(queue.id()) {
            self.delete_span(span)?;
        }
        let row = self.row(queue);
        row.state = QueueState { next_seq: row.state.next_seq, ..QueueState::default() };
        row.deleted = true;
        Ok(())
    }
}
