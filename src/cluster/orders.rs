//! What an operator tells the whole cluster: which flows every node runs, and which nodes are drained.
//!
//! Of two orders about the same thing, the one that is stored last holds.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Cluster;
use super::decisions::BACK_OFF;
use super::records::Record;
use super::registry::now;
use crate::backbone::{BackboneError, Change, Entry, Key, Revision};
use crate::message::FlowId;

/// Longer than NATS takes to elect a leader.
const PERSISTENCE: Duration = Duration::from_secs(12);

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Backbone(#[from] BackboneError),
    #[error("the cluster has no node {0:?}")]
    NoSuchNode(String),
}

/// A deploy or a delete for every node, present and future.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowOrder {
    /// Lets a node carry it out once.
    pub id: Uuid,
    pub flow: FlowId,
    /// The flow file, or nothing for a delete.
    pub text: Option<String>,
    pub discard: bool,
}

impl FlowOrder {
    fn prefix() -> Key {
        Key::new("flows")
    }

    fn read(entry: &Entry) -> Option<Self> {
        serde_json::from_slice(&entry.value).ok()
    }

    fn value(&self) -> Bytes {
        serde_json::to_vec(self).expect("an order is plain JSON").into()
    }
}

impl Cluster {
    /// Gives the order that `order` would replace, or else a reason why it could not be stored.
    pub async fn check_order(&self, order: &FlowOrder) -> Result<Option<FlowOrder>, ClusterError> {
        let before = self.backbone().kv.get(&FlowOrder::prefix().join(order.flow.as_str())).await?;
        let (size, limit) = (order.value().len(), self.backbone().bus.max_payload());
        if size > limit {
            return Err(BackboneError::TooLarge { size, limit }.into());
        }
        Ok(before.as_ref().and_then(FlowOrder::read))
    }

    pub async fn give_order(&self, order: &FlowOrder) -> Result<(), ClusterError> {
        self.overwrite(&FlowOrder::prefix().join(order.flow.as_str()), order.value()).await.map(drop)
    }

    /// Each flow's standing order, and then every later one. The same one may come twice.
    pub fn flow_orders(&self) -> impl Stream<Item = FlowOrder> + use<> {
        let mut latest = BTreeMap::new();
        self.backbone().kv.watch(&FlowOrder::prefix()).flat_map(move |change| {
            let mut entries = Vec::new();
            match change {
                // A listing from a server that lags must not bring an older version back.
                Change::Listed(all) => {
                    entries.extend(all.into_iter().filter(|it| latest.get(&it.key) < Some(&it.revision)))
                }
                Change::Put(entry) => entries.push(entry),
                Change::Deleted { .. } => {}
            }
            latest.extend(entries.iter().map(|entry| (entry.key.clone(), entry.revision)));
            stream::iter(entries.into_iter().filter_map(|entry| FlowOrder::read(&entry)))
        })
    }

    /// Shows in the node's condition why it has not carried out a flow's order.
    pub fn set_flow_fault(&self, flow: &FlowId, fault: Option<String>) {
        match fault {
            Some(fault) => self.0.flow_faults.lock().insert(flow.clone(), fault),
            None => self.0.flow_faults.lock().remove(flow),
        };
        self.0.wake.notify_one();
    }

    /// A drained node hands over its claims and leaves its groups. That outlasts its restarts.
    pub async fn set_drained(&self, node: &str, drained: bool) -> Result<(), ClusterError> {
        let record = Record::Drained(node.into(), drained);
        if let Some(why) = self.backbone().health.borrow().unreachable.clone() {
            return Err(BackboneError::Unavailable(why).into());
        }
        if node != self.name() && !self.0.decisions.lock().picture.leases.contains_key(node) {
            return Err(ClusterError::NoSuchNode(node.into()));
        }
        let revision = self.overwrite(&record.key(), record.value()).await?;
        self.wish(|decisions| decisions.picture.see(record, revision, now()));
        Ok(())
    }

    async fn overwrite(&self, key: &Key, value: Bytes) -> Result<Revision, ClusterError> {
        let (kv, deadline) = (&self.backbone().kv, Instant::now() + PERSISTENCE);
        loop {
            let attempt = async { kv.swap(key, kv.get(key).await?.map(|it| it.revision), Some(value.clone())).await };
            match attempt.await {
                Err(BackboneError::Conflict | BackboneError::Unavailable(_) | BackboneError::Unknown(_))
                    if Instant::now() < deadline =>
                {
                    sleep(BACK_OFF).await;
                }
                outcome => return Ok(outcome?),
            }
        }
    }
}
