//! The messages on their way from the broker into one `mqtt-in`.
//!
//! MQTT cannot ask a publisher again, so a message stays here until its claim is settled.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::kept::OVERHEAD;
use super::line::Line;
use super::turn::{Turn, Wait};
use crate::message::{Claim, Delivery, Message, Outcome, Settle};

/// The bytes that may wait for the flow to take them. What it has taken, its own queues bound.
const MOST_WAITING: usize = 2 << 20;
/// Bounds the places of finished messages behind one that is not.
const MOST_SLOTS: usize = 1 << 18;
const BATCH: usize = 512;

pub struct Slot {
    /// `None` once it is finished.
    message: Option<Message>,
    size: usize,
    /// What the publisher's acknowledgement waits for.
    claim: Claim,
    /// Whether anyone was promised the message. If not, the flow gets it once.
    promised: bool,
}

impl Slot {
    pub fn new(message: Message, size: usize, claim: Claim, promised: bool) -> Self {
        Self { message: Some(message), size: size + OVERHEAD, claim, promised }
    }

    fn finish(&mut self) -> (Option<Message>, Claim) {
        (self.message.take(), mem::replace(&mut self.claim, Claim::free()))
    }

    pub fn into_delivery(self) -> Option<Delivery> {
        Some(Delivery { message: self.message?, claim: self.claim })
    }
}

#[derive(Default)]
pub struct Inbox {
    slots: Mutex<Slots>,
    arrived: Notify,
}

#[derive(Default)]
struct Slots {
    /// The token of the first slot.
    first: u64,
    all: VecDeque<Slot>,
    /// No slot before this token is waiting.
    next: u64,
    waiting_bytes: usize,
    out: usize,
    /// A message has come back. Nothing is offered until all that are out are settled, because more
    /// may come back, and they must be offered in their order.
    rewinding: bool,
    /// The publishers that the flow holds up.
    pressed: Option<Line>,
}

impl Inbox {
    pub fn extend(&self, slots: &mut Vec<Slot>) {
        let mut held = self.slots.lock();
        held.waiting_bytes += slots.iter().map(|slot| slot.size).sum::<usize>();
        held.all.extend(slots.drain(..));
        drop(held);
        self.arrived.notify_one();
    }

    pub fn wait(&self, turn: &Turn) -> Option<Wait> {
        let mut slots = self.slots.lock();
        if slots.waiting_bytes < turn.seniority.limit(MOST_WAITING) && slots.all.len() < MOST_SLOTS {
            return None;
        }
        Some(slots.pressed.get_or_insert_default().join(turn))
    }

    /// How many messages are unfinished, and whether publishers wait.
    pub fn load(&self) -> (u64, bool) {
        let slots = self.slots.lock();
        (slots.all.iter().filter(|slot| slot.message.is_some()).count() as u64, slots.pressed.is_some())
    }

    /// Takes every message out. Claims that the flow still has on them no longer count.
    pub fn empty(&self) -> VecDeque<Slot> {
        let mut slots = self.slots.lock();
        let first = slots.first + slots.all.len() as u64;
        mem::replace(&mut *slots, Slots { first, next: first, ..Slots::default() }).all
    }

    fn take(self: &Arc<Self>) -> Vec<Delivery> {
        let slots = &mut *self.slots.lock();
        slots.rewinding &= slots.out > 0;
        if slots.rewinding {
            return Vec::new();
        }
        slots.next = slots.next.max(slots.first);
        let untaken = slots.all.range_mut((slots.next - slots.first) as usize..);
        let mut batch = Vec::with_capacity(untaken.len().min(BATCH));
        for (token, slot) in (slots.next..).zip(untaken) {
            if batch.len() == BATCH {
                break;
            }
            slots.next = token + 1;
            let Some(message) = &slot.message else { continue };
            slots.waiting_bytes -= slot.size;
            if slot.promised {
                slots.out += 1;
                let message = Message { data: message.data.apart(), meta: message.meta.clone(), failure: None };
                batch.push(Delivery { message, claim: Claim::new(self.clone(), token) });
            } else if let (Some(message), claim) = slot.finish() {
                claim.done();
                batch.push(Delivery { message, claim: Claim::free() });
            }
        }
        slots.tidy();
        batch
    }
}

impl Slots {
    fn tidy(&mut self) {
        while self.all.pop_front_if(|slot| slot.message.is_none()).is_some() {
            self.first += 1;
        }
        if self.waiting_bytes <= MOST_WAITING / 2 && self.all.len() <= MOST_SLOTS / 2 {
            self.pressed = None;
        }
    }
}

impl Settle for Inbox {
    fn settle(&self, token: u64, outcome: Outcome) {
        let mut guard = self.slots.lock();
        let slots = &mut *guard;
        let Some(slot) = token.checked_sub(slots.first).and_then(|place| slots.all.get_mut(place as usize)) else {
            return;
        };
        slots.out -= 1;
        let mut finished = None;
        if outcome == Outcome::Again {
            (slots.rewinding, slots.next) = (true, slots.next.min(token));
            slots.waiting_bytes += slot.size;
        } else {
            finished = Some(slot.finish());
            slots.tidy();
        }
        let rewound = slots.rewinding && slots.out == 0;
        drop(guard);
        if let Some((_, claim)) = finished {
            claim.done();
        }
        if rewound {
            self.arrived.notify_one();
        }
    }
}

/// An `mqtt-in`'s end of its subscription. Arrivals wait while there is none.
pub struct Arrivals(pub(super) Arc<Inbox>);

impl Arrivals {
    /// Waits for one message and takes what else is there, up to a few hundred. It is safe to cancel.
    pub async fn next(&mut self) -> Vec<Delivery> {
        loop {
            let batch = self.0.take();
            if !batch.is_empty() {
                return batch;
            }
            self.0.arrived.notified().await;
        }
    }
}
