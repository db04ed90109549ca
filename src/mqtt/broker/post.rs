//! A message while it is being routed.

use std::sync::Arc;

use super::clock::Moment;
use super::kept::{Kept, Lineage};
use super::ledger::Entries;
use super::tree::Member;
use super::turn::Turn;
use crate::message::Claim;
use crate::mqtt::Publish;

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    /// By the key of its session, as is a will.
    Client(u64),
    Flow,
    Will(u64),
    Notifier,
}

pub struct Post<'a> {
    pub publish: &'a Publish<'a>,
    pub author: Author,
    pub lineage: Lineage,
    /// Where the publisher's acknowledgement waits, if it is owed one.
    pub entries: Option<&'a mut Entries>,
    /// For the repeat of a QoS 2 message that all but the running flows are known to have.
    pub flows_only: bool,
    /// Whether it went to a running flow, which is outside the turn's commit.
    pub reached_flow: bool,
    kept: Option<Arc<Kept>>,
}

impl<'a> Post<'a> {
    #[inline]
    pub fn new(publish: &'a Publish, author: Author, lineage: Lineage, entries: Option<&'a mut Entries>) -> Self {
        Self { publish, author, lineage, entries, flows_only: false, reached_flow: false, kept: None }
    }

    #[inline]
    pub fn is_from(&self, member: Member) -> bool {
        matches!(self.author, Author::Client(key) | Author::Will(key) if member == Member::Session(key))
    }

    pub fn kept(&mut self, now: Moment) -> &Arc<Kept> {
        self.kept.get_or_insert_with(|| Arc::new(Kept::new(self.publish, self.lineage, now)))
    }

    /// A claim that the publisher's acknowledgement waits for.
    pub fn claim(&mut self) -> Claim {
        self.entries.as_mut().map_or_else(Claim::free, |entries| entries.claim())
    }

    pub fn await_sync(&mut self, turn: &mut Turn) {
        if let Some(entries) = &mut self.entries {
            turn.await_sync(entries);
        }
    }
}
