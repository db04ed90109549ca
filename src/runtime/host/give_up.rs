//! The end of a message that has failed for good, or for which there was no room.

use std::sync::Arc;

use super::backlog::Ticket;
use super::outlet::Outgoing;
use crate::event::Event;
use crate::message::{Claim, Delivery, FailureNote, Message, Outcome, Timestamp};
use crate::module::Port;
use crate::runtime::deployment::DeployedModule;
use crate::settings::redact;
use crate::store::{self, DeadLetter, Fate, Job, Store, Txn};

const QUEUE_FULL: &str = "Queue full";

/// Settles messages that a full queue dropped. `stored` more were dropped from its disk.
pub fn overflowed(module: &DeployedModule, dropped: Vec<Delivery>, stored: u64) {
    if dropped.is_empty() && stored == 0 {
        return;
    }
    let count = stored + dropped.iter().map(|delivery| notable(&delivery.message)).sum::<u64>();
    for Delivery { claim, .. } in dropped {
        match claim.origin() {
            Some(_) => claim.settle(Outcome::Failed(format!("{}: {QUEUE_FULL}", module.id().key).into())),
            None => claim.done(),
        }
    }
    module.raise(Event::Dropped { module: module.info(), reason: QUEUE_FULL.into(), count });
}

fn notable(message: &Message) -> u64 {
    (!message.meta.from_notification).into()
}

/// What one batch gave up on, to be told once.
#[derive(Default)]
pub struct Losses {
    last_reason: String,
    dropped: Option<u64>,
    dead_lettered: Option<u64>,
    messages: u64,
}

impl Losses {
    /// Returns the failure to a waiting caller, or else makes a dead letter or drops the message.
    /// A copy leaves by the `failed` port first, and the message stays where it was until that is safe.
    pub fn give_up(
        &mut self,
        module: &DeployedModule,
        store: &Store,
        delivery: Delivery,
        ticket: &Ticket,
        reason: &str,
        out: &mut Outgoing,
    ) -> Fate {
        let (Delivery { message, mut claim }, reason) = (delivery, redact(reason).into_owned());
        let note =
            FailureNote { message: reason.clone(), module: module.id().key.to_string(), attempts: ticket.attempts };
        let copy = Message { failure: Some(Arc::new(note)), ..message.clone() };
        let (seq, module) = (ticket.seq, module.clone());
        self.messages += 1;
        self.last_reason.clone_from(&reason);

        if claim.origin().is_some() {
            out.push(Port::FAILED, copy, claim.fork());
            claim.settle(Outcome::Failed(format!("{}: {reason}", module.id().key).into()));
            return Fate::Failed;
        }
        if !module.spec().hosting.dead_letters {
            *self.dropped.get_or_insert(0) += notable(&message);
            let then = move || {
                module.queue().finish_all(seq.map(|seq| (seq, Fate::Dropped)));
                claim.done();
            };
            out.push(Port::FAILED, copy, once_done(then));
            return Fate::Dropped;
        }
        *self.dead_lettered.get_or_insert(0) += notable(&message);
        let letter = DeadLetter { message, reason, attempts: ticket.attempts, time: Timestamp::now() };
        let store = store.clone();
        out.push(Port::FAILED, copy, once_done(move || store.submit(Bury { module, letter, seq, claim })));
        Fate::DeadLettered
    }

    pub fn made_letters(&self) -> bool {
        self.dead_lettered.is_some()
    }

    pub fn tell(self, module: &DeployedModule) {
        let Self { last_reason: reason, messages, .. } = self;
        match messages {
            0 => return,
            1 => log::warn!(target: module.log_target(), "A message failed for good: {reason}"),
            _ => {
                log::warn!(target: module.log_target(), "{messages} messages failed for good, the last with: {reason}")
            }
        }
        if let Some(count) = self.dropped {
            module.raise(Event::Dropped { module: module.info(), reason: reason.clone(), count });
        }
        if let Some(count) = self.dead_lettered {
            module.raise(Event::DeadLettered { module: module.info(), reason, count });
        }
    }
}

/// On any other outcome `then` is dropped, and with it the claim that it holds.
fn once_done(then: impl FnOnce() + Send + 'static) -> Claim {
    Claim::calling(move |outcome| {
        if outcome == Outcome::Done {
            then();
        }
    })
}

/// Stores a dead letter, deletes the message from wherever it was stored, and counts it.
struct Bury {
    module: DeployedModule,
    letter: DeadLetter,
    seq: Option<u64>,
    claim: Claim,
}

impl Job for Bury {
    fn apply(&mut self, txn: &mut Txn) -> store::Result<()> {
        let queue = self.module.queue();
        if let Some(seq) = self.seq {
            // An operator may have deleted the message while it was being tried.
            if txn.remove(queue, &mut vec![(seq, Fate::DeadLettered)])? == 0 {
                return Ok(());
            }
        } else {
            txn.take_over(&self.claim);
            let counts = &mut txn.state_mut(queue).unstored;
            counts.received += 1;
            counts.dead_lettered += 1;
        }
        txn.add_letter(queue, &self.letter).map(drop)
    }

    fn committed(self: Box<Self>) {
        self.claim.done();
    }
}
