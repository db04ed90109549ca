//! The modules that flows are built from.
//!
//! Each is a settings struct with its example, its logic and its tests, and one line in [`CATALOG`].
//! None uses actix or heed: queues, retries and acknowledgement are the host's work.

mod filter;
mod mqtt_in;
mod mqtt_out;
mod remote_broker;

use crate::module::{Catalog, ModuleType};

#[rustfmt::skip]
pub static CATALOG: Catalog = &[
    ModuleType::of::<mqtt_in::MqttIn>(),
    ModuleType::of::<mqtt_out::MqttOut>(),
    ModuleType::of::<filter::Filter>(),
];
