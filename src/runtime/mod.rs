//! The actors that run flows: the node, a supervisor per flow, a host per module, the dead-letter
//! actor and the notifier.
//!
//! - Mailboxes carry control only. Messages move in batches through bounded queues that outlive
//!   the instances of their modules, so stop and status are answered whatever the load.
//! - A flow's actors share one thread, and flows are spread over the cores.
//! - Changes to flows take turns. Reading their state waits for nothing.

mod cluster_flows;
mod deployment;
mod endpoints;
mod error;
mod handle;
mod host;
mod letters;
mod messages;
mod node;
mod notifier;
mod policy;
mod standing;
mod supervisor;
mod versions;
mod views;

#[cfg(test)]
mod tests;

pub use deployment::LATENCY_BOUNDS;
pub use error::{Orphan, RuntimeError};
pub use handle::{Deploy, Deployed, Runtime};
pub use letters::{LetterLine, LetterView, Selection};
pub use messages::{MessageView, Which};
pub use node::Draft;
pub use standing::NodeStanding;
pub use views::{
    Backlog, FlowState, FlowView, Latency, ModuleCounts, ModuleState, ModuleView, Page, Paging, VersionView,
};

use std::sync::Arc;

use crate::event::Events;
use crate::module::{Catalog, Services};
use crate::store::Store;

/// What the runtime is handed.
#[derive(Clone)]
pub struct Parts {
    pub store: Store,
    pub services: Arc<Services>,
    pub catalog: Catalog,
    pub events: Events,
}
