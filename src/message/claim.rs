//! Claims: how a source learns that every copy of its message is safe.

use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Message, Value};

/// A message in flight, with its claim on the source.
pub struct Delivery {
    pub message: Message,
    pub claim: Claim,
}

/// In rising order of weight: when copies disagree, the source hears the weightiest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Finished, or synced in a queue or as a dead letter.
    Done,
    /// Failed for good. Only a source with an [`Origin`] hears this.
    Failed(Arc<str>),
    /// Not safe anywhere: the source must offer it again or refuse it.
    Again,
}

/// The source's end of its claims. `token` is whatever number the source gave the claim.
pub trait Settle: Send + Sync {
    /// Called once per claim, from any thread, the store's writer among them. It must not block.
    fn settle(&self, token: u64, outcome: Outcome);

    /// The caller that waits for this message, and so owns its failures.
    fn origin(&self) -> Option<&dyn Origin> {
        None
    }

    /// The stored record that `Done` would delete.
    fn receipt(&self, _token: u64) -> Option<Receipt> {
        None
    }
}

/// A caller that waits: an HTTP request that wants a reply, a cluster call, a job.
pub trait Origin {
    /// Only the first reply counts.
    fn reply(&self, reply: Reply);

    /// Once this is false, the message is not attempted again and leaves its queues.
    fn is_wanted(&self) -> bool;

    /// Reports `meta.progress` to a caller that can show it.
    fn progress(&self, _progress: &Value) {}

    /// Rises each time the work changes hands, so that a destination can refuse an old owner.
    fn epoch(&self) -> Option<u64> {
        None
    }
}

/// What a `reply` module answers. Callers other than HTTP use only the message.
#[derive(Clone, Debug)]
pub struct Reply {
    pub message: Message,
    pub status: u16,
    pub headers: Vec<(String, String)>,
}

/// Names a record in a persistent queue, so that whichever transaction stores the message next
/// can delete that record too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Receipt {
    pub queue: u64,
    pub seq: u64,
}

/// The forks that one transaction has stored so far.
#[derive(Default)]
pub struct Tally(HashMap<usize, usize>);

/// One copy's hold on its source. It can only be forked or settled; dropping it means `Again`.
#[must_use = "a claim that is dropped unsettled asks its source for the message again"]
pub struct Claim(Hold);

enum Hold {
    Free,
    Sole(Arc<dyn Settle>, u64),
    Fork(Arc<Forks>),
}

/// Settles the original claim when its last fork is gone.
struct Forks {
    source: Arc<dyn Settle>,
    token: u64,
    outcome: Mutex<Outcome>,
}

impl Claim {
    #[inline]
    pub fn new(source: Arc<dyn Settle>, token: u64) -> Self {
        Self(Hold::Sole(source, token))
    }

    /// For a message that nobody was promised, such as one sent at QoS 0.
    #[inline]
    pub fn free() -> Self {
        Self(Hold::Free)
    }

    pub fn is_free(&self) -> bool {
        matches!(self.0, Hold::Free)
    }

    /// A claim that hands its outcome to `then`, which must not block.
    pub fn calling(then: impl FnOnce(Outcome) + Send + 'static) -> Self {
        struct Call<F>(Mutex<Option<F>>);
        impl<F: FnOnce(Outcome) + Send> Settle for Call<F> {
            fn settle(&self, _: u64, outcome: Outcome) {
                if let Some(then) = self.0.lock().take() {
                    then(outcome);
                }
            }
        }
        Self::new(Arc::new(Call(Mutex::new(Some(then)))), 0)
    }

    /// A claim for one more copy. The source hears nothing until both are settled.
    pub fn fork(&mut self) -> Self {
        let forks = match mem::replace(&mut self.0, Hold::Free) {
            Hold::Free => return Self::free(),
            Hold::Sole(source, token) => Arc::new(Forks { source, token, outcome: Mutex::new(Outcome::Done) }),
            Hold::Fork(forks) => forks,
        };
        self.0 = Hold::Fork(forks.clone());
        Self(Hold::Fork(forks))
    }

    #[inline]
    pub fn done(self) {
        self.settle(Outcome::Done);
    }

    #[inline]
    pub fn settle(mut self, outcome: Outcome) {
        self.release(outcome);
    }

    #[inline]
    pub fn origin(&self) -> Option<&dyn Origin> {
        match &self.0 {
            Hold::Free => None,
            Hold::Sole(source, _) => source.origin(),
            Hold::Fork(forks) => forks.source.origin(),
        }
    }

    /// The record behind this claim, once `tally` has seen every copy that is still out.
    /// Ask once per claim and transaction.
    pub fn receipt(&self, tally: &mut Tally) -> Option<Receipt> {
        match &self.0 {
            Hold::Free => None,
            Hold::Sole(source, token) => source.receipt(*token),
            Hold::Fork(forks) => {
                let receipt = forks.source.receipt(forks.token)?;
                let seen = tally.0.entry(Arc::as_ptr(forks).addr()).or_default();
                *seen += 1;
                (*seen == Arc::strong_count(forks) && *forks.outcome.lock() == Outcome::Done).then_some(receipt)
            }
        }
    }

    fn release(&mut self, outcome: Outcome) {
        match mem::replace(&mut self.0, Hold::Free) {
            Hold::Free => {}
            Hold::Sole(source, token) => source.settle(token, outcome),
            Hold::Fork(_) if outcome == Outcome::Done => {}
            Hold::Fork(forks) => {
                let mut weightiest = forks.outcome.lock();
                if outcome > *weightiest {
                    *weightiest = outcome;
                }
            }
        }
    }
}

impl Drop for Claim {
    #[inline]
    fn drop(&mut self) {
        if !self.is_free() {
            self.release(Outcome::Again);
        }
    }
}

impl Drop for Forks {
    fn drop(&mut self) {
        self.source.settle(self.token, self.outcome.get_mut().clone());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn watched() -> (Claim, mpsc::Receiver<Outcome>) {
        let (tell, heard) = mpsc::channel();
        (Claim::calling(move |outcome| tell.send(outcome).unwrap()), heard)
    }

    #[test]
    fn the_source_hears_nothing_until_every_fork_is_settled() {
        let (mut claim, heard) = watched();
        let fork = claim.fork();
        claim.done();
        assert!(heard.try_recv().is_err());
        fork.done();
        assert_eq!(heard.try_recv(), Ok(Outcome::Done));
    }

    #[test]
    fn a_dropped_fork_means_again_whatever_the_others_say() {
        let (mut claim, heard) = watched();
        drop(claim.fork());
        claim.fork().settle(Outcome::Failed("no".into()));
        claim.done();
        assert_eq!(heard.try_recv(), Ok(Outcome::Again));
    }

    #[test]
    fn a_receipt_needs_every_copy_that_is_still_out() {
        struct Stored;
        impl Settle for Stored {
            fn settle(&self, _: u64, _: Outcome) {}
            fn receipt(&self, seq: u64) -> Option<Receipt> {
                Some(Receipt { queue: 1, seq })
            }
        }
        let mut claim = Claim::new(Arc::new(Stored), 7);
        let (fork, mut tally) = (claim.fork(), Tally::default());
        assert_eq!(claim.receipt(&mut tally), None);
        assert_eq!(fork.receipt(&mut tally), Some(Receipt { queue: 1, seq: 7 }));
    }
}
