//! The load generator.
//!
//! It shares the machine with the server, so it is one thread that never blocks on a single connection, writes
//! ready-made packets in batches, and reads no more of a message than its number. A run that loses a message is an
//! error, never a figure.

mod crowd;
mod http;
mod links;
mod mqtt;
mod packets;
mod readings;
mod tally;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

pub use crowd::Crowd;
pub use http::HttpLoad;
pub use mqtt::MqttLoad;
pub use readings::SIZE as READING_SIZE;

use crate::Result;
use crate::report::Unit;

/// A server that sends nothing for so long has lost what is missing.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Target {
    pub mqtt: SocketAddr,
    pub http: SocketAddr,
    pub route: Route,
}

/// How a message published to `in` reaches a subscriber.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// On the same topic.
    Direct,
    /// On the same topic, through a lasting session.
    Lasting,
    /// On `out`.
    Forwarded,
    /// On `out`, with its fields changed.
    Shaped,
}

/// When to stop sending. What was sent is always waited for.
#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    Sent(u64),
}

impl Until {
    fn left(self, elapsed: Duration, sent: u64) -> u64 {
        match self {
            Self::Elapsed(length) if elapsed < length => u64::MAX,
            Self::Elapsed(_) => 0,
            Self::Sent(count) => count - sent,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Load {
    Mqtt(MqttLoad),
    Http(HttpLoad),
}

impl Load {
    pub fn run(self, target: &Target, until: Until) -> Result<Outcome> {
        match self {
            Self::Mqtt(load) => load.run(target, until),
            Self::Http(load) => load.run(target, until),
        }
    }

    pub fn flat_out(self) -> Self {
        match self {
            Self::Mqtt(load) => Self::Mqtt(MqttLoad { pace: None, ..load }),
            Self::Http(_) => self,
        }
    }

    pub fn setting(self) -> Vec<String> {
        match self {
            Self::Mqtt(load) => load.setting(),
            Self::Http(_) => Vec::new(),
        }
    }
}

pub struct Outcome {
    /// Deliveries, or acknowledgements where nothing subscribes.
    pub messages: u64,
    pub elapsed: Duration,
    /// Only of a paced load.
    pub latency: Option<Latency>,
}

#[derive(Clone, Copy)]
pub struct Latency {
    pub p50: Duration,
    pub p99: Duration,
}

impl Outcome {
    pub fn rate(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }

    /// More is better.
    pub fn score(&self) -> f64 {
        self.latency.map_or(self.rate(), |latency| latency.p50.as_secs_f64().recip())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.latency {
            Some(Latency { p50, p99 }) => write!(f, "p50 {p50:.2?}, p99 {p99:.2?}"),
            None => f.write_str(&Unit::PerSecond.show(self.rate())),
        }
    }
}
