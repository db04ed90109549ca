//! The backbone on NATS JetStream, with the features of server 2.10 alone.
//!
//! - The connection has a thread of its own, so that a busy flow cannot hold up a lease.
//! - JetStream's API is spoken over plain requests: its error codes decide whether a write may have
//!   been applied, and the client library's own wrappers fold them together and retry unseen.
//! - Nothing is sent while the connection is down, because the library would deliver it late.

mod bus;
mod feed;
mod keeper;
mod kv;
mod link;
mod log;
mod sync_check;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::{Backbone, Durability, Health};
use crate::settings::Settings;
use link::{Link, Shared};

pub(super) fn open(settings: &Settings) -> Backbone {
    let connecting = Health { unreachable: Some("connecting to NATS".into()), durability: Durability::Unknown };
    let (health, watched) = watch::channel(connecting);
    let shared = Arc::new(Shared::new(&settings.cluster.name, health));
    let (tombstones, buried) = mpsc::unbounded_channel();
    keeper::spawn(settings.clone(), shared.clone(), buried);
    let link = Link { shared, tombstones };
    Backbone {
        kv: Arc::new(link.clone()),
        log: Arc::new(link.clone()),
        bus: Arc::new(link),
        health: watched,
        shared: true,
    }
}
