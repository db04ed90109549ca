//! How a call to the backbone fails.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackboneError {
    /// Not applied.
    #[error("another write came first: read the key again")]
    Conflict,
    /// Not applied, and worth trying again.
    #[error("the cluster is unavailable: {0}")]
    Unavailable(String),
    /// It may have been applied, or may be yet. An id in the value lets its writer find out.
    #[error("the cluster did not confirm: {0}")]
    Unknown(String),
    /// Not applied.
    #[error("{size} bytes are more than the {limit} that the cluster takes at once")]
    TooLarge { size: usize, limit: usize },
    /// Retention or damage took the batches from `expected` to just before `found`.
    #[error("the stream goes on at batch {found}, where {expected} was due")]
    Gap { expected: u64, found: u64 },
    #[error("there is no stream {0:?}")]
    NoStream(String),
}

pub type Result<T, E = BackboneError> = std::result::Result<T, E>;

impl BackboneError {
    pub(super) fn unserved() -> Self {
        Self::Unavailable("nobody is there to answer".into())
    }

    pub(super) fn late(timeout: Duration) -> Self {
        Self::Unknown(format!("no answer came within {timeout:?}"))
    }

    pub(super) fn unless_within(size: usize, limit: usize) -> Result<()> {
        if size > limit { Err(Self::TooLarge { size, limit }) } else { Ok(()) }
    }
}
