//! Measures the disk, and tells callers and operators how much room is left.
//!
//! Nothing is measured on a timer: only a commit, a waiting caller or a question causes it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::folder::{self, ARCHIVE, DAMAGED, DATA};
use super::room::{Growth, Room, Space};
use super::{Queue, Result, Store};

/// How long a measurement of the volume and the folder counts as current.
const FRESH: Duration = Duration::from_millis(250);
/// How many refused queues a reason names.
const NAMED: usize = 5;

/// The store's worst trouble, with a reason for the operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", tag = "state", content = "reason")]
pub enum Condition {
    #[default]
    Fine,
    /// Something was set aside. This lasts until the operator empties `damaged/`.
    Damaged(String),
    /// A queue is at its limit, so its sources are pushed back.
    Full(String),
    /// The disk refuses writes, so nothing new is acknowledged.
    Failing(String),
}

impl Condition {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Fine => None,
            Self::Damaged(reason) | Self::Full(reason) | Self::Failing(reason) => Some(reason),
        }
    }
}

/// What the data folder takes, in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskUsage {
    /// Stored data, archives, logs and what was set aside.
    pub used: u64,
    /// What can still be added.
    pub room: u64,
    /// `maxDiskUsage`, if it is set.
    pub limit: Option<u64>,
    /// The store's file, with the free pages in it.
    pub file_size: u64,
    /// The queues that are at their limit.
    pub refused: Vec<String>,
    pub condition: Condition,
    /// Over the last minute; negative while draining.
    pub growth_per_second: i64,
    /// Until the largest backlog reaches its limit, if disk use is growing.
    pub seconds_until_full: Option<u64>,
    /// The number of files in `damaged/`.
    pub damaged: u64,
}

#[derive(Default)]
pub(super) struct Gauge {
    room: AtomicU64,
    passable: AtomicBool,
    readings: Mutex<Readings>,
    freed: Notify,
    condition: watch::Sender<Condition>,
}

#[derive(Default)]
struct Readings {
    space: Space,
    file_size: u64,
    damaged: u64,
    surveyed: Option<Instant>,
    growth: Growth,
    refused: BTreeMap<u64, Queue>,
    failure: Option<String>,
}

impl Readings {
    fn is_stale(&self) -> bool {
        self.surveyed.is_none_or(|at| at.elapsed() >= FRESH)
    }

    fn refused(&self) -> impl Iterator<Item = String> {
        self.refused.values().map(Queue::label)
    }

    fn condition(&self) -> Condition {
        if let Some(error) = &self.failure {
            Condition::Failing(format!("Cannot write to the disk, so nothing new is acknowledged: {error}"))
        } else if !self.refused.is_empty() {
            let remedy = match self.space.limit {
                Some(limit) if limit.saturating_sub(self.space.used()) == self.space.room().bytes => {
                    format!("raise maxDiskUsage above {}", ByteSize(limit))
                }
                _ => "free space on the volume".into(),
            };
            let names = self.refused().take(NAMED).collect::<Vec<_>>().join(", ");
            let more = if self.refused.len() > NAMED { " and more" } else { "" };
            Condition::Full(format!(
                "The disk has no more room for {names}{more}, so sources are pushed back: drain or delete \
                 messages, dead letters or archives, or {remedy}"
            ))
        } else if !self.space.room().passable {
            Condition::Full("The volume is full, so sources are pushed back: free some space on it".into())
        } else if self.damaged > 0 {
            Condition::Damaged(format!(
                "Damaged data was set aside: look at the files in {DAMAGED}/ in the data folder, then remove them"
            ))
        } else {
            Condition::Fine
        }
    }
}

impl Gauge {
    pub fn new(limit: Option<u64>) -> Self {
        let gauge = Self::default();
        gauge.readings.lock().space.limit = limit;
        gauge
    }

    fn room(&self) -> Room {
        Room { bytes: self.room.load(Relaxed), passable: self.passable.load(Relaxed) }
    }

    /// Changes the readings and tells whoever is affected.
    fn update(&self, change: impl FnOnce(&mut Readings)) {
        let mut readings = self.readings.lock();
        change(&mut readings);
        let used = readings.space.used();
        readings.growth.record(Instant::now(), used);
        let (before, room) = match readings.failure {
            Some(_) => (self.room(), Room { bytes: 0, passable: false }),
            None => (self.room(), readings.space.room()),
        };
        self.room.store(room.bytes, Relaxed);
        self.passable.store(room.passable, Relaxed);
        // Whoever waits was refused, so only those queues are worth a wake-up.
        let freed = readings.refused.values().any(|queue| room.admits(&queue.state()));
        let refused = readings.refused.len();
        readings.refused.retain(|_, queue| {
            let full = !queue.is_deleted() && !room.relieves(&queue.state());
            queue.0.refused.store(full, Relaxed);
            full
        });
        if freed || room.bytes > before.bytes && refused > 0 {
            self.freed.notify_waiters();
        }
        let condition = readings.condition();
        let previous = self.condition.borrow().clone();
        if condition != previous {
            match (&previous, &condition) {
                (_, Condition::Failing(reason) | Condition::Damaged(reason)) => log::error!("{reason}"),
                (_, Condition::Full(reason)) => log::warn!("{reason}"),
                (Condition::Damaged(_), Condition::Fine) => {}
                (_, Condition::Fine) => log::info!("The disk takes messages again"),
            }
            self.condition.send_replace(condition);
        }
    }

    pub fn live(&self) -> u64 {
        self.readings.lock().space.live
    }

    /// Makes the next measurement look at the whole disk.
    pub fn expire(&self) {
        self.readings.lock().surveyed = None;
    }

    /// Records why the disk refuses writes, or that it takes them.
    pub fn set_failure(&self, failure: Option<String>) {
        self.update(|readings| readings.failure = failure);
    }
}

impl Store {
    /// Whether `queue` may take a batch of new messages. Moving its own messages to its dead letters
    /// needs no leave.
    pub fn has_room(&self, queue: &Queue) -> bool {
        let admitted = self.0.gauge.room().admits(&queue.state());
        if !admitted && !queue.0.refused.swap(true, Relaxed) {
            self.0.gauge.update(|readings| drop(readings.refused.insert(queue.id(), queue.clone())));
        }
        admitted
    }

    /// For a caller that [`Self::has_room`] refused: ends when asking again is worthwhile. That is
    /// after a commit that frees room, or after a short time, because others free space too.
    pub async fn room_changed(&self) {
        if tokio::time::timeout(FRESH, self.0.gauge.freed.notified()).await.is_err() {
            self.0.work.survey();
        }
    }

    /// What the archive may take. Like a backlog, it leaves a fifth of the disk for the flows.
    pub fn spare_room(&self) -> u64 {
        self.0.gauge.expire();
        self.measure(None);
        let space = self.0.gauge.readings.lock().space;
        space.room().left_for(space.used())
    }

    pub fn condition(&self) -> watch::Receiver<Condition> {
        self.0.gauge.condition.subscribe()
    }

    /// Never waits for the disk: on an idle node, it gives the last measurement and asks for another.
    pub fn usage(&self) -> DiskUsage {
        let largest = self.queues("").iter().map(|queue| queue.state().held()).max().unwrap_or(0);
        let readings = self.0.gauge.readings.lock();
        if readings.is_stale() {
            self.0.work.survey();
        }
        let (used, room) = (readings.space.used(), readings.space.room());
        let growth = readings.growth.rate(Instant::now(), used);
        DiskUsage {
            used,
            room: room.bytes,
            limit: readings.space.limit,
            file_size: readings.file_size,
            refused: readings.refused().collect(),
            condition: readings.condition(),
            growth_per_second: growth,
            seconds_until_full: (growth > 0).then(|| room.left_for(largest) / growth as u64),
            damaged: readings.damaged,
        }
    }

    pub(super) fn measure_afresh(&self) -> Result<()> {
        let live = self.read(|view| view.database.live_bytes(view.lmdb))?;
        self.0.gauge.expire();
        self.measure(Some(live));
        Ok(())
    }

    /// Records the store's pages after a commit, and looks at the rest of the disk if that is due.
    pub(super) fn measure(&self, live: Option<u64>) {
        let gauge = &self.0.gauge;
        let stale = gauge.readings.lock().is_stale();
        let survey = stale.then(|| Survey::of(self.folder()));
        gauge.update(|readings| {
            readings.space.live = live.unwrap_or(readings.space.live);
            if let Some(Survey { file_size, files, damaged, volume: (size, free) }) = survey {
                (readings.file_size, readings.space.files, readings.damaged) = (file_size, files, damaged);
                (readings.space.volume, readings.space.capacity) = (size, free.saturating_add(file_size));
                readings.surveyed = Some(Instant::now());
            }
        });
    }
}

struct Survey {
    file_size: u64,
    files: u64,
    damaged: u64,
    /// Its size and its free space.
    volume: (u64, u64),
}

impl Survey {
    fn of(folder: &Path) -> Self {
        let sizes = |name: &str| folder::files(&folder.join(name)).map(|(_, size)| size);
        Self {
            file_size: fs::metadata(folder.join(DATA)).map_or(0, |file| file.len()),
            files: ["", ARCHIVE, DAMAGED, "logs"].into_iter().flat_map(sizes).sum(),
            damaged: sizes(DAMAGED).count() as u64,
            volume: folder::volume(folder),
        }
    }
}
