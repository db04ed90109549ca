//! How a queue's records are packed into LMDB rows.
//!
//! A row is a block of neighbouring records that fills at most one page, or one larger record.
//! Against a row per record, this makes a fraction of the B-tree calls and writes half the pages.
//!
//! The key is the queue's id, the block's last sequence number and its count of records, all
//! big-endian, so a block can be found and accounted for even when its contents are damaged. A block
//! starts with a copy of its key and its length (4), so it can be salvaged without the page that led to it.
//! A record is a checksum (4 bytes), its length (4), how far it lies before the last (1), and its body.

use std::ops::Range;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Result, StoreError};

const KEY: usize = 17;
/// What comes before a block's first record.
pub(super) const PREFACE: usize = KEY + 4;
/// The part of a key that stays the same while records leave the block.
pub(super) const PLACE: usize = 16;
/// A 4 KiB page less LMDB's header and the preface. Longer rows need runs of free pages, which get slow to find.
const BLOCK_BYTES: usize = 4080 - PREFACE;
const BLOCK_RECORDS: usize = u8::MAX as usize;
const HEADER: usize = 9;

/// Records that are encoded and ready to append.
#[derive(Default)]
pub struct Records {
    bodies: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Records {
    pub fn with_capacity(records: usize, bytes: usize) -> Self {
        Self { bodies: Vec::with_capacity(bytes), spans: Vec::with_capacity(records) }
    }

    /// Adds the record that `write` appends to the buffer.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bodies.len();
        write(&mut self.bodies);
        self.spans.push(start..self.bodies.len());
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.bodies[span.clone()])
    }

    /// What these records add to [`super::QueueState::bytes`].
    pub fn bytes(&self) -> u64 {
        (self.bodies.len() + self.len() * HEADER) as u64
    }

    /// What one record adds to [`super::QueueState::bytes`].
    pub fn size_of(body: &[u8]) -> u64 {
        (body.len() + HEADER) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BlockKey {
    pub queue: u64,
    pub last: u64,
    pub count: u8,
}

impl BlockKey {
    /// Sorts just before the block that holds `seq`.
    pub fn seek(queue: u64, seq: u64) -> [u8; KEY] {
        Self { queue, last: seq, count: 0 }.to_bytes()
    }

    pub fn to_bytes(self) -> [u8; KEY] {
        let mut key = [self.count; KEY];
        key[..8].copy_from_slice(&self.queue.to_be_bytes());
        key[8..16].copy_from_slice(&self.last.to_be_bytes());
        key
    }

    pub fn from_bytes(key: &[u8]) -> Option<Self> {
        let (queue, rest) = key.split_first_chunk()?;
        let (last, &[count]) = rest.split_first_chunk()? else { return None };
        Some(Self { queue: u64::from_be_bytes(*queue), last: u64::from_be_bytes(*last), count })
    }

    /// The key of a row. If the preface disagrees, the damage may reach into LMDB's own pages.
    pub fn of(key: &[u8], block: &[u8]) -> Result<Self> {
        let agrees = block.strip_prefix(key).is_some_and(|rest| rest.starts_with(&(block.len() as u32).to_le_bytes()));
        let key = Self::from_bytes(key).filter(|_| agrees);
        key.ok_or_else(|| StoreError::Damaged("a block of messages does not match its key".into()))
    }

    /// A block of whatever is intact in `block`, by `key` or by the copy of it: its key, its bytes,
    /// and how many records it was written with.
    pub fn mend(key: Option<&[u8]>, block: &[u8]) -> Option<(Self, Vec<u8>, u8)> {
        let keys = [key, block.get(..KEY)].into_iter().flatten().filter_map(Self::from_bytes);
        let found = keys.map(|key| (key, key.intact(block).take(BLOCK_RECORDS).collect::<Vec<_>>()));
        let (key, mut records) = found.filter(|(_, records)| !records.is_empty()).max_by_key(|(_, it)| it.len())?;
        records.dedup_by(|(next, _), (seq, _)| next <= seq);
        let (mended, mut bytes) = (Self { count: records.len() as u8, ..key }, Vec::new());
        mended.pack(&mut bytes, records);
        Some((mended, bytes, key.count))
    }

    /// The records of this block whose checksums hold, with their sequence numbers.
    pub fn intact(self, block: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
        let mut block = block.get(PREFACE..).unwrap_or_default();
        std::iter::from_fn(move || {
            while !block.is_empty() {
                if let Some((seq, body)) = self.first_record(block) {
                    block = &block[HEADER + body.len()..];
                    return Some((seq, body));
                }
                // The length may be what is damaged, so look for the next record at every byte.
                block = if block.len() <= BLOCK_BYTES && self.count > 1 { &block[1..] } else { &[] };
            }
            None
        })
    }

    fn first_record(self, bytes: &[u8]) -> Option<(u64, &[u8])> {
        let (sum, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (before, rest) = rest.split_first()?;
        let (seq, body) = (self.last.checked_sub((*before).into())?, rest.get(..u32::from_le_bytes(*length) as usize)?);
        (*sum == self.checksum(seq, body)).then_some((seq, body))
    }

    /// Makes `block` this key's block of `records`.
    pub fn pack<'a>(self, block: &mut Vec<u8>, records: impl IntoIterator<Item = (u64, &'a [u8])>) {
        block.clear();
        block.extend_from_slice(&self.to_bytes());
        block.resize(PREFACE, 0);
        for (seq, body) in records {
            block.extend_from_slice(&self.checksum(seq, body));
            block.extend_from_slice(&(body.len() as u32).to_le_bytes());
            block.push((self.last - seq) as u8);
            block.extend_from_slice(body);
        }
        let length = block.len() as u32;
        block[KEY..PREFACE].copy_from_slice(&length.to_le_bytes());
    }

    /// The body is hashed without the seed, which costs more than a typical body does.
    fn checksum(self, seq: u64, body: &[u8]) -> [u8; 4] {
        (xxh3_64_with_seed(&xxh3_64(body).to_le_bytes(), seq ^ self.queue.reverse_bits()) as u32).to_le_bytes()
    }
}

/// How many of these bodies go into the next block: at least one.
pub(super) fn fill(bodies: &[&[u8]]) -> usize {
    let mut bytes = 0;
    let fitting = bodies.iter().take(BLOCK_RECORDS).take_while(|body| {
        bytes += HEADER + body.len();
        bytes <= BLOCK_BYTES
    });
    fitting.count().max(1)
}
