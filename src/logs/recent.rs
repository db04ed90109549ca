//! The latest lines, kept in memory for the API.

use std::collections::VecDeque;

use super::LogEntry;
use crate::message::Timestamp;
use crate::settings::LogLevel;

pub(super) const ROOM: usize = 2 << 20;
const DEFAULT_LIMIT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogFilter {
    /// A flow's `id`.
    pub flow: Option<String>,
    /// A module's key or name.
    pub module: Option<String>,
    /// This level and the more serious ones.
    pub level: Option<LogLevel>,
    /// The `next` of an earlier page. With none, the page ends at the latest line.
    pub after: Option<u64>,
    /// The most lines in the page. By default, 100.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogPage {
    /// Oldest first.
    pub items: Vec<LogEntry>,
    /// How many lines in memory match, in this page or not.
    pub total: usize,
    /// Pass it as `after` to get what follows this page. A log has no last page.
    pub next: u64,
}

pub(super) struct Recent {
    entries: VecDeque<LogEntry>,
    weight: usize,
    /// The cursor of the last entry.
    latest: u64,
}

impl Recent {
    pub fn new() -> Self {
        // Counting on from the time lets a reader's cursor outlive a restart of the node.
        let latest = Timestamp::now().0.timestamp_micros().try_into().unwrap_or_default();
        Self { entries: VecDeque::new(), weight: 0, latest }
    }

    pub fn push(&mut self, entry: LogEntry) {
        self.weight += entry.weight();
        self.latest += 1;
        self.entries.push_back(entry);
        while self.weight > ROOM
            && let Some(oldest) = self.entries.pop_front()
        {
            self.weight -= oldest.weight();
        }
    }

    pub fn page(&self, filter: &LogFilter) -> LogPage {
        let first = self.latest + 1 - self.entries.len() as u64;
        let matching: Vec<_> = (first..).zip(&self.entries).filter(|(_, entry)| filter.matches(entry)).collect();
        let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
        let start = match filter.after {
            // It is from an earlier run, whose clock was ahead.
            Some(after) if after > self.latest => 0,
            Some(after) => matching.partition_point(|(cursor, _)| *cursor <= after),
            None => matching.len().saturating_sub(limit),
        };
        let (page, rest) = matching[start..].split_at(limit.min(matching.len() - start));
        LogPage {
            items: page.iter().map(|(_, entry)| (*entry).clone()).collect(),
            total: matching.len(),
            next: rest.first().map_or(self.latest, |(cursor, _)| cursor - 1),
        }
    }
}

impl LogFilter {
    fn matches(&self, entry: &LogEntry) -> bool {
        (self.flow.is_none() || self.flow == entry.flow)
            && (self.module.is_none() || self.module == entry.module || self.module == entry.module_name)
            && self.level.is_none_or(|level| entry.level <= level)
    }
}
