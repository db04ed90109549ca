//! How a queue's records are packed into LMDB rows.
//!
//! A row is a block of neighbouring records that fills at most one page, or one larger record.
//! Against a row per record, this makes a fraction of the B-tree calls and writes half the pages.
//!
//! The key is the queue's id, the block's last sequence number and its count of records, all
//! big-endian, so a block can be found and accounted for even when its contents are damaged.
//! A record is a checksum (4 bytes), its length (4), how far it lies before the last (1), and its body.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A 4 KiB page less LMDB's header. Longer rows need runs of free pages, which get slow to find.
const BLOCK_BYTES: usize = 4080;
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
    pub fn seek(queue: u64, seq: u64) -> [u8; 17] {
        Self { queue, last: seq, count: 0 }.to_bytes()
    }

    pub fn to_bytes(self) -> [u8; 17] {
        let mut key = [self.count; 17];
        key[..8].copy_from_slice(&self.queue.to_be_bytes());
        key[8..16].copy_from_slice(&self.last.to_be_bytes());
        key
    }

    pub fn from_bytes(key: &[u8]) -> Option<Self> {
        let (queue, rest) = key.split_first_chunk()?;
        let (last, &[count]) = rest.split_first_chunk()? else { return None };
        Some(Self { queue: u64::from_be_bytes(*queue), last: u64::from_be_bytes(*last), count })
    }

    /// The records of this block whose checksums hold, with their sequence numbers.
    pub fn intact(self, mut block: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
        std::iter::from_fn(move || {
            while !block.is_empty() {
                if let Some((seq, body)) = self.first_record(block) {
                    block = &block[HEADER + body.len()..];
                    return Some((seq, body));
                }
                // The length may be what is damaged, so look for the next record at every byte.
                block = if self.count > 1 { &block[1..] } else { &[] };
            }
            None
        })
    }

    fn first_record(self, bytes: &[u8]) -> Option<(u64, &[u8])> {
        let (sum, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (before, rest) = rest.split_first()?;
        let (seq, body) = (self.last.checked_sub((*before).into())?, rest.get(..u32::from_le_bytes(*length) as usize)?);
        (*sum == checksum(seq, body)).then_some((seq, body))
    }

    /// Adds the record `seq` to this key's block.
    pub fn write(self, block: &mut Vec<u8>, seq: u64, body: &[u8]) {
        block.extend_from_slice(&checksum(seq, body));
        block.extend_from_slice(&(body.len() as u32).to_le_bytes());
        block.push((self.last - seq) as u8);
        block.extend_from_slice(body);
    }
}

fn checksum(seq: u64, body: &[u8]) -> [u8; 4] {
    (xxh3_64_with_seed(body, seq) as u32).to_le_bytes()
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
