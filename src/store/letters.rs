//! Dead letters, kept with the queue of the module in which they failed.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::{Queue, Result, Table, Txn, View, table};
use crate::message::{Message, Timestamp};

const LAST_ID_KEY: &[u8] = b"lastLetter";

/// Rises with each letter on a node.
pub type LetterId = u64;

/// Stored as a line of JSON followed by the message's record.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    pub message: Message,
    pub reason: String,
    pub attempts: u32,
    pub time: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Heading {
    reason: String,
    attempts: u32,
    millis: i64,
}

impl DeadLetter {
    fn encode(&self) -> Vec<u8> {
        let heading =
            Heading { reason: self.reason.clone(), attempts: self.attempts, millis: self.time.0.timestamp_millis() };
        let mut value = serde_json::to_vec(&heading).expect("a heading has a JSON form");
        value.push(b'\n');
        self.message.encode(&mut value);
        value
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let (heading, record) = value.split_at(value.iter().position(|byte| *byte == b'\n')? + 1);
        let Heading { reason, attempts, millis } = serde_json::from_slice(heading).ok()?;
        let time = Timestamp(chrono::DateTime::from_timestamp_millis(millis)?);
        Some(Self { message: Message::decode(record).ok()?, reason, attempts, time })
    }
}

fn key(queue: &Queue, id: LetterId) -> Vec<u8> {
    queue.state_key(&id.to_be_bytes())
}

impl View<'_> {
    pub fn letter(&self, queue: &Queue, id: LetterId) -> Result<Option<DeadLetter>> {
        Ok(self.get(Table::Letters, &key(queue, id))?.and_then(DeadLetter::decode))
    }

    /// Visits a queue's letters from the id `from` on, oldest first.
    pub fn letters(
        &self,
        queue: &Queue,
        from: LetterId,
        mut visit: impl FnMut(LetterId, DeadLetter) -> ControlFlow<()>,
    ) -> Result<()> {
        self.scan_from(Table::Letters, &queue.id().to_be_bytes(), &key(queue, from), |key, value| {
            match (key.last_chunk(), DeadLetter::decode(value)) {
                (Some(id), Some(letter)) => visit(u64::from_be_bytes(*id), letter),
                _ => ControlFlow::Continue(()),
            }
        })
    }

    /// The id of the newest letter that this node has ever had.
    pub fn last_letter_id(&self) -> Result<LetterId> {
        Ok(self.get(Table::Node, LAST_ID_KEY)?.and_then(|id| id.try_into().ok()).map_or(0, u64::from_le_bytes))
    }
}

impl Txn<'_> {
    pub fn add_letter(&mut self, queue: &Queue, letter: &DeadLetter) -> Result<LetterId> {
        // The queue's own newest letter guards against a counter that was set aside as damaged.
        let newest = self.database.table(Table::Letters).get_lower_than(&self.lmdb, &key(queue, u64::MAX))?;
        let newest = newest.and_then(|(key, _)| key.last_chunk()).map_or(0, |id| u64::from_be_bytes(*id));
        let id = self.view().last_letter_id()?.max(newest) + 1;
        if !self.row(queue).deleted {
            self.put(Table::Node, LAST_ID_KEY, &id.to_le_bytes())?;
            let value = letter.encode();
            self.put(Table::Letters, &key(queue, id), &value)?;
            let state = self.state_mut(queue);
            state.letters += 1;
            state.letter_bytes += (table::OVERHEAD + value.len()) as u64;
        }
        Ok(id)
    }

    /// Says whether the letter was there.
    pub fn remove_letter(&mut self, queue: &Queue, id: LetterId) -> Result<bool> {
        let key = key(queue, id);
        let Some(size) = self.database.table(Table::Letters).get(&self.lmdb, &key)?.map(<[u8]>::len) else {
            return Ok(false);
        };
        let state = self.state_mut(queue);
        state.letters = state.letters.saturating_sub(1);
        // The size of a damaged letter may be wrong too.
        state.letter_bytes = if state.letters == 0 { 0 } else { state.letter_bytes.saturating_sub(size as u64) };
        self.delete(Table::Letters, &key)
    }
}
