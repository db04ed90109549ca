//! The messages of one request, from their arrival until each has an outcome.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::OwnedSemaphorePermit;

use super::relay::Relay;
use crate::message::{Claim, Delivery, Message, Origin, Outcome, Reply, Settle, Value};

pub(super) enum Load {
    One(Message),
    Many(Vec<Message>),
    /// A message for each item, made only when the flow has room for it.
    Items(Message, Arc<Vec<Value>>),
}

impl Load {
    pub fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Many(messages) => messages.len(),
            Self::Items(_, items) => items.len(),
        }
    }

    /// Has the same id each time that it is asked for.
    pub fn message(&self, place: usize) -> Message {
        match self {
            Self::One(message) => message.clone(),
            Self::Many(messages) => messages[place].clone(),
            Self::Items(whole, items) => {
                let mut item = whole.with_data(items[place].clone());
                item.meta.id = whole.meta.id.derive("item", place as u64);
                item
            }
        }
    }
}

/// Shared by the connection, the line in which it waits, and the claims of its messages.
pub(super) struct Ticket {
    pub load: Load,
    pub awaits_reply: bool,
    pub relay: Arc<Relay>,
    _room: Option<OwnedSemaphorePermit>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    in_line: bool,
    /// The first message that was never drawn.
    next: usize,
    /// Messages that came back, which go before `next`.
    again: BTreeSet<usize>,
    /// One came back in this round, so later ones are held, or they would overtake it.
    held: bool,
    unsettled: usize,
    finished: usize,
    failure: Option<Arc<str>>,
    reply: Option<Box<Reply>>,
    departed: bool,
    connection: Option<Waker>,
}

impl Ticket {
    pub fn new(load: Load, awaits_reply: bool, room: Option<OwnedSemaphorePermit>) -> Arc<Self> {
        Arc::new(Self { load, awaits_reply, relay: Relay::of_this_worker(), _room: room, progress: Mutex::default() })
    }

    pub fn join_line(&self) {
        let mut progress = self.progress.lock();
        progress.in_line = true;
        progress.held = false;
        progress.reply = None;
    }

    pub fn leave_line(&self) {
        let mut progress = self.progress.lock();
        progress.in_line = false;
        self.wake_if_round_is_over(progress);
    }

    /// Fills `batch` up to `most` deliveries, and says whether the ticket stays in line.
    pub fn draw(self: &Arc<Self>, batch: &mut Vec<Delivery>, most: usize) -> bool {
        let mut progress = self.progress.lock();
        let has_more = |it: &Progress| !it.held && (it.next < self.load.len() || !it.again.is_empty());
        while batch.len() < most && has_more(&progress) {
            let place = progress.again.pop_first().unwrap_or_else(|| {
                progress.next += 1;
                progress.next - 1
            });
            progress.unsettled += 1;
            batch.push(Delivery { message: self.load.message(place), claim: Claim::new(self.clone(), place as u64) });
        }
        let stays = has_more(&progress);
        progress.in_line = stays;
        self.wake_if_round_is_over(progress);
        stays
    }

    /// Waits until the ticket is out of line with every claim settled. True if nothing is left to offer.
    pub async fn round(&self) -> bool {
        poll_fn(|cx| {
            let mut progress = self.progress.lock();
            if !progress.in_line && progress.unsettled == 0 {
                return Poll::Ready(progress.finished == self.load.len());
            }
            progress.connection.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
            Poll::Pending
        })
        .await
    }

    /// How many of the messages are done, or have failed for good.
    pub fn finished(&self) -> usize {
        self.progress.lock().finished
    }

    /// Whether the flow ever saw any of the messages.
    pub fn entered(&self) -> bool {
        self.progress.lock().next > 0
    }

    pub fn depart(&self) {
        self.progress.lock().departed = true;
    }

    /// What a `reply` module answered, and why the message failed.
    pub fn answer(&self) -> (Option<Box<Reply>>, Option<Arc<str>>) {
        let mut progress = self.progress.lock();
        (progress.reply.take(), progress.failure.take())
    }

    fn wake_if_round_is_over(&self, mut progress: MutexGuard<'_, Progress>) {
        let over = !progress.in_line && progress.unsettled == 0;
        if let Some(connection) = progress.connection.take_if(|_| over) {
            drop(progress);
            self.relay.wake(connection);
        }
    }
}

impl Settle for Ticket {
    fn settle(&self, place: u64, outcome: Outcome) {
        let mut progress = self.progress.lock();
        progress.unsettled -= 1;
        match outcome {
            Outcome::Done => progress.finished += 1,
            Outcome::Failed(reason) => {
                progress.finished += 1;
                progress.failure = Some(reason);
            }
            Outcome::Again => {
                progress.again.insert(place as usize);
                progress.held = true;
            }
        }
        self.wake_if_round_is_over(progress);
    }

    fn origin(&self) -> Option<&dyn Origin> {
        self.awaits_reply.then_some(self)
    }
}

impl Origin for Ticket {
    /// Kept until the claim is settled: a reply acknowledges, and another branch may not be safe yet.
    fn reply(&self, reply: Reply) {
        self.progress.lock().reply.get_or_insert_with(|| Box::new(reply));
    }

    fn is_wanted(&self) -> bool {
        !self.progress.lock().departed
    }
}
