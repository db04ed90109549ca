//! When a dead letter expires, on a gateway whose clock may be unset or may step.

use std::time::{Duration, Instant};

use crate::message::Timestamp;

/// The wall clock has stepped when it has gained this much on the monotonic clock.
const STEP: Duration = Duration::from_secs(60);
/// The start of 2020. An earlier time was read from a clock that had not been set.
const UNSET_BEFORE: i64 = 1_577_836_800;

#[derive(Clone, Copy)]
pub struct Expiry {
    lifetime: Duration,
    started: Instant,
    /// Both clocks at the last look.
    seen: (Timestamp, Instant),
    stepped: Option<Instant>,
}

impl Expiry {
    pub fn new(lifetime: Duration, wall: Timestamp, now: Instant) -> Self {
        Self { lifetime, started: now, seen: (wall, now), stepped: None }
    }

    pub fn look(&mut self, wall: Timestamp, now: Instant) {
        if wall.since(self.seen.0) > (now - self.seen.1) + STEP {
            self.stepped = Some(now);
        }
        self.seen = (wall, now);
    }

    /// As of the last look, how long a letter made at `time` has left. Where its age cannot be
    /// known, it gets a whole lifetime from the step or the start.
    pub fn left(&self, time: Timestamp) -> Duration {
        let (wall, now) = self.seen;
        let known_since = self.stepped.or((time.0.timestamp() < UNSET_BEFORE).then_some(self.started));
        self.lifetime.saturating_sub(wall.since(time).min(known_since.map_or(Duration::MAX, |since| now - since)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_letter_ages_with_the_clock_even_while_the_node_is_down() {
        let made = Timestamp::now();
        assert_eq!(Expiry::new(HOUR * 24, made.plus(HOUR * 20), Instant::now()).left(made), HOUR * 4);
    }

    #[test]
    fn a_step_of_the_clock_expires_nothing() {
        let (made, start) = (Timestamp::now(), Instant::now());
        let mut expiry = Expiry::new(HOUR * 24, made, start);
        expiry.look(made.plus(HOUR * 1000), start);
        assert_eq!(expiry.left(made), HOUR * 24);
        expiry.look(made.plus(HOUR * 1024), start + HOUR * 24);
        assert_eq!(expiry.left(made), Duration::ZERO);
    }

    #[test]
    fn a_letter_from_1970_gets_a_lifetime_from_the_start() {
        assert_eq!(Expiry::new(HOUR, Timestamp::now(), Instant::now()).left(Timestamp::default()), HOUR);
    }
}
