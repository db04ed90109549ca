//! Tables of checksummed values, for everything but queued messages.

use std::ops::{Bound, ControlFlow};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Result, Txn, View};

/// Keys are at most 511 bytes: put users' text through [`hashed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

impl Table {
    pub const ALL: [Self; 6] = [Self::Queues, Self::Letters, Self::State, Self::Flows, Self::Broker, Self::Node];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queues => "queues",
            Self::Letters => "letters",
            Self::State => "state",
            Self::Flows => "flows",
            Self::Broker => "broker",
            Self::Node => "node",
        }
    }
}

/// A short key for text of any length, which nobody can make collide with another's.
pub fn hashed(text: &[u8]) -> [u8; 16] {
    *ring::digest::digest(&ring::digest::SHA256, text).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

/// What a row holds besides its value.
pub(super) const OVERHEAD: usize = 4;

fn checksum(key: &[u8], value: &[u8]) -> [u8; OVERHEAD] {
    (xxh3_64_with_seed(value, xxh3_64(key)) as u32).to_le_bytes()
}

/// The value in a row, unless the row is damaged.
pub(super) fn verified<'a>(key: &[u8], row: &'a [u8]) -> Option<&'a [u8]> {
    row.split_first_chunk().filter(|(sum, value)| **sum == checksum(key, value)).map(|(_, value)| value)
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
        let value = verified(key, row);
        if value.is_none() {
            self.store.repair_row(table, key);
        }
        value
    }
}

impl Txn<'_> {
    pub fn put(&mut self, table: Table, key: &[u8], value: &[u8]) -> Result<()> {
        use std::io::Write;
        let sum = checksum(key, value);
        Ok(self.database.table(table).put_reserved(&mut self.lmdb, key, sum.len() + value.len(), |row| {
            row.write_all(&sum)?;
            row.write_all(value)
        })?)
    }

    /// Says whether the key was there.
    pub fn delete(&mut self, table: Table, key: &[u8]) -> Result<bool> {
        Ok(self.database.table(table).delete(&mut self.lmdb, key)?)
    }

    /// Deletes the keys that start with `prefix`, and counts them.
    pub fn delete_prefix(&mut self, table: Table, prefix: &[u8]) -> Result<usize> {
        self.delete_rows(self.database.table(table), prefix)
    }

    pub(super) fn delete_rows(&mut self, rows: super::database::Rows, prefix: &[u8]) -> Result<usize> {
        let mut last = prefix.to_vec();
        last.resize(self.database.env.max_key_size(), u8::MAX);
        Ok(rows.delete_range(&mut self.lmdb, &(Bound::Included(prefix), Bound::Included(&last[..])))?)
    }
}
