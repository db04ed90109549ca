//! What the nodes of a cluster share: keys, logs and a bus, on the embedded store or on NATS JetStream.
//!
//! - Only a successful swap decides. A read or a watch may be behind.
//! - Every call ends, in bounded time, with its result or an error that says whether it may have taken effect.
//! - A node that is set to use NATS never falls back to its own store.
//! - Both implementations pass the suite in `tests/node/backbone.rs`.

mod bus;
mod embedded;
mod error;
#[cfg(test)]
pub mod faults;
mod key;
mod kv;
mod log;
mod nats;

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::watch;

pub use bus::{Bus, Request};
pub use error::{BackboneError, Result};
pub use key::Key;
pub use kv::{Change, Entry, Kv, Revision};
pub use log::{Batch, Bounds, Event, Log, Retention, Start};

use crate::settings::Settings;
use crate::store::Store;

/// Room for what travels with the largest message.
const ENVELOPE: usize = 1 << 20;

/// A handle on the node's backbone.
#[derive(Clone)]
pub struct Backbone {
    pub kv: Arc<dyn Kv>,
    pub log: Arc<dyn Log>,
    pub bus: Arc<dyn Bus>,
    pub health: watch::Receiver<Health>,
    /// Whether other nodes can see it. If not, it is this node's store, and nobody can compete for a lease.
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// Why the backbone cannot be used, while that is so.
    pub unreachable: Option<String>,
    pub durability: Durability,
}

/// Whether a write is on disk when it is acknowledged, which on NATS takes `sync_interval: always`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Durability {
    Verified,
    Unsafe,
    Unknown,
}

impl Backbone {
    /// Returns at once. With `cluster.url` it connects in the background, and [`Self::health`] says how that goes.
    pub fn open(settings: &Settings, store: &Store) -> Self {
        match settings.cluster.url {
            Some(_) => nats::open(settings),
            None => embedded::open(store, settings.limits.max_message_size.as_usize() + ENVELOPE),
        }
    }
}
