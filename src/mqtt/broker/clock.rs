//! The time by which sessions, wills and messages expire.
//!
//! It follows the monotonic clock and carries on across restarts. The wall clock only tells how
//! long the node was down, and only if it looked set both before and after.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Milliseconds of the broker's time.
pub type Moment = u64;

/// 2025-01-01. A gateway with no battery starts far before it, and is set later.
const EARLIEST_SET_CLOCK: Duration = Duration::from_secs(1_735_689_600);

pub fn after(moment: Moment, seconds: u32) -> Moment {
    moment + u64::from(seconds) * 1000
}

/// Both clocks at one instant.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reading {
    moment: Moment,
    wall: Duration,
}

impl Reading {
    pub fn at(moment: Moment) -> Self {
        Self { moment, wall: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    fn resumed(self, wall: Duration) -> Moment {
        let down = if self.wall < EARLIEST_SET_CLOCK { Duration::ZERO } else { wall.saturating_sub(self.wall) };
        self.moment + down.as_millis() as u64
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    start: Moment,
}

impl Clock {
    pub fn resume(last: Reading) -> Self {
        Self { started: Instant::now(), start: last.resumed(Reading::at(0).wall) }
    }

    pub fn now(self) -> Moment {
        self.start + self.started.elapsed().as_millis() as u64
    }

    pub fn until(self, moment: Moment) -> Duration {
        Duration::from_millis(moment.saturating_sub(self.now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_spent_down_counts_only_between_two_set_clocks() {
        let (unset, today) = (Duration::from_secs(60), EARLIEST_SET_CLOCK * 2);
        let resumed = |before, after| Reading { moment: 500, wall: before }.resumed(after);
        assert_eq!(resumed(today, today + Duration::from_secs(7)), 7500);
        assert_eq!(resumed(unset, today), 500);
        assert_eq!(resumed(today, unset), 500);
    }
}
