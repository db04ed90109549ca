//! What this node has seen of the registry. Any part of it may be behind.

use std::collections::{BTreeMap, BTreeSet};

use super::Moment;
use crate::backbone::Revision;
use crate::cluster::Member;
use crate::cluster::records::{Lease, Owner, Record, Slot};
use crate::settings::Zone;

#[derive(Default)]
pub struct Picture {
    /// Whether the registry has been listed at all.
    pub listed: bool,
    pub leases: BTreeMap<String, Seen<Lease>>,
    pub claims: BTreeMap<Slot, Seen<Option<Owner>>>,
    pub drained: BTreeMap<String, Seen<bool>>,
}

pub struct Seen<T> {
    pub value: T,
    pub revision: Revision,
    /// When this node first saw the revision, which is after it was written.
    pub since: Moment,
}

impl Picture {
    pub fn see(&mut self, record: Record, revision: Revision, now: Moment) {
        fn keep_later<K: Ord, T>(seen: &mut BTreeMap<K, Seen<T>>, key: K, value: T, revision: Revision, since: Moment) {
            if seen.get(&key).is_none_or(|known| known.revision < revision) {
                seen.insert(key, Seen { value, revision, since });
            }
        }
        match record {
            Record::Lease(node, lease) => keep_later(&mut self.leases, node, lease, revision, now),
            Record::Claim(slot, owner) => keep_later(&mut self.claims, slot, owner, revision, now),
            Record::Drained(node, drained) => keep_later(&mut self.drained, node, drained, revision, now),
        }
    }

    /// A listing replaces what was known, since NATS may have been set up afresh and count from 1 again.
    pub fn replace(&mut self, records: impl IntoIterator<Item = (Record, Revision)>, now: Moment) {
        let before = std::mem::replace(self, Self { listed: true, ..Self::default() });
        records.into_iter().for_each(|(record, revision)| self.see(record, revision, now));
        for (node, seen) in &mut self.leases {
            if let Some(known) = before.leases.get(node).filter(|known| known.revision == seen.revision) {
                seen.since = known.since;
            }
        }
    }

    pub fn is_drained(&self, node: &str) -> bool {
        self.drained.get(node).is_some_and(|seen| seen.value)
    }

    /// The nodes that take on work.
    pub fn serving(&self) -> impl Iterator<Item = (&String, &Lease)> {
        let leases = self.leases.iter().map(|(node, seen)| (node, &seen.value));
        leases.filter(|(node, lease)| lease.alive && !self.is_drained(node))
    }

    pub fn members(&self, group: &str) -> Vec<Member> {
        let members = self.serving().filter(|(_, lease)| lease.offer.groups.contains(group));
        members.map(|(node, lease)| Member { node: node.clone(), boot: lease.boot }).collect()
    }

    /// The slot's owner, unless its term is known to have ended. That stays true however old the news is.
    pub fn owner(&self, slot: &Slot) -> Option<&Owner> {
        let owner = self.claims.get(slot)?.value.as_ref()?;
        let ended = |lease: &Lease| lease.term > owner.term || (lease.term == owner.term && !lease.alive);
        (!self.leases.get(&owner.node).is_some_and(|seen| ended(&seen.value))).then_some(owner)
    }

    /// Each node that the zone lists or that names the zone as its own, and whether it is alive.
    pub fn zone<'a>(&'a self, zone: &'a Zone) -> impl Iterator<Item = (&'a String, bool)> {
        let by_own_word = self.leases.iter().filter(|(_, seen)| seen.value.offer.zone == zone.name);
        let nodes: BTreeSet<_> = zone.members.iter().chain(by_own_word.map(|(node, _)| node)).collect();
        nodes.into_iter().map(|node| (node, self.leases.get(node).is_some_and(|seen| seen.value.alive)))
    }

    pub fn has_quorum(&self, zone: &Zone) -> bool {
        let alive = self.zone(zone).filter(|(_, alive)| *alive).count();
        zone.quorum.is_none_or(|quorum| alive >= quorum.needed(self.zone(zone).count()))
    }
}
