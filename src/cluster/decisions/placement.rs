//! Which claims this node takes, keeps and gives up.

use std::collections::BTreeMap;

use super::picture::Picture;
use super::{Moment, Write};
use crate::backbone::Revision;
use crate::cluster::records::{Fitness, Owner, Record, Slot};

/// Something that a limited number of nodes may do at once.
#[derive(Clone, Debug)]
pub struct Claim {
    pub name: String,
    pub slots: usize,
    /// The nodes that own it whenever they can, the most preferred first.
    pub preferred: Vec<String>,
}

impl Claim {
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.slots).map(|number| Slot { claim: self.name.clone(), number })
    }
}

pub type Bids<'a> = BTreeMap<&'a str, (&'a Claim, Fitness)>;

#[derive(Default)]
pub struct Placement {
    /// Only a successful swap puts a claim here. The picture may name this node in one that it has released.
    held: BTreeMap<String, Holding>,
}

struct Holding {
    slot: usize,
    term: u64,
    /// The revision at which it was taken.
    epoch: Revision,
    /// It is released as soon as nothing uses it.
    yielding: bool,
}

impl Placement {
    pub fn epoch(&self, claim: &str) -> Option<Revision> {
        self.held.get(claim).map(|holding| holding.epoch)
    }

    pub fn keeps(&self, claim: &str) -> bool {
        self.held.get(claim).is_some_and(|holding| !holding.yielding)
    }

    pub fn taken(&mut self, slot: Slot, term: u64, epoch: Revision) {
        self.held.entry(slot.claim).or_insert(Holding { slot: slot.number, term, epoch, yielding: false });
    }

    /// Forgets the claims of any term but the current one.
    pub fn review(&mut self, me: Option<&Owner>) {
        self.held.retain(|_, holding| me.is_some_and(|me| me.term == holding.term));
    }

    pub fn plan(
        &mut self,
        picture: &Picture,
        me: &Owner,
        bids: &Bids,
        in_use: impl Fn(&str) -> bool,
        now: Moment,
    ) -> Vec<Write> {
        let bids: Bids = bids
            .iter()
            .filter(|(_, (claim, fitness))| !should_give_way(picture, me, claim, *fitness))
            .map(|(name, bid)| (*name, *bid))
            .collect();
        self.held.retain(|name, holding| {
            holding.yielding = !bids.contains_key(name.as_str());
            !holding.yielding || in_use(name)
        });
        let write = |slot: Slot, owner: Option<&Owner>| {
            let expected = picture.claims.get(&slot).map(|seen| seen.revision);
            Write { record: Record::Claim(slot, owner.cloned()), expected, sent: now }
        };

        let mut writes = Vec::new();
        let mut taking = Vec::new();
        for (claim, _) in bids.values().filter(|(claim, _)| !self.held.contains_key(&claim.name)) {
            // A swap with an unknown outcome may have won a slot, which another swap then confirms.
            let own = claim.slots().find(|slot| picture.owner(slot) == Some(me));
            taking.extend(own.or_else(|| claim.slots().find(|slot| picture.owner(slot).is_none())));
        }
        for slot in picture.claims.keys().filter(|slot| picture.owner(slot) == Some(me) && !taking.contains(slot)) {
            if self.held.get(&slot.claim).is_none_or(|holding| holding.slot != slot.number) {
                writes.push(write(slot.clone(), None));
            }
        }
        writes.extend(taking.into_iter().map(|slot| write(slot, Some(me))));
        writes
    }
}

/// Whether better nodes wait for every slot that is left to this one.
fn should_give_way(picture: &Picture, me: &Owner, claim: &Claim, fitness: Fitness) -> bool {
    let rank = |node: &String, fitness| (fitness, claim.preferred.iter().take_while(|it| *it != node).count());
    let owners: Vec<_> = claim.slots().filter_map(|slot| picture.owner(&slot)).filter(|it| *it != me).collect();
    let better = picture.serving().filter(|(node, lease)| {
        let bid = lease.offer.bids.get(&claim.name).filter(|_| **node != me.node);
        bid.is_some_and(|theirs| rank(node, *theirs) < rank(&me.node, fitness))
            && owners.iter().all(|owner| owner.node != **node)
    });
    let better = better.count();
    better > 0 && better + owners.len() >= claim.slots
}
