//! Tables of checksummed values, for everything but queued messages.

use std::ops::{Bound, ControlFlow};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::database::{Span, Tree};
use super::{Result, Txn, View};

/// Keys are at most 511 bytes: put users' text through [`hashed`]. The order here is part of the data format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    /// A queue's name and counters, by its id.
    Queues,
    /// Dead letters, by queue id and letter id.
    Letters,
    /// What modules remember, by queue id and a key of their own.
    State,
    /// Deployed flows and their versions.
    Flows,
    /// The broker's sessions and retained messages.
    Broker,
    /// Single values that belong to the node.
    Node,
    /// The keys and streams of a cluster of one.
    Cluster,
}

impl Table {
    pub const ALL: [Self; 7] =
        [Self::Queues, Self::Letters, Self::State, Self::Flows, Self::Broker, Self::Node, Self::Cluster];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queues => "queues",
            Self::Letters => "letters",
            Self::State => "state",
            Self::Flows => "flows",
            Self::Broker => "broker",
            Self::Node => "node",
            Self::Cluster => "cluster",
        }
    }
}

/// A short key for text of any length, which nobody can make collide with another's.
pub fn hashed(text: &[u8]) -> [u8; 16] {
    *ring::digest::digest(&ring::digest::SHA256, text).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

/// A row starts with a checksum (4 bytes) and a stamp (8). The stamp is the number of the transaction
/// that wrote it, by which a salvage tells the latest of several copies.
pub(super) const OVERHEAD: usize = 12;
const STAMP: std::ops::Range<usize> = 4..OVERHEAD;

fn checksum(table: Table, key: &[u8], value: &[u8]) -> [u8; 4] {
    (xxh3_64_with_seed(value, xxh3_64_with_seed(key, table as u64)) as u32).to_le_bytes()
}

pub(super) fn heading(table: Table, key: &[u8], value: &[u8], stamp: u64) -> [u8; OVERHEAD] {
    let mut heading = [0; OVERHEAD];
    heading[..STAMP.start].copy_from_slice(&checksum(table, key, value));
    heading[STAMP].copy_from_slice(&stamp.to_le_bytes());
    heading
}

/// The value in a row, unless the row is damaged.
pub(super) fn verified<'a>(table: Table, key: &[u8], row: &'a [u8]) -> Option<&'a [u8]> {
    row.get(OVERHEAD..).filter(|value| row.starts_with(&checksum(table, key, value)))
}

pub(super) fn stamp(row: &[u8]) -> u64 {
    row.get(STAMP).and_then(|stamp| stamp.try_into().ok()).map_or(0, u64::from_le_bytes)
}

/// Each file numbers its transactions from the start.
pub(super) fn clear_stamp(row: &mut [u8]) {
    row.get_mut(STAMP).unwrap_or_default().fill(0);
}

impl<'a> View<'a> {
    /// A damaged value is set aside, and reads as missing.
    pub fn get(&self, table: Table, key: &[u8]) -> Result<Option<&'a [u8]>> {
        Ok(self.database.table(table).get(self.lmdb, key)?.and_then(|row| self.intact(table, key, row)))
    }

    /// Visits the keys that start with `prefix`, in order.
    pub fn scan(
        &self,
        table: Table,
        prefix: &[u8],
        visit: impl FnMut(&'a [u8], &'a [u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        self.scan_from(table, prefix, prefix, visit)
    }

    /// As [`Self::scan`], beginning at the key `from`.
    pub fn scan_from(
        &self,
        table: Table,
        prefix: &[u8],
        from: &[u8],
        mut visit: impl FnMut(&'a [u8], &'a [u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let start = if from.is_empty() { Bound::Unbounded } else { Bound::Included(from) };
        for row in self.database.table(table).range(self.lmdb, &(start, Bound::Unbounded))? {
            let (key, row) = row?;
            if !key.starts_with(prefix)
                || self.intact(table, key, row).is_some_and(|value| visit(key, value).is_break())
            {
                break;
            }
        }
        Ok(())
    }

    fn intact(&self, table: Table, key: &[u8], row: &'a [u8]) -> Option<&'a [u8]> {
        self.database.touch(row.len());
        let value = verified(table, key, row);
        if value.is_none() {
            self.store.repair(Tree::Table(table), key);
        }
        value
    }
}

impl Txn<'_> {
    pub fn put(&mut self, table: Table, key: &[u8], value: &[u8]) -> Result<()> {
        self.put_row(Tree::Table(table), key, &[&heading(table, key, value, self.lmdb.id() as u64), value])
    }

    /// Says whether the key was there.
    pub fn delete(&mut self, table: Table, key: &[u8]) -> Result<bool> {
        self.delete_row(Tree::Table(table), key)
    }

    /// Deletes the keys that start with `prefix`, and counts them.
    pub fn delete_prefix(&mut self, table: Table, prefix: &[u8]) -> Result<usize> {
        self.delete_span(Span::prefix(Tree::Table(table), prefix))
    }
}
