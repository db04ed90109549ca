//! Hosts a stateful transform as an action whose outside world is the store.
//!
//! One transaction deletes the messages taken, appends to the state's log and appends the outputs
//! to the outbox. The state in memory runs ahead of the disk, which is safe because those
//! transactions commit in order, and nothing leaves the outbox before they do.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::outbox;
use crate::message::{Delivery, Tally, Timestamp};
use crate::module::{Action, Changes, Clock, Failure, Machine, Output, Pipeline, Verdict};
use crate::runtime::deployment::{DeployedModule, StateQueues};
use crate::store::{self, Fate, Records, Store};

/// With more than this in its outbox, a module leaves its input in its queue.
const OUTBOX_BYTES: u64 = 4 << 20;
/// A gap this long between messages is a real silence, and not a hiccup in a backlog.
const SILENCE: Duration = Duration::from_secs(1);
/// A message may arrive at the node this long before it gets here, and still be ahead of a timer.
const ON_ITS_WAY: Duration = Duration::from_millis(100);

pub struct StatefulAction {
    machine: RefCell<Box<dyn Machine>>,
    module: DeployedModule,
    queues: StateQueues,
    store: Store,
    clock: Clock,
    /// The arrival time of the last message, and when it was applied.
    last: Cell<(Option<Timestamp>, Instant)>,
    applied: Notify,
    /// Set while the machine is at work. Found set, it means a panic or a close, after which nothing may be stored.
    spoilt: Cell<bool>,
    /// Keeps the calls of a lane in order while one waits for room.
    turn: tokio::sync::Mutex<()>,
}

impl StatefulAction {
    pub async fn load(
        mut machine: Box<dyn Machine>,
        module: &DeployedModule,
        store: &Store,
        clock: Clock,
    ) -> Result<Self, String> {
        let queues = module.state_queues().ok_or("a stateful module must say so in its profile")?.clone();
        let cannot = |error: store::StoreError| format!("Cannot read its state: {error}");
        // An earlier instance may still have commits on their way.
        store.flush().await.map_err(cannot)?;
        let mut from = 0;
        loop {
            let log = queues.log.clone();
            let records =
                store.fetch(move |view| outbox::read(view, &log, from, <[u8]>::to_vec)).await.map_err(cannot)?;
            let Some((last, _)) = records.last() else { break };
            from = last + 1;
            if !records.iter().all(|(seq, record)| machine.replay(*seq, record)) {
                return Err("Its stored state is not one that this module can read".into());
            }
        }
        machine.begin(queues.log.state().next_seq, clock.now());
        Ok(Self {
            machine: RefCell::new(machine),
            module: module.clone(),
            store: store.clone(),
            last: Cell::new((None, Instant::now())),
            applied: Notify::new(),
            spoilt: Cell::new(false),
            turn: Default::default(),
            queues,
            clock,
        })
    }

    /// Works on the machine, and hands what that changed to the writer with the records that it took.
    fn commit(
        &self,
        work: impl FnOnce(&mut dyn Machine) -> Vec<(u64, Fate)>,
    ) -> Option<LocalBoxFuture<'static, store::Result<()>>> {
        if self.spoilt.replace(true) {
            return None;
        }
        let mut machine = self.machine.borrow_mut();
        let mut taken = work(machine.as_mut());
        let (Changes { log, obsolete, outputs }, mut outbox) = (machine.take_changes(), Records::default());
        outputs.iter().for_each(|(port, message)| outbox.push(|out| outbox::encode(*port, message, out)));
        self.spoilt.set(false);
        let (input, queues) = (self.module.queue().clone(), self.queues.clone());
        Some(Box::pin(self.store.insist(move |txn| {
            txn.remove(&input, &mut taken)?;
            txn.remove(&queues.log, &mut obsolete.clone().map(|seq| (seq, Fate::Completed)).collect())?;
            for (queue, records) in
                [(&queues.log, &log), (&queues.outbox, &outbox)].into_iter().filter(|(_, records)| !records.is_empty())
            {
                txn.append(queue, records.iter())?;
            }
            Ok(())
        })))
    }

    async fn wait_for_room(&self) {
        loop {
            let changed = self.queues.outbox.changed();
            if self.queues.outbox.state().bytes < OUTBOX_BYTES {
                return;
            }
            changed.await;
        }
    }

    /// Fires the timers that no message fires. Time runs on from the last message's arrival, which
    /// in a backlog is long ago. Only after a real silence does it catch up with the wall clock.
    async fn keep_time(&self) {
        loop {
            let applied = self.applied.notified();
            let ((arrived, at), due) = (self.last.get(), self.machine.borrow().next_wake());
            let Some(due) = due.map(|due| due.plus(ON_ITS_WAY)) else {
                applied.await;
                continue;
            };
            let by_wall = (Instant::now() + due.since(self.clock.now())).max(at + SILENCE);
            sleep_until_or(arrived.map_or(by_wall, |arrived| by_wall.min(at + due.since(arrived))), applied).await;
            if self.last.get().1 != at {
                continue;
            }
            let changed = self.module.queue().changed();
            if self.module.queue().state().len > 0 {
                changed.await;
                continue;
            }
            let run_on = arrived.map(|arrived| arrived.plus(at.elapsed()));
            if self.spoilt.get() {
                return;
            } else if let Some(now) = run_on.max((at.elapsed() >= SILENCE).then(|| self.clock.now())) {
                drop(self.commit(|machine| {
                    machine.advance(Timestamp(now.0 - ON_ITS_WAY));
                    Vec::new()
                }));
            }
        }
    }
}

async fn sleep_until_or(deadline: Instant, sooner: impl Future<Output = ()>) {
    tokio::select! { () = sleep_until(deadline) => {}, () = sooner => {} }
}

impl Action for StatefulAction {
    fn pipeline(&self) -> Pipeline {
        Pipeline { batch: 1024, window: 8192 }
    }

    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        Box::pin(async move {
            let (turn, mut verdicts) = (self.turn.lock().await, Vec::with_capacity(batch.len()));
            self.wait_for_room().await;
            let committed = self.commit(|machine| {
                let (mut taken, mut tally) = (Vec::with_capacity(batch.len()), Tally::default());
                for Delivery { message, claim } in batch {
                    let result = machine.apply(message);
                    taken.extend(
                        claim
                            .receipt(&mut tally)
                            .filter(|_| result.is_ok())
                            .map(|receipt| (receipt.seq, Fate::Completed)),
                    );
                    verdicts.push(result.map(|()| Output::Nothing));
                }
                taken
            });
            self.last.set((batch.last().map(|delivery| delivery.message.meta.time), Instant::now()));
            self.applied.notify_waiters();
            drop(turn);
            match committed {
                Some(committed) => {
                    committed.await.map_or_else(|error| vec![Err(Failure::unreachable(error))], |()| verdicts)
                }
                None => Vec::new(),
            }
        })
    }

    /// A call that still waits for room must leave its messages to the next instance.
    fn close(&self) -> LocalBoxFuture<'_, ()> {
        self.spoilt.set(true);
        Box::pin(std::future::ready(()))
    }

    /// Never lost. The lane polls this whenever it has nothing in flight, which is when timers matter.
    fn lost(&self) -> LocalBoxFuture<'_, Failure> {
        Box::pin(async {
            self.keep_time().await;
            std::future::pending().await
        })
    }
}
