//! The modules that flows are built from.
//!
//! Each is a settings struct with its example, its logic and its tests, and one line in [`CATALOG`].
//! None uses actix or heed: queues, retries and acknowledgement are the host's work.

mod alarm;
mod batch;
mod cluster_in;
mod cluster_send;
mod cluster_state_filter;
mod deadband;
mod dedupe;
mod file_out;
mod filter;
mod http_in;
mod http_request;
mod in_order;
mod log;
mod map;
mod mqtt_in;
mod mqtt_out;
mod reading;
mod remote_broker;
#[cfg(test)]
mod replay;
mod reply;
mod route;
mod split;
mod table;
#[cfg(test)]
mod tests;
mod timer;
mod websocket_in;
mod window;

use crate::module::{Catalog, ModuleType};

#[rustfmt::skip]
pub static CATALOG: Catalog = &[
    ModuleType::of::<mqtt_in::MqttIn>(),
    ModuleType::of::<http_in::HttpIn>(),
    ModuleType::of::<websocket_in::WebsocketIn>(),
    ModuleType::of::<timer::Timer>(),
    ModuleType::of::<filter::Filter>(),
    ModuleType::of::<cluster_state_filter::ClusterStateFilter>(),
    ModuleType::of::<map::Map>(),
    ModuleType::of::<route::Route>(),
    ModuleType::of::<split::Split>(),
    ModuleType::of::<mqtt_out::MqttOut>(),
    ModuleType::of::<http_request::HttpRequest>(),
    ModuleType::of::<reply::Reply>(),
    ModuleType::of::<file_out::FileOut>(),
    ModuleType::of::<log::Log>(),
    ModuleType::of::<batch::Batch>(),
    ModuleType::of::<window::Window>(),
    ModuleType::of::<deadband::Deadband>(),
    ModuleType::of::<dedupe::Dedupe>(),
    ModuleType::of::<alarm::Alarm>(),
    ModuleType::of::<cluster_in::ClusterIn>(),
    ModuleType::of::<cluster_send::ClusterSend>(),
    ModuleType::of::<table::Table>(),
];
