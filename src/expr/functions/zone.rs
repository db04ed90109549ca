//! Time zones, and the local times that a change of the clocks skips or repeats.

use chrono::{DateTime, FixedOffset, Local, NaiveDateTime, Offset, TimeDelta, Utc};
use chrono_tz::Tz;

use crate::expr::error::{EvalError, Evaluated};

#[derive(Clone, Copy)]
pub(super) enum Zone {
    /// The node's own.
    Local,
    Named(Tz),
    Fixed(FixedOffset),
}

/// Which of the two possible moments a local time means when the clocks change.
#[derive(Clone, Copy)]
pub(super) enum Choice {
    Earlier,
    Later,
}

impl Choice {
    pub const EXPECTED: &str = "'earlier' or 'later'";

    pub fn named(name: &str) -> Option<Self> {
        match name {
            "earlier" => Some(Self::Earlier),
            "later" => Some(Self::Later),
            _ => None,
        }
    }
}

impl Zone {
    pub const EXPECTED: &str = "a time zone such as 'Europe/Berlin', 'UTC', '+01:00' or 'local'";
    pub const UTC: Self = Self::Named(Tz::UTC);

    pub fn named(name: &str) -> Option<Self> {
        match name {
            "local" => Some(Self::Local),
            _ => name.parse().map(Self::Named).ok().or_else(|| name.parse().map(Self::Fixed).ok()),
        }
    }

    pub fn offset_at(self, moment: DateTime<Utc>) -> FixedOffset {
        match self {
            Self::Local => *moment.with_timezone(&Local).offset(),
            Self::Named(zone) => moment.with_timezone(&zone).offset().fix(),
            Self::Fixed(offset) => offset,
        }
    }

    /// What the clocks there show at `moment`.
    pub fn clock_at(self, moment: DateTime<Utc>) -> Evaluated<NaiveDateTime> {
        moment.naive_utc().checked_add_offset(self.offset_at(moment)).ok_or_else(outside_the_calendar)
    }

    /// The moment at which the clocks there show `clock`. If they never do, or do twice, it takes a `choice`.
    pub fn moment_of(self, clock: NaiveDateTime, choice: Option<Choice>) -> Evaluated<DateTime<Utc>> {
        // Any change that bears on this time lies between the offsets of the day before and the day after.
        let by_offset_in = |days| {
            let offset = self.offset_at(clock.checked_add_signed(TimeDelta::days(days))?.and_utc());
            let moment = clock.checked_sub_offset(offset)?.and_utc();
            Some((moment, self.offset_at(moment) == offset))
        };
        let (before, after) = by_offset_in(-1).zip(by_offset_in(1)).ok_or_else(outside_the_calendar)?;
        match (before, after, choice) {
            ((moment, true), (_, false), _) | ((_, false), (moment, true), _) => Ok(moment),
            ((one, _), (other, _), _) if one == other => Ok(one),
            ((one, _), (other, _), Some(Choice::Earlier)) => Ok(one.min(other)),
            ((one, _), (other, _), Some(Choice::Later)) => Ok(one.max(other)),
            ((_, shown), _, None) => {
                let fate = if shown { "repeats" } else { "skips" };
                let advice = format_args!("add {} after the zone", Choice::EXPECTED);
                Err(EvalError::new(format_args!("a change of the clocks {fate} {clock}; {advice}")))
            }
        }
    }
}

fn outside_the_calendar() -> EvalError {
    EvalError::new(crate::expr::arithmetic::Fault::Calendar)
}
