//! This node's lease, and its judgement of the others'.

use std::time::Duration;

use uuid::Uuid;

use super::picture::{Picture, Seen};
use super::{Moment, Write};
use crate::backbone::Revision;
use crate::cluster::records::{Lease, Offer, Owner, Record};

/// A write of a killed process can land late, but only one: a lease that moves this often has a live holder.
const SIGNS_OF_A_RIVAL: u32 = 3;

pub struct Tenancy {
    pub node: String,
    boot: Uuid,
    /// `None` where no other node can exist, so that any other lease is a leftover.
    timeout: Option<Duration>,
    held: Option<Held>,
    /// The last revision of this name's lease that another boot wrote, and how many were seen in a row.
    rival: (Revision, u32),
}

struct Held {
    term: u64,
    /// When the last renewal that succeeded was sent. Nobody can have seen it earlier.
    renewed: Moment,
    /// Since when renewals have succeeded without a break.
    steady_since: Moment,
}

impl Tenancy {
    pub fn new(node: &str, boot: Uuid, timeout: Option<Duration>) -> Self {
        Self { node: node.into(), boot, timeout, held: None, rival: (0, 0) }
    }

    pub fn owner(&self) -> Option<Owner> {
        self.held.as_ref().map(|held| Owner { node: self.node.clone(), term: held.term })
    }

    /// The last eighth of the timeout is a margin for clocks that run at different rates.
    pub fn is_valid(&self, now: Moment) -> bool {
        self.held.as_ref().is_some_and(|held| self.timeout.is_none_or(|timeout| now < held.renewed + timeout * 7 / 8))
    }

    pub fn is_alone(&self) -> bool {
        self.timeout.is_none()
    }

    pub fn name_is_taken(&self) -> bool {
        self.rival.1 >= SIGNS_OF_A_RIVAL
    }

    /// Takes in what the picture says of this node's name.
    pub fn review(&mut self, picture: &Picture) {
        let living = picture.leases.get(&self.node).filter(|seen| seen.value.alive);
        self.held.take_if(|held| !living.is_some_and(|it| it.value.boot == self.boot && it.value.term == held.term));
        self.rival = match living.filter(|seen| seen.value.boot != self.boot) {
            Some(seen) => (seen.revision, self.rival.1.saturating_add((seen.revision != self.rival.0).into())),
            None => (0, 0),
        };
    }

    /// The write that takes up or renews the lease, if one is due.
    pub fn renewal(&self, picture: &Picture, offer: Offer, now: Moment) -> Option<Write> {
        let seen = picture.leases.get(&self.node);
        let term = match seen {
            None => 1,
            Some(Seen { value, .. }) if value.alive && value.boot == self.boot => {
                let fresh = |held: &Held| self.timeout.is_none_or(|timeout| now < held.renewed + timeout / 8);
                if value.offer == offer && self.held.as_ref().is_some_and(fresh) {
                    return None;
                }
                value.term
            }
            Some(seen) if seen.value.alive && !self.has_run_out(&seen.value, seen.since, now) => return None,
            Some(seen) => seen.value.term + 1,
        };
        let lease = Lease { boot: self.boot, term, alive: true, timeout: self.timeout, offer };
        let expected = seen.map(|seen| seen.revision);
        Some(Write { record: Record::Lease(self.node.clone(), lease), expected, sent: now })
    }

    /// The write that ends this boot's term, while it has one.
    pub fn farewell(&self, picture: &Picture, now: Moment) -> Option<Write> {
        let own = picture.leases.get(&self.node).filter(|seen| seen.value.alive && seen.value.boot == self.boot)?;
        Some(end(&self.node, own, now))
    }

    /// The writes that end the terms of silent nodes. Silence counts only while this node is heard
    /// itself, so an outage of the backbone ends nobody's term.
    pub fn verdicts(&self, picture: &Picture, now: Moment) -> Vec<Write> {
        let Some(held) = self.held.as_ref().filter(|held| self.is_steady(held, now)) else { return Vec::new() };
        let others = picture.leases.iter().filter(|(node, seen)| **node != self.node && seen.value.alive);
        let silent = others.filter(|(_, seen)| self.has_run_out(&seen.value, seen.since.max(held.steady_since), now));
        silent.map(|(node, seen)| end(node, seen, now)).collect()
    }

    pub fn renewed(&mut self, term: u64, sent: Moment, now: Moment) {
        let steady_since =
            self.held.as_ref().filter(|held| self.is_steady(held, now)).map_or(now, |it| it.steady_since);
        self.held = Some(Held { term, renewed: sent, steady_since });
    }

    fn is_steady(&self, held: &Held, now: Moment) -> bool {
        self.timeout.is_none_or(|timeout| now < held.renewed + timeout / 2)
    }

    fn has_run_out(&self, lease: &Lease, since: Moment, now: Moment) -> bool {
        self.timeout.is_none_or(|own| now >= since + lease.timeout.unwrap_or(own))
    }
}

/// It succeeds only at the revision that was judged, so a renewal in the meantime defeats it.
fn end(node: &str, seen: &Seen<Lease>, now: Moment) -> Write {
    let ended = Lease { alive: false, ..seen.value.clone() };
    Write { record: Record::Lease(node.into(), ended), expected: Some(seen.revision), sent: now }
}
