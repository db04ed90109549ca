//! Which subscriber has had which message, and how soon.

use std::time::Instant;

use super::{Latency, readings};
use crate::Result;

pub struct Tally {
    /// The number of the run's first message. Anything lower is left over from a run that failed.
    first: u64,
    pub sent: u64,
    /// Repeats do not count.
    pub delivered: u64,
    /// For each subscriber, a bit for each message.
    seen: Vec<Vec<u64>>,
    must_be_shaped: bool,
    /// When each message left, and when it arrived. Only where latency is measured.
    times: Option<Vec<(Instant, Instant)>>,
}

impl Tally {
    pub fn new(first: u64, subscribers: usize, must_be_shaped: bool, timed: bool) -> Self {
        let (seen, times) = (vec![Vec::new(); subscribers], timed.then(Vec::new));
        Self { first, sent: 0, delivered: 0, seen, must_be_shaped, times }
    }

    /// Counts messages as sent, and returns their numbers.
    pub fn send(&mut self, count: u64) -> std::ops::Range<u64> {
        self.sent += count;
        let words = self.sent.div_ceil(64) as usize;
        self.seen.iter_mut().for_each(|seen| seen.resize(words, 0));
        if let Some(times) = &mut self.times {
            let now = Instant::now();
            times.resize(self.sent as usize, (now, now));
        }
        self.first + self.sent - count..self.first + self.sent
    }

    pub fn deliver(&mut self, subscriber: usize, payload: &[u8]) -> Result<()> {
        let wrong = || format!("a wrong message arrived: {}", payload.escape_ascii());
        let number = readings::number_of(payload).filter(|&it| it < self.first + self.sent).ok_or_else(wrong)?;
        let Some(index) = number.checked_sub(self.first) else { return Ok(()) };
        let (word, bit) = (&mut self.seen[subscriber][index as usize / 64], 1 << (index % 64));
        if *word & bit != 0 {
            return Ok(());
        }
        *word |= bit;
        self.delivered += 1;
        if let Some(times) = &mut self.times {
            times[index as usize].1 = Instant::now();
        }
        // A sample: parsing them all would cost as much as the work itself.
        if self.must_be_shaped && index % 10_007 == 0 && !readings::is_shaped(payload) {
            return Err(wrong().into());
        }
        Ok(())
    }

    pub fn missing(&self) -> u64 {
        self.sent * self.seen.len() as u64 - self.delivered
    }

    pub fn latency(&self) -> Option<Latency> {
        let mut all: Vec<_> = self.times.as_ref()?.iter().map(|&(left, arrived)| arrived - left).collect();
        all.sort_unstable();
        Some(Latency { p50: *all.get(all.len() / 2)?, p99: all[all.len() * 99 / 100] })
    }
}
