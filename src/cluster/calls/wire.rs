//! Addresses and frames. A frame is a version, who sent it, and entries of a kind, a call's number and a body.

use std::mem;

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::backbone::{BackboneError, Key};

const VERSION: u8 = 1;
const FRAME_HEAD: usize = 1 + 16;

/// The kinds of entry. A reader skips one that it does not know.
pub mod kind {
    /// The hash that picks a module, and a message.
    pub const CALL: u8 = 1;
    /// A message for every module, with no answer.
    pub const TELL: u8 = 2;
    /// The caller still waits.
    pub const PROBE: u8 = 3;
    /// The message of a `reply`, or nothing if the call finished without one.
    pub const DONE: u8 = 4;
    /// The reason.
    pub const FAILED: u8 = 5;
    pub const NOT_HELD: u8 = 6;
    pub const WORKING: u8 = 7;
    pub const OUTAGE: u8 = 8;
}

pub fn member_address(boot: Uuid, group: &str) -> Key {
    Key::new("calls").join(&boot.to_string()).join(group)
}

pub fn group_address(group: &str) -> Key {
    Key::new("groups").join(group)
}

pub fn caller_address(caller: Uuid) -> Key {
    Key::new("callers").join(&caller.to_string())
}

/// The frames that wait to go to one address.
pub struct Frames {
    from: Uuid,
    limit: usize,
    full: Vec<Bytes>,
    open: Vec<u8>,
}

impl Frames {
    pub fn new(from: Uuid, limit: usize) -> Self {
        Self { from, limit, full: Vec::new(), open: Vec::new() }
    }

    /// Adds nothing if the entry cannot fit into any frame.
    pub fn push(&mut self, kind: u8, number: u64, body: impl FnOnce(&mut Vec<u8>)) -> Result<(), BackboneError> {
        if self.open.is_empty() {
            self.open = self.head();
        }
        let start = self.open.len();
        self.open.put_u8(kind);
        self.open.put_u64_le(number);
        self.open.put_u32_le(0);
        let body_start = self.open.len();
        body(&mut self.open);
        let (length, size) = (self.open.len() - body_start, FRAME_HEAD + self.open.len() - start);
        if size > self.limit {
            self.open.truncate(start);
            return Err(BackboneError::TooLarge { size, limit: self.limit });
        }
        self.open[body_start - 4..body_start].copy_from_slice(&(length as u32).to_le_bytes());
        if self.open.len() > self.limit {
            let mut next = self.head();
            next.extend(self.open.drain(start..));
            self.full.push(mem::replace(&mut self.open, next).into());
        }
        Ok(())
    }

    /// An entry with no body.
    pub fn mark(&mut self, kind: u8, number: u64) {
        drop(self.push(kind, number, |_| {}));
    }

    pub fn take(&mut self) -> Vec<Bytes> {
        if self.open.len() > FRAME_HEAD {
            self.full.push(mem::take(&mut self.open).into());
        }
        mem::take(&mut self.full)
    }

    fn head(&self) -> Vec<u8> {
        let mut head = Vec::with_capacity(4096);
        head.put_u8(VERSION);
        head.put_u128(self.from.as_u128());
        head
    }
}

/// A kind, a call's number and a body.
type Entry<'a> = (u8, u64, &'a [u8]);

/// Who sent a frame, and its entries up to any that is cut short.
pub fn read(frame: &[u8]) -> Option<(Uuid, impl Iterator<Item = Entry<'_>>)> {
    let mut rest = frame.strip_prefix(&[VERSION])?;
    let from = Uuid::from_u128(rest.try_get_u128().ok()?);
    let entries = std::iter::from_fn(move || {
        let (kind, number) = (rest.try_get_u8().ok()?, rest.try_get_u64_le().ok()?);
        let length = rest.try_get_u32_le().ok()? as usize;
        Some((kind, number, rest.split_off(..length)?))
    });
    Some((from, entries))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn every_entry_that_fits_arrives_in_order_and_no_frame_passes_the_limit(
            bodies in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..90), 0..20),
        ) {
            let mut frames = Frames::new(Uuid::max(), 100);
            for body in &bodies {
                prop_assert_eq!(frames.push(kind::CALL, 7, |out| out.extend(body)).is_ok(), body.len() <= 70);
            }
            let frames = frames.take();
            prop_assert!(frames.iter().all(|frame| frame.len() <= 100));
            let arrived = frames.iter().flat_map(|frame| read(frame).unwrap().1).map(|(_, _, body)| body);
            prop_assert!(arrived.eq(bodies.iter().filter(|body| body.len() <= 70)));
        }
    }
}
