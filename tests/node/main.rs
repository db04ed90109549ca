//! The real `millrace` binary, driven as its users drive it. A file per topic.

mod broker;
mod broker_flows;
mod broker_pressure;
mod broker_security;
mod broker_sessions;
mod broker_v5;
mod api;
mod commands;
pub mod harness;
mod logs;
mod secrets;
mod settings;
