//! Flows and modules as the API shows them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::deployment::{DeployedModule, Deployment};
use super::host::decode;
use super::versions::Version;
use crate::cluster::Start;
use crate::event::{Health, Initiator};
use crate::message::{FlowId, ModuleKey, Timestamp};
use crate::module::Kind;
use crate::store::{self, Counts, View};

/// A page ends early once it holds this much, so that large messages cannot exhaust memory.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub total: u64,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Paging {
    /// The id to begin at.
    pub from: u64,
    pub limit: usize,
}

impl Paging {
    pub(super) fn is_full(self, items: usize, bytes: usize) -> bool {
        items >= self.limit || bytes >= PAGE_BYTES
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FlowState {
    Starting,
    Started,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ModuleState {
    Started,
    Stopped,
    /// Its start policy is not active on this node.
    Standby,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowView {
    pub id: FlowId,
    pub name: String,
    /// Counts the deploys that changed something.
    pub version: u64,
    /// Identifies this version.
    #[schemars(with = "String")]
    pub flow_id: Uuid,
    pub deployed_at: Timestamp,
    pub state: FlowState,
    pub running: bool,
    /// Its worst module's.
    #[serde(flatten)]
    pub health: Health,
    /// The messages in all its queues.
    pub queued: u64,
    pub dead_letters: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionView {
    pub version: u64,
    #[schemars(with = "String")]
    pub flow_id: Uuid,
    pub deployed_at: Timestamp,
    pub origin: Initiator,
    /// The flow file as it was deployed.
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModuleView {
    pub key: ModuleKey,
    pub module_id: String,
    pub name: String,
    pub r#type: String,
    pub kind: Kind,
    pub persistent: bool,
    pub state: ModuleState,
    #[serde(flatten)]
    pub health: Health,
    /// Whether a cluster decides where the module runs.
    pub cluster_aware: bool,
    pub start: Start,
    pub stop_on_quorum_loss: bool,
    pub counts: ModuleCounts,
    pub backlog: Backlog,
    /// The dead letters that it holds now.
    pub dead_letters: u64,
    pub latency: Latency,
}

/// `received` is the sum of the others.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModuleCounts {
    #[serde(flatten)]
    pub counts: Counts,
    pub queued: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    pub bytes: u64,
    /// When the message at the head reached the node.
    pub oldest: Option<Timestamp>,
    pub age_seconds: Option<f64>,
}

/// From a message's arrival at the node until this module finished it, since this version was deployed.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub sum_seconds: f64,
    /// Messages in each bucket of the `/metrics` histogram, not cumulative.
    pub buckets: Vec<u64>,
}

impl From<Version> for VersionView {
    fn from(version: Version) -> Self {
        Self {
            version: version.number,
            flow_id: version.uuid,
            deployed_at: version.deployed_at,
            origin: version.by,
            text: version.text,
        }
    }
}

impl FlowView {
    pub(super) fn of(deployment: &Arc<Deployment>) -> Self {
        let (state, health) = {
            let standing = deployment.standing();
            (standing.state, standing.health.clone())
        };
        Self {
            id: deployment.id().clone(),
            name: deployment.info.name.clone(),
            version: deployment.version.number,
            flow_id: deployment.version.uuid,
            deployed_at: deployment.version.deployed_at,
            running: state == FlowState::Started,
            queued: deployment.modules().map(|module| held(&module)).sum(),
            dead_letters: deployment.modules().map(|module| module.queue().state().letters).sum(),
            state,
            health,
        }
    }
}

/// The outbox is read between the queues on either side of it, so that a message on the move is not missed.
fn held(module: &DeployedModule) -> u64 {
    ModuleCounts::of(module).queued + module.state_queues().map_or(0, |queues| queues.outbox.state().len)
}

impl ModuleCounts {
    fn of(module: &DeployedModule) -> Self {
        let (stored, live) = (module.queue().state(), module.live());
        // A message on its way from memory to the dead letters is queued until it is there.
        let dead_lettered = live.counts.dead_lettered.min(stored.unstored.dead_lettered);
        Self {
            counts: stored.counts + Counts { dead_lettered, ..live.counts },
            queued: stored.len + live.in_memory.messages + (live.counts.dead_lettered - dead_lettered),
        }
    }
}

impl ModuleView {
    pub(super) fn of(module: &DeployedModule, view: &View) -> store::Result<Self> {
        let (spec, stored, counts) = (module.spec(), module.queue().state(), ModuleCounts::of(module));
        let head = view.first_record(module.queue(), 0)?.map(|(_, record)| decode(record).meta.time);
        let live = module.live();
        let oldest = head.into_iter().chain(live.oldest.filter(|_| live.in_memory.messages > 0)).min();
        let age_seconds = oldest.map(|oldest| Timestamp::now().since(oldest).as_secs_f64());
        Ok(Self {
            key: spec.key.clone(),
            module_id: module.id().to_string(),
            name: spec.name.clone(),
            r#type: spec.module_type.name.into(),
            kind: spec.module_type.kind,
            persistent: spec.hosting.persistent,
            state: live.state,
            health: live.health.clone(),
            cluster_aware: spec.hosting.is_cluster_aware(),
            start: spec.hosting.start.clone(),
            stop_on_quorum_loss: spec.hosting.stop_on_quorum_loss,
            counts,
            backlog: Backlog { bytes: stored.bytes + live.in_memory.bytes, oldest, age_seconds },
            dead_letters: stored.letters,
            latency: Latency { sum_seconds: live.latency_sum, buckets: live.latencies.into() },
        })
    }
}
