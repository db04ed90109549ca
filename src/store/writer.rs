//! The one thread that writes. It commits whatever has gathered while it was syncing, so groups
//! grow by themselves on a slow disk.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem, slice};

use super::upkeep::Upkeep;
use super::work::{Pending, Task};
use super::{Fate, Queue, Result, Store, StoreError, Txn};

/// The pause before trying again when the disk refuses a write.
const RETRY: Duration = Duration::from_millis(250);

pub(super) fn spawn(store: Store) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name("store".into()).spawn(|| {
        let upkeep = Upkeep::new(store.clone());
        Writer { store, upkeep, sweeps: Vec::new(), held: VecDeque::new(), retry_at: None }.run();
    })
}

type Sweep = (Queue, Vec<(u64, Fate)>);

struct Writer {
    store: Store,
    upkeep: Upkeep,
    sweeps: Vec<Sweep>,
    /// Jobs that the disk refused, and those behind them.
    held: VecDeque<Task>,
    retry_at: Option<Instant>,
}

/// Should the thread die, callers must hear of it rather than wait for ever.
impl Drop for Writer {
    fn drop(&mut self) {
        if thread::panicking() {
            self.store.0.work.close();
            drop(self.store.0.work.take(None));
            self.store.0.gauge.set_failure(Some("the store's writer panicked: restart the node".into()));
        }
    }
}

impl Writer {
    fn run(mut self) {
        loop {
            let wake_at = self.upkeep.tend().into_iter().chain(self.retry_at).min();
            let Pending { mut tasks, sweeps, fault, closed, .. } = self.store.0.work.take(wake_at);
            let finished = |queue: Queue| {
                let records = mem::take(&mut *queue.0.finished.lock());
                (queue, records)
            };
            let mut sweeps: Vec<_> = self.sweeps.drain(..).chain(sweeps.into_iter().map(finished)).collect();
            let usable = fault.is_none_or(|fault| self.upkeep.recover(&StoreError::Damaged(fault)));
            let usual = usable && self.retry_at.is_none();
            if usual && tasks.is_empty() && sweeps.is_empty() {
                self.store.measure(None);
            } else if !usual || self.commit(&mut sweeps, &mut tasks).is_err() {
                self.commit_singly(sweeps, tasks);
            }
            if closed {
                return;
            }
        }
    }

    /// On success, `tasks` is left empty.
    fn commit(&mut self, sweeps: &mut [Sweep], tasks: &mut Vec<Task>) -> Result<()> {
        let changed = match self.transact(sweeps, tasks) {
            Err(error) if self.upkeep.recover(&error) => self.transact(sweeps, tasks),
            result => result,
        }?;
        for task in tasks.drain(..) {
            drop(catch_unwind(AssertUnwindSafe(|| task.committed())));
        }
        changed.iter().for_each(|queue| queue.0.changed.notify_waiters());
        Ok(())
    }

    fn transact(&mut self, sweeps: &mut [Sweep], tasks: &mut [Task]) -> Result<Vec<Queue>> {
        let transact = || {
            let database = self.store.database()?;
            let mut txn = Txn::begin(&self.store, &database, self.upkeep.is_compacting())?;
            for (queue, records) in sweeps {
                txn.remove(queue, records)?;
            }
            tasks.iter_mut().try_for_each(|task| task.job().apply(&mut txn))?;
            txn.commit()
        };
        let committed = catch_unwind(AssertUnwindSafe(transact)).map_err(|_| StoreError::Panicked)??;
        self.upkeep.committed(committed.spans);
        Ok(committed.queues)
    }

    /// After a failure, finds out whose write it was. Deletes go first, because they make room.
    fn commit_singly(&mut self, sweeps: Vec<Sweep>, tasks: Vec<Task>) {
        let swept = self.sweep_in_parts(sweeps);
        // An empty commit shows whether the store is usable at all.
        let mut refusal = self.commit(&mut [], &mut Vec::new()).err();
        for task in mem::take(&mut self.held).into_iter().chain(tasks) {
            if refusal.is_some() && matches!(task, Task::Kept(_)) {
                self.held.push_back(task);
                continue;
            }
            let mut alone = vec![task];
            let Err(error) = self.commit(&mut [], &mut alone) else { continue };
            match alone.remove(0) {
                Task::Once(_, refuse) => drop(refuse.send(error)),
                task if error.is_the_disks() => {
                    self.held.push_back(task);
                    refusal = Some(error);
                }
                // Dropping a job asks its sources for their messages again.
                Task::Kept(_) => log::error!("A write was given up: {error}"),
            }
        }
        let refusal = refusal.or(swept.err());
        self.retry_at = refusal.as_ref().map(|_| Instant::now() + RETRY);
        self.store.measure(None);
        self.store.0.gauge.set_failure(refusal.map(|error| error.to_string()));
    }

    /// On a full volume, the pages that a small delete frees pay for a larger one.
    fn sweep_in_parts(&mut self, sweeps: Vec<Sweep>) -> Result<()> {
        let mut swept = Ok(());
        for (queue, mut records) in sweeps {
            let mut size = records.len();
            while swept.is_ok() && !records.is_empty() {
                size = size.min(records.len());
                match self.commit(slice::from_mut(&mut (queue.clone(), records[..size].to_vec())), &mut Vec::new()) {
                    Ok(()) => drop(records.drain(..size)),
                    Err(_) if size > 1 => size /= 2,
                    Err(error) => swept = Err(error),
                }
            }
            if !records.is_empty() {
                self.sweeps.push((queue, records));
            }
        }
        swept
    }
}
