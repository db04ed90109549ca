//! The traits of a running module. All of them live on their flow's thread and must not block it.

use std::future::ready;

use futures_util::future::LocalBoxFuture;

use super::{Context, Failure, Keys, Machine, Stateful};
use crate::message::{Delivery, Message};

pub enum Instance {
    Source(Box<dyn Source>),
    Transform(Box<dyn Transform>),
    Stateful(Box<dyn Machine>),
    Action(Box<dyn Action>),
}

impl Instance {
    pub fn stateful(module: impl Stateful, cx: &Context) -> Self {
        Self::Stateful(Box::new(Keys::new(module, cx)))
    }
}

/// An output of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port(pub usize);

impl Port {
    pub const MAIN: Self = Self(0);
    pub const FAILED: Self = Self(1);

    /// The port at this place in [`super::Profile::ports`].
    pub const fn named(place: usize) -> Self {
        Self(2 + place)
    }
}

/// What a module makes of one message.
pub enum Output {
    /// The message ends here, as completed.
    Nothing,
    /// The message goes on unchanged.
    Pass(Port),
    One(Port, Message),
    /// Drawn only as fast as the next queues take them, so one message may become millions.
    Many(Port, Box<dyn Iterator<Item = Message>>),
}

pub type Verdict = Result<Output, Failure>;

/// Brings messages into a flow. Its host asks for more only when there is room.
pub trait Source {
    /// Called first, and again with backoff after any failure.
    fn connect(&mut self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(ready(Ok(())))
    }

    /// Waits for one message and takes what else is there, up to a few hundred. The future may be
    /// dropped at any await, which must lose nothing. A permanent failure puts the source in Error.
    /// A message that comes with its `failure` set becomes a dead letter of the source.
    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>>;

    /// Called after the flow has drained and every claim is settled, to send the last acknowledgements.
    fn close(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}

/// A function of one message, with no I/O.
pub trait Transform {
    fn apply(&self, message: &Message) -> Verdict;
}

/// How much an action takes on at once in one lane.
#[derive(Clone, Copy, Debug)]
pub struct Pipeline {
    /// The most messages in one call of [`Action::attempt`].
    pub batch: usize,
    /// The most messages in unfinished calls. Above `batch` only if the protocol keeps order, and
    /// fails every later call once an earlier one is unreachable.
    pub window: usize,
}

/// Talks to the outside. All lanes share one instance.
pub trait Action {
    fn pipeline(&self) -> Pipeline {
        Pipeline { batch: 1, window: 1 }
    }

    /// Called by each lane before its first attempt, and with backoff after an unreachable one,
    /// while that lane has nothing in flight. It is the only place to open a connection that keeps
    /// order, and does nothing if one is open.
    fn connect(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(ready(Ok(())))
    }

    /// Gives a verdict for each message, in order, and stops after the first that must be retried.
    /// The calls of one lane are first polled in the order in which they were made.
    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>>;

    /// Ends when an idle connection is lost, so that the module shows Warning and reconnects.
    fn lost(&self) -> LocalBoxFuture<'_, Failure> {
        Box::pin(std::future::pending())
    }

    /// Called once nothing is in flight, to take leave of the peer.
    fn close(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}
