//! The three kinds of failure.

use std::time::Duration;

use crate::backbone::BackboneError;
use crate::cluster::CallError;
use crate::expr::{BindError, EvalError};
use crate::message::ParseError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub kind: FailureKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The peer is away or will not let us in. The message waits, and spends no retry.
    Unreachable { retry_after: Option<Duration> },
    /// Another attempt may succeed.
    Transient,
    /// The message is at fault, so another attempt would fail too.
    Permanent,
}

impl Failure {
    pub fn unreachable(reason: impl ToString) -> Self {
        Self { kind: FailureKind::Unreachable { retry_after: None }, reason: reason.to_string() }
    }

    pub fn transient(reason: impl ToString) -> Self {
        Self { kind: FailureKind::Transient, reason: reason.to_string() }
    }

    pub fn permanent(reason: impl ToString) -> Self {
        Self { kind: FailureKind::Permanent, reason: reason.to_string() }
    }
}

impl From<ParseError> for Failure {
    fn from(error: ParseError) -> Self {
        Self::permanent(error)
    }
}

impl From<EvalError> for Failure {
    fn from(error: EvalError) -> Self {
        Self::permanent(error)
    }
}

impl From<BackboneError> for Failure {
    fn from(error: BackboneError) -> Self {
        match error {
            BackboneError::Unavailable(_) | BackboneError::Unknown(_) => Self::unreachable(error),
            BackboneError::Conflict => Self::transient(error),
            BackboneError::TooLarge { .. } | BackboneError::Gap { .. } | BackboneError::NoStream(_) => {
                Self::permanent(error)
            }
        }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Backbone(error) => error.into(),
            CallError::NoMember(_) | CallError::Returned(_) => Self::unreachable(error),
            CallError::Died(_) | CallError::TimedOut(_) => Self::transient(error),
            CallError::Failed { .. } | CallError::BadGroup => Self::permanent(error),
        }
    }
}

impl From<BindError> for Failure {
    fn from(error: BindError) -> Self {
        Self::permanent(error)
    }
}
