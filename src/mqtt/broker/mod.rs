//! The embedded broker.
//!
//! - All state is in one [`hub::Hub`] behind one lock. A connection or a flow takes it once for a
//!   whole read buffer or batch, and writes straight into its subscribers' buffers.
//! - A publisher is acknowledged only when its message is synced for every lasting session and
//!   finished by every running flow. Acknowledgements leave in the order of their messages.
//! - Nothing that a lasting session is sent leaves before the store has what it promises.
//! - Memory is bounded by pushing back. Only a subscriber that stalls loses messages by it.

mod admission;
mod clock;
mod connection;
mod hub;
mod inbox;
mod intake;
mod journal;
mod kept;
mod layout;
mod ledger;
mod lifecycle;
mod line;
mod link;
mod listen;
mod local;
mod outbox;
mod output;
mod patience;
mod peer;
mod post;
mod publisher;
mod retained;
mod routing;
mod rules;
mod session;
mod subscribing;
mod tree;
mod turn;
mod views;
mod websocket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

pub use inbox::Arrivals;
pub use kept::Lineage;
pub use listen::Listening;
pub use local::{Hold, LocalSubscription, Unavailable};
pub use publisher::{NotPublished, Publisher};
pub use views::{SessionView, Stats, SubscriptionView};

use super::TopicError;
use crate::settings::{Settings, TlsError, Unguarded, Users};
use crate::store::{Store, StoreError};
use clock::Clock;
use hub::{Hub, Locked, Phase};
use layout::Saved;
use rules::Rulebook;
use turn::Turn;

/// How long each step of closing may take.
const CLOSING: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("cannot listen for MQTT on {address}: {source}. Choose another {key}, or set mqttBrokersEnabled to false")]
    Bind { address: SocketAddr, key: &'static str, source: std::io::Error },
    #[error("the rule {0:?} in security.mqtt is not a topic filter: {1}")]
    Rule(String, TopicError),
    #[error(transparent)]
    Unguarded(#[from] Unguarded),
    #[error("security.mqtt.tls: {0}")]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A handle on the node's broker.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    hub: Mutex<Hub>,
    settings: Settings,
    store: Store,
    clock: Clock,
    rules: Rulebook,
    passwords: Users,
    accepting: watch::Sender<bool>,
    connections: AtomicUsize,
    all_gone: Notify,
    /// The bytes that all connections have parked.
    parked: Arc<AtomicUsize>,
}

impl Broker {
    /// Loads sessions and retained messages, on this thread. Flows can use the broker from here on,
    /// and clients after [`Self::listen`].
    pub fn open(settings: &Settings, store: Store) -> Result<Self, BrokerError> {
        let saved = match settings.mqtt_brokers_enabled {
            true => store.read(|view| Saved::read(&store, view))?,
            false => Saved::default(),
        };
        let clock = Clock::resume(saved.clock);
        let turn = Turn::new(store.clone(), settings.limits.mqtt_max_session_size.0, clock.now());
        let broker = Self(Arc::new(Shared {
            hub: Mutex::new(Hub::new(turn, saved.retained, saved.module_filters)),
            settings: settings.clone(),
            store,
            clock,
            rules: Rulebook::new(&settings.security.mqtt)?,
            passwords: settings.security.mqtt.passwords(),
            accepting: watch::Sender::new(true),
            connections: AtomicUsize::new(0),
            all_gone: Notify::new(),
            parked: Arc::default(),
        }));
        let mut hub = broker.lock();
        for (queue, session) in saved.sessions {
            let rules = broker.0.rules.of(session.head.user.as_deref());
            hub.restore(queue, session, rules);
        }
        drop(hub);
        Ok(broker)
    }

    pub fn is_enabled(&self) -> bool {
        self.0.settings.mqtt_brokers_enabled
    }

    /// Closes the listeners and takes no more messages from clients. Flows can still publish, and
    /// acknowledgements and subscribers' messages still leave.
    pub fn stop_accepting(&self) {
        self.0.accepting.send_replace(false);
        self.lock().enter(Phase::Draining);
    }

    /// Moves what flows have not finished to their modules' queues, sends clients what they are
    /// owed, and disconnects them. The runtime that [`Self::listen`] ran on must still be running.
    pub async fn close(&self) {
        self.stop_accepting();
        {
            let members = &mut self.lock().members;
            members.modules.values_mut().for_each(|module| module.close(&mut members.turn));
        }
        // What a failing disk or a slow client leaves undone was not acknowledged, or is on disk.
        drop(timeout(CLOSING, self.0.store.flush()).await);
        for phase in [Phase::Closing, Phase::Closed] {
            let all_gone = self.0.all_gone.notified();
            self.lock().enter(phase);
            if self.0.connections.load(Relaxed) > 0 {
                drop(timeout(CLOSING, all_gone).await);
            }
        }
        if self.is_enabled() {
            self.lock().members.turn.save_clock();
        }
    }

    /// Changes when a lasting session or a stopped module runs out of room.
    pub fn filled(&self) -> watch::Receiver<()> {
        self.lock().members.turn.filled.subscribe()
    }

    fn require_enabled(&self) -> Result<(), Unavailable> {
        if self.is_enabled() { Ok(()) } else { Err(Unavailable::Disabled) }
    }

    fn lock(&self) -> Locked<'_> {
        let mut hub = self.0.hub.lock();
        hub.members.turn.begin(self.0.clock.now(), self.0.connections.load(Relaxed));
        Locked::new(hub)
    }
}
