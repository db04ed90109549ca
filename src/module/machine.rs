//! Runs a [`Stateful`] transform over all its keys and timers. No I/O and no clock.
//!
//! State is stored as a log, so that a commit appends to one place however many keys it touches.
//! A record is a key's whole state, except that it leaves out the held values that an earlier record
//! has. Once the log is twice as long as need be, its oldest records are dropped, and the keys that
//! still depended on them are written again.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, VecDeque};
use std::mem;
use std::ops::Range;

use chrono::DateTime;
use compact_str::ToCompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::stateful::{Extras, Lineage};
use super::{Context, Exact, Failure, Keyed, Port, Stateful};
use crate::message::{Message, MessageId, Text, Timestamp, Value};
use crate::store::Records;

const LONGEST_KEY: usize = 1024;
/// A log this short is not worth cleaning.
const SLACK: usize = 1024;

/// A [`Stateful`] transform of any type, with its keys.
pub trait Machine {
    /// Takes in a record of the log. Says whether it could be read.
    fn replay(&mut self, seq: u64, record: &[u8]) -> bool;
    /// Ends the replay. The next record of the log will be `next_seq`.
    fn begin(&mut self, next_seq: u64, now: Timestamp);
    /// Wakes the keys that were due before the message arrived, then applies it.
    fn apply(&mut self, message: &Message) -> Result<(), Failure>;
    fn advance(&mut self, now: Timestamp);
    /// No key is due before this.
    fn next_wake(&self) -> Option<Timestamp>;
    /// What must be committed for all that has happened since the last call.
    fn take_changes(&mut self) -> Changes;
}

pub struct Changes {
    pub log: Records,
    /// The records of the log that are no longer needed once `log` is appended.
    pub obsolete: Range<u64>,
    pub outputs: Vec<(Port, Message)>,
}

pub struct Keys<M: Stateful> {
    module: M,
    maker: String,
    most: usize,
    rows: HashMap<Text, Row<M::State>>,
    /// A key may be here early or twice, so that putting its wake-up off costs nothing.
    timers: BinaryHeap<Reverse<(Timestamp, Text)>>,
    changed: Vec<Text>,
    /// The key of each record in the log.
    log: VecDeque<(u64, Text)>,
    next_seq: u64,
    outputs: Vec<(Port, Message)>,
}

struct Row<S> {
    key: Value,
    state: S,
    extras: Extras,
    /// The time under which it is in `timers`.
    scheduled: Option<Timestamp>,
    /// The oldest record that its replay needs.
    base: u64,
    changed: bool,
}

/// A key, and unless it was forgotten: its value if that is not text, state, wake-up in nanoseconds,
/// lineage, the number of held values in earlier records, and the further ones.
#[derive(Serialize, Deserialize)]
struct Record<K, S>(K, Option<Stored<S>>);

#[derive(Serialize, Deserialize)]
struct Stored<S>(Option<Exact>, S, Option<i64>, Lineage, usize, Vec<Exact>);

impl<S: Default> Row<S> {
    fn new(key: Value, lineage: Lineage) -> Self {
        let extras = Extras { wake: None, held: Vec::new(), stored: 0, lineage };
        Self { key, state: S::default(), extras, scheduled: None, base: u64::MAX, changed: false }
    }
}

fn name_of(key: &Value) -> Text {
    if let Value::Text(text) = key { text.clone() } else { key.to_compact_string() }
}

impl<M: Stateful> Keys<M> {
    pub fn new(module: M, cx: &Context) -> Self {
        Self::within(module, cx.id.to_string(), cx.node.settings.limits.max_state_keys)
    }

    /// `maker` sets its outputs' ids apart from another module's.
    pub fn within(module: M, maker: String, most: usize) -> Self {
        let (rows, timers, changed, log, outputs) = Default::default();
        Self { module, maker, most, rows, timers, changed, log, next_seq: 0, outputs }
    }

    /// Calls the module on a key that has a row, or that `fresh` makes one for.
    fn visit(
        &mut self,
        name: Text,
        now: Timestamp,
        fresh: Option<(Value, Lineage)>,
        call: impl FnOnce(&M, &mut Keyed<M::State>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (full, lineage) = (self.rows.len() >= self.most, fresh.as_ref().map(|(_, lineage)| *lineage));
        let (mut entry, is_new) = match (self.rows.entry(name), fresh) {
            (Entry::Occupied(entry), _) => (entry, false),
            (Entry::Vacant(_), None) => return Ok(()),
            (Entry::Vacant(_), _) if full => {
                return Err(Failure::permanent(format!(
                    "it has state for limits.maxStateKeys ({}) keys already",
                    self.most
                )));
            }
            (Entry::Vacant(entry), Some((key, lineage))) => (entry.insert_entry(Row::new(key, lineage)), true),
        };
        let (name, row) = (entry.key().clone(), entry.get_mut());
        let before = row.extras.lineage;
        row.extras.lineage = lineage.unwrap_or(before);
        let (outputs, maker) = (&mut self.outputs, &self.maker);
        let mut keyed = Keyed {
            now,
            key: &row.key,
            state: &mut row.state,
            extras: &mut row.extras,
            outputs,
            maker,
            forgotten: false,
        };
        let (result, forgotten) = (call(&self.module, &mut keyed), keyed.forgotten);
        if result.is_err() {
            row.extras.lineage = before;
        } else if !mem::replace(&mut row.changed, true) {
            self.changed.push(name.clone());
        }
        if forgotten || is_new && result.is_err() {
            entry.remove();
        } else if let Some(wake) =
            row.extras.wake.filter(|wake| row.scheduled.is_none_or(|scheduled| *wake < scheduled))
        {
            row.scheduled = Some(wake);
            self.timers.push(Reverse((wake, name)));
        }
        result
    }

    fn clean(&mut self) -> Range<u64> {
        let start = self.log.front().map_or(0, |(seq, _)| *seq);
        let (longest, mut end) = (if self.rows.is_empty() { 0 } else { 2 * self.rows.len() + SLACK }, start);
        while let Some((seq, name)) = (self.log.len() > longest).then(|| self.log.pop_front()).flatten() {
            end = seq + 1;
            if let Some(row) = self.rows.get_mut(&name).filter(|row| row.base <= seq) {
                row.extras.stored = 0;
                if !mem::replace(&mut row.changed, true) {
                    self.changed.push(name);
                }
            }
        }
        start..end
    }
}

impl<M: Stateful> Machine for Keys<M> {
    fn replay(&mut self, seq: u64, record: &[u8]) -> bool {
        let Ok(Record::<Text, M::State>(name, stored)) = serde_json::from_slice(record) else { return false };
        let earlier = self.rows.remove(&name);
        if let Some(Stored(key, state, wake, lineage, kept, further)) = stored {
            let (mut held, base) =
                earlier.filter(|_| kept > 0).map_or((Vec::new(), seq), |row| (row.extras.held, row.base));
            held.extend(further.into_iter().map(|Exact(value)| value));
            let wake = wake.map(|nanos| Timestamp(DateTime::from_timestamp_nanos(nanos)));
            let key = key.map_or_else(|| name.clone().into(), |Exact(key)| key);
            let extras = Extras { wake, stored: held.len(), held, lineage };
            self.rows.insert(name.clone(), Row { key, state, extras, scheduled: wake, base, changed: false });
        }
        self.log.push_back((seq, name));
        true
    }

    fn begin(&mut self, next_seq: u64, now: Timestamp) {
        self.next_seq = next_seq;
        self.timers =
            self.rows.iter().filter_map(|(name, row)| Some(Reverse((row.scheduled?, name.clone())))).collect();
        for (key, wake) in self.module.expected(now) {
            if !self.rows.contains_key(&name_of(&key)) {
                let fresh = (key.clone(), Lineage(MessageId::of(format!("{key} {}", wake.0).as_bytes()), 0, false));
                drop(self.visit(name_of(&key), now, Some(fresh), |_, keyed| {
                    keyed.wake_at(Some(wake));
                    Ok(())
                }));
            }
        }
    }

    fn apply(&mut self, message: &Message) -> Result<(), Failure> {
        let (meta, key) = (&message.meta, self.module.key(message)?);
        let name = name_of(&key);
        if name.len() > LONGEST_KEY {
            return Err(Failure::permanent(format!("the key is longer than {LONGEST_KEY} bytes")));
        }
        self.advance(meta.time);
        let fresh = (key, Lineage(meta.id, meta.hops, meta.from_notification));
        self.visit(name, meta.time, Some(fresh), |module, keyed| module.apply(message, keyed))
    }

    fn advance(&mut self, now: Timestamp) {
        while self.next_wake().is_some_and(|due| due <= now)
            && let Some(Reverse((due, name))) = self.timers.pop()
        {
            let Some(row) = self.rows.get_mut(&name).filter(|row| row.scheduled == Some(due)) else { continue };
            row.scheduled = row.extras.wake.filter(|wake| *wake > due);
            if let Some(later) = row.scheduled {
                self.timers.push(Reverse((later, name)));
            } else if row.extras.wake.take().is_some() {
                drop(self.visit(name, due, None, |module, keyed| {
                    module.wake(keyed);
                    Ok(())
                }));
            }
        }
    }

    fn next_wake(&self) -> Option<Timestamp> {
        self.timers.peek().map(|Reverse((due, _))| *due)
    }

    fn take_changes(&mut self) -> Changes {
        let (obsolete, mut log) = (self.clean(), Records::default());
        // With no keys left the whole log goes, so there is nothing to mark as forgotten.
        for name in mem::take(&mut self.changed).into_iter().take(if self.rows.is_empty() { 0 } else { usize::MAX }) {
            let stored = self.rows.get_mut(&name).map(|row| {
                let kept = mem::replace(&mut row.extras.stored, row.extras.held.len());
                row.base = if kept == 0 { self.next_seq } else { row.base };
                row.changed = false;
                let key = row.key.as_str().is_none().then(|| Exact(row.key.clone()));
                let wake = row.extras.wake.map(|wake| wake.0.timestamp_nanos_opt().unwrap_or(i64::MAX));
                Stored(
                    key,
                    &row.state,
                    wake,
                    row.extras.lineage,
                    kept,
                    row.extras.held[kept..].iter().cloned().map(Exact).collect(),
                )
            });
            log.push(|out| serde_json::to_writer(out, &Record(&name, stored)).expect("a state has a JSON form"));
            self.log.push_back((self.next_seq, name));
            self.next_seq += 1;
        }
        Changes { log, obsolete, outputs: mem::take(&mut self.outputs) }
    }
}
