//! What a session has yet to send, and to have acknowledged. No sockets, disk or clock.
//!
//! - Messages of QoS 1 and 2 are numbered, and leave in that order.
//! - A packet identifier follows from that number, so a message has the same one after a restart
//!   with nothing stored for it.
//! - A lasting session's numbered messages are all on disk. Memory holds a few from each end of the
//!   backlog, so that a subscriber that keeps up causes no read.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use super::kept::Parcel;
use crate::mqtt::Qos;
use crate::mqtt::packet::{Ack, Fault, Header, Step};

/// How many packet identifiers there are.
const IDS: u64 = u16::MAX as u64;

pub fn packet_id(seq: u64) -> u16 {
    (seq % IDS) as u16 + 1
}

#[derive(Default)]
pub struct Outbox {
    lasting: bool,
    /// How many messages may be in flight: 0 while nobody is connected.
    window: usize,
    next_seq: u64,
    /// Messages below this number may have been sent before.
    pub sent: u64,
    /// Next to be sent.
    ready: VecDeque<Parcel>,
    /// After those, on disk only.
    gap: Range<u64>,
    /// After those. Empty unless there is a gap.
    tail: Vec<Parcel>,
    /// The bytes in `ready` that are nowhere else, those that are on disk too, and those in `tail`.
    unstored_bytes: usize,
    stored_bytes: usize,
    tail_bytes: usize,
    /// Sent and waiting for a PUBACK or PUBREC. One that was answered out of turn has no step left.
    unanswered: VecDeque<(u64, Option<Step>)>,
    /// Waiting for a PUBCOMP.
    released: BTreeSet<u64>,
    in_flight: usize,
}

/// What an acknowledgement did to the message of this number.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Delivered(u64),
    Refused(u64),
    /// The subscriber has it, and is owed a PUBREL.
    Released(u64),
    Completed(u64),
    /// No message changed, but the subscriber is owed this.
    Reply(Ack),
    Nothing,
}

impl Outbox {
    /// `backlog` covers the numbers that are on disk.
    pub fn lasting(backlog: Range<u64>, sent: u64, released: BTreeSet<u64>) -> Self {
        let (next_seq, in_flight) = (backlog.end, released.len());
        Self { lasting: true, next_seq, sent, gap: backlog, released, in_flight, ..Self::default() }
    }

    /// Gives the PUBRELs to send again.
    pub fn connect(&mut self, window: usize) -> impl Iterator<Item = Ack> {
        self.window = window;
        self.released.iter().map(|&seq| Ack::new(Step::PubRel, packet_id(seq)))
    }

    /// Forgets what is in memory, and says how many messages are lost with it.
    pub fn disconnect(&mut self) -> u64 {
        let lost = self.unstored_len();
        let waiting = self.ready.iter().find(|parcel| parcel.terms.qos != Qos::AtMostOnce).map(|parcel| parcel.seq);
        let rest = if self.gap.is_empty() { self.next_seq } else { self.gap.start };
        let first = self.unanswered.front().map(|(seq, _)| *seq).or(waiting).unwrap_or(rest);
        *self = match self.lasting {
            true => Self::lasting(first..self.next_seq, self.sent, mem::take(&mut self.released)),
            false => Self::default(),
        };
        lost
    }

    pub fn stores(&self, qos: Qos) -> bool {
        self.lasting && qos != Qos::AtMostOnce
    }

    /// Numbers an arrival, which then goes to [`Self::send`] or [`Self::push`].
    #[inline]
    pub fn number(&mut self, qos: Qos) -> u64 {
        let seq = self.next_seq;
        self.next_seq += u64::from(qos != Qos::AtMostOnce);
        seq
    }

    /// Whether the arrival just numbered may leave with no wait.
    #[inline]
    pub fn is_next(&self, qos: Qos, seq: u64) -> bool {
        self.ready.is_empty() && self.fits(qos, seq) && (qos == Qos::AtMostOnce || self.gap.is_empty())
    }

    /// Queues an arrival. Of what is on disk too, about `cache` bytes stay in memory.
    pub fn push(&mut self, parcel: Parcel, cache: usize) {
        let behind = !self.gap.is_empty();
        if !self.stores(parcel.terms.qos) || (self.window > 0 && !behind && self.stored_bytes < cache) {
            self.make_ready(parcel);
        } else if self.window > 0 && behind && self.tail_bytes < cache {
            self.tail_bytes += parcel.message.size();
            self.tail.push(parcel);
        } else {
            (self.tail, self.tail_bytes) = (Vec::new(), 0);
            self.gap = if behind { self.gap.start } else { parcel.seq }..parcel.seq + 1;
        }
    }

    /// Takes the next message, if the window has room for it.
    pub fn pop(&mut self) -> Option<Parcel> {
        self.ready.front().filter(|parcel| self.fits(parcel.terms.qos, parcel.seq))?;
        let parcel = self.ready.pop_front()?;
        *self.bytes_at(parcel.terms.qos) -= parcel.message.size();
        if self.ready.is_empty() {
            self.ready = VecDeque::new();
        }
        Some(parcel)
    }

    pub fn can_pop(&self) -> bool {
        self.ready.front().is_some_and(|parcel| self.fits(parcel.terms.qos, parcel.seq))
    }

    #[inline]
    pub fn header(&self, qos: Qos, seq: u64) -> Header<'static> {
        match qos {
            Qos::AtMostOnce => Header::new(0),
            _ => Header { dup: seq < self.sent, ..Header::new(packet_id(seq)) },
        }
    }

    /// Notes that a message has left.
    #[inline]
    pub fn send(&mut self, qos: Qos, seq: u64) {
        let answer = match qos {
            Qos::AtMostOnce => return,
            Qos::AtLeastOnce => Step::PubAck,
            Qos::ExactlyOnce => Step::PubRec,
        };
        self.unanswered.push_back((seq, Some(answer)));
        self.in_flight += 1;
        self.sent = self.sent.max(seq + 1);
    }

    #[inline]
    pub fn acknowledge(&mut self, ack: Ack) -> Result<Effect, Fault> {
        let Some(seq) = self.seq_of(ack.id) else { return Ok(self.stray(ack)) };
        let out_of_order = || Fault::protocol(format_args!("{:?} is not what packet {} waits for", ack.step, ack.id));
        if self.released.contains(&seq) {
            return match ack.step {
                Step::PubRec => Ok(Effect::Reply(Ack::new(Step::PubRel, ack.id))),
                Step::PubComp => {
                    self.released.remove(&seq);
                    self.in_flight -= 1;
                    Ok(Effect::Completed(seq))
                }
                Step::PubAck | Step::PubRel => Err(out_of_order()),
            };
        }
        let place = match self.unanswered.front() {
            Some((first, _)) if *first == seq => Ok(0),
            _ => self.unanswered.binary_search_by_key(&seq, |(seq, _)| *seq),
        };
        let Some(awaited) = place.ok().map(|at| &mut self.unanswered[at].1).filter(|step| step.is_some()) else {
            return Ok(self.stray(ack));
        };
        awaited.take_if(|step| *step == ack.step).ok_or_else(out_of_order)?;
        while self.unanswered.pop_front_if(|(_, step)| step.is_none()).is_some() {}
        if ack.step == Step::PubRec && !ack.is_refusal() {
            self.released.insert(seq);
            return Ok(Effect::Released(seq));
        }
        self.in_flight -= 1;
        Ok(if ack.is_refusal() { Effect::Refused(seq) } else { Effect::Delivered(seq) })
    }

    /// The numbers to read from disk, once fewer than `cache` bytes are at hand.
    pub fn wanted(&self, cache: usize) -> Option<Range<u64>> {
        (!self.gap.is_empty() && self.stored_bytes < cache).then(|| self.gap.clone())
    }

    /// Takes what the disk had of [`Self::wanted`] below the number `end`.
    pub fn load(&mut self, parcels: Vec<Parcel>, end: u64) {
        parcels.into_iter().for_each(|parcel| self.make_ready(parcel));
        self.gap.start = end;
        if self.gap.is_empty() {
            self.tail_bytes = 0;
            mem::take(&mut self.tail).into_iter().for_each(|parcel| self.make_ready(parcel));
        }
    }

    #[inline]
    pub fn unstored_bytes(&self) -> usize {
        self.unstored_bytes
    }

    /// The messages, waiting or in flight, that are not on disk.
    pub fn unstored_len(&self) -> u64 {
        let waiting = self.ready.iter().filter(|parcel| !self.stores(parcel.terms.qos)).count();
        (waiting + if self.lasting { 0 } else { self.in_flight - self.released.len() }) as u64
    }

    pub fn awaits_answers(&self) -> bool {
        self.in_flight > 0
    }

    fn make_ready(&mut self, parcel: Parcel) {
        *self.bytes_at(parcel.terms.qos) += parcel.message.size();
        self.ready.push_back(parcel);
    }

    fn bytes_at(&mut self, qos: Qos) -> &mut usize {
        if self.stores(qos) { &mut self.stored_bytes } else { &mut self.unstored_bytes }
    }

    /// A message's identifier must not still be in use by one that is far older.
    #[inline]
    fn fits(&self, qos: Qos, seq: u64) -> bool {
        let unique = || self.oldest().is_none_or(|oldest| seq < oldest + IDS);
        if qos == Qos::AtMostOnce { self.window > 0 } else { self.in_flight < self.window && unique() }
    }

    #[inline]
    fn oldest(&self) -> Option<u64> {
        self.unanswered.front().map(|(seq, _)| *seq).into_iter().chain(self.released.first().copied()).min()
    }

    #[inline]
    fn seq_of(&self, id: u16) -> Option<u64> {
        self.oldest().map(|oldest| oldest + (u64::from(id) + IDS - u64::from(packet_id(oldest))) % IDS)
    }

    /// A client may answer a message of its last connection before that is sent again. A PUBREL
    /// would make it forget the message, and so take the repeat for another.
    fn stray(&self, ack: Ack) -> Effect {
        if ack.step == Step::PubRec && !ack.is_refusal() && !self.lasting {
            Effect::Reply(Ack { step: Step::PubRel, reason: Ack::ID_NOT_FOUND, ..ack })
        } else {
            Effect::Nothing
        }
    }
}

#[cfg(test)]
mod tests;
