//! Millrace runs data flows and never loses a message that it acknowledged.
//!
//! `docs/architecture.md` lists the layers in order. Imports point only to earlier ones.

pub mod api;
pub mod backbone;
pub mod cli;
pub mod cluster;
pub mod event;
pub mod expr;
pub mod flow;
pub mod ingest;
pub mod logs;
pub mod message;
pub mod module;
pub mod modules;
pub mod mqtt;
pub mod node;
pub mod runtime;
pub mod settings;
pub mod store;
mod wording;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2027);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
