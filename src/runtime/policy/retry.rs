//! Whether a failed message is tried again, and when.

use std::time::Duration;

use crate::flow::{Retry, WhenUnreachable};
use crate::module::FailureKind;

/// Probing an absent peer is cheap, and every second of waiting after its return adds to the backlog.
const LONGEST_PROBE: Duration = Duration::from_secs(10);
const SHORTEST_PROBE: Duration = Duration::from_millis(20);
/// A mistaken `Retry-After` must not stop a line for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Retry(Duration),
    GiveUp,
}

/// One lane's retry policy.
pub struct Retries {
    settings: Retry,
    /// How often in a row the peer has been unreachable.
    misses: u32,
}

impl Retries {
    pub fn new(settings: Retry) -> Self {
        Self { settings, misses: 0 }
    }

    pub fn outages_count(&self) -> bool {
        self.settings.when_unreachable == WhenUnreachable::Count
    }

    /// Counts a failed attempt in the message's `attempts`, unless it was an outage that spends none.
    pub fn failed(&mut self, kind: FailureKind, attempts: &mut u32) -> Decision {
        if matches!(kind, FailureKind::Unreachable { .. }) && !self.outages_count() {
            return Decision::Retry(self.missed(kind));
        }
        *attempts = attempts.saturating_add(1);
        if kind == FailureKind::Permanent || *attempts > self.settings.max {
            return Decision::GiveUp;
        }
        let Retry { delay, backoff, max_delay, .. } = self.settings;
        Decision::Retry(grown(delay, backoff, *attempts - 1, max_delay).max(asked_for(kind)))
    }

    /// The wait before the peer is probed again. Jitter keeps a fleet from returning all at once.
    pub fn missed(&mut self, kind: FailureKind) -> Duration {
        let first = self.settings.delay.max(SHORTEST_PROBE);
        let wait = grown(first, 2.0, self.misses, self.settings.max_delay.min(LONGEST_PROBE));
        self.misses = self.misses.saturating_add(1);
        wait.mul_f64(1.0 - fastrand::f64() / 4.0).max(asked_for(kind))
    }

    pub fn reached(&mut self) {
        self.misses = 0;
    }
}

fn asked_for(kind: FailureKind) -> Duration {
    match kind {
        FailureKind::Unreachable { retry_after: Some(wait) } => wait.min(LONGEST_RETRY_AFTER),
        _ => Duration::ZERO,
    }
}

/// `first` multiplied `times` times by `factor`. The cap bounds the growth, not `first` itself.
pub(super) fn grown(first: Duration, factor: f64, times: u32, cap: Duration) -> Duration {
    let seconds = first.as_secs_f64() * factor.powf(times.into()).min(f64::MAX);
    Duration::try_from_secs_f64(seconds).unwrap_or(cap).min(cap).max(first)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const OUTAGE: FailureKind = FailureKind::Unreachable { retry_after: None };

    fn retries(max: u32, backoff: f64, when_unreachable: WhenUnreachable) -> Retries {
        let (delay, max_delay) = (Duration::from_secs(1), Duration::from_secs(60));
        Retries::new(Retry { max, delay, backoff, max_delay, when_unreachable })
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn outages_spend_nothing_and_other_failures_get_max_retries(max in 0..6u32, outages: Vec<bool>) {
            let (mut retries, mut attempts, mut transient) = (retries(max, 1.0, WhenUnreachable::Wait), 0, 0);
            for outage in outages {
                transient += u32::from(!outage);
                let decision = retries.failed(if outage { OUTAGE } else { FailureKind::Transient }, &mut attempts);
                prop_assert_eq!(attempts, transient);
                prop_assert_eq!(decision == Decision::GiveUp, transient > max);
                match decision {
                    Decision::Retry(wait) => prop_assert!(wait <= LONGEST_PROBE),
                    Decision::GiveUp => break,
                }
            }
        }
    }

    #[test]
    fn the_delay_grows_by_the_backoff_up_to_its_cap() {
        let (mut retries, mut attempts) = (retries(u32::MAX, 4.0, WhenUnreachable::Count), 0);
        let waits: Vec<_> = (0..2000).map(|_| retries.failed(OUTAGE, &mut attempts)).collect();
        assert_eq!(waits[..4], [1, 4, 16, 60].map(|seconds| Decision::Retry(Duration::from_secs(seconds))));
        assert_eq!(waits[1999], waits[3]);
    }

    #[test]
    fn retry_after_outranks_a_shorter_wait() {
        let retry_after = Duration::from_secs(120);
        let decision = retries(3, 1.0, WhenUnreachable::Wait)
            .failed(FailureKind::Unreachable { retry_after: Some(retry_after) }, &mut 0);
        assert_eq!(decision, Decision::Retry(retry_after));
    }

    #[test]
    fn a_permanent_failure_is_not_retried() {
        assert_eq!(retries(3, 1.0, WhenUnreachable::Wait).failed(FailureKind::Permanent, &mut 0), Decision::GiveUp);
    }
}
