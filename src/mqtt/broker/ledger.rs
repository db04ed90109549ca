//! The acknowledgements that a publisher is owed. Each leaves once its message is safe everywhere,
//! and never before an earlier one.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::message::{Claim, Outcome, Settle};
use crate::mqtt::packet::Ack;

/// A message could not be made safe, so nothing more may be acknowledged.
#[derive(Debug, PartialEq)]
pub struct Unsafe;

#[derive(Default)]
pub struct Ledger(Mutex<Owed>);

#[derive(Default)]
struct Owed {
    /// The token of the first entry.
    first: u64,
    entries: VecDeque<Entry>,
    waker: Option<Waker>,
    broken: bool,
}

struct Entry {
    ack: Option<Ack>,
    claims: u32,
}

impl Ledger {
    /// Hands over the acknowledgements that are due, and says how many entries are left.
    pub fn collect(&self, waker: &Waker, mut due: impl FnMut(Ack)) -> Result<usize, Unsafe> {
        let mut owed = self.0.lock();
        while let Some(entry) = owed.entries.pop_front_if(|entry| entry.claims == 0) {
            owed.first += 1;
            entry.ack.into_iter().for_each(&mut due);
        }
        if owed.entries.is_empty() {
            owed.entries.shrink_to(16);
        } else if !owed.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            owed.waker = Some(waker.clone());
        }
        if owed.broken { Err(Unsafe) } else { Ok(owed.entries.len()) }
    }

    /// For the session's next connection, which is owed nothing for the last one's packets. The
    /// entries stay, so that the repeat of a QoS 2 message is not acknowledged before it is safe.
    pub fn mute(&self) -> Result<(), Unsafe> {
        let mut owed = self.0.lock();
        owed.entries.iter_mut().for_each(|entry| entry.ack = None);
        if owed.broken { Err(Unsafe) } else { Ok(()) }
    }
}

impl Settle for Ledger {
    fn settle(&self, token: u64, outcome: Outcome) {
        let mut owed = self.0.lock();
        let place = token.wrapping_sub(owed.first) as usize;
        match owed.entries.get_mut(place) {
            Some(entry) if outcome == Outcome::Done => {
                entry.claims -= 1;
                if place > 0 || entry.claims > 0 {
                    return;
                }
            }
            _ => owed.broken = true,
        }
        let waker = owed.waker.take();
        drop(owed);
        waker.into_iter().for_each(Waker::wake);
    }
}

/// The entries of one turn, which join the ledger when this is dropped. That must be before the
/// hub is unlocked, which is when their claims are handed on.
pub struct Entries {
    ledger: Arc<Ledger>,
    first: u64,
    entries: Vec<Entry>,
    claims: u32,
}

impl Entries {
    pub fn new(ledger: &Arc<Ledger>) -> Self {
        let owed = ledger.0.lock();
        Self { ledger: ledger.clone(), first: owed.first + owed.entries.len() as u64, entries: Vec::new(), claims: 0 }
    }

    /// A claim that the next entry waits for.
    #[inline]
    pub fn claim(&mut self) -> Claim {
        self.claims += 1;
        Claim::new(self.ledger.clone(), self.first + self.entries.len() as u64)
    }

    #[inline]
    pub fn add(&mut self, ack: Option<Ack>) {
        self.entries.push(Entry { ack, claims: mem::take(&mut self.claims) });
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        if !self.entries.is_empty() {
            self.ledger.0.lock().entries.extend(self.entries.drain(..));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mqtt::packet::Step;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn acknowledgements_leave_in_order_and_only_when_safe(
            order in prop::collection::vec(0..12u16, 0..30).prop_shuffle(),
        ) {
            let ledger = Arc::new(Ledger::default());
            let (mut entries, mut claims, mut sent) = (Entries::new(&ledger), Vec::new(), Vec::new());
            for id in 0..12 {
                claims.push(order.iter().filter(|it| **it == id).map(|_| entries.claim()).collect::<Vec<_>>());
                entries.add(Some(Ack::new(Step::PubAck, id)));
            }
            drop(entries);
            for id in order {
                claims[usize::from(id)].pop().unwrap().done();
                ledger.collect(Waker::noop(), |ack| sent.push(ack.id)).unwrap();
                let safe = claims.iter().take_while(|claims| claims.is_empty()).count() as u16;
                prop_assert_eq!(&sent, &(0..safe).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn a_dropped_claim_is_never_acknowledged() {
        let ledger = Arc::new(Ledger::default());
        let mut entries = Entries::new(&ledger);
        let claim = entries.claim();
        entries.add(Some(Ack::new(Step::PubAck, 1)));
        drop((entries, claim));
        assert_eq!(ledger.collect(Waker::noop(), |ack| panic!("sent {ack:?}")), Err(Unsafe));
    }
}
