//! How much the endpoint has taken, for operators.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpStats {
    /// Open connections, WebSockets among them.
    pub connections: u64,
    /// Read from requests and frames since the node started, whether or not a flow took them.
    pub messages_received: u64,
    /// The bodies and frames that held them.
    pub bytes_received: u64,
}

#[derive(Default)]
pub(super) struct Traffic {
    /// The server's own count, once it listens.
    pub connections: OnceLock<Arc<AtomicUsize>>,
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Traffic {
    pub fn record(&self, messages: usize, bytes: usize) {
        self.messages.fetch_add(messages as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn stats(&self) -> HttpStats {
        HttpStats {
            connections: self.connections.get().map_or(0, |open| open.load(Relaxed) as u64),
            messages_received: self.messages.load(Relaxed),
            bytes_received: self.bytes.load(Relaxed),
        }
    }
}
