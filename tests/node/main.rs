//! The real `millrace` binary, driven as its users drive it. A file per topic.

mod api;
mod backbone;
mod broker;
mod broker_flows;
mod broker_pressure;
mod broker_security;
mod broker_sessions;
mod broker_v5;
mod commands;
mod crashes;
mod dead_letters;
mod delivery;
mod deploys;
pub mod harness;
mod logs;
mod notifications;
mod queues;
mod remote_broker;
mod retries;
mod secrets;
mod settings;
mod state;
mod supervision;
