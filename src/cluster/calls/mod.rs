//! Calls from a `cluster-send` to the members of a group, over the bus.
//!
//! - The caller keeps a message until it is answered. The bus may lose anything, so the caller asks
//!   after each call that takes a while, and a member gives up one that nobody asks after.
//! - Whatever is ready leaves in one frame, and nothing waits for a frame to fill.
//! - With no call under way, neither side has a timer.

mod caller;
mod desk;
mod hall;
mod outstanding;
mod wire;

pub use caller::{Caller, Route};
pub use desk::Desk;
pub(super) use hall::Halls;

use crate::backbone::BackboneError;

/// In bytes. Any name this long fits into an address.
const LONGEST_GROUP: usize = 128;

pub fn check_group(name: &str) -> Result<(), CallError> {
    if (1..=LONGEST_GROUP).contains(&name.len()) { Ok(()) } else { Err(CallError::BadGroup) }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("the name of a group has 1 to {LONGEST_GROUP} bytes")]
    BadGroup,
    #[error("the group {0:?} has no member: start a flow with a cluster-in for it")]
    NoMember(String),
    /// Nothing is held against the message.
    #[error("{0} does not hold the message any more, so it is sent again")]
    Returned(String),
    #[error("{0} left the cluster before it answered")]
    Died(String),
    #[error("{0} did not answer within the timeout")]
    TimedOut(String),
    #[error("{node}: {reason}")]
    Failed { node: String, reason: String },
    #[error(transparent)]
    Backbone(#[from] BackboneError),
}
