//! MQTT 3.1.1 and 5: packets, the embedded broker, and the client for remote brokers.
//!
//! - Above [`packet`], nothing depends on the protocol's version: 3.1.1 is version 5 with less in it.
//! - A [`Publish`] borrows from the buffer that it was read into. Whoever keeps one copies it, so
//!   that a small message never keeps a large buffer alive.

pub mod broker;
pub mod client;
mod meta;
pub mod packet;
mod properties;
mod publish;
pub mod topic;

pub use broker::{Arrivals, Broker, BrokerError, Hold, Listening, LocalSubscription, Publisher};
pub use meta::{MessageMaker, Unpublishable};
pub use properties::Property;
pub use publish::{Publish, Qos};
pub use topic::{Filter, TopicError};
