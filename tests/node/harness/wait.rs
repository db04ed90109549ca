//! Waiting for a state, with a deadline.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it can allow for a very busy machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// One look at a state: `true`, `Some` or `Ok` once it holds. An `Err` says what was seen instead.
pub trait Check {
    type Found;
    fn found(self) -> Result<Self::Found, String>;
}

impl Check for bool {
    type Found = ();
    fn found(self) -> Result<(), String> {
        self.then_some(()).found()
    }
}

impl<T> Check for Option<T> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Check for Result<T, E> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last seen: {seen:?}"))
    }
}

/// Looks until the state holds, and returns what was found. `what` completes "waited until ...".
#[track_caller]
pub fn eventually<C: Check>(what: &str, look: impl FnMut() -> C) -> C::Found {
    eventually_within(DEADLINE, what, look)
}

#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(what: &str, expected: U, mut look: impl FnMut() -> T) {
    eventually(&format!("{what} is {expected:?}"), || {
        let seen = look();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
}

#[track_caller]
pub fn eventually_within<C: Check>(limit: Duration, what: &str, mut look: impl FnMut() -> C) -> C::Found {
    let start = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        match look().found() {
            Ok(found) => return found,
            Err(seen) => assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}{seen}"),
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
