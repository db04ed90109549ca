//! One client's session: its subscriptions and its messages in both directions.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::clock::{self, Moment};
use super::journal::{Change, Record};
use super::kept::{Kept, Parcel, Terms};
use super::layout::{Head, Part, SavedSession};
use super::ledger::Ledger;
use super::link::Link;
use super::outbox::{Effect, Outbox};
use super::output::LARGE;
use super::post::Post;
use super::rules::Rules;
use super::tree::Options;
use super::turn::{DiskWatch, Turn, Wait};
use crate::mqtt::packet::{Ack, Fault, Header, Step};
use crate::mqtt::{Filter, Publish, Qos};
use crate::store::{Fate, Queue};

pub struct Will {
    pub delay: u32,
    /// Kept as of moment 0, because its expiry only starts when it is published.
    pub message: Kept,
}

pub struct Session {
    pub head: Head,
    pub rules: Arc<Rules>,
    /// Only a lasting session has one.
    pub queue: Option<Queue>,
    pub will: Option<Will>,
    pub subscriptions: BTreeMap<Filter, Options>,
    /// The QoS 2 messages that await their PUBREL. True for one that a flow had not finished, for
    /// all we know, when the process ended.
    pub received: HashMap<u16, bool>,
    pub ledger: Arc<Ledger>,
    pub outbox: Outbox,
    pub link: Option<Link>,
    /// Delivered in this turn, and to be removed from the queue.
    finished: Vec<(u64, Fate)>,
    disk: DiskWatch,
}

impl Session {
    pub fn new(saved: SavedSession, queue: Option<Queue>, rules: Arc<Rules>) -> Self {
        let SavedSession { head, sent, will, subscriptions, received, released, backlog } = saved;
        let outbox = if queue.is_some() { Outbox::lasting(backlog, sent, released) } else { Outbox::default() };
        let (ledger, finished, disk) = Default::default();
        Self { head, rules, queue, will, subscriptions, received, ledger, outbox, link: None, finished, disk }
    }

    pub fn will_due(&self) -> Option<Moment> {
        Some(clock::after(self.head.left?, self.will.as_ref()?.delay.min(self.head.expiry)))
    }

    pub fn end_due(&self) -> Option<Moment> {
        self.head.left.filter(|_| self.head.expiry != u32::MAX).map(|left| clock::after(left, self.head.expiry))
    }

    /// When something must next be done about a session that nobody is connected to.
    pub fn due(&self) -> Option<Moment> {
        self.will_due().or(self.end_due())
    }

    /// Stores a part of a lasting session.
    pub fn save(&self, part: Part, turn: &mut Turn) {
        if let Some(queue) = &self.queue {
            turn.journal.change(part.change(queue));
        }
    }

    pub fn save_head(&self, turn: &mut Turn) {
        self.save(Part::Head(&self.head, self.outbox.sent), turn);
        self.save(Part::Will(self.will.as_ref()), turn);
    }

    /// Holds back a lasting session's output until this turn is synced.
    pub fn gate(&mut self, turn: &mut Turn) {
        if let Some(link) = self.link.as_mut().filter(|link| self.queue.is_some() && link.gated != turn.number) {
            let (open, gate) = oneshot::channel();
            (link.gated, link.output.gate) = (turn.number, Some(gate));
            turn.journal.gates.push(open);
        }
    }

    /// A wait, if there is no room for a message at `qos`.
    #[inline]
    pub fn wait(&mut self, qos: Qos, turn: &mut Turn) -> Option<Wait> {
        if let Some(queue) = self.queue.as_ref().filter(|_| qos != Qos::AtMostOnce) {
            return self.disk.wait(queue, turn, || format!("The MQTT session {:?}", self.head.client_id));
        }
        let link = self.link.as_mut()?;
        if link.output.len() + self.outbox.unstored_bytes() < turn.seniority.limit(turn.buffer) {
            return None;
        }
        if link.pressed.is_none() {
            turn.wakers.extend(link.waker.take());
        }
        Some(link.pressed.get_or_insert_default().join(turn))
    }

    /// `most` is the best that its subscriptions allow.
    #[inline]
    pub fn deliver(&mut self, post: &mut Post, most: &Terms, turn: &mut Turn) {
        let (qos, retain) = (most.qos.min(post.publish.qos), most.retain && post.publish.retain);
        let stored = self.outbox.stores(qos);
        if !stored && post.publish.payload.len() < LARGE {
            let Some(link) = &mut self.link else { return };
            let seq = self.outbox.number(qos);
            if self.outbox.is_next(qos, seq) {
                let header =
                    Header { subscription_ids: (&most.subscription_ids).into(), ..self.outbox.header(qos, seq) };
                if link.publish(Publish { qos, retain, ..post.publish.borrowed() }, header, None) {
                    self.outbox.send(qos, seq);
                    turn.stats.messages_sent += 1;
                    turn.wakers.extend(link.waker.take());
                } else {
                    turn.stats.dropped += 1;
                }
            } else {
                let terms = Terms { qos, retain, ..most.clone() };
                self.outbox.push(Parcel { message: post.kept(turn.now).clone(), terms, seq }, turn.buffer);
            }
            return;
        }
        if stored {
            post.await_sync(turn);
        }
        self.enqueue(post.kept(turn.now), Terms { qos, retain, ..most.clone() }, turn);
    }

    pub fn enqueue(&mut self, message: &Arc<Kept>, terms: Terms, turn: &mut Turn) {
        let parcel = Parcel { message: message.clone(), seq: self.outbox.number(terms.qos), terms };
        if let Some(queue) = self.queue.as_ref().filter(|_| self.outbox.stores(parcel.terms.qos)) {
            turn.journal.append(queue, Record::Parcel(parcel.clone()));
            self.gate(turn);
        } else if self.link.is_none() {
            return;
        }
        self.outbox.push(parcel, turn.buffer);
        turn.wakers.extend(self.link.as_mut().and_then(|link| link.waker.take()));
    }

    /// Moves waiting messages to the output, as far as the window allows.
    pub fn pump(&mut self, turn: &mut Turn) {
        let Some(link) = &mut self.link else { return };
        let full = link.output.len() + turn.buffer / 2;
        while link.output.len() < full
            && let Some(Parcel { message, terms, seq }) = self.outbox.pop()
        {
            let Terms { qos, retain, subscription_ids } = terms;
            let header = Header { subscription_ids: subscription_ids.into(), ..self.outbox.header(qos, seq) };
            // A message that the client may already have must finish its exchange.
            let wanted = (header.dup || !message.has_expired(turn.now)) && self.rules.subscribe.allows(&message.topic);
            let shared = Some(&message.payload).filter(|payload| payload.len() >= LARGE);
            if wanted && link.publish(Publish { qos, retain, ..message.publish(turn.now) }, header, shared) {
                self.outbox.send(qos, seq);
                turn.stats.messages_sent += 1;
                continue;
            }
            turn.stats.dropped += 1;
            if let Some(queue) = self.queue.as_ref().filter(|_| self.outbox.stores(qos)) {
                turn.journal.change(Change::Remove(queue.clone(), seq, Fate::Dropped));
            }
        }
    }

    /// Takes the client's answer to a message that it was sent.
    #[inline]
    pub fn acknowledge(&mut self, ack: Ack, turn: &mut Turn) -> Result<(), Fault> {
        let effect = self.outbox.acknowledge(ack)?;
        turn.stats.dropped += u64::from(matches!(effect, Effect::Refused(_)));
        let reply = match (effect, &self.queue) {
            (Effect::Reply(reply), _) => reply,
            (Effect::Released(seq), queue) => {
                // After a PUBREL the client takes this identifier for another message, so the
                // message must be gone from the disk by then.
                if let Some(queue) = queue {
                    turn.journal.change(Change::Remove(queue.clone(), seq, Fate::Completed));
                }
                self.save(Part::Released(seq, true), turn);
                self.gate(turn);
                Ack::new(Step::PubRel, ack.id)
            }
            (effect, Some(_)) => {
                match effect {
                    Effect::Delivered(seq) => self.finished.push((seq, Fate::Completed)),
                    Effect::Refused(seq) => self.finished.push((seq, Fate::Dropped)),
                    Effect::Completed(seq) => self.save(Part::Released(seq, false), turn),
                    _ => {}
                }
                return Ok(());
            }
            (_, None) => return Ok(()),
        };
        self.link.iter_mut().for_each(|link| link.acknowledge(reply));
        Ok(())
    }

    /// Hands the store the messages that this turn's acknowledgements finished.
    pub fn sweep(&mut self) {
        if let Some(queue) = self.queue.as_ref().filter(|_| !self.finished.is_empty()) {
            queue.finish_all(std::mem::take(&mut self.finished));
        }
    }
}
