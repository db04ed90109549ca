//! Where a module asks whether its start policy is active on this node.

use std::sync::Arc;

use super::decisions::{Claim, Decisions, Moment, Pass, Seat, Terms};
use super::records::{Fitness, Slot};
use super::registry::now;
use super::{Cluster, Start};
use crate::message::{FlowId, Message};

/// A module bids, enters once it is admitted, and leaves when it has stopped. Its claim is not
/// released before that, or before the last clone is dropped.
#[derive(Clone)]
pub struct Gate(Arc<Taken>);

struct Taken {
    cluster: Cluster,
    seat: u64,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("this node has no partition {0:?}: add it to the setting cluster.partitions")]
pub struct NoSuchPartition(String);

impl Cluster {
    /// A flow's modules with the same policy share a claim, and all flows share a partition's.
    pub fn gate(&self, flow: &FlowId, start: &Start, needs_quorum: bool) -> Result<Gate, NoSuchPartition> {
        let own = |name, slots| vec![Claim { name, slots, preferred: Vec::new() }];
        let partition = |name: &String| {
            let known = self.0.settings.cluster.partitions.iter().find(|known| known.name == *name);
            let preferred = known.ok_or_else(|| NoSuchPartition(name.clone()))?.preferred_nodes.clone();
            Ok(Claim { name: Slot::of_partition(name).claim, slots: 1, preferred })
        };
        let mut terms = Terms { needs_quorum, ..Terms::default() };
        match start {
            Start::WithFlow | Start::Manual => {}
            Start::SingleNode => terms.claims = own(format!("{flow}/singleNode"), 1),
            Start::Nodes(count) => terms.claims = own(format!("{flow}/nodes:{count}"), *count),
            Start::Zone(zone) => terms.zone = Some(zone.clone()),
            Start::Partitions(names) => terms.claims = names.iter().map(partition).collect::<Result<_, _>>()?,
        }
        Ok(Gate(Arc::new(Taken { cluster: self.clone(), seat: self.wish(|decisions| decisions.add_seat(terms)) })))
    }
}

impl Gate {
    /// An ailing module gives way to any node where it is not.
    pub fn bid(&self, ailing: bool) {
        self.change(|seat| seat.bid = Some(if ailing { Fitness::Ailing } else { Fitness::Sound }));
    }

    pub fn withdraw_bid(&self) {
        self.change(|seat| seat.bid = None);
    }

    /// Enters if the policy is active.
    pub fn enter(&self) -> bool {
        let mut decisions = self.0.cluster.0.decisions.lock();
        let pass = decisions.admission(self.0.seat, now());
        self.seat(&mut decisions).pass = pass.clone();
        pass.is_some()
    }

    pub fn leave(&self) {
        self.change(|seat| seat.pass = None);
    }

    /// False once the module should stop. The gate may stay open while it finishes what it holds.
    pub fn is_welcome(&self) -> bool {
        self.pass_if(Decisions::is_welcome).is_some()
    }

    /// Whether the node is about to learn if the module may enter.
    pub fn is_pending(&self) -> bool {
        self.0.cluster.0.decisions.lock().is_pending(self.0.seat, now())
    }

    /// Whether the module may begin on these messages at this very moment. It reads the clock, so a
    /// process that was frozen learns here that its time is up. Under a claim it sets `meta.epoch`,
    /// which is higher for each owner than for any before it.
    pub fn let_through<'a>(&self, messages: impl IntoIterator<Item = &'a mut Message>) -> bool {
        let Some(Pass(claim)) = self.pass_if(Decisions::is_safe) else { return false };
        if let Some((_, epoch)) = claim {
            for message in messages {
                Arc::make_mut(&mut message.meta.fields).insert("epoch", epoch.cast_signed());
            }
        }
        true
    }

    fn pass_if(&self, test: fn(&Decisions, u64, &Pass, Moment) -> bool) -> Option<Pass> {
        let (decisions, seat) = (self.0.cluster.0.decisions.lock(), self.0.seat);
        decisions.seats[&seat].pass.clone().filter(|pass| test(&decisions, seat, pass, now()))
    }

    fn change(&self, change: impl FnOnce(&mut Seat)) {
        self.0.cluster.wish(|decisions| change(self.seat(decisions)));
    }

    fn seat<'a>(&self, decisions: &'a mut Decisions) -> &'a mut Seat {
        decisions.seats.get_mut(&self.0.seat).expect("a seat lasts as long as its gate")
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.cluster.wish(|decisions| decisions.seats.remove(&self.seat));
    }
}
