//! When something that broke is started again.

use std::time::{Duration, Instant};

use super::retry::grown;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Running this long after a restart makes the next failure a first one again.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);
/// This many failures in a row mean that it keeps crashing.
const BUDGET: u32 = 5;

#[derive(Default)]
pub struct Restarts {
    streak: u32,
    restarted: Option<Instant>,
}

impl Restarts {
    /// Records a failure, and gives the wait before the restart.
    pub fn failed(&mut self, now: Instant) -> Duration {
        if self.restarted.is_some_and(|restarted| now > restarted + FORGIVEN_AFTER) {
            self.streak = 0;
        }
        let wait = grown(FIRST_WAIT, 2.0, self.streak, LONGEST_WAIT);
        self.streak = self.streak.saturating_add(1);
        self.restarted = Some(now + wait);
        wait
    }

    pub fn budget_is_spent(&self) -> bool {
        self.streak >= BUDGET
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_to_a_cap_and_a_quiet_minute_forgives() {
        let (mut restarts, mut now) = (Restarts::default(), Instant::now());
        for failures in 1..=20 {
            let wait = restarts.failed(now);
            assert_eq!(wait, (FIRST_WAIT * (1 << (failures - 1))).min(LONGEST_WAIT));
            assert_eq!(restarts.budget_is_spent(), failures >= BUDGET);
            now += wait;
        }
        assert_eq!(restarts.failed(now + FORGIVEN_AFTER * 2), FIRST_WAIT);
        assert!(!restarts.budget_is_spent());
    }
}
