//! Appending, reading and removing the records of a queue.

use std::ops::{Bound, ControlFlow};

use super::block::{self, BlockKey};
use super::database::Tree;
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
        for row in self.database.blocks().range(self.lmdb, &(Bound::Included(&start[..]), Bound::Unbounded))? {
            let Some((key, block)) = of_queue(queue, Some(row?))? else { break };
            self.database.touch(block.len());
            let mut intact = 0;
            for (seq, body) in key.intact(block) {
                intact += 1;
                if seq >= from && visit(seq, body).is_break() {
                    return Ok(());
                }
            }
            if intact != usize::from(key.count) {
                self.store.repair(Tree::Blocks, &key.to_bytes());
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

    /// The last sequence number of the queue's first block.
    pub(super) fn first_block(&self, queue: &Queue) -> Result<Option<u64>> {
        let row = self.database.blocks().get_greater_than_or_equal_to(self.lmdb, &BlockKey::seek(queue.id(), 0))?;
        Ok(row.and_then(|(key, _)| BlockKey::from_bytes(key)).filter(|key| key.queue == queue.id()).map(|key| key.last))
    }

    /// The sequence number of the last record.
    pub fn last_record(&self, queue: &Queue) -> Result<Option<u64>> {
        let row = self.database.blocks().get_lower_than(self.lmdb, &BlockKey::seek(queue.id() + 1, 0))?;
        Ok(of_queue(queue, row)?.and_then(|(key, block)| key.intact(block).last()).map(|(seq, _)| seq))
    }
}

fn of_queue<'a>(queue: &Queue, row: Option<(&[u8], &'a [u8])>) -> Result<Option<(BlockKey, &'a [u8])>> {
    let Some((key, block)) = row else { return Ok(None) };
    Ok(Some((BlockKey::of(key, block)?, block)).filter(|(key, _)| key.queue == queue.id()))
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
            key.pack(&mut block, (seq..).zip(these.iter().copied()));
            self.put_row(Tree::Blocks, &key.to_bytes(), &[&block])?;
            self.appended = true;
            (rest, seq) = (after, key.last + 1);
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
                self.database.blocks().get_greater_than_or_equal_to(&self.lmdb, &BlockKey::seek(queue.id(), *seq))?;
            let Some((key, _)) = of_queue(queue, row)? else { break };
            let (these, after) = rest.split_at(rest.partition_point(|(seq, _)| *seq <= key.last));
            removed += self.rewrite(queue, key, these)?;
            rest = after;
        }
        Ok(removed)
    }

    /// Writes a block again without the records in `leaving`, which is sorted, and without damaged ones.
    pub(super) fn rewrite(&mut self, queue: &Queue, key: BlockKey, leaving: &[(u64, Fate)]) -> Result<u64> {
        let Some(block) = self.database.blocks().get(&self.lmdb, &key.to_bytes())? else { return Ok(0) };
        BlockKey::of(&key.to_bytes(), block)?;
        self.database.touch(block.len());
        let (mut state, mut staying, mut removed) = (self.state(queue), Vec::new(), 0);
        for (seq, body) in key.intact(block) {
            if let Ok(at) = leaving.binary_search_by_key(&seq, |(seq, _)| *seq) {
                state.counts.record(leaving[at].1, 1);
                removed += 1;
            } else {
                staying.push((seq, body));
            }
        }
        let damaged = u64::from(key.count).saturating_sub(staying.len() as u64 + removed);
        if damaged > 0 {
            self.store.set_aside(&format!("{damaged} of the records of {}", queue.name()), &key.to_bytes(), block)?;
            state.counts.record(Fate::Dropped, damaged);
        } else if removed == 0 {
            return Ok(0);
        }
        let (rest, mut kept) = (BlockKey { count: staying.len() as u8, ..key }, Vec::new());
        rest.pack(&mut kept, staying);
        state.len = state.len.saturating_sub(removed + damaged);
        state.bytes = state.bytes.saturating_sub((block.len() - kept.len()) as u64);
        *self.state_mut(queue) = state;
        self.delete_row(Tree::Blocks, &key.to_bytes())?;
        if rest.count > 0 {
            self.put_row(Tree::Blocks, &rest.to_bytes(), &[&kept])?;
        }
        Ok(removed)
    }
}
