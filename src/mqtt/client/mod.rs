//! The client for remote brokers.
//!
//! - A [`Publisher`] or [`Subscriber`] is one connection. When that is lost it fails all that is in
//!   flight, in order, and its module's host decides when to connect again.
//! - A message counts as published only when the broker has acknowledged it, and the broker is
//!   acknowledged only when the flow has the message safe.

mod link;
mod publisher;
mod remote;
mod subscriber;

use std::time::Duration;

pub use publisher::{Publisher, Refusal};
pub use remote::{Dial, Remote, RemoteError};
pub use subscriber::{Interest, Subscriber};

use super::packet::Fault;
use crate::settings::Period;

/// Why a connection could not be made, or has ended.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Io(String),
    #[error("no {0} within {1}")]
    Silent(&'static str, Period),
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker closed the connection without an answer: if it speaks only MQTT 3.1.1, set `version`")]
    Unanswered,
    #[error("the broker does not speak this version of MQTT")]
    Version,
    #[error("the broker refused {0}")]
    Refused(String),
    #[error("the broker disconnected: {0}")]
    Disconnected(String),
    #[error("the broker sent what Millrace cannot take: {0}")]
    Fault(#[from] Fault),
    #[error("a message was handed back, so the broker is asked to send it again")]
    HandedBack,
}

impl From<std::io::Error> for LinkError {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl LinkError {
    fn silent(what: &'static str, waited: Duration) -> Self {
        Self::Silent(what, Period(waited))
    }
}
