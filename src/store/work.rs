//! What callers hand to the writer.

use std::mem;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::{Queue, Result, Store, StoreError, Txn};

/// How long deletes wait for an append to ride on before they get a sync of their own.
const LINGER: Duration = Duration::from_millis(10);

/// A write that waits for as long as the disk refuses it, and is never overtaken by a later one.
pub trait Job: Send {
    /// Runs again if its transaction fails, so it must leave `self` fit for that. An error that is not
    /// the disk's, such as a key that is too long, ends the job.
    fn apply(&mut self, txn: &mut Txn) -> Result<()>;

    /// Runs on the writer's thread after the sync, and must not block. A job that is dropped
    /// without this call was not stored.
    fn committed(self: Box<Self>);
}

pub(super) enum Task {
    Kept(Box<dyn Job>),
    /// A write whose caller would rather hear an error than wait.
    Once(Box<dyn Job>, oneshot::Sender<StoreError>),
}

impl Task {
    pub fn job(&mut self) -> &mut dyn Job {
        let (Self::Kept(job) | Self::Once(job, _)) = self;
        job.as_mut()
    }

    pub fn committed(self) {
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
pub(super) struct Pending {
    pub tasks: Vec<Task>,
    /// Queues with finished records, and the time by which those should be gone.
    pub sweeps: Vec<Queue>,
    sweep_by: Option<Instant>,
    survey: bool,
    /// Damage that a reader met.
    pub fault: Option<String>,
    pub closed: bool,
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

    /// Asks the writer to measure the disk and look after the file.
    pub fn survey(&self) {
        self.pending.lock().survey = true;
        self.arrived.notify_one();
    }

    pub fn suspect(&self, fault: &str) {
        self.pending.lock().fault = Some(fault.into());
        self.survey();
    }

    pub fn acquit(&self) {
        self.pending.lock().fault = None;
    }

    pub fn close(&self) {
        self.pending.lock().closed = true;
        self.arrived.notify_one();
    }

    pub fn take(&self, wake_at: Option<Instant>) -> Pending {
        let mut pending = self.pending.lock();
        while pending.tasks.is_empty() && !pending.survey && !pending.closed {
            match pending.sweep_by.into_iter().chain(wake_at).min() {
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
