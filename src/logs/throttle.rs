//! Rations each source's warnings and errors. It is handed the time and does no I/O.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::settings::LogLevel;

pub(super) const WINDOW: Duration = Duration::from_secs(60);
/// Lines of one level that one target may write in a window.
pub(super) const ALLOWANCE: u64 = 20;

/// Errors have their own allowance, so that a flood of warnings does not hide one.
#[derive(Default)]
pub(super) struct Throttle(HashMap<(String, LogLevel), Window>);

struct Window {
    ends: Instant,
    offered: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Suppressed {
    pub target: String,
    pub level: LogLevel,
    pub lines: u64,
}

impl Throttle {
    pub fn admit(&mut self, target: &str, level: LogLevel, now: Instant) -> bool {
        let window = self.0.entry((target.into(), level)).or_insert(Window { ends: now + WINDOW, offered: 0 });
        window.offered += 1;
        window.offered <= ALLOWANCE
    }

    /// When [`Self::expire`] next has something to do.
    pub fn next_end(&self) -> Option<Instant> {
        self.0.values().map(|window| window.ends).min()
    }

    /// Closes the windows that have ended, and tells what they held back.
    pub fn expire(&mut self, now: Instant) -> Vec<Suppressed> {
        let ended = self.0.extract_if(|_, window| window.ends <= now).filter(|(_, window)| window.offered > ALLOWANCE);
        ended.map(|((target, level), window)| Suppressed { target, level, lines: window.offered - ALLOWANCE }).collect()
    }
}
