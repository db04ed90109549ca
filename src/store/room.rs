//! How much a queue may hold. These decisions do no I/O: `gauge.rs` hands them the measurements.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::QueueState;

/// A queue grows while it holds less than this many times the room, so alone it takes four fifths.
const SHARE: u64 = 4;
/// A few old dead letters must not stop an alert at the limit; an endless stream of them must stop.
const FEW_LETTERS: u64 = 64 << 10;
const GROWTH_WINDOW: Duration = Duration::from_secs(60);
const GROWTH_STEP: Duration = Duration::from_secs(1);

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Space {
    pub limit: Option<u64>,
    /// The store's pages that hold something.
    pub live: u64,
    /// Archives, logs and what was set aside.
    pub files: u64,
    /// The store's file and the volume's free space together, which the file's growth leaves unchanged.
    pub capacity: u64,
    pub volume: u64,
}

impl Space {
    pub fn used(&self) -> u64 {
        self.live + self.files
    }

    /// What backlogs leave free on the volume, for deletes, dead letters, deploys and logs.
    pub fn reserve(&self) -> u64 {
        (self.volume / 20).clamp(2 << 20, 256 << 20)
    }

    pub fn room(&self) -> Room {
        let spare = self.capacity.saturating_sub(self.live);
        let under_limit = self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.used()));
        Room { bytes: under_limit.min(spare.saturating_sub(self.reserve())), passable: spare > self.reserve() / 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Room {
    pub bytes: u64,
    /// Whether the volume can take a batch for a queue that is empty.
    pub passable: bool,
}

impl Room {
    pub fn admits(self, queue: &QueueState) -> bool {
        self.left_for(queue.held()) > 0 || (self.passable && queue.len == 0 && queue.letter_bytes < FEW_LETTERS)
    }

    /// A queue that drains at its limit is refused and admitted by turns, so it counts as full until
    /// it is well clear.
    pub fn relieves(self, queue: &QueueState) -> bool {
        self.left_for(queue.held() + queue.held() / 4) > 0
    }

    /// What a queue that holds `held` bytes can add before it is refused.
    pub fn left_for(self, held: u64) -> u64 {
        self.bytes.saturating_mul(SHARE).saturating_sub(held).div_ceil(SHARE + 1)
    }
}

/// How fast disk use changed over the last minute.
#[derive(Default)]
pub(super) struct Growth(VecDeque<(Instant, u64)>);

impl Growth {
    pub fn record(&mut self, now: Instant, used: u64) {
        if self.0.back().is_none_or(|(at, _)| now - *at >= GROWTH_STEP) {
            self.0.push_back((now, used));
        }
        // One sample from before the window stays, so that a slow trickle has a rate too.
        while self.0.get(1).is_some_and(|(at, _)| now - *at >= GROWTH_WINDOW) {
            self.0.pop_front();
        }
    }

    /// Bytes a second, negative while draining.
    pub fn rate(&self, now: Instant, used: u64) -> i64 {
        let Some((then, before)) = self.0.front() else { return 0 };
        ((used as f64 - *before as f64) / (now - *then).max(GROWTH_STEP).as_secs_f64()) as i64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BATCH: u64 = 1 << 20;

    fn spaces() -> impl Strategy<Value = Space> {
        (prop::option::of(0..1u64 << 30), 0..1u64 << 28, 0..1u64 << 30).prop_map(|(limit, files, capacity)| Space {
            limit,
            live: 0,
            files,
            capacity,
            volume: capacity + files,
        })
    }

    /// Offers batches until one is refused. With `failing`, each becomes dead letters at once.
    fn fill(space: &mut Space, failing: bool) -> QueueState {
        let mut queue = QueueState::default();
        while space.room().admits(&queue) {
            space.live += BATCH;
            if failing {
                queue.letter_bytes += BATCH;
            } else {
                (queue.len, queue.bytes) = (queue.len + 1, queue.bytes + BATCH);
            }
        }
        queue
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn one_backlog_takes_four_fifths_of_the_room(mut space in spaces(), failing: bool) {
            let share = space.room().bytes * 4 / 5;
            let held = fill(&mut space, failing).held();
            prop_assert!((share..=share + BATCH).contains(&held), "{held} of {share}");
        }

        #[test]
        fn backlogs_pass_the_limit_by_a_batch_each_and_never_fill_the_volume(
            mut space in spaces(),
            queues in prop::collection::vec(any::<bool>(), 1..20),
        ) {
            let room = space.room().bytes;
            for failing in &queues {
                fill(&mut space, *failing);
            }
            prop_assert!(space.live <= room + BATCH * queues.len() as u64);
            prop_assert!(space.live <= space.capacity);
        }

        #[test]
        fn an_empty_queue_is_admitted_at_the_limit_while_the_volume_has_space(space in spaces()) {
            let space = Space { limit: Some(0), capacity: space.reserve(), ..space };
            let empty = QueueState { letters: 1, letter_bytes: 500, ..QueueState::default() };
            prop_assert!(space.room().admits(&empty));
            let holding = QueueState { len: 1, bytes: 1, ..empty };
            prop_assert!(!space.room().admits(&holding));
            let full = Space { capacity: 0, ..space };
            prop_assert!(!full.room().admits(&empty));
        }
    }

    #[test]
    fn growth_follows_the_last_minute() {
        let (start, mut growth) = (Instant::now(), Growth::default());
        let at = |second| start + Duration::from_secs(second);
        (0..=100).for_each(|second| growth.record(at(second), second * 1000));
        assert_eq!(growth.rate(at(100), 100_000), 1000);
        growth.record(at(200), 100_000);
        assert_eq!(growth.rate(at(200), 100_000), 0);
    }
}
