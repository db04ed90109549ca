//! The persistent side of an inbox: writing arrivals, and bringing stored messages into memory.
//!
//! A queue that keeps up is fed from the batches that it has just written. One that falls behind
//! lets those go, and reads its backlog from disk a little ahead of its lanes.

use std::cell::{Cell, RefCell};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::vec::IntoIter;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::append::{Append, Appended};
use super::inbox::Inbox;
use crate::flow::QueueMode;
use crate::message::{Claim, Data, Delivery, Format, Map, Message, Outcome, Receipt, Settle};
use crate::runtime::deployment::{Cause, DeployedModule};
use crate::runtime::policy::Load;
use crate::store::{Fate, Queue, Records, Store};

/// The most that may be on its way to disk, and the most that is cached. One sync of a slow card
/// must be able to cover a whole window of a fast source.
const AHEAD: Load = Load { messages: 8192, bytes: 8 << 20 };
/// One read from disk. The next begins while this much is left.
const READ: Load = Load { messages: 2048, bytes: 2 << 20 };
/// The cache of a module that is getting nowhere, of which a node may have many.
const STALLED: Load = Load { messages: 64, bytes: 64 << 10 };
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);

pub struct Spool {
    pub store: Store,
    claims: Arc<StoredClaims>,
    /// Every record before this one has been brought into memory.
    cursor: Cell<u64>,
    uncommitted: Cell<Load>,
    reading: Cell<bool>,
    refused: Cell<bool>,
    first_waiting: Arc<AtomicU64>,
    report: mpsc::UnboundedSender<Appended>,
    news: RefCell<Option<News>>,
}

struct News {
    appended: mpsc::UnboundedReceiver<Appended>,
    wanted_again: mpsc::UnboundedReceiver<u64>,
}

/// A stored message starts a claim of its own, and is deleted when that is done.
pub struct StoredClaims {
    pub queue: Queue,
    pub again: mpsc::UnboundedSender<u64>,
}

impl Settle for StoredClaims {
    fn settle(&self, seq: u64, outcome: Outcome) {
        match outcome {
            Outcome::Done | Outcome::Failed(_) => self.queue.finish(seq, Fate::Completed),
            Outcome::Again => drop(self.again.send(seq)),
        }
    }

    fn receipt(&self, seq: u64) -> Option<Receipt> {
        Some(Receipt { queue: self.queue.id(), seq })
    }
}

fn below(load: Load, limit: Load) -> bool {
    load.messages < limit.messages && load.bytes < limit.bytes
}

impl Spool {
    pub fn new(store: &Store, queue: &Queue) -> Self {
        let ((report, appended), (again, wanted_again)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let state = queue.state();
        Self {
            store: store.clone(),
            claims: Arc::new(StoredClaims { queue: queue.clone(), again }),
            cursor: Cell::new(if state.len == 0 { state.next_seq } else { 0 }),
            uncommitted: Cell::default(),
            reading: Cell::new(true),
            refused: Cell::new(false),
            first_waiting: Arc::default(),
            report,
            news: RefCell::new(Some(News { appended, wanted_again })),
        }
    }

    /// Whether the disk limit lets this queue grow. The module's status shows a refusal.
    pub fn has_room(&self, module: &DeployedModule) -> bool {
        let room = self.store.has_room(module.queue());
        if self.refused.replace(!room) == room {
            let reason = "Its share of the disk is full, so its sources are held back";
            module.set_trouble(Cause::Disk, (!room).then(|| reason.into()));
        }
        room
    }

    /// Sends to disk as many of `rest` as there is room for.
    pub fn append(&self, module: &DeployedModule, rest: &mut IntoIter<Delivery>) {
        let (limits, state, mut uncommitted) =
            (module.spec().hosting.queue, module.queue().state(), self.uncommitted.get());
        let stored = Load { messages: state.len, bytes: state.bytes };
        let bytes = rest.as_slice().first().map_or(0, |first| (first.message.size() + 96) * rest.len());
        let mut records = Records::with_capacity(rest.len(), bytes.min(READ.bytes as usize));
        for delivery in rest.as_slice() {
            if !below(uncommitted, AHEAD) {
                break;
            }
            let is_limited = limits.size.or(limits.max_bytes).is_some();
            if is_limited
                && limits.mode == QueueMode::Wait
                && !(stored + uncommitted).has_room(limits, delivery.message.size() as u64)
            {
                module.queue().hurry();
                break;
            }
            let before = records.bytes();
            records.push(|out| delivery.message.encode(out));
            uncommitted.add_one(records.bytes() - before);
        }
        if !records.is_empty() {
            self.uncommitted.set(uncommitted);
            self.store.submit(Append {
                module: module.clone(),
                deliveries: rest.by_ref().take(records.len()).collect(),
                records,
                first_waiting: self.first_waiting.clone(),
                report: self.report.clone(),
                applied: Default::default(),
            });
        }
    }

    pub fn is_committed(&self) -> bool {
        self.uncommitted.get().messages == 0
    }

    pub fn has_read_all(&self) -> bool {
        self.cursor.get() >= self.claims.queue.state().next_seq
    }

    pub fn is_reading(&self) -> bool {
        self.reading.get()
    }

    pub fn set_reading(&self, reading: bool) {
        self.reading.set(reading);
    }

    pub fn taken(&self, seq: u64) {
        self.first_waiting.fetch_max(seq + 1, Relaxed);
    }

    pub fn returned(&self, seq: u64) {
        self.first_waiting.fetch_min(seq, Relaxed);
    }
}

/// Keeps the inbox supplied from its persistent queue, whoever appends to that.
pub async fn feed(inbox: &Inbox) {
    let (spool, queue) = (&inbox.spool, inbox.module.queue());
    let Some(mut news) = spool.news.take() else { return };
    let mut end = 0;
    loop {
        let committed = queue.changed();
        while let Ok(appended) = news.appended.try_recv() {
            end = end.max(accept(inbox, appended));
        }
        // While an append of our own is out, its report may yet bring the newest records.
        if spool.is_committed() {
            end = queue.state().next_seq;
        }
        let behind = spool.cursor.get() < end;
        if let Some(most) = appetite(inbox, READ).filter(|_| behind) {
            if let Some(cursor) = read(inbox, spool.cursor.get()..end, most).await {
                spool.cursor.set(cursor);
            }
            inbox.changed.notify_waiters();
            continue;
        }
        tokio::select! {
            biased;
            Some(appended) = news.appended.recv() => end = end.max(accept(inbox, appended)),
            () = committed => inbox.changed.notify_waiters(),
            () = inbox.changed.notified(), if behind => {}
            Some(seq) = news.wanted_again.recv(), if !inbox.is_draining() => {
                while read(inbox, seq..seq + 1, READ).await.is_none() {}
            }
        }
    }
}

/// How much to bring into memory now, if anything.
fn appetite(inbox: &Inbox, limit: Load) -> Option<Load> {
    let backlog = inbox.backlog.borrow();
    let limit = match inbox.is_stalled() {
        // The lanes that are not stuck need messages from further on.
        _ if inbox.module.spec().hosting.order_by.is_some() && backlog.has_idle_group() => AHEAD,
        true => STALLED,
        false => limit,
    };
    (inbox.spool.reading.get() && below(backlog.cached, limit)).then_some(limit)
}

/// Gives the end of the queue after this append.
fn accept(inbox: &Inbox, appended: Appended) -> u64 {
    let (spool, Appended { offered, first, messages, mut evicted }) = (&inbox.spool, appended);
    spool
        .uncommitted
        .update(|load| Load { messages: load.messages - offered.messages, bytes: load.bytes - offered.bytes });
    evicted.sort_unstable();
    for run in evicted.chunk_by(|seq, next| seq + 1 == *next) {
        inbox.forget(run[0]..run[0] + run.len() as u64);
    }
    let end = first + messages.len() as u64;
    if first == spool.cursor.get() && appetite(inbox, AHEAD).is_some() {
        spool.cursor.set(end);
        cache(inbox, (first..).zip(messages));
    }
    inbox.changed.notify_waiters();
    end
}

/// Gives the number of the first record not read, or nothing if the read failed.
async fn read(inbox: &Inbox, seqs: Range<u64>, most: Load) -> Option<u64> {
    let queue = inbox.module.queue().clone();
    let reading = inbox.spool.store.fetch(move |view| {
        let (mut messages, mut load, mut next) = (Vec::new(), Load::default(), seqs.end);
        view.records(&queue, seqs.start, |seq, record| {
            if seq >= seqs.end || !below(load, most) {
                next = next.min(seq);
                return ControlFlow::Break(());
            }
            load.add_one(record.len() as u64);
            messages.push((seq, decode(record)));
            ControlFlow::Continue(())
        })?;
        Ok((messages, next))
    });
    let result = reading.await;
    inbox
        .module
        .set_trouble(Cause::Reading, result.as_ref().err().map(|error| format!("Cannot read its queue: {error}")));
    let Ok((messages, next)) = result else {
        sleep(PAUSE_AFTER_FAULT).await;
        return None;
    };
    if inbox.spool.reading.get() || !inbox.is_draining() {
        cache(inbox, messages);
    }
    Some(next)
}

/// A record that passed its checksum and still cannot be decoded travels as bytes, so that it is not lost.
pub fn decode(record: &[u8]) -> Message {
    Message::decode(record).unwrap_or_else(|_| Message::new(Data::raw(record.to_vec(), Format::Bytes), Map::new()))
}

fn cache(inbox: &Inbox, messages: impl IntoIterator<Item = (u64, Message)>) {
    let mut backlog = inbox.backlog.borrow_mut();
    for (seq, message) in messages {
        let (group, size) = (inbox.group_of(&message), message.size() as u64);
        backlog.push(group, Delivery { message, claim: Claim::new(inbox.spool.claims.clone(), seq) }, Some(seq), size);
    }
    drop(backlog);
    inbox.wake_lanes();
}
