//! Which nodes are alive, and which of them runs what. It is written once, above the backbone.
//!
//! - A node holds one lease, and its claims last as long as that lease's term.
//! - A node stops using its claims before anyone can end the term, and nobody takes them until it is ended.
//! - No decision compares the clocks of two nodes.
//! - A node that is alone on its own store renews nothing, so it writes nothing while idle.

mod calls;
mod decisions;
mod gate;
mod handle;
mod orders;
mod policy;
mod records;
mod registry;
mod views;

pub use calls::{CallError, Caller, Desk, Route, check_group};
pub use gate::{Gate, NoSuchPartition};
pub use handle::{Cluster, Member, Membership};
pub use orders::{ClusterError, FlowOrder};
pub use policy::Start;
pub use views::{ClusterView, Condition, Standing};
