//! The publishers that wait for room in one subscriber's memory.
//!
//! Those that were served last are quickest to ask again, and would take all the room each time.
//! So the line is woken oldest first, and one that has waited may fill twice as much.

use tokio::sync::oneshot;

use super::turn::{Turn, Wait};

/// The turn since which a publisher has waited with nothing routed.
#[derive(Clone, Copy, Default)]
pub struct Seniority(Option<u64>);

impl Seniority {
    /// What it is after a turn that ended in a wait or not, and routed something or not.
    pub fn after(self, turn: &Turn, waits: bool, moved: bool) -> Self {
        Self(waits.then(|| self.0.filter(|_| !moved).unwrap_or(turn.number)))
    }

    #[inline]
    pub fn limit(self, usual: usize) -> usize {
        if self.0.is_some() { 2 * usual } else { usual }
    }
}

/// Dropping it wakes all who are in it.
#[derive(Default)]
pub struct Line(Vec<(u64, oneshot::Sender<()>)>);

impl Line {
    pub fn join(&mut self, turn: &Turn) -> Wait {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(_, waiter)| !waiter.is_closed());
            self.0.reserve(self.0.len());
        }
        let (waiter, woken) = oneshot::channel();
        self.0.push((turn.seniority.0.unwrap_or(turn.number), waiter));
        Box::pin(async { woken.await.unwrap_or_default() })
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.0.sort_unstable_by_key(|(since, _)| *since);
    }
}
