//! The `limits` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Period, Size};

/// Input past a limit is refused, with the limit's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    pub max_message_size: Size,
    /// How deeply lists and maps may nest. Values are walked on the stack, hence the ceiling.
    #[schemars(range(min = 1, max = 512))]
    pub max_nesting: usize,
    pub max_flow_file_size: Size,
    /// Open connections, for HTTP and for MQTT each.
    #[schemars(range(min = 1))]
    pub max_connections: usize,
    /// Keys of state in one module.
    #[schemars(range(min = 1))]
    pub max_state_keys: usize,
    /// How long an HTTP client may send nothing.
    pub http_idle_timeout: Period,
    /// The longest keep-alive that the broker grants.
    pub mqtt_max_keep_alive: Period,
    /// QoS 1 and 2 messages that one client may have sent and not had acknowledged.
    #[schemars(range(min = 1))]
    pub mqtt_receive_maximum: u16,
    /// How often a message may pass from a flow to the broker. This ends loops.
    #[schemars(range(min = 1))]
    pub mqtt_max_hops: u8,
    /// Bytes on disk for one lasting session.
    pub mqtt_max_session_size: Size,
    /// How long a stop waits for messages in flight.
    pub drain_timeout: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_size: Size(16 << 20),
            max_nesting: 128,
            max_flow_file_size: Size(1 << 20),
            max_connections: 10_000,
            max_state_keys: 1_000_000,
            http_idle_timeout: Period(Duration::from_secs(30)),
            mqtt_max_keep_alive: Period(Duration::from_hours(1)),
            mqtt_receive_maximum: 1024,
            mqtt_max_hops: 16,
            mqtt_max_session_size: Size(1 << 30),
            drain_timeout: Period(Duration::from_secs(10)),
        }
    }
}
