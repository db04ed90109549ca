//! A module's queue as its neighbours and lanes use it: offers wait for room, lanes wait for work.
//!
//! The inbox outlives every instance of its module, so a crash or a stop by hand loses no message.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem;
use std::ops::Range;
use std::task::Poll;
use std::vec::IntoIter;

use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep_until};
use xxhash_rust::xxh3::xxh3_64;

use super::backlog::{Backlog, Entry, Ticket};
use super::spool::Spool;
use crate::flow::QueueMode;
use crate::message::{Delivery, Message, Timestamp};
use crate::module::{Failure, Kind};
use crate::runtime::deployment::DeployedModule;
use crate::runtime::policy::{Admission, admit};
use crate::store::{Fate, Store};

/// A batch stops growing here, so that large messages move on instead of piling up parsed.
const BATCH_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// The flow is stopping. `stored_too` asks for the persistent queue to be emptied as well.
    Draining {
        stored_too: bool,
    },
    /// An offer was given up while draining, so every later one must be too, to keep the order.
    Refusing,
}

pub struct Inbox {
    pub(super) module: DeployedModule,
    pub(super) backlog: RefCell<Backlog>,
    pub(super) spool: Spool,
    /// Offers take turns, so that a busy neighbour cannot starve another.
    door: Mutex<()>,
    /// One for each of the backlog's groups.
    work: Vec<Notify>,
    /// Anything that an offer, the spool or a drain may be waiting for.
    pub(super) changed: Notify,
    /// Cuts a lane's wait short when the message that it waits to retry is taken away.
    pub(super) head_changed: Notify,
    phase: Cell<Phase>,
    /// The lanes that are waiting for a retry, a peer or an instance.
    stalled: Cell<usize>,
    next_start: Cell<Instant>,
}

impl Inbox {
    pub fn new(module: DeployedModule, store: &Store) -> Self {
        let hosting = &module.spec().hosting;
        let groups = if hosting.order_by.is_some() { hosting.concurrency } else { 1 };
        Self {
            backlog: RefCell::new(Backlog::new(groups, hosting.concurrency, module.queue().state().unstored)),
            spool: Spool::new(store, module.queue()),
            door: Mutex::default(),
            work: (0..groups).map(|_| Notify::new()).collect(),
            changed: Notify::new(),
            head_changed: Notify::new(),
            phase: Cell::new(Phase::Running),
            stalled: Cell::new(0),
            next_start: Cell::new(Instant::now()),
            module,
        }
    }

    /// Ends when every delivery is in the queue, on its way to disk, or dropped as the mode says.
    pub async fn offer(&self, deliveries: Vec<Delivery>) {
        let _turn = self.door.lock().await;
        let (hosting, mut rest) = (&self.module.spec().hosting, deliveries.into_iter());
        while self.phase.get() != Phase::Refusing {
            let disk_is_full = hosting.persistent && !self.spool.has_room(&self.module);
            match (hosting.persistent, disk_is_full) {
                (true, true) => {}
                (true, false) => self.spool.append(&self.module, &mut rest),
                (false, _) => self.admit(&mut rest),
            }
            if rest.len() == 0 {
                return;
            } else if self.phase.get() != Phase::Running && (disk_is_full || self.is_stalled()) {
                self.phase.set(Phase::Refusing);
            } else if disk_is_full {
                tokio::select! { () = self.changed.notified() => {}, () = self.spool.store.room_changed() => {} }
            } else {
                self.changed.notified().await;
            }
        }
    }

    fn admit(&self, rest: &mut IntoIter<Delivery>) {
        if self.must_follow_stored() {
            return;
        }
        let (limits, mut backlog) = (self.module.spec().hosting.queue, self.backlog.borrow_mut());
        // A burst does not overflow a module that keeps up: an idle one gets its turn before anything is dropped.
        let is_busy = backlog.in_hand > 0 || self.is_stalled() || Instant::now() < self.next_start.get();
        let may_drop = limits.mode != QueueMode::Wait && is_busy;
        while let Some(next) = rest.as_slice().first() {
            let size = next.message.size() as u64;
            if !may_drop && !backlog.unstored.has_room(limits, size) {
                break;
            }
            let admission = admit(&mut *backlog, limits, size);
            let Some(delivery) = rest.next() else { break };
            match admission {
                Admission::Accept => backlog.push(self.group_of(&delivery.message), delivery, None, size),
                Admission::Drop | Admission::Wait => backlog.turn_away(delivery),
            }
        }
        let evicted = mem::take(&mut backlog.evicted);
        drop(backlog);
        super::give_up::overflowed(&self.module, evicted, 0);
        self.publish();
        self.wake_lanes();
    }

    /// Stored messages are older, so arrivals wait behind them, unless the user chose never to wait.
    fn must_follow_stored(&self) -> bool {
        let spec = self.module.spec();
        (spec.hosting.queue.mode == QueueMode::Wait || spec.module_type.kind == Kind::Source)
            && !self.spool.has_read_all()
    }

    pub(super) fn group_of(&self, message: &Message) -> Result<usize, Failure> {
        let Some(order_by) = &self.module.spec().hosting.order_by else { return Ok(0) };
        let key = order_by.eval(message).map_err(|error| Failure::permanent(format!("orderBy: {error}")))?;
        Ok((xxh3_64(key.to_string().as_bytes()) % self.work.len() as u64) as usize)
    }

    pub(super) fn wake_lanes(&self) {
        let backlog = self.backlog.borrow();
        self.work
            .iter()
            .enumerate()
            .filter(|(lane, _)| backlog.has_work(*lane))
            .for_each(|(_, work)| work.notify_one());
    }

    /// Waits for a lane's next messages, and for the module's `delay`. Safe to cancel.
    pub(super) async fn take(&self, lane: usize, most: usize) -> (Vec<Delivery>, Vec<Ticket>) {
        let (delay, work) = (self.module.spec().hosting.delay, &self.work[lane % self.work.len()]);
        if self.backlog.borrow().has_work(lane) {
            let_others_run().await;
        }
        loop {
            if !self.backlog.borrow().has_work(lane) {
                work.notified().await;
            } else if delay.is_zero() {
                break;
            } else if Instant::now() < self.next_start.get() {
                sleep_until(self.next_start.get()).await;
            } else {
                self.next_start.set(Instant::now() + delay);
                break;
            }
        }
        let batch = self.backlog.borrow_mut().take(lane, if delay.is_zero() { most } else { 1 }, BATCH_BYTES);
        if self.backlog.borrow().has_work(lane) {
            work.notify_one();
        }
        if let Some(seq) = batch.1.last().and_then(|ticket| ticket.seq) {
            self.spool.taken(seq);
        }
        self.changed.notify_waiters();
        batch
    }

    pub(super) fn put_back(&self, lane: usize, entries: Vec<Entry>) {
        if let Some(seq) = entries.iter().find_map(|(_, ticket)| ticket.seq) {
            self.spool.returned(seq);
        }
        self.backlog.borrow_mut().put_back(lane, entries);
        self.publish();
        self.changed.notify_waiters();
    }

    /// `arrived` is when the first of these messages reached the node.
    pub(super) fn finish(&self, finished: &[(Ticket, Fate)], arrived: Timestamp) {
        let mut backlog = self.backlog.borrow_mut();
        finished.iter().for_each(|(ticket, fate)| backlog.finish(ticket, *fate));
        drop(backlog);
        self.module.observe_latency(Timestamp::now().since(arrived), finished.len());
        self.publish();
        self.changed.notify_waiters();
    }

    /// An operator has taken these records out of the persistent queue.
    pub fn take_away(&self, seqs: Range<u64>) {
        self.forget(seqs);
        self.head_changed.notify_waiters();
    }

    pub(super) fn forget(&self, seqs: Range<u64>) {
        self.backlog.borrow_mut().forget(seqs);
        self.changed.notify_waiters();
    }

    fn publish(&self) {
        let backlog = self.backlog.borrow();
        self.module.show_memory(backlog.counts, backlog.unstored, backlog.oldest());
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stalled.get() > 0
    }

    /// Counts a lane as stalled for as long as `wait` takes.
    pub(super) async fn stalling<T>(&self, wait: impl Future<Output = T>) -> T {
        struct Stall<'a>(&'a Cell<usize>);
        impl Drop for Stall<'_> {
            fn drop(&mut self) {
                self.0.update(|stalled| stalled - 1);
            }
        }
        self.stalled.update(|stalled| stalled + 1);
        let _stall = Stall(&self.stalled);
        self.changed.notify_waiters();
        wait.await
    }

    /// Stored messages are safe where they are, so a drain leaves them unless `stored_too`.
    pub fn begin_drain(&self, stored_too: bool) {
        self.phase.set(Phase::Draining { stored_too });
        if !stored_too {
            self.spool.set_reading(false);
            let mut backlog = self.backlog.borrow_mut();
            let left = !backlog.uncache(|_| true).is_empty() || !self.spool.has_read_all();
            // Messages in memory are newer than those left on disk, and must not overtake them.
            if left && !self.module.spec().hosting.persistent {
                backlog.hand_back_waiting();
                self.phase.set(Phase::Refusing);
            }
        }
        self.changed.notify_waiters();
    }

    pub(super) fn is_draining(&self) -> bool {
        self.phase.get() != Phase::Running
    }

    /// Ends when nothing is in hand, and nothing waits that could be finished soon.
    pub async fn drained(&self) {
        loop {
            let stored_too = self.phase.get() == Phase::Draining { stored_too: true };
            let (in_hand, unstored) = (self.backlog.borrow().in_hand, self.backlog.borrow().unstored);
            let waiting = unstored.messages > 0 || stored_too && self.module.queue().state().len > 0;
            if in_hand == 0 && self.spool.is_committed() && (!waiting || self.is_stalled()) {
                return;
            }
            self.changed.notified().await;
        }
    }

    /// A source draws only when its last batch has gone on, unless its queue is set to drop. So what
    /// the flow has no room for stays with the sender, which can still withdraw it.
    pub(super) async fn ready_for_more(&self) {
        while self.module.spec().hosting.queue.mode == QueueMode::Wait && self.backlog.borrow().unstored.messages > 0 {
            self.changed.notified().await;
        }
    }

    /// Hands what is left back to its sources. The lanes must have ended.
    pub(super) fn close(&self) {
        self.phase.set(Phase::Refusing);
        self.backlog.borrow_mut().abandon();
        self.publish();
        self.changed.notify_waiters();
    }
}

/// A batch then goes through the next modules while it is still in the processor's cache, and
/// reaches the disk while the next is made. Tokio's own yield would also poll for I/O each time.
async fn let_others_run() {
    let mut yielded = false;
    poll_fn(|cx| {
        if mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
