//! Flows that are deployed to every node of the cluster.
//!
//! A node carries out each order once, and keeps its id in `Table::Flows` as `order/FLOW`. So a
//! restart undoes nothing that an operator has done on this node since, such as stopping the flow.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::{Deploy, Deployed, Runtime, RuntimeError};
use crate::cluster::FlowOrder;
use crate::event::Initiator;
use crate::message::FlowId;
use crate::store::Table;

/// What stands in an order's way, such as queued messages, can go by itself.
const RETRY: Duration = Duration::from_secs(10);

fn key(flow: &FlowId) -> Vec<u8> {
    format!("order/{flow}").into_bytes()
}

impl Runtime {
    /// Deploys here first, so that a flow that this node refuses reaches no other.
    pub async fn deploy_everywhere(&self, deploy: Deploy) -> Result<Deployed, RuntimeError> {
        let (cluster, flow) = (&self.parts.services.cluster, self.check(&deploy.text)?.id);
        let order = FlowOrder { id: Uuid::new_v4(), flow, text: Some(deploy.text.clone()), discard: deploy.discard };
        let _turn = self.ordering.lock().await;
        cluster.check_order(&order).await?;
        let deployed = self.deploy(deploy).await?;
        self.pass_on(&order).await?;
        Ok(deployed)
    }

    pub async fn delete_everywhere(&self, flow: &FlowId, discard: bool) -> Result<(), RuntimeError> {
        let order = FlowOrder { id: Uuid::new_v4(), flow: flow.clone(), text: None, discard };
        let _turn = self.ordering.lock().await;
        if self.parts.services.cluster.check_order(&order).await?.is_none() {
            return Err(RuntimeError::NotInCluster(flow.clone()));
        }
        match self.delete(flow, discard).await {
            Err(RuntimeError::NoSuchFlow(_)) => {}
            deleted => deleted?,
        }
        self.pass_on(&order).await
    }

    /// Carries out the cluster's orders for as long as it is awaited.
    pub async fn follow_cluster(&self) {
        let cluster = &self.parts.services.cluster;
        let (mut orders, mut waiting) = (pin!(cluster.flow_orders()), BTreeMap::new());
        let mut retry = Instant::now();
        loop {
            let due: Vec<FlowOrder> = tokio::select! {
                Some(order) = orders.next() => {
                    waiting.remove(&order.flow);
                    vec![order]
                }
                () = sleep_until(retry), if !waiting.is_empty() => std::mem::take(&mut waiting).into_values().collect(),
                else => return,
            };
            for order in due {
                let (flow, refusal) = (order.flow.clone(), self.carry_out(&order).await.err());
                let fault = refusal.map(|why| format!("The cluster's change to the flow {flow} waits: {why}"));
                if fault.is_some() {
                    waiting.insert(flow.clone(), order);
                    retry = Instant::now() + RETRY;
                }
                cluster.set_flow_fault(&flow, fault);
            }
        }
    }

    async fn pass_on(&self, order: &FlowOrder) -> Result<(), RuntimeError> {
        self.remember(order).await?;
        self.parts.services.cluster.give_order(order).await.map_err(RuntimeError::OnlyHere)
    }

    async fn carry_out(&self, order: &FlowOrder) -> Result<(), RuntimeError> {
        let (_turn, key) = (self.ordering.lock().await, key(&order.flow));
        let last = self.parts.store.fetch(move |view| Ok(view.get(Table::Flows, &key)?.map(<[u8]>::to_vec))).await?;
        match (order.text.clone(), last) {
            (_, Some(last)) if last == order.id.as_bytes() => return Ok(()),
            // A flow of that name here is this node's own.
            (None, None) => return Ok(()),
            (None, Some(_)) => match self.delete(&order.flow, order.discard).await {
                Err(RuntimeError::NoSuchFlow(_)) => {}
                deleted => deleted?,
            },
            (Some(text), _) => {
                let (id, discard) = (Some(order.flow.clone()), order.discard);
                self.deploy(Deploy { text, id, by: Initiator::Cloud, trusted_folder: None, discard }).await?;
            }
        }
        self.remember(order).await
    }

    async fn remember(&self, order: &FlowOrder) -> Result<(), RuntimeError> {
        let (key, id) = (key(&order.flow), order.id);
        Ok(self.parts.store.write(move |txn| txn.put(Table::Flows, &key, id.as_bytes())).await?)
    }
}
