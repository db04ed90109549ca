//! Appending, reading and removing the records of a queue.

use std::ops::{Bound, ControlFlow};

use super::block::{self, BlockKey};
use super::{Fate, Queue, Records, Result, Txn, View};

impl<'a> View<'a> {
    /// Visits the records from `from` on, in order. Damaged ones are set aside and skipped.
    pub fn records(
        &self,
        queue: &Queue,
        from: u64,
        mut visit: impl FnMut(u64, &'a [u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let start = BlockKey::seek(queue.id(), from);
        for row in self.database.blocks.range(self.lmdb, &(Bound::Included(&start[..]), Bound::Unbounded))? {
            let (key, block) = row?;
            let Some(key) = BlockKey::from_bytes(key).filter(|key| key.queue == queue.id()) else { break };
            let mut intact = 0;
            for (seq, body) in key.intact(block) {
                intact += 1;
                if seq >= from && visit(seq, body).is_break() {
                    return Ok(());
                }
            }
            if intact != usize::from(key.count) {
                self.store.repair_block(queue, key);
            }
        }
        Ok(())
    }

    /// The first record from `from` on.
    pub fn first_record(&self, queue: &Queue, from: u64) -> Result<Option<(u64, &'a [u8])>> {
        let mut first = None;
        self.records(queue, from, |seq, body| {
            first = Some((seq, body));
            ControlFlow::Break(())
        })?;
        Ok(first)
    }

    /// The sequence number of the last record.
    pub fn last_record(&self, queue: &Queue) -> Result<Option<u64>> {
        let row = self.database.blocks.get_lower_than(self.lmdb, &BlockKey::seek(queue.id() + 1, 0))?;
        Ok(of_queue(queue, row).and_then(|(key, block)| key.intact(block).last()).map(|(seq, _)| seq))
    }
}

fn of_queue<'a>(queue: &Queue, row: Option<(&[u8], &'a [u8])>) -> Option<(BlockKey, &'a [u8])> {
    let (key, block) = row?;
    Some((BlockKey::from_bytes(key).filter(|key| key.queue == queue.id())?, block))
}

impl Txn<'_> {
    /// Appends records under consecutive sequence numbers, counts them as received, and gives the first number.
    pub fn append<'b>(&mut self, queue: &Queue, bodies: impl IntoIterator<Item = &'b [u8]>) -> Result<u64> {
        let bodies: Vec<_> = bodies.into_iter().collect();
        let row = self.row(queue);
        let first = row.state.next_seq;
        if row.deleted {
            return Ok(first);
        }
        row.state.next_seq += bodies.len() as u64;
        row.state.len += bodies.len() as u64;
        row.state.counts.received += bodies.len() as u64;
        row.state.bytes += bodies.iter().map(|body| Records::size_of(body)).sum::<u64>();

        let (mut rest, mut seq, mut block) = (&bodies[..], first, Vec::new());
        while !rest.is_empty() {
            let (these, after) = rest.split_at(block::fill(rest));
            let key = BlockKey { queue: queue.id(), last: seq + these.len() as u64 - 1, count: these.len() as u8 };
            block.clear();
            for body in these {
                key.write(&mut block, seq, body);
                seq += 1;
            }
            self.database.blocks.put(&mut self.lmdb, &key.to_bytes(), &block)?;
            rest = after;
        }
        Ok(first)
    }

    /// Removes whichever of these records are still there, counts each under the first fate given
    /// for it, and says how many there were.
    pub fn remove(&mut self, queue: &Queue, records: &mut Vec<(u64, Fate)>) -> Result<u64> {
        records.sort_by_key(|(seq, _)| *seq);
        records.dedup_by_key(|(seq, _)| *seq);
        let (mut rest, mut removed) = (&records[..], 0);
        while let Some((seq, _)) = rest.first() {
            let row =
                self.database.blocks.get_greater_than_or_equal_to(&self.lmdb, &BlockKey::seek(queue.id(), *seq))?;
            let Some((key, _)) = of_queue(queue, row) else { break };
            let (these, after) = rest.split_at(rest.partition_point(|(seq, _)| *seq <= key.last));
            removed += self.rewrite(queue, key, these)?;
            rest = after;
        }
        Ok(removed)
    }

    /// Writes a block again without the records in `leaving`, which is sorted, and without damaged ones.
    pub(super) fn rewrite(&mut self, queue: &Queue, key: BlockKey, leaving: &[(u64, Fate)]) -> Result<u64> {
        let blocks = self.database.blocks;
        let Some(block) = blocks.get(&self.lmdb, &key.to_bytes())? else { return Ok(0) };
        let (mut state, mut kept, mut staying, mut removed) = (self.state(queue), Vec::new(), 0u8, 0);
        for (seq, body) in key.intact(block) {
            if let Ok(at) = leaving.binary_search_by_key(&seq, |(seq, _)| *seq) {
                state.counts.record(leaving[at].1, 1);
                removed += 1;
            } else {
                key.write(&mut kept, seq, body);
                staying += 1;
            }
        }
        let damaged = u64::from(key.count).saturating_sub(u64::from(staying) + removed);
        if damaged > 0 {
            self.store.set_aside(&format!("{damaged} of the records of {}", queue.name()), &key.to_bytes(), block)?;
            state.counts.record(Fate::Dropped, damaged);
        } else if removed == 0 {
            return Ok(0);
        }
        state.len = state.len.saturating_sub(removed + damaged);
        state.bytes = state.bytes.saturating_sub((block.len() - kept.len()) as u64);
        *self.state_mut(queue) = state;
        blocks.delete(&mut self.lmdb, &key.to_bytes())?;
        if staying > 0 {
            blocks.put(&mut self.lmdb, &BlockKey { count: staying, ..key }.to_bytes(), &kept)?;
        }
        Ok(removed)
    }
}
