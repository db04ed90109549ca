//! What became of a module's messages.

use std::ops::Add;

use serde::{Deserialize, Serialize};

/// How a message left a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Completed,
    /// The failure went back to a waiting caller.
    Failed,
    Dropped,
    DeadLettered,
}

/// `received` equals the other four plus the messages still queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub received: u64,
    pub completed: u64,
    pub failed: u64,
    pub dropped: u64,
    pub dead_lettered: u64,
}

impl Counts {
    pub fn record(&mut self, fate: Fate, messages: u64) {
        *match fate {
            Fate::Completed => &mut self.completed,
            Fate::Failed => &mut self.failed,
            Fate::Dropped => &mut self.dropped,
            Fate::DeadLettered => &mut self.dead_lettered,
        } += messages;
    }

    /// The messages that have met a fate.
    pub fn finished(&self) -> u64 {
        self.completed + self.failed + self.dropped + self.dead_lettered
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            received: self.received + other.received,
            completed: self.completed + other.completed,
            failed: self.failed + other.failed,
            dropped: self.dropped + other.dropped,
            dead_lettered: self.dead_lettered + other.dead_lettered,
        }
    }
}
