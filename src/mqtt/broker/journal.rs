//! What one turn writes to the store. It is committed whole or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashSet;
use tokio::sync::oneshot;

use super::kept::{Kept, Parcel};
use super::layout;
use crate::message::{Claim, Message};
use crate::store::{self, Fate, Job, Queue, Records, Store, Table, Txn};

#[derive(Default)]
pub struct Journal {
    /// By queue id. They are encoded on the writer's thread, not under the hub's lock.
    appends: BTreeMap<u64, (Queue, Vec<Record>)>,
    /// Applied in order, after the appends.
    changes: Vec<Change>,
    retained: Vec<Arc<Kept>>,
    bytes: usize,
    /// Settled and opened after the sync.
    pub claims: Vec<Claim>,
    pub gates: Vec<oneshot::Sender<()>>,
}

pub enum Record {
    /// For a lasting session.
    Parcel(Parcel),
    /// For a module that is stopped.
    Message(Message),
}

pub enum Change {
    /// Sets, or with `None` deletes, a row of a queue's state.
    State(Queue, Vec<u8>, Option<Vec<u8>>),
    Broker(Vec<u8>, Option<Vec<u8>>),
    Remove(Queue, u64, Fate),
    DeleteQueue(Queue),
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.changes.is_empty() && self.retained.is_empty() && self.claims.is_empty()
    }

    pub fn append(&mut self, queue: &Queue, record: Record) {
        self.bytes += match &record {
            Record::Parcel(parcel) => parcel.message.size(),
            Record::Message(message) => message.size(),
        };
        self.appends.entry(queue.id()).or_insert_with(|| (queue.clone(), Vec::new())).1.push(record);
    }

    pub fn change(&mut self, change: Change) {
        self.bytes += size_of::<Change>();
        self.changes.push(change);
    }

    pub fn retain(&mut self, message: Arc<Kept>) {
        self.bytes += message.size();
        self.retained.push(message);
    }

    /// `backlog` counts the bytes that wait for the writer.
    pub fn submit(self, store: &Store, backlog: &Arc<AtomicUsize>) {
        backlog.fetch_add(self.bytes, Relaxed);
        store.submit(Submitted(self, backlog.clone()));
    }
}

struct Submitted(Journal, Arc<AtomicUsize>);

impl Job for Submitted {
    fn apply(&mut self, txn: &mut Txn) -> store::Result<()> {
        for (queue, appends) in self.0.appends.values() {
            let mut records = Records::with_capacity(appends.len(), self.0.bytes / self.0.appends.len());
            for record in appends {
                records.push(|out| match record {
                    Record::Parcel(parcel) => parcel.encode(out),
                    Record::Message(message) => message.encode(out),
                });
            }
            txn.append(queue, records.iter())?;
        }
        for change in &self.0.changes {
            match change {
                Change::State(queue, key, value) => {
                    txn.state_mut(queue);
                    set(txn, Table::State, &queue.state_key(key), value.as_deref())?;
                }
                Change::Broker(key, value) => set(txn, Table::Broker, key, value.as_deref())?,
                Change::Remove(queue, seq, fate) => drop(txn.remove(queue, &mut vec![(*seq, *fate)])?),
                Change::DeleteQueue(queue) => txn.delete_queue(queue)?,
            }
        }
        let (mut written, mut record) = (HashSet::default(), Vec::new());
        for message in self.0.retained.iter().rev().filter(|message| written.insert(&message.topic)) {
            record.clear();
            message.encode(&mut record);
            let value = (!message.payload.is_empty()).then_some(&record[..]);
            set(txn, Table::Broker, &layout::retained_key(&message.topic), value)?;
        }
        Ok(())
    }

    fn committed(mut self: Box<Self>) {
        self.0.claims.drain(..).for_each(Claim::done);
        self.0.gates.drain(..).for_each(|gate| gate.send(()).unwrap_or_default());
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.bytes, Relaxed);
    }
}

fn set(txn: &mut Txn, table: Table, key: &[u8], value: Option<&[u8]>) -> store::Result<()> {
    match value {
        Some(value) => txn.put(table, key, value),
        None => txn.delete(table, key).map(drop),
    }
}
