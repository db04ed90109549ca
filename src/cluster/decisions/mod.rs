//! Every decision about leases and claims. It is handed the time and what the backbone said, and
//! answers with the swaps to make. It does no I/O.

mod picture;
mod placement;
#[cfg(test)]
mod simulation;
mod tenancy;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use uuid::Uuid;

pub use picture::{Picture, Seen};
pub use placement::Claim;

use super::records::{Fitness, Offer, Record};
use crate::backbone::{Key, Revision};
use crate::settings::{ClusterSettings, Zone};
use placement::{Bids, Placement};
use tenancy::Tenancy;

/// A reading of this node's own clock, which never steps and counts time spent suspended.
pub type Moment = Duration;

/// How long a key is left alone after a swap of it has failed.
pub const BACK_OFF: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Write {
    pub record: Record,
    pub expected: Option<Revision>,
    pub sent: Moment,
}

/// What must be true for a module to be active on this node.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// If there are any, the node must hold one.
    pub claims: Vec<Claim>,
    pub zone: Option<String>,
    pub needs_quorum: bool,
}

/// One module's part in the cluster.
pub struct Seat {
    terms: Terms,
    /// `None` while the module is not meant to run.
    pub bid: Option<Fitness>,
    /// What it is active under. A claim is not released while a seat has a pass for it.
    pub pass: Option<Pass>,
}

/// A claim and its epoch, if the terms need one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass(pub Option<(String, Revision)>);

pub struct Decisions {
    pub picture: Picture,
    pub tenancy: Tenancy,
    pub seats: BTreeMap<u64, Seat>,
    /// Set once the node has stopped all that it ran.
    pub leaving: bool,
    placement: Placement,
    offer: Offer,
    zones: Vec<Zone>,
    groups: BTreeMap<String, usize>,
    /// The keys with a swap under way, or left alone until some moment.
    busy: BTreeMap<Key, Moment>,
}

impl Decisions {
    pub fn new(node: &str, boot: Uuid, settings: &ClusterSettings, shared: bool) -> Self {
        let ClusterSettings { zone, tags, roles, zones, lease_timeout, .. } = settings.clone();
        let is_own = |it: &Zone| it.name == zone || it.members.iter().any(|member| member == node);
        Self {
            picture: Picture::default(),
            tenancy: Tenancy::new(node, boot, shared.then_some(lease_timeout.0)),
            seats: BTreeMap::new(),
            leaving: false,
            placement: Placement::default(),
            zones: zones.into_iter().filter(is_own).collect(),
            offer: Offer { zone, tags, roles, ..Offer::default() },
            groups: BTreeMap::new(),
            busy: BTreeMap::new(),
        }
    }

    pub fn join(&mut self, group: &str) {
        *self.groups.entry(group.into()).or_default() += 1;
    }

    pub fn leave(&mut self, group: &str) {
        self.groups.entry(group.into()).and_modify(|members| *members -= 1);
        self.groups.retain(|_, members| *members > 0);
    }

    pub fn add_seat(&mut self, terms: Terms) -> u64 {
        let number = self.seats.last_key_value().map_or(0, |(last, _)| last + 1);
        self.seats.insert(number, Seat { terms, bid: None, pass: None });
        number
    }

    /// The swaps to make. Each must be followed by [`Self::settle`].
    pub fn plan(&mut self, now: Moment) -> Vec<Write> {
        self.review();
        let mut writes = if !self.picture.listed {
            Vec::new()
        } else if self.leaving {
            self.tenancy.farewell(&self.picture, now).into_iter().collect()
        } else {
            self.take_part(now)
        };
        self.busy.retain(|_, until| *until > now);
        writes.retain(|write| !self.busy.contains_key(&write.record.key()));
        self.busy.extend(writes.iter().map(|write| (write.record.key(), Moment::MAX)));
        writes
    }

    /// `revision` is the swap's, if it is known to have succeeded.
    pub fn settle(&mut self, write: Write, revision: Option<Revision>, now: Moment) {
        let Some(revision) = revision else {
            self.busy.insert(write.record.key(), now + BACK_OFF);
            return;
        };
        self.busy.remove(&write.record.key());
        match &write.record {
            Record::Lease(node, lease) if *node == self.tenancy.node && lease.alive => {
                self.tenancy.renewed(lease.term, write.sent, now);
            }
            Record::Claim(slot, Some(owner)) => self.placement.taken(slot.clone(), owner.term, revision),
            _ => {}
        }
        self.picture.see(write.record, revision, now);
        self.review();
    }

    pub fn has_left(&self, now: Moment) -> bool {
        self.leaving && self.busy.is_empty() && self.tenancy.farewell(&self.picture, now).is_none()
    }

    /// What the seat could become active under.
    pub fn admission(&self, seat: u64, now: Moment) -> Option<Pass> {
        let claims = &self.seats[&seat].terms.claims;
        let held = claims.iter().filter_map(|it| Some(Pass(Some((it.name.clone(), self.placement.epoch(&it.name)?)))));
        held.chain(claims.is_empty().then_some(Pass(None))).find(|pass| self.is_welcome(seat, pass, now))
    }

    /// Whether a swap that could admit the seat is under way.
    pub fn is_pending(&self, number: u64, now: Moment) -> bool {
        let Some(me) = self.tenancy.owner().filter(|_| self.tenancy.is_valid(now)) else {
            return self.tenancy.is_alone();
        };
        let seat = &self.seats[&number];
        let mut slots = seat.terms.claims.iter().flat_map(Claim::slots);
        self.is_eligible(seat)
            && self.admission(number, now).is_none()
            && slots.any(|slot| self.picture.owner(&slot).is_none_or(|owner| *owner == me))
    }

    /// Whether the seat may begin something under this pass.
    pub fn is_safe(&self, seat: u64, Pass(claim): &Pass, now: Moment) -> bool {
        let counts_on_quorum = self.seats[&seat].terms.needs_quorum && self.zones.iter().any(|it| it.quorum.is_some());
        claim.as_ref().is_none_or(|(name, epoch)| self.placement.epoch(name) == Some(*epoch))
            && (!counts_on_quorum || self.zones_without_quorum().next().is_none())
            && (!counts_on_quorum && claim.is_none() || self.tenancy.is_valid(now))
    }

    /// As [`Self::is_safe`], and nobody is waiting for the seat to make way.
    pub fn is_welcome(&self, seat: u64, pass: &Pass, now: Moment) -> bool {
        self.is_eligible(&self.seats[&seat])
            && pass.0.as_ref().is_none_or(|(name, _)| self.placement.keeps(name))
            && self.is_safe(seat, pass, now)
    }

    pub fn zones_without_quorum(&self) -> impl Iterator<Item = &Zone> {
        self.zones.iter().filter(|zone| !self.picture.has_quorum(zone))
    }

    fn is_eligible(&self, Seat { terms, bid, .. }: &Seat) -> bool {
        let placed = terms.zone.is_some() || !terms.claims.is_empty();
        let is_own = |zone: &String| *zone == self.offer.zone || self.zones.iter().any(|own| own.name == *zone);
        bid.is_some()
            && !(placed && self.picture.is_drained(&self.tenancy.node))
            && terms.zone.as_ref().is_none_or(is_own)
            && !(terms.needs_quorum && self.zones_without_quorum().next().is_some())
    }

    fn review(&mut self) {
        self.tenancy.review(&self.picture);
        self.placement.review(self.tenancy.owner().as_ref());
    }

    fn take_part(&mut self, now: Moment) -> Vec<Write> {
        let mut bids = Bids::new();
        for seat in self.seats.values().filter(|seat| self.is_eligible(seat)) {
            for (claim, fitness) in seat.terms.claims.iter().filter_map(|claim| Some((claim, seat.bid?))) {
                let (_, worst) = bids.entry(&claim.name).or_insert((claim, fitness));
                *worst = fitness.max(*worst);
            }
        }
        let offer = Offer {
            groups: self.groups.keys().cloned().collect(),
            bids: bids.iter().map(|(name, (_, fitness))| (name.to_string(), *fitness)).collect(),
            ..self.offer.clone()
        };
        let mut writes = self.tenancy.verdicts(&self.picture, now);
        writes.extend(self.tenancy.renewal(&self.picture, offer, now));
        if let Some(me) = self.tenancy.owner().filter(|_| self.tenancy.is_valid(now)) {
            let passes = self.seats.values().filter_map(|seat| seat.pass.as_ref()?.0.as_ref());
            let in_use: BTreeSet<_> = passes.map(|(name, _)| name.as_str()).collect();
            writes.extend(self.placement.plan(&self.picture, &me, &bids, |name| in_use.contains(name), now));
        }
        writes
    }
}
