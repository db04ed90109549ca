//! The write that puts a batch into a persistent queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::mpsc;

use crate::flow::QueueMode;
use crate::message::{Delivery, Message};
use crate::runtime::deployment::DeployedModule;
use crate::runtime::policy::{Admission, Evict, Load, admit};
use crate::store::{self, Fate, Job, Queue, Records, Txn};

pub struct Append {
    pub module: DeployedModule,
    pub deliveries: Vec<Delivery>,
    pub records: Records,
    /// Records before this one are being tried, so `DropOldest` leaves them.
    pub first_waiting: Arc<AtomicU64>,
    pub report: mpsc::UnboundedSender<Appended>,
    pub applied: Applied,
}

#[derive(Default)]
pub struct Applied {
    first: u64,
    /// The places in the batch of the messages that were stored, if not all were.
    kept: Option<VecDeque<usize>>,
    evicted: Vec<u64>,
}

/// What the spool hears after the sync.
pub struct Appended {
    pub offered: Load,
    /// The sequence number of the first of `messages`. The others follow without gaps.
    pub first: u64,
    pub messages: Vec<Message>,
    pub evicted: Vec<u64>,
}

impl Job for Append {
    fn apply(&mut self, txn: &mut Txn) -> store::Result<()> {
        let (queue, limits) = (self.module.queue(), self.module.spec().hosting.queue);
        self.deliveries.iter().for_each(|delivery| txn.take_over(&delivery.claim));
        if limits.mode == QueueMode::Wait {
            self.applied.first = txn.append(queue, self.records.iter())?;
            return Ok(());
        }
        let bodies: Vec<_> = self.records.iter().collect();
        let from = self.first_waiting.load(Relaxed);
        let mut room = Room {
            txn,
            queue,
            from,
            bodies: &bodies,
            kept: VecDeque::new(),
            load: Load::default(),
            evicted: Vec::new(),
            result: Ok(()),
        };
        for (place, body) in bodies.iter().enumerate() {
            if admit(&mut room, limits, Records::size_of(body)) == Admission::Accept {
                room.kept.push_back(place);
                room.load.add_one(Records::size_of(body));
            }
        }
        let Room { kept, evicted, result, .. } = room;
        result?;
        let (turned_away, counts) = ((bodies.len() - kept.len()) as u64, &mut txn.state_mut(queue).counts);
        counts.received += turned_away;
        counts.dropped += turned_away;
        let first = txn.append(queue, kept.iter().map(|place| bodies[*place]))?;
        self.applied = Applied { first, kept: Some(kept), evicted };
        Ok(())
    }

    fn committed(self: Box<Self>) {
        let Applied { first, kept, evicted } = self.applied;
        let offered = Load { messages: self.records.len() as u64, bytes: self.records.bytes() };
        let (mut messages, mut dropped) = (Vec::with_capacity(self.deliveries.len()), Vec::new());
        for (place, delivery) in self.deliveries.into_iter().enumerate() {
            if kept.as_ref().is_none_or(|kept| kept.binary_search(&place).is_ok()) {
                delivery.claim.done();
                messages.push(delivery.message);
            } else {
                dropped.push(delivery);
            }
        }
        // What was evicted is not read, so the arrivals that pushed it out stand in for it.
        let notable = if messages.iter().all(|message| message.meta.from_notification) { 0 } else { evicted.len() };
        super::give_up::overflowed(&self.module, dropped, notable as u64);
        drop(self.report.send(Appended { offered, first, messages, evicted }));
    }
}

/// The stored records followed by the arrivals accepted so far, as one queue.
struct Room<'a, 't> {
    txn: &'a mut Txn<'t>,
    queue: &'a Queue,
    from: u64,
    bodies: &'a [&'a [u8]],
    kept: VecDeque<usize>,
    load: Load,
    evicted: Vec<u64>,
    result: store::Result<()>,
}

impl Room<'_, '_> {
    fn drop_stored(&mut self, found: store::Result<Option<u64>>) -> bool {
        let removed = found.and_then(|seq| {
            let Some(seq) = seq.filter(|seq| *seq >= self.from) else { return Ok(false) };
            self.evicted.push(seq);
            self.txn.remove(self.queue, &mut vec![(seq, Fate::Dropped)]).map(|removed| removed > 0)
        });
        removed.unwrap_or_else(|error| {
            self.result = Err(error);
            false
        })
    }

    fn drop_arrival(&mut self, place: Option<usize>) -> bool {
        place.map(|place| self.load.remove_one(Records::size_of(self.bodies[place]))).is_some()
    }
}

impl Evict for Room<'_, '_> {
    fn load(&self) -> Load {
        let state = self.txn.state(self.queue);
        self.load + Load { messages: state.len, bytes: state.bytes }
    }

    fn drop_oldest(&mut self) -> bool {
        let oldest = self.txn.view().first_record(self.queue, self.from).map(|record| record.map(|(seq, _)| seq));
        self.drop_stored(oldest) || {
            let place = self.kept.pop_front();
            self.drop_arrival(place)
        }
    }

    fn drop_newest(&mut self) -> bool {
        let place = self.kept.pop_back();
        self.drop_arrival(place) || self.drop_stored(self.txn.view().last_record(self.queue))
    }
}
