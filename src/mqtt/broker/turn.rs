//! One holding of the hub's lock: a whole read buffer or batch, whose effects leave together.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use futures_util::future::BoxFuture;

use tokio::sync::watch;

use super::Stats;
use super::clock::Moment;
use super::journal::Journal;
use super::layout;
use super::ledger::Entries;
use super::line::Seniority;
use crate::message::Timestamp;
use crate::mqtt::MessageMaker;
use crate::store::{Queue, Store};

/// The bytes that may wait for the store's writer.
const MOST_UNSYNCED: usize = 32 << 20;
/// The memory for messages to all connected clients, and the least and most for one.
const BUFFERS: usize = 128 << 20;
const LEAST_BUFFER: usize = 32 << 10;
const MOST_BUFFER: usize = 1 << 20;

/// Ends when it is worth asking for room again.
pub type Wait = BoxFuture<'static, ()>;

pub struct Turn {
    pub store: Store,
    /// Counts turns, so that what is costly to check is checked once in each.
    pub number: u64,
    pub now: Moment,
    time: Option<Timestamp>,
    /// Of the publisher whose turn it is.
    pub seniority: Seniority,
    /// The bytes that may wait in memory for one client.
    pub buffer: usize,
    pub most_session_bytes: u64,
    pub journal: Journal,
    pub wakers: Vec<Waker>,
    pub stats: Stats,
    /// Told when a subscriber is found to have no room on disk.
    pub filled: watch::Sender<()>,
    pub maker: MessageMaker,
    unsynced: Arc<AtomicUsize>,
    clock_saved: Option<Moment>,
}

impl Turn {
    pub fn new(store: Store, most_session_bytes: u64, now: Moment) -> Self {
        Self {
            store,
            number: 0,
            now,
            time: None,
            seniority: Seniority::default(),
            buffer: MOST_BUFFER,
            most_session_bytes,
            journal: Journal::default(),
            wakers: Vec::new(),
            filled: watch::Sender::default(),
            stats: Stats::default(),
            maker: MessageMaker::default(),
            unsynced: Arc::default(),
            clock_saved: None,
        }
    }

    pub fn begin(&mut self, now: Moment, connections: usize) {
        (self.number, self.now, self.time, self.seniority) = (self.number + 1, now, None, Seniority::default());
        self.buffer = (BUFFERS / connections.max(1)).clamp(LEAST_BUFFER, MOST_BUFFER);
    }

    /// The wall clock, read once for all the turn's messages.
    pub fn time(&mut self) -> Timestamp {
        *self.time.get_or_insert_with(Timestamp::now)
    }

    /// Makes the next of `entries` wait for this turn's commit. A turn has one publisher, whose
    /// acknowledgements leave in order, so the first claim holds back the rest.
    pub fn await_sync(&mut self, entries: &mut Entries) {
        if self.journal.claims.is_empty() {
            self.journal.claims.push(entries.claim());
        }
    }

    /// Called under the lock, so that the store sees turns in their order.
    pub fn submit(&mut self) {
        if self.journal.is_empty() {
            return;
        }
        if self.clock_saved.is_none_or(|saved| self.now >= saved + 1000) {
            self.save_clock();
        }
        mem::take(&mut self.journal).submit(&self.store, &self.unsynced);
    }

    pub fn save_clock(&mut self) {
        self.clock_saved = Some(self.now);
        self.journal.change(layout::clock(self.now));
    }

    /// A wait, if the writer is too far behind to be given more.
    pub fn wait_for_writer(&self) -> Option<Wait> {
        if self.unsynced.load(Relaxed) < MOST_UNSYNCED {
            return None;
        }
        let flushed = self.store.flush();
        Some(Box::pin(async move {
            if flushed.await.is_err() {
                std::future::pending().await
            }
        }))
    }

    /// Why `queue` can take no more, if so.
    pub fn why_full(&self, queue: &Queue) -> Option<&'static str> {
        if queue.state().bytes >= self.most_session_bytes {
            Some("it has reached limits.mqttMaxSessionSize")
        } else {
            (!self.store.has_room(queue)).then_some("it has used its share of the disk")
        }
    }
}

/// Watches the room on disk for one subscriber's queue.
#[derive(Default)]
pub struct DiskWatch {
    /// The last turn in which there was room.
    roomy: u64,
    warned: Option<Moment>,
    is_full: bool,
}

impl DiskWatch {
    pub fn wait(&mut self, queue: &Queue, turn: &Turn, name: impl FnOnce() -> String) -> Option<Wait> {
        if self.roomy == turn.number {
            return None;
        }
        let before = queue.state();
        let Some(why) = turn.why_full(queue) else {
            // A session that drains at its limit is full and not by turns, and is told of once.
            self.is_full &= before.bytes > turn.most_session_bytes / 2;
            let wait = turn.wait_for_writer();
            if wait.is_none() {
                self.roomy = turn.number;
            }
            return wait;
        };
        if !std::mem::replace(&mut self.is_full, true) {
            turn.filled.send_replace(());
        }
        if self.warned.is_none_or(|warned| turn.now >= warned + 60_000) {
            self.warned = Some(turn.now);
            log::warn!("{} is full, so its publishers wait: {why}", name());
        }
        let (store, queue) = (turn.store.clone(), queue.clone());
        Some(Box::pin(async move {
            let changed = queue.changed();
            if queue.state() == before {
                tokio::select! { () = changed => {}, () = store.room_changed() => {} }
            }
        }))
    }
}
