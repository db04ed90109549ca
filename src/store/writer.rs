//! The one thread that writes. It commits whatever has gathered while it was syncing, so groups
//! grow by themselves on a slow disk.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::{Fate, Queue, Result, Store, StoreError, Txn};

/// How long deletes wait for an append to ride on before they get a sync of their own.
const LINGER: Duration = Duration::from_millis(10);
/// The pause before trying again when the disk refuses a write.
const RETRY: Duration = Duration::from_millis(250);

/// A write that waits for as long as the disk refuses it, and is never overtaken by a later one.
pub trait Job: Send {
    /// Runs again if its transaction fails, so it must leave `self` fit for that.
    fn apply(&mut self, txn: &mut Txn) -> Result<()>;

    /// Runs on the writer's thread after the sync, and must not block. A job that is dropped
    /// without this call was not stored.
    fn committed(self: Box<Self>);
}

enum Task {
    Kept(Box<dyn Job>),
    /// A write whose caller would rather hear an error than wait.
    Once(Box<dyn Job>, oneshot::Sender<StoreError>),
}

impl Task {
    fn job(&mut self) -> &mut dyn Job {
        let (Self::Kept(job) | Self::Once(job, _)) = self;
        job.as_mut()
    }

    fn committed(self) {
        let (Self::Kept(job) | Self::Once(job, _)) = self;
        job.committed();
    }
}

#[derive(Default)]
pub(super) struct Work {
    pending: Mutex<Pending>,
    arrived: Condvar,
}

#[derive(Default)]
struct Pending {
    tasks: Vec<Task>,
    /// Queues with finished records, and the time by which those should be gone.
    sweeps: Vec<Queue>,
    sweep_by: Option<Instant>,
    survey: bool,
    closed: bool,
}

impl Work {
    fn push(&self, task: Task) {
        let mut pending = self.pending.lock();
        if !pending.closed {
            pending.tasks.push(task);
            drop(pending);
            self.arrived.notify_one();
        }
    }

    pub fn sweep(&self, queue: Queue) {
        let mut pending = self.pending.lock();
        pending.sweeps.push(queue);
        if pending.sweep_by.is_none() {
            pending.sweep_by = Some(Instant::now() + LINGER);
            self.arrived.notify_one();
        }
    }

    pub fn hurry(&self) {
        if let Some(by) = &mut self.pending.lock().sweep_by {
            *by = Instant::now();
            self.arrived.notify_one();
        }
    }

    /// Asks for a fresh measurement of the disk.
    pub fn survey(&self) {
        self.pending.lock().survey = true;
        self.arrived.notify_one();
    }

    pub fn close(&self) {
        self.pending.lock().closed = true;
        self.arrived.notify_one();
    }

    fn take(&self, retry_at: Option<Instant>) -> Pending {
        let mut pending = self.pending.lock();
        while pending.tasks.is_empty() && !pending.survey && !pending.closed {
            match pending.sweep_by.into_iter().chain(retry_at).min() {
                Some(deadline) if self.arrived.wait_until(&mut pending, deadline).timed_out() => break,
                Some(_) => {}
                None => self.arrived.wait(&mut pending),
            }
        }
        let next = Pending { closed: pending.closed, ..Pending::default() };
        mem::replace(&mut pending, next)
    }
}

impl Store {
    /// Hands a job to the writer.
    pub fn submit(&self, job: impl Job + 'static) {
        self.0.work.push(Task::Kept(Box::new(job)));
    }

    /// Hands `write` to the writer at once; the future gives its result after the sync. `write` runs
    /// again if its transaction fails for another's sake. An `Err` from it undoes what it wrote.
    pub fn write<T, F>(&self, write: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Txn) -> Result<T> + Send + 'static,
    {
        let (job, result) = Closure::new(write);
        let (refuse, refusal) = oneshot::channel();
        self.0.work.push(Task::Once(Box::new(job), refuse));
        async move {
            match result.await {
                Ok(result) => Ok(result),
                Err(_) => Err(refusal.await.unwrap_or(StoreError::Closed)),
            }
        }
    }

    /// As [`Self::write`], but waits its turn among the [`Job`]s for as long as the disk refuses.
    pub fn insist<T, F>(&self, write: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Txn) -> Result<T> + Send + 'static,
    {
        let (job, result) = Closure::new(write);
        self.submit(job);
        async move { result.await.map_err(|_| StoreError::Closed) }
    }

    /// Ends once every job submitted and every record finished so far is committed.
    pub fn flush(&self) -> impl Future<Output = Result<()>> + use<> {
        self.insist(|_| Ok(()))
    }
}

struct Closure<T, F> {
    write: F,
    result: Option<T>,
    reply: oneshot::Sender<T>,
}

impl<T, F> Closure<T, F> {
    fn new(write: F) -> (Self, oneshot::Receiver<T>) {
        let (reply, result) = oneshot::channel();
        (Self { write, result: None, reply }, result)
    }
}

impl<T: Send, F: FnMut(&mut Txn) -> Result<T> + Send> Job for Closure<T, F> {
    fn apply(&mut self, txn: &mut Txn) -> Result<()> {
        self.result = Some((self.write)(txn)?);
        Ok(())
    }

    fn committed(self: Box<Self>) {
        if let Some(result) = self.result {
            drop(self.reply.send(result));
        }
    }
}

pub(super) fn spawn(store: Store) -> io::Result<JoinHandle<()>> {
    let writer = Writer { store, sweeps: Vec::new(), held: VecDeque::new(), retry_at: None };
    thread::Builder::new().name("store".into()).spawn(|| writer.run())
}

type Sweep = (Queue, Vec<(u64, Fate)>);

struct Writer {
    store: Store,
    sweeps: Vec<Sweep>,
    /// Jobs that the disk refused, and those behind them.
    held: VecDeque<Task>,
    retry_at: Option<Instant>,
}

enum Refusal {
    Error(StoreError),
    Panic,
}

impl Writer {
    fn run(mut self) {
        loop {
            let Pending { mut tasks, sweeps, closed, .. } = self.store.0.work.take(self.retry_at);
            let finished = |queue: Queue| {
                let records = mem::take(&mut *queue.0.finished.lock());
                (queue, records)
            };
            self.sweeps.extend(sweeps.into_iter().map(finished));
            if tasks.is_empty() && self.sweeps.is_empty() && self.retry_at.is_none() {
                self.store.measure(None);
            } else if self.retry_at.is_some() || self.commit(&mut tasks, true).is_err() {
                self.commit_singly(tasks);
            }
            if closed {
                return;
            }
        }
    }

    /// On success, `tasks` is left empty.
    fn commit(&mut self, tasks: &mut Vec<Task>, sweep: bool) -> Result<(), Refusal> {
        let sweeps = if sweep { &mut self.sweeps[..] } else { &mut [] };
        let transact = || {
            let database = self.store.0.database.read();
            let mut txn = Txn::begin(&self.store, &database)?;
            for (queue, records) in sweeps {
                txn.remove(queue, records)?;
            }
            tasks.iter_mut().try_for_each(|task| task.job().apply(&mut txn))?;
            txn.commit()
        };
        let changed = catch_unwind(AssertUnwindSafe(transact)).map_err(|_| Refusal::Panic)?.map_err(Refusal::Error)?;
        if sweep {
            self.sweeps.clear();
        }
        for task in tasks.drain(..) {
            drop(catch_unwind(AssertUnwindSafe(|| task.committed())));
        }
        changed.iter().for_each(|queue| queue.0.changed.notify_waiters());
        Ok(())
    }

    /// After a failure, finds out whose write it was. Deletes go first, because they make room.
    fn commit_singly(&mut self, tasks: Vec<Task>) {
        let mut refusal = self.commit(&mut Vec::new(), true).err();
        for task in tasks {
            if let Task::Kept(_) = task {
                self.held.push_back(task);
                continue;
            }
            let mut alone = vec![task];
            if let (Err(Refusal::Error(error)), Some(Task::Once(_, refuse))) =
                (self.commit(&mut alone, false), alone.pop())
            {
                drop(refuse.send(error));
            }
        }
        while let Some(task) = self.held.pop_front() {
            let mut alone = vec![task];
            // A job that panics is dropped, which asks its sources for their messages again.
            if let Err(error @ Refusal::Error(_)) = self.commit(&mut alone, false) {
                self.held.push_front(alone.remove(0));
                refusal = Some(error);
                break;
            }
        }
        self.store.0.gauge.set_failure(match &refusal {
            Some(Refusal::Error(error)) => Some(error.to_string()),
            _ => None,
        });
        self.retry_at = refusal.map(|_| Instant::now() + RETRY);
    }
}
