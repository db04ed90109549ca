//! The broker as operators see it.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Broker;
use super::local::Module;
use super::session::Session;
use super::turn::Turn;
use crate::mqtt::packet::{Fault, Reason};
use crate::mqtt::{Filter, Qos};
use crate::store::StoreError;

/// The first three are as of now. The rest count from the node's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "BrokerStats")]
pub struct Stats {
    /// Open connections, those that have sent no CONNECT yet among them.
    pub connections: u64,
    pub sessions: u64,
    pub retained: u64,
    /// From clients, flows and the notifier.
    pub messages_received: u64,
    /// To clients and flows.
    pub messages_sent: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// Messages that were refused, expired, were too large for their subscriber, or ended with its session.
    pub dropped: u64,
}

/// A client's session, or the subscription of an `mqtt-in`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionView {
    /// For a module, its `flow.key`.
    pub client_id: String,
    pub module: bool,
    pub user: Option<String>,
    pub address: Option<SocketAddr>,
    /// For a module, whether it is not stopped.
    pub connected: bool,
    /// Whether it outlives a connection and a restart.
    pub lasting: bool,
    pub subscriptions: Vec<SubscriptionView>,
    /// Messages that are waiting or unacknowledged.
    pub queued: u64,
    /// Whether it has no room, so that its publishers wait.
    pub full: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubscriptionView {
    pub filter: Filter,
    pub qos: Qos,
}

impl Broker {
    pub fn stats(&self) -> Stats {
        let hub = self.lock();
        Stats {
            connections: self.0.connections.load(Relaxed) as u64,
            sessions: hub.members.sessions.len() as u64,
            retained: hub.retained.len() as u64,
            ..hub.members.turn.stats
        }
    }

    /// In the order of their client ids.
    pub fn sessions(&self) -> Vec<SessionView> {
        let hub = self.lock();
        let clients = hub.members.sessions.values().map(|session| session.view(&hub.members.turn));
        let modules = hub.members.modules.values().map(|module| module.view(&hub.members.turn));
        let mut views: Vec<_> = clients.chain(modules).collect();
        drop(hub);
        views.sort_by(|one, other| one.client_id.cmp(&other.client_id));
        views
    }

    /// Disconnects a client and deletes its session with all its messages. Says whether there was one.
    pub async fn delete_session(&self, client_id: &str) -> Result<bool, StoreError> {
        {
            let mut hub = self.lock();
            let Some(&key) = hub.by_client_id.get(client_id) else { return Ok(false) };
            hub.evict(key, Fault::new(Reason::AdministrativeAction, "an operator deleted its session"));
            hub.end(key);
        }
        self.0.store.flush().await.map(|()| true)
    }
}

impl Session {
    fn view(&self, turn: &Turn) -> SessionView {
        let subscriptions = self.subscriptions.iter();
        SessionView {
            client_id: self.head.client_id.to_string(),
            module: false,
            user: self.head.user.as_deref().map(String::from),
            address: self.link.as_ref().map(|link| link.address),
            connected: self.link.is_some(),
            lasting: self.head.expiry > 0,
            subscriptions: subscriptions
                .map(|(it, options)| SubscriptionView { filter: it.clone(), qos: options.qos })
                .collect(),
            queued: self.outbox.unstored_len() + self.queue.as_ref().map_or(0, |queue| queue.state().len),
            full: self.link.as_ref().is_some_and(|link| link.pressed.is_some())
                || self.queue.as_ref().is_some_and(|queue| turn.why_full(queue).is_some()),
        }
    }
}

impl Module {
    fn view(&self, turn: &Turn) -> SessionView {
        let ((waiting, pressed), qos) = (self.inbox.load(), self.subscription.qos);
        SessionView {
            client_id: self.id.to_string(),
            module: true,
            user: None,
            address: None,
            connected: self.open,
            lasting: true,
            subscriptions: self
                .subscription
                .filters
                .iter()
                .map(|it| SubscriptionView { filter: it.clone(), qos })
                .collect(),
            queued: waiting + self.queue.state().len,
            full: pressed || (!self.open && turn.why_full(&self.queue).is_some()),
        }
    }
}
