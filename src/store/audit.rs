//! Counts what rows really hold, to hold it against what the queues' counters say.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::block::BlockKey;
use super::database::Tree;
use super::queue::{self, Row};
use super::{QueueState, Records, Table, table};

/// What a data folder or a backup holds, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub queues: u64,
    pub messages: u64,
    pub dead_letters: u64,
    pub archives: u64,
    /// Pages and records that cannot be read as they were written.
    pub damage: Vec<String>,
    /// Counters that disagree with the records or with each other.
    pub miscounts: Vec<String>,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.miscounts.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Audit {
    pub queues: BTreeMap<u64, Found>,
    pub last_queue: u64,
    /// Damaged rows, by table.
    rows: BTreeMap<Table, u64>,
}

/// What is stored under one queue's id.
#[derive(Default)]
pub(super) struct Found {
    pub row: Option<Row>,
    /// From the second copy, which is kept apart from the row.
    pub name: Option<Arc<str>>,
    /// Only the fields that follow from the records.
    pub counted: QueueState,
    damaged_blocks: u64,
}

impl Audit {
    /// Says whether the row is intact.
    pub fn row(&mut self, tree: Tree, key: &[u8], row: &[u8]) -> bool {
        let Tree::Table(table) = tree else { return self.block(key, row) };
        let intact = table::verified(table, key, row).and_then(|value| self.value(table, key, value)).is_some();
        if !intact {
            *self.rows.entry(table).or_default() += 1;
        }
        intact
    }

    fn found(&mut self, key: &[u8]) -> &mut Found {
        self.queues.entry(key.first_chunk().map_or(0, |id| u64::from_be_bytes(*id))).or_default()
    }

    fn value(&mut self, table: Table, key: &[u8], value: &[u8]) -> Option<()> {
        match table {
            Table::Queues => self.found(key).row = Some(serde_json::from_slice(value).ok()?),
            Table::Letters => {
                let counted = &mut self.found(key).counted;
                counted.letters += 1;
                counted.letter_bytes += (table::OVERHEAD + value.len()) as u64;
            }
            Table::Node => {
                if let Some(id) = key.strip_prefix(queue::NAME_PREFIX) {
                    self.found(id).name = Some(str::from_utf8(value).ok()?.into());
                } else if key == queue::LAST_ID_KEY {
                    self.last_queue = u64::from_le_bytes(value.try_into().ok()?);
                }
            }
            Table::State | Table::Flows | Table::Broker | Table::Cluster => {}
        }
        Some(())
    }

    fn block(&mut self, key: &[u8], block: &[u8]) -> bool {
        let found = self.found(key);
        let before = found.counted.len;
        let intact = BlockKey::of(key, block).is_ok_and(|key| {
            for (_, body) in key.intact(block) {
                found.counted.len += 1;
                found.counted.bytes += Records::size_of(body);
            }
            found.counted.next_seq = found.counted.next_seq.max(key.last.saturating_add(1));
            found.counted.len - before == u64::from(key.count)
        });
        found.damaged_blocks += u64::from(!intact);
        intact
    }

    /// `damage` is what the caller found on its way to the rows.
    pub fn report(self, mut damage: Vec<String>) -> Report {
        damage.dedup();
        let mut report = Report { damage, ..Report::default() };
        let rows = self
            .rows
            .iter()
            .map(|(table, rows)| format!("in the table {}, {rows} rows fail their checksum", table.name()));
        report.damage.extend(rows);
        for (id, Found { row, name, counted, damaged_blocks }) in self.queues {
            report.queues += 1;
            report.messages += counted.len;
            report.dead_letters += counted.letters;
            let name = name.map_or_else(|| format!("queue {id}"), |name| name.to_string());
            if damaged_blocks > 0 {
                report.damage.push(format!("in {name}, {damaged_blocks} blocks of messages fail their checksum"));
            }
            let Some(Row { state, .. }) = row else {
                report.miscounts.push(format!("{name} has no counters"));
                continue;
            };
            let pairs = [
                ("messages", state.len, counted.len),
                ("bytes", state.bytes, counted.bytes),
                ("dead letters", state.letters, counted.letters),
                ("bytes of dead letters", state.letter_bytes, counted.letter_bytes),
                ("messages received", state.counts.received, state.counts.finished() + state.len),
                ("sequence numbers", state.next_seq, state.next_seq.max(counted.next_seq)),
            ];
            let wrong = pairs.into_iter().filter(|(_, said, found)| said != found);
            report
                .miscounts
                .extend(wrong.map(|(what, said, found)| format!("{name} counts {said} {what}, not {found}")));
        }
        report
    }
}
