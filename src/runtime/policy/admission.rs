//! What a queue does with an arrival, in memory and on disk alike.

use std::ops::Add;

use crate::flow::{QueueMode, QueueSettings};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub messages: u64,
    pub bytes: u64,
}

impl Load {
    pub fn add_one(&mut self, bytes: u64) {
        self.messages += 1;
        self.bytes += bytes;
    }

    pub fn remove_one(&mut self, bytes: u64) {
        self.messages -= 1;
        self.bytes -= bytes;
    }

    /// An empty queue takes a message of any size, or one larger than `maxBytes` would wait for ever.
    pub fn has_room(self, limits: QueueSettings, bytes: u64) -> bool {
        self.messages == 0
            || limits.size.is_none_or(|most| self.messages < most)
                && limits.max_bytes.is_none_or(|most| self.bytes + bytes <= most)
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

/// A queue that can drop waiting messages. Those being tried are beyond its reach.
pub trait Evict {
    fn load(&self) -> Load;
    /// Says whether there was a message to drop.
    fn drop_oldest(&mut self) -> bool;
    fn drop_newest(&mut self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Accept,
    Wait,
    Drop,
}

/// Makes room for an arrival of `bytes`, as far as the mode allows.
pub fn admit(queue: &mut impl Evict, limits: QueueSettings, bytes: u64) -> Admission {
    while !queue.load().has_room(limits, bytes) {
        let made_room = match limits.mode {
            QueueMode::Wait => return Admission::Wait,
            QueueMode::DropWrite => false,
            QueueMode::DropOldest => queue.drop_oldest(),
            QueueMode::DropNewest => queue.drop_newest(),
        };
        if !made_room {
            return Admission::Drop;
        }
    }
    Admission::Accept
}
