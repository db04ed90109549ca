//! The modules that flows are built from.
//!
//! Each is a settings struct with its example, its logic and its tests, and one line in [`CATALOG`].
//! None uses actix or heed: queues, retries and acknowledgement are the host's work.

mod filter;
mod http_in;
mod http_request;
mod mqtt_in;
mod mqtt_out;
mod remote_broker;
mod reply;
mod websocket_in;

use crate::module::{Catalog, ModuleType};

#[rustfmt::skip]
pub static CATALOG: Catalog = &[
    ModuleType::of::<mqtt_in::MqttIn>(),
    ModuleType::of::<mqtt_out::MqttOut>(),
    ModuleType::of::<filter::Filter>(),
    ModuleType::of::<http_in::HttpIn>(),
    ModuleType::of::<http_request::HttpRequest>(),
    ModuleType::of::<reply::Reply>(),
    ModuleType::of::<websocket_in::WebsocketIn>(),
];
