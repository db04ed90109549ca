//! Reads LMDB's file with ordinary reads, trusting none of it.
//!
//! LMDB itself follows whatever a damaged page says, and dies of it. This follows the layout of
//! `MDB_page`, `MDB_node`, `MDB_db` and `MDB_meta` in its `mdb.c`: data version 1, 64 bits, this
//! machine's byte order.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::database::LONGEST_KEY;
use super::{Result, StoreError};

pub(super) const HEADER: usize = 16;
pub(super) const METAS: u64 = 2;
const NODE_HEADER: usize = 8;
const MAGIC: u32 = 0xBEEF_C0DE;
const PAGE_SIZES: [usize; 4] = [32768, 16384, 8192, 4096];

pub(super) const BRANCH: u16 = 1;
pub(super) const LEAF: u16 = 2;
pub(super) const OVERFLOW: u16 = 4;
const META: u16 = 8;

/// A node's flags: its value is on overflow pages, or is the [`Root`] of a named tree.
pub(super) const BIG: u16 = 1;
pub(super) const NAMED: u16 = 2;

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Where a tree starts, and what it claims to hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Root {
    /// `u64::MAX` in an empty tree.
    pub page: u64,
    pub flags: u16,
    pub depth: u16,
    pub pages: u64,
    pub entries: u64,
}

impl Root {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let pages = u64_at(bytes, 8)?.checked_add(u64_at(bytes, 16)?)?.checked_add(u64_at(bytes, 24)?)?;
        let (entries, page) = (u64_at(bytes, 32)?, u64_at(bytes, 40)?);
        Some(Self { page, flags: u16_at(bytes, 4)?, depth: u16_at(bytes, 6)?, pages, entries })
    }
}

/// The store as one commit left it. The file's first two pages hold the last two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Snapshot {
    pub free: Root,
    pub main: Root,
    pub last_page: u64,
    pub txn: u64,
}

pub(super) struct Page {
    pub number: u64,
    pub bytes: Vec<u8>,
}

pub(super) struct Node<'a> {
    pub key: &'a [u8],
    pub flags: u16,
    size: u32,
    /// From the end of the key to the end of the page.
    rest: &'a [u8],
}

impl Page {
    /// `None` unless the page knows its own number.
    pub fn kind(&self) -> Option<u16> {
        u16_at(&self.bytes, 10).filter(|_| u64_at(&self.bytes, 0) == Some(self.number))
    }

    /// How many pages an overflow run has.
    pub fn run(&self) -> Option<u64> {
        u32_at(&self.bytes, 12).filter(|pages| self.kind() == Some(OVERFLOW) && *pages > 0).map(u64::from)
    }

    /// The nodes of a branch or a leaf, if all of them lie where they can.
    pub fn nodes(&self) -> Option<Vec<Node<'_>>> {
        let (lower, upper) = (usize::from(u16_at(&self.bytes, 12)?), usize::from(u16_at(&self.bytes, 14)?));
        let offsets = self.bytes.get(HEADER..lower).filter(|offsets| lower <= upper && offsets.len() % 2 == 0)?;
        let offsets = offsets.as_chunks().0.iter().map(|offset| usize::from(u16::from_ne_bytes(*offset)));
        let nodes: Vec<_> = offsets.clone().map(|at| self.node_at(at)).collect::<Option<_>>()?;
        // Nodes fill the page from `upper` to its end, and LMDB moves them by the sizes that they claim.
        let length = |node: &Node| match (self.kind(), node.flags) {
            (Some(BRANCH), _) => 0,
            (_, BIG) => size_of::<u64>(),
            _ => node.size as usize,
        };
        let lengths = nodes.iter().map(|node| (NODE_HEADER + node.key.len() + length(node)).next_multiple_of(2));
        let mut places: Vec<_> = offsets.zip(lengths).collect();
        places.sort_unstable();
        let end = places.into_iter().try_fold(upper, |end, (at, length)| (at == end).then_some(at + length))?;
        (end == self.bytes.len() && !nodes.is_empty()).then_some(nodes)
    }

    /// Whatever could be a node, for a page whose list of them is lost. Only checksums can tell.
    pub fn possible_nodes(&self) -> Vec<Node<'_>> {
        (HEADER..self.bytes.len()).filter_map(|at| self.node_at(at)).filter(|node| node.flags <= BIG).collect()
    }

    fn node_at(&self, at: usize) -> Option<Node<'_>> {
        let length = usize::from(u16_at(&self.bytes, at + 6)?);
        let (key, rest) = self.bytes.get(at + NODE_HEADER..)?.split_at_checked(length)?;
        let node = Node { key, flags: u16_at(&self.bytes, at + 4)?, size: u32_at(&self.bytes, at)?, rest };
        (at.is_multiple_of(2) && length <= LONGEST_KEY).then_some(node)
    }
}

impl Node<'_> {
    /// The page below a branch's node.
    pub fn child(&self) -> u64 {
        u64::from(self.flags) << 32 | u64::from(self.size)
    }
}

/// The value of a leaf's node, as far as it could be read.
pub(super) struct Stored<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// Its overflow pages, if it has any.
    pub run: std::ops::Range<u64>,
    /// Whether LMDB could safely read and free it.
    pub sound: bool,
}

pub(super) struct Pages {
    file: File,
    length: u64,
    pub size: usize,
}

impl Pages {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(StoreError::at(path))?;
        let length = file.metadata().map_err(StoreError::at(path))?.len();
        let mut pages = Self { file, length, size: 0 };
        // The meta pages name the page size, but may be what is damaged. Every page names its number.
        let evidence = |size: &usize| {
            let numbered = |number: &u64| u64_at(&pages.read(number * *size as u64, 8), 0) == Some(*number);
            (1..32).filter(numbered).count()
        };
        pages.size = PAGE_SIZES.into_iter().max_by_key(evidence).expect("there are page sizes");
        Ok(pages)
    }

    /// The number of whole pages.
    pub fn count(&self) -> u64 {
        self.length / self.size as u64
    }

    /// What the file lacks is left out, and what the disk cannot read counts as damaged.
    fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length.min(self.length.saturating_sub(offset) as usize)];
        if self.file.read_exact_at(&mut bytes, offset).is_err() {
            bytes.clear();
        }
        bytes
    }

    /// The page `number`, and as much of those after it as makes `length` bytes.
    pub fn stretch(&self, number: u64, length: usize) -> Page {
        Page { number, bytes: self.read(number.saturating_mul(self.size as u64), length) }
    }

    pub fn page(&self, number: u64) -> Page {
        self.stretch(number, self.size)
    }

    pub fn value<'a>(&self, node: &Node<'a>) -> Stored<'a> {
        let size = node.size as usize;
        let Some(first) = u64_at(node.rest, 0).filter(|_| node.flags == BIG) else {
            let sound = node.flags != BIG && size <= node.rest.len();
            return Stored { bytes: node.rest[..size.min(node.rest.len())].into(), run: 0..0, sound };
        };
        let mut start = self.stretch(first, self.size.min(HEADER + size));
        let needed = (HEADER + size).div_ceil(self.size) as u64;
        let run = start.run().filter(|run| *run >= needed && first + run <= self.count());
        // A damaged size could ask for gigabytes, so more is read only if the run agrees with it.
        if needed > 1 && start.run().is_some_and(|run| run >= needed) {
            start = self.stretch(first, HEADER + size);
        }
        start.bytes.drain(..HEADER.min(start.bytes.len()));
        let sound = run.is_some() && start.bytes.len() == size;
        Stored { bytes: start.bytes.into(), run: run.map_or(0..0, |run| first..first + run), sound }
    }

    /// The snapshots whose meta pages are intact, oldest first.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let parse = |number| {
            let page = self.page(number);
            let meta = page.bytes.get(HEADER..)?;
            let (free, main) = (Root::parse(meta.get(24..)?)?, Root::parse(meta.get(72..)?)?);
            let snapshot = Snapshot { free, main, last_page: u64_at(meta, 120)?, txn: u64_at(meta, 128)? };
            let marks = (page.kind()?, u32_at(meta, 0)?, u32_at(meta, 4)?, u32_at(meta, 24)? as usize);
            (marks == (META, MAGIC, 1, self.size) && snapshot.txn % METAS == number).then_some(snapshot)
        };
        let mut snapshots: Vec<_> = (0..METAS).filter_map(parse).collect();
        snapshots.sort_by_key(|snapshot| snapshot.txn);
        snapshots
    }
}
