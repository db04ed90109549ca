//! What happened on the node, for whoever wants to know: the notifier and the dead-letter actor.
//!
//! Raising an event never waits. Events about messages are raised per batch, never per message.

mod outages;

use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use uuid::Uuid;

pub use outages::{Outage, Outages};

use crate::message::{FlowId, ModuleId, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Status {
    #[default]
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub status: Status,
    /// Null while the status is Ok.
    pub reason: Option<String>,
    /// When the status last changed.
    pub since: Timestamp,
}

impl Health {
    pub fn ok() -> Self {
        Self { status: Status::Ok, reason: None, since: Timestamp::now() }
    }

    /// Says whether anything changed.
    pub fn update(&mut self, trouble: Option<(Status, String)>) -> bool {
        let (status, reason) = trouble.map_or((Status::Ok, None), |(status, reason)| (status, Some(reason)));
        let changed = status != self.status || reason != self.reason;
        if status != self.status {
            self.since = Timestamp::now();
        }
        (self.status, self.reason) = (status, reason);
        changed
    }
}

/// Who asked for a change: `Cloud` through the API, `Local` on the node itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Initiator {
    Cloud,
    Local,
}

/// One version of a flow.
#[derive(Debug)]
pub struct FlowInfo {
    pub id: FlowId,
    pub name: String,
    pub version: u64,
    pub uuid: Uuid,
}

#[derive(Debug)]
pub struct ModuleInfo {
    pub flow: Arc<FlowInfo>,
    pub id: ModuleId,
    pub name: String,
    pub queue: QueueInfo,
}

#[derive(Debug)]
pub struct QueueInfo {
    pub mode: String,
    pub size: Option<u64>,
    pub persistent: bool,
    pub retries: u32,
    pub retry_delay: Duration,
    pub delay: Duration,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// `changed` is false when the node only reports the state that it found at start-up.
    FlowState {
        flow: Arc<FlowInfo>,
        running: bool,
        changed: bool,
        status: Status,
        reason: String,
        by: Initiator,
    },
    FlowStatus {
        flow: Arc<FlowInfo>,
        health: Health,
    },
    FlowDeleted(FlowId),
    ModuleStatus {
        module: Arc<ModuleInfo>,
        health: Health,
    },
    /// The module is not in its flow's next version, or its flow was deleted.
    ModuleDeleted(ModuleId),
    /// `count` leaves out messages made from notifications, and so may be zero.
    Dropped {
        module: Arc<ModuleInfo>,
        reason: String,
        count: u64,
    },
    /// `count` is as for `Dropped`.
    DeadLettered {
        module: Arc<ModuleInfo>,
        reason: String,
        count: u64,
    },
}

#[derive(Clone, Default)]
pub struct Events(Arc<RwLock<Vec<mpsc::UnboundedSender<Event>>>>);

impl Events {
    pub fn raise(&self, event: Event) {
        for listener in self.0.read().iter() {
            drop(listener.send(event.clone()));
        }
    }

    /// Every later event, in order. The listener must keep up, since nothing pushes back.
    pub fn listen(&self) -> impl Stream<Item = Event> + use<> {
        let (listener, mut events) = mpsc::unbounded_channel();
        self.0.write().push(listener);
        futures_util::stream::poll_fn(move |cx| events.poll_recv(cx))
    }
}
