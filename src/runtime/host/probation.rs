//! After a crash of the whole process, the head of a persistent queue is tried singly, with each
//! attempt stored first. So a message that kills the node still runs out of attempts.

use std::cell::Cell;

use tokio::sync::{Mutex, MutexGuard};

use super::inbox::Inbox;
use crate::store::Suspect;

/// Each costs a sync. If the culprit lies further in, the next crash is that much nearer to it.
const MOST_ON_TRIAL: u64 = 256;
/// A power cut may fall on an innocent message, so none is blamed for fewer crashes than this.
const FEWEST_CRASHES: u32 = 3;

#[derive(Default)]
pub struct Probation {
    left: Cell<Option<u64>>,
    /// Only one message at a time may be a suspect, however many lanes there are.
    dock: Mutex<()>,
}

pub enum Trial<'a> {
    /// Hold this for the length of the attempt.
    Open(MutexGuard<'a, ()>),
    /// The node has died this often with the message in hand.
    Guilty(u32),
}

impl Probation {
    /// `stored` is the number of messages that the crash left in the queue.
    pub fn new(stored: u64) -> Self {
        Self { left: Cell::new(Some(stored.min(MOST_ON_TRIAL)).filter(|left| *left > 0)), dock: Mutex::default() }
    }

    /// No more than `in_flight` messages can have been in hand at the crash.
    pub fn narrow(&self, in_flight: usize) {
        self.left.update(|left| left.map(|left| left.min(in_flight as u64)));
    }

    pub fn is_on(&self) -> bool {
        self.left.get().is_some()
    }

    pub async fn begin(&self, inbox: &Inbox, seq: u64) -> Trial<'_> {
        let dock = self.dock.lock().await;
        let crashes = inbox.module.queue().state().suspect.filter(|it| it.seq == seq).map_or(0, |it| it.attempts);
        if crashes > inbox.module.spec().hosting.retry.max.max(FEWEST_CRASHES - 1) {
            return Trial::Guilty(crashes);
        }
        note(inbox, Some(Suspect { seq, attempts: crashes + 1 })).await;
        Trial::Open(dock)
    }

    /// The process has survived the attempt. A message that must wait stays on trial.
    pub async fn survived(&self, inbox: &Inbox, finished: bool) {
        if finished {
            self.left.update(|left| left.and_then(|left| left.checked_sub(1)).filter(|left| *left > 0));
        } else {
            note(inbox, None).await;
        }
    }
}

/// A disk too full for the note must not keep the queue from draining, so a failure is let pass.
async fn note(inbox: &Inbox, suspect: Option<Suspect>) {
    let queue = inbox.module.queue().clone();
    let noted = inbox.spool.store.write(move |txn| {
        txn.state_mut(&queue).suspect = suspect;
        Ok(())
    });
    drop(noted.await);
}
