//! The messages of one module that are in memory, in the order of each lane. No I/O, no waiting.
//!
//! A message here is either *unstored*, and holds its claim on the source, or a *cached* copy of a
//! record in the module's persistent queue. Queue limits and these counters cover the unstored ones;
//! the store counts the others.

use std::collections::VecDeque;
use std::ops::Range;

use crate::message::{Delivery, Timestamp};
use crate::module::Failure;
use crate::runtime::policy::{Evict, Load};
use crate::store::{Counts, Fate};

/// How many deletions to remember. They only guard against a copy that was in hand or being read.
const GONE_KEPT: usize = 64;

/// What the host knows about a message in its queue.
pub struct Ticket {
    order: u64,
    /// Its record in the persistent queue.
    pub seq: Option<u64>,
    pub size: u64,
    /// The attempts that it has spent.
    pub attempts: u32,
    /// A failure that is certain without an attempt.
    pub doom: Option<Box<Failure>>,
}

pub type Entry = (Delivery, Ticket);

pub struct Backlog {
    /// One queue per lane with `orderBy`, else one that all lanes share; then each lane's retries.
    queues: Vec<VecDeque<Entry>>,
    groups: usize,
    arrivals: u64,
    gone: VecDeque<Range<u64>>,
    /// Waiting or in hand.
    pub unstored: Load,
    /// Waiting.
    pub cached: Load,
    pub in_hand: usize,
    pub counts: Counts,
    /// Dropped to make room. Their claims are still to be settled.
    pub evicted: Vec<Delivery>,
}

impl Backlog {
    pub fn new(groups: usize, lanes: usize, counts: Counts) -> Self {
        Self {
            queues: (0..groups + lanes).map(|_| VecDeque::new()).collect(),
            groups,
            arrivals: 0,
            gone: VecDeque::new(),
            unstored: Load::default(),
            cached: Load::default(),
            in_hand: 0,
            counts,
            evicted: Vec::new(),
        }
    }

    pub fn push(&mut self, group: Result<usize, Failure>, delivery: Delivery, seq: Option<u64>, size: u64) {
        match seq {
            Some(seq) if self.is_gone(seq) => return delivery.claim.done(),
            Some(_) => self.cached.add_one(size),
            None => {
                self.unstored.add_one(size);
                self.counts.received += 1;
            }
        }
        self.arrivals += 1;
        let (group, doom) = group.map_or_else(|failure| (0, Some(Box::new(failure))), |group| (group, None));
        self.queues[group].push_back((delivery, Ticket { order: self.arrivals, seq, size, attempts: 0, doom }));
    }

    /// Drops an arrival for which there is no room.
    pub fn turn_away(&mut self, delivery: Delivery) {
        self.counts.received += 1;
        self.counts.dropped += 1;
        self.evicted.push(delivery);
    }

    pub fn has_work(&self, lane: usize) -> bool {
        !self.queues[self.groups + lane].is_empty() || !self.queues[lane % self.groups].is_empty()
    }

    pub fn has_idle_group(&self) -> bool {
        self.queues[..self.groups].iter().any(VecDeque::is_empty)
    }

    /// The next messages of a lane: at most `most`, and no more once they hold `bytes`.
    pub fn take(&mut self, lane: usize, most: usize, bytes: u64) -> (Vec<Delivery>, Vec<Ticket>) {
        let retries = self.groups + lane;
        let from = if self.queues[retries].is_empty() { lane % self.groups } else { retries };
        let mut taken = 0;
        let within = self.queues[from].iter().take(most).take_while(|(_, ticket)| {
            let room = taken < bytes;
            taken += ticket.size;
            room
        });
        let count = within.count();
        let batch: (Vec<_>, Vec<Ticket>) = self.queues[from].drain(..count).unzip();
        batch.1.iter().for_each(|ticket| self.hand_out(ticket));
        batch
    }

    /// The message that has waited longest.
    pub fn take_head(&mut self) -> Option<Entry> {
        let entry = self
            .queues
            .iter_mut()
            .filter(|queue| !queue.is_empty())
            .min_by_key(|queue| queue[0].1.order)?
            .pop_front()?;
        self.hand_out(&entry.1);
        Some(entry)
    }

    /// Returns messages, given in their order, to the front of the lane that took them.
    pub fn put_back(&mut self, lane: usize, entries: Vec<Entry>) {
        for (delivery, ticket) in entries.into_iter().rev() {
            self.in_hand -= 1;
            match ticket.seq {
                Some(seq) if self.is_gone(seq) => {
                    delivery.claim.done();
                    continue;
                }
                Some(_) => self.cached.add_one(ticket.size),
                None => {}
            }
            self.queues[self.groups + lane].push_front((delivery, ticket));
        }
    }

    pub fn finish(&mut self, ticket: &Ticket, fate: Fate) {
        self.in_hand -= 1;
        if ticket.seq.is_none() {
            self.unstored.remove_one(ticket.size);
            self.counts.record(fate, 1);
        }
    }

    /// Lets go of the copies of records that have left the persistent queue.
    pub fn forget(&mut self, seqs: Range<u64>) {
        match self.gone.back_mut() {
            Some(last) if last.end == seqs.start => last.end = seqs.end,
            _ => self.gone.push_back(seqs.clone()),
        }
        if self.gone.len() > GONE_KEPT {
            self.gone.pop_front();
        }
        for (delivery, _) in self.uncache(|seq| seqs.contains(&seq)) {
            delivery.claim.done();
        }
    }

    /// Takes out the waiting copies of these records.
    pub fn uncache(&mut self, which: impl Fn(u64) -> bool) -> Vec<Entry> {
        let (mut leaving, chosen) = (Vec::new(), |entry: &Entry| entry.1.seq.is_some_and(&which));
        for queue in self.queues.iter_mut().filter(|queue| queue.iter().any(chosen)) {
            let (these, staying): (VecDeque<_>, _) = queue.drain(..).partition(chosen);
            *queue = staying;
            leaving.extend(these);
        }
        leaving.iter().for_each(|(_, ticket)| self.cached.remove_one(ticket.size));
        leaving
    }

    /// An unstored message goes back to its source and counts as never received, unless the source
    /// made no promise: then it is dropped.
    pub fn hand_back_waiting(&mut self) {
        for (delivery, ticket) in self.queues.iter_mut().flat_map(|queue| queue.drain(..)) {
            if ticket.seq.is_none() {
                self.unstored.remove_one(ticket.size);
                self.counts.dropped += u64::from(delivery.claim.is_free());
                self.counts.received -= u64::from(!delivery.claim.is_free());
            }
        }
        self.cached = Load::default();
    }

    /// Empties the backlog once its lanes have ended, and dropped what they had in hand.
    pub fn abandon(&mut self) {
        self.hand_back_waiting();
        self.counts.received = self.counts.finished();
        (self.unstored, self.in_hand) = Default::default();
    }

    /// When the message that has waited longest arrived at the node.
    pub fn oldest(&self) -> Option<Timestamp> {
        self.queues.iter().filter_map(VecDeque::front).map(|(delivery, _)| delivery.message.meta.time).min()
    }

    fn hand_out(&mut self, ticket: &Ticket) {
        self.in_hand += 1;
        if ticket.seq.is_some() {
            self.cached.remove_one(ticket.size);
        }
    }

    fn is_gone(&self, seq: u64) -> bool {
        self.gone.iter().any(|gone| gone.contains(&seq))
    }

    fn evict(&mut self, oldest: bool) -> bool {
        let unstored = |(_, ticket): &Entry| ticket.seq.is_none();
        let ends = self.queues.iter().enumerate().filter_map(|(which, queue)| {
            let at = if oldest { queue.iter().position(unstored) } else { queue.iter().rposition(unstored) }?;
            Some((queue[at].1.order, which, at))
        });
        let end = if oldest { ends.min() } else { ends.max() };
        let Some((delivery, ticket)) = end.and_then(|(_, which, at)| self.queues[which].remove(at)) else {
            return false;
        };
        self.unstored.remove_one(ticket.size);
        self.counts.dropped += 1;
        self.evicted.push(delivery);
        true
    }
}

impl Evict for Backlog {
    fn load(&self) -> Load {
        self.unstored
    }

    fn drop_oldest(&mut self) -> bool {
        self.evict(true)
    }

    fn drop_newest(&mut self) -> bool {
        self.evict(false)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::flow::{QueueMode, QueueSettings};
    use crate::message::{Claim, Map, Message, Value};
    use crate::runtime::policy::{Admission, admit};

    #[derive(Clone, Debug)]
    enum Step {
        Arrive,
        Take(usize),
        FinishOne,
        PutBack,
    }

    fn number(delivery: &Delivery) -> i64 {
        let Ok(Value::Int(number)) = delivery.message.data.value() else { panic!("not a number") };
        *number
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn each_mode_keeps_what_a_plain_list_would(
            mode in prop::sample::select(vec![QueueMode::Wait, QueueMode::DropWrite, QueueMode::DropOldest, QueueMode::DropNewest]),
            size in 1..6usize,
            steps in prop::collection::vec(prop_oneof![4 => Just(Step::Arrive), 1 => (1..4usize).prop_map(Step::Take), 1 => Just(Step::FinishOne), 1 => Just(Step::PutBack)], 0..60),
        ) {
            let limits = QueueSettings { size: Some(size as u64), max_bytes: None, mode };
            let (mut backlog, mut hand) = (Backlog::new(1, 1, Counts::default()), Vec::<Entry>::new());
            let (mut waiting, mut dropped) = (VecDeque::new(), Vec::new());
            for (n, step) in (0i64..).zip(steps) {
                match step {
                    Step::Arrive => {
                        let delivery = Delivery { message: Message::new(n, Map::new()), claim: Claim::free() };
                        match admit(&mut backlog, limits, 1) {
                            Admission::Accept => backlog.push(Ok(0), delivery, None, 1),
                            Admission::Drop => backlog.turn_away(delivery),
                            Admission::Wait => {}
                        }
                        waiting.push_back(n);
                        if waiting.len() + hand.len() > size {
                            let at = match mode {
                                QueueMode::DropOldest => 0,
                                QueueMode::DropNewest => waiting.len().saturating_sub(2),
                                QueueMode::Wait | QueueMode::DropWrite => waiting.len() - 1,
                            };
                            dropped.extend(waiting.remove(at).filter(|_| mode != QueueMode::Wait));
                        }
                    }
                    Step::Take(most) => {
                        let (deliveries, tickets) = backlog.take(0, most, u64::MAX);
                        prop_assert_eq!(deliveries.is_empty(), waiting.is_empty());
                        prop_assert!(deliveries.iter().map(number).eq(waiting.drain(..deliveries.len())));
                        hand.extend(deliveries.into_iter().zip(tickets));
                    }
                    Step::FinishOne if hand.is_empty() => {}
                    Step::FinishOne => backlog.finish(&hand.remove(0).1, Fate::Completed),
                    Step::PutBack => {
                        hand.iter().rev().for_each(|(delivery, _)| waiting.push_front(number(delivery)));
                        backlog.put_back(0, std::mem::take(&mut hand));
                    }
                }
                prop_assert_eq!(&backlog.evicted.iter().map(number).collect::<Vec<_>>(), &dropped);
                prop_assert_eq!(backlog.counts.received, backlog.counts.finished() + (waiting.len() + hand.len()) as u64);
            }
        }
    }
}
