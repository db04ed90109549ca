//! The cluster as the API shows it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::decisions::{Decisions, Picture, Seen};
use super::records::{Lease, Offer, Slot};
use super::registry::now;
use crate::backbone::Durability;
use crate::event::Status;
use crate::settings::{Role, Zone, redact};

/// How this node stands in its cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    pub state: Standing,
    pub status: Status,
    /// Null while the status is Ok.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    /// No NATS is set, so the node is a cluster of one.
    Alone,
    Joining,
    Joined,
    Unreachable,
    /// Another live node has this one's name.
    Refused,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterView {
    pub name: String,
    /// The node that answered. Unless it is joined, the rest is what it last knew.
    pub node: String,
    #[serde(flatten)]
    pub condition: Condition,
    pub durability: Durability,
    pub nodes: Vec<MemberView>,
    pub zones: Vec<ZoneView>,
    pub partitions: Vec<PartitionView>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemberView {
    pub name: String,
    pub alive: bool,
    /// Whether it is kept free of work, for maintenance.
    pub drained: bool,
    pub zone: String,
    pub tags: Vec<String>,
    pub roles: Vec<Role>,
    pub groups: Vec<String>,
    /// Its claims: `FLOW/singleNode`, `FLOW/nodes:N` and `partition:NAME`.
    pub owns: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ZoneView {
    pub name: String,
    pub members: Vec<String>,
    pub alive: usize,
    pub has_quorum: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PartitionView {
    pub name: String,
    pub owner: Option<String>,
}

impl Cluster {
    pub fn view(&self) -> ClusterView {
        let (settings, decisions) = (&self.0.settings.cluster, self.0.decisions.lock());
        let picture = &decisions.picture;
        let known = picture.leases.iter().filter(|(node, _)| self.backbone().shared || *node == self.name());
        let partition = |name: &String| {
            let owner = picture.owner(&Slot::of_partition(name)).map(|owner| owner.node.clone());
            PartitionView { name: name.clone(), owner }
        };
        ClusterView {
            name: settings.name.clone(),
            node: self.name().into(),
            condition: self.condition_by(&decisions),
            durability: self.backbone().health.borrow().durability,
            nodes: known.map(|(node, seen)| MemberView::of(node, seen, picture)).collect(),
            zones: settings.zones.iter().map(|zone| ZoneView::of(zone, picture)).collect(),
            partitions: settings.partitions.iter().map(|it| partition(&it.name)).collect(),
        }
    }

    pub(super) fn condition_by(&self, decisions: &Decisions) -> Condition {
        let (health, name) = (self.backbone().health.borrow().clone(), self.name());
        let (shared, valid) = (self.backbone().shared, decisions.tenancy.is_valid(now()));
        let unreachable = |why: &str| (Standing::Unreachable, Some(format!("The cluster is unreachable: {why}")));
        let (state, reason) = match &health.unreachable {
            _ if !shared => (Standing::Alone, valid.then(|| self.worry(decisions, Durability::Verified)).flatten()),
            Some(why) => unreachable(why),
            None if valid => (Standing::Joined, self.worry(decisions, health.durability)),
            None if decisions.tenancy.name_is_taken() => {
                let reason = format!("Another live node is named {name:?}: give this one its own name with --name");
                (Standing::Refused, Some(reason))
            }
            None if decisions.tenancy.owner().is_some() => unreachable("this node cannot renew its lease"),
            None => (Standing::Joining, Condition::at_first(shared).reason),
        };
        let status = match (state, &reason) {
            (Standing::Refused, _) => Status::Error,
            (_, Some(_)) => Status::Warning,
            (_, None) => Status::Ok,
        };
        Condition { state, status, reason: reason.map(|reason| redact(&reason).into_owned()) }
    }

    fn worry(&self, decisions: &Decisions, durability: Durability) -> Option<String> {
        let quorum = decisions.zones_without_quorum().next().map(|it| format!("The zone {:?} lacks quorum", it.name));
        let flow = self.0.flow_faults.lock().values().next().cloned();
        let drained = decisions.picture.is_drained(self.name());
        let drained = drained.then(|| format!("This node is drained until `millrace cluster resume {}`", self.name()));
        let unsynced = "NATS acknowledges writes before it syncs them: set `sync_interval: always` on its servers";
        quorum.or(flow).or(drained).or((durability == Durability::Unsafe).then(|| unsynced.into()))
    }
}

impl Condition {
    /// The node's status, given that of its other parts, which wins a tie.
    pub fn combined_with(&self, status: Status, reason: Option<String>) -> (Status, Option<String>) {
        if self.status > status { (self.status, self.reason.clone()) } else { (status, reason) }
    }

    pub(super) fn at_first(shared: bool) -> Self {
        match shared {
            true => {
                Self { state: Standing::Joining, status: Status::Warning, reason: Some("Joining the cluster".into()) }
            }
            false => Self { state: Standing::Alone, status: Status::Ok, reason: None },
        }
    }
}

impl MemberView {
    fn of(node: &str, Seen { value: lease, .. }: &Seen<Lease>, picture: &Picture) -> Self {
        let Offer { zone, tags, roles, groups, .. } = lease.offer.clone();
        let owned = picture.claims.keys().filter(|slot| picture.owner(slot).is_some_and(|owner| owner.node == node));
        Self {
            name: node.into(),
            alive: lease.alive,
            drained: picture.is_drained(node),
            groups: groups.into_iter().filter(|_| lease.alive).collect(),
            owns: owned.map(|slot| slot.claim.clone()).collect(),
            zone,
            tags,
            roles,
        }
    }
}

impl ZoneView {
    fn of(zone: &Zone, picture: &Picture) -> Self {
        Self {
            name: zone.name.clone(),
            members: picture.zone(zone).map(|(node, _)| node.clone()).collect(),
            alive: picture.zone(zone).filter(|(_, alive)| *alive).count(),
            has_quorum: picture.has_quorum(zone),
        }
    }
}
