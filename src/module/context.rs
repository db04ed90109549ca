//! The handles that a module is built with.

use std::sync::Arc;

use crate::cluster::{Cluster, Gate};
use crate::event::Outages;
use crate::ingest::Ingest;
use crate::message::{ModuleId, Timestamp};
use crate::mqtt::Broker;
use crate::settings::{Access, Settings};

pub struct Context {
    pub id: ModuleId,
    /// The target of the module's log lines.
    pub log_target: Arc<str>,
    pub node: Arc<Services>,
    pub clock: Clock,
    pub access: Access,
    /// Those that the modules of this flow are waiting out.
    pub outages: Outages,
    pub memo: super::Memo,
    /// Present if a cluster decides where the module is active.
    pub gate: Option<Gate>,
}

/// The parts of the node that modules use.
pub struct Services {
    pub settings: Arc<Settings>,
    pub ingest: Ingest,
    pub broker: Broker,
    pub cluster: Cluster,
}

/// The wall clock as a module sees it. Waits use `tokio::time`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock;

impl Clock {
    pub fn now(self) -> Timestamp {
        Timestamp::now()
    }
}
