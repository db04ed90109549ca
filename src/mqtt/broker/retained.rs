//! The last retained message of each topic.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::clock::Moment;
use super::kept::Kept;
use crate::mqtt::{Filter, Publish};

/// All retained messages are held in memory, so their bytes are limited.
pub const MOST_RETAINED: usize = 256 << 20;

#[derive(Default)]
pub struct Retained {
    by_topic: BTreeMap<Box<str>, Arc<Kept>>,
    bytes: usize,
}

impl Retained {
    /// An empty payload clears the topic.
    pub fn set(&mut self, message: &Arc<Kept>) {
        let old = if message.payload.is_empty() {
            self.by_topic.remove(&message.topic)
        } else {
            self.bytes += message.size();
            self.by_topic.insert(message.topic.clone(), message.clone())
        };
        self.bytes -= old.map_or(0, |old| old.size());
    }

    /// Whether keeping `publish` would take more room than its topic has.
    pub fn grows_with(&self, publish: &Publish) -> bool {
        !publish.payload.is_empty() && self.by_topic.get(&*publish.topic).is_none_or(|old| old.size() < publish.size())
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_RETAINED
    }

    pub fn len(&self) -> usize {
        self.by_topic.len()
    }

    pub fn matching(&self, filter: &Filter, now: Moment) -> impl Iterator<Item = &Arc<Kept>> {
        let prefix = filter.prefix();
        let end = if prefix == filter.pattern() { Bound::Included(prefix) } else { Bound::Unbounded };
        let near = self.by_topic.range::<str, _>((Bound::Included(prefix), end)).map(|(_, message)| message);
        near.take_while(move |message| message.topic.starts_with(prefix))
            .filter(move |message| filter.matches(&message.topic) && !message.has_expired(now))
    }

    /// Removes the messages that have expired, and gives their topics.
    pub fn expire(&mut self, now: Moment) -> Vec<Box<str>> {
        let expired = self.by_topic.extract_if(.., |_, message| message.has_expired(now));
        expired.inspect(|(_, message)| self.bytes -= message.size()).map(|(topic, _)| topic).collect()
    }
}
