//! One module's place in a group.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::hall::Hall;
use super::{CallError, wire};
use crate::cluster::{Cluster, Membership};
use crate::event::Outages;
use crate::message::{Claim, Delivery, Message};

/// Nothing pushes back on a message to all members, so those that wait past this many bytes are dropped.
const TOLD_BYTES: usize = 64 << 20;
/// What a waiting message takes besides its contents.
const OVERHEAD: usize = 256;
const BATCH: usize = 256;

pub struct Desk {
    cluster: Cluster,
    hall: Arc<Hall>,
    tray: Arc<Tray>,
    _membership: Membership,
}

/// The messages that wait for a module.
pub struct Tray {
    /// The target of the module's log lines.
    pub name: Arc<str>,
    pub outages: Outages,
    waiting: Mutex<Waiting>,
    arrived: Notify,
}

#[derive(Default)]
struct Waiting {
    deliveries: VecDeque<Delivery>,
    told_bytes: usize,
    dropped: u64,
}

impl Desk {
    /// While `outages` has any, callers are told to wait past their timeout.
    pub async fn open(cluster: &Cluster, group: &str, name: Arc<str>, outages: Outages) -> Result<Self, CallError> {
        let tray = Arc::new(Tray { name, outages, waiting: Mutex::default(), arrived: Notify::new() });
        let hall = Hall::enter(cluster, group, tray.clone()).await?;
        Ok(Self { cluster: cluster.clone(), hall, tray, _membership: cluster.join(group) })
    }

    /// Waits for a message, and takes what else is there. Safe to cancel.
    pub async fn take(&self) -> Vec<Delivery> {
        loop {
            let taken = self.tray.take();
            if !taken.is_empty() {
                return taken;
            }
            self.tray.arrived.notified().await;
        }
    }

    /// Ends when the last answers have left the node, so that a clean stop repeats no call.
    pub async fn close(self) {
        self.hall.leave(&self.tray);
        self.hall.send_answers().await;
        // The bus keeps order, so its word that nobody is at this address comes after them.
        let nowhere = wire::caller_address(Uuid::nil());
        drop(self.cluster.backbone().bus.request(&nowhere, "".into(), Duration::from_secs(1)).await);
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.hall.leave(&self.tray);
    }
}

impl Tray {
    pub fn put(&self, delivery: Delivery) {
        self.waiting.lock().deliveries.push_back(delivery);
        self.arrived.notify_one();
    }

    pub fn tell(&self, message: &Message) {
        let mut waiting = self.waiting.lock();
        if waiting.told_bytes > TOLD_BYTES {
            waiting.dropped += 1;
            return;
        }
        waiting.told_bytes += message.size() + OVERHEAD;
        drop(waiting);
        self.put(Delivery { message: message.clone(), claim: Claim::free() });
    }

    pub fn clear(&self) -> VecDeque<Delivery> {
        mem::take(&mut *self.waiting.lock()).deliveries
    }

    fn take(&self) -> Vec<Delivery> {
        let mut waiting = self.waiting.lock();
        let count = waiting.deliveries.len().min(BATCH);
        let taken: Vec<_> = waiting.deliveries.drain(..count).collect();
        let told = taken.iter().filter(|it| it.claim.is_free()).map(|it| it.message.size() + OVERHEAD).sum();
        waiting.told_bytes = waiting.told_bytes.saturating_sub(told);
        if let dropped @ 1.. = mem::take(&mut waiting.dropped) {
            log::warn!(target: &self.name, "{dropped} messages to all members were dropped: the flow does not keep up");
        }
        taken
    }
}
