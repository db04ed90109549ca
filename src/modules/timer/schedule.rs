//! When a timer fires. It is handed both clocks, and reads neither.

use std::time::Duration;

use chrono::{DateTime, Local, SubsecRound, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::parser::{CronParser, FixedTimeRule};
use croner::{Cron, JobType};
use tokio::time::Instant;

/// Sleep runs on the monotonic clock, so a step of the wall clock is noticed only on waking.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// A longer step means that the clock was wrong, and what it promised or passed over is void.
const CORRECTION: TimeDelta = TimeDelta::hours(3);
/// After a shorter step back, waiting for the clock to catch up beats repeating a tick.
const NUDGE: TimeDelta = TimeDelta::minutes(1);

pub enum Schedule {
    Interval(Interval),
    Calendar(Box<Calendar>),
}

impl Schedule {
    /// When to ask [`Self::fires`] next, if ever.
    pub fn wake(&self) -> Option<Instant> {
        match self {
            Self::Interval(interval) => Some(interval.due),
            Self::Calendar(calendar) => calendar.wake(),
        }
    }

    pub fn fires(&mut self, now: Instant, wall: DateTime<Utc>) -> bool {
        match self {
            Self::Interval(interval) => interval.fires(now),
            Self::Calendar(calendar) => calendar.fires(now, wall),
        }
    }
}

pub struct Interval {
    every: Duration,
    due: Instant,
}

impl Interval {
    pub fn new(every: Duration, now: Instant) -> Self {
        Self { every, due: now }
    }

    fn fires(&mut self, now: Instant) -> bool {
        let Some(late) = now.checked_duration_since(self.due) else { return false };
        // A little lateness must not add up to drift, and a stall must not be made up in a burst.
        self.due = if late < self.every { self.due } else { now } + self.every;
        true
    }
}

/// A cron pattern that matches at least one time.
#[derive(Clone, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(Cron);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // By this rule `30 2,14 * * *` names fixed times too, and does not fire twice in a repeated hour.
        let parsed = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&text);
        let cron = parsed
            .map_err(|error| format!("{error} (write minute, hour, day, month and weekday, as in \"30 2 * * *\")"))?;
        match cron.find_next_occurrence(&DateTime::UNIX_EPOCH, true) {
            Ok(_) => Ok(Self(cron)),
            Err(_) => Err(format!("{text:?} names a time that never comes")),
        }
    }
}

pub struct Calendar {
    cron: Cron,
    /// None for the node's own.
    zone: Option<Tz>,
    due: Option<DateTime<Utc>>,
    /// Both clocks, as they last stood.
    seen: (Instant, DateTime<Utc>),
}

impl Calendar {
    pub fn new(Pattern(cron): Pattern, zone: Option<Tz>, now: Instant, wall: DateTime<Utc>) -> Self {
        let mut calendar = Self { cron, zone, due: None, seen: (now, wall) };
        calendar.plan_after(wall);
        calendar
    }

    fn wake(&self) -> Option<Instant> {
        let (now, wall) = self.seen;
        Some(now + (self.due? - wall).to_std().unwrap_or_default().min(LONGEST_SLEEP))
    }

    fn fires(&mut self, now: Instant, wall: DateTime<Utc>) -> bool {
        let (then, wall_then) = std::mem::replace(&mut self.seen, (now, wall));
        let then_by_this_clock = wall - (now - then);
        let step = then_by_this_clock - wall_then;
        let recurs = self.cron.determine_job_type() != JobType::FixedTime;
        if step.abs() > CORRECTION || (recurs && step < -NUDGE) {
            self.plan_after(then_by_this_clock);
        }
        let is_due = self.due.is_some_and(|due| due <= wall);
        if is_due {
            self.plan_after(wall);
        }
        is_due
    }

    fn plan_after(&mut self, wall: DateTime<Utc>) {
        let wall = wall.trunc_subsecs(0);
        self.due = match self.zone {
            Some(zone) => self.cron.find_next_occurrence(&wall.with_timezone(&zone), false).ok().map(|it| it.to_utc()),
            None => self.cron.find_next_occurrence(&wall.with_timezone(&Local), false).ok().map(|it| it.to_utc()),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A schedule between two clocks that the test moves.
    struct Simulation {
        schedule: Schedule,
        now: Instant,
        wall: DateTime<Utc>,
    }

    fn at(text: &str) -> DateTime<Utc> {
        text.parse().unwrap()
    }

    impl Simulation {
        fn in_berlin(cron: &str, start: &str) -> Self {
            let (now, wall) = (Instant::now(), at(start));
            let calendar = Calendar::new(cron.to_owned().try_into().unwrap(), Some(Tz::Europe__Berlin), now, wall);
            Self { schedule: Schedule::Calendar(calendar.into()), now, wall }
        }

        fn every(seconds: u64, start: &str) -> Self {
            let now = Instant::now();
            Self {
                schedule: Schedule::Interval(Interval::new(Duration::from_secs(seconds), now)),
                now,
                wall: at(start),
            }
        }

        fn pass(&mut self, time: Duration) {
            self.now += time;
            self.wall += time;
        }

        /// The wall clock at each tick of the next `seconds`. Every sleep ends a millisecond late.
        fn run(&mut self, seconds: u64) -> Vec<DateTime<Utc>> {
            let (end, mut ticks) = (self.now + Duration::from_secs(seconds), Vec::new());
            while let Some(wake) = self.schedule.wake().filter(|wake| *wake < end) {
                self.pass(wake.saturating_duration_since(self.now) + Duration::from_millis(1));
                if self.schedule.fires(self.now, self.wall) {
                    ticks.push(self.wall.trunc_subsecs(0));
                }
            }
            self.pass(end.saturating_duration_since(self.now));
            ticks
        }
    }

    const HOUR: u64 = 3600;
    /// Berlin's clocks go back from 03:00 to 02:00 an hour and a half later.
    const AUTUMN: &str = "2026-10-25T01:29:55+02:00";

    #[test]
    fn every_ten_seconds_leaves_no_gap_when_the_clocks_go_back() {
        for mut timer in [Simulation::in_berlin("*/10 * * * * *", AUTUMN), Simulation::every(10, AUTUMN)] {
            let ticks = timer.run(3 * HOUR);
            assert_eq!(ticks.len(), 3 * 360);
            assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] == TimeDelta::seconds(10)));
        }
    }

    #[test]
    fn a_fixed_time_fires_once_when_it_is_repeated_or_skipped() {
        let ticks = Simulation::in_berlin("30 2 * * *", AUTUMN).run(30 * HOUR);
        assert_eq!(ticks, [at("2026-10-25T02:30:00+02:00"), at("2026-10-26T02:30:00+01:00")]);
        assert_eq!(Simulation::in_berlin("30 2,14 * * *", AUTUMN).run(6 * HOUR).len(), 1);
        let spring = Simulation::in_berlin("30 2 * * *", "2027-03-28T00:00:00+01:00").run(6 * HOUR);
        assert_eq!(spring, [at("2027-03-28T03:00:00+02:00")]);
    }

    #[test]
    fn a_corrected_clock_is_followed_with_no_burst_and_no_silence() {
        for start in ["1970-01-01T00:00:00Z", "2040-01-01T00:00:00Z"] {
            let mut timer = Simulation::in_berlin("30 2 * * *", start);
            timer.wall = at("2027-01-02T12:00:00+01:00");
            assert_eq!(timer.run(24 * HOUR), [at("2027-01-03T02:30:00+01:00")]);
        }
    }

    #[test]
    fn a_small_step_neither_repeats_nor_skips_a_fixed_time() {
        let mut timer = Simulation::in_berlin("30 2 * * *", "2027-01-02T02:20:00+01:00");
        timer.wall += TimeDelta::minutes(20);
        assert_eq!(timer.run(60).len(), 1);
        timer.wall -= TimeDelta::hours(1);
        assert_eq!(timer.run(2 * HOUR), [] as [DateTime<Utc>; 0]);
    }

    #[test]
    fn a_recurring_pattern_goes_on_after_a_step_back() {
        let mut timer = Simulation::in_berlin("* * * * *", "2027-01-02T10:00:30+01:00");
        timer.wall -= TimeDelta::hours(1);
        assert_eq!(timer.run(600).len(), 10);
    }

    #[test]
    fn an_interval_fires_at_once_and_makes_up_for_a_stall_with_one_tick() {
        let mut timer = Simulation::every(10, AUTUMN);
        assert_eq!(timer.run(1), [at(AUTUMN)]);
        timer.pass(Duration::from_secs(HOUR + 8));
        timer.wall = at("1970-01-01T00:00:00Z");
        assert_eq!(timer.run(15), [at("1970-01-01T00:00:00Z"), at("1970-01-01T00:00:10Z")]);
    }
}
