//! The lines that wait for the logging thread.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::entry::{Line, NODE};
use super::throttle::{Suppressed, Throttle, WINDOW};
use crate::settings::LogLevel;

/// Bytes that may wait. Warnings and errors have as much again, so that chatter cannot crowd them out.
const ROOM: usize = 8 << 20;
/// Standard error may be a pipe that nobody reads, and that must not keep the node from stopping.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    arrived: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<Line>,
    weight: usize,
    dropped: u64,
    throttle: Throttle,
    /// No window of the throttle ends before this.
    next_end: Option<Instant>,
    /// Lines queued since the start, how many of them the writer has taken, and how many it has finished.
    queued: u64,
    taken: u64,
    finished: u64,
}

impl Inbox {
    /// Queues a line, unless it is suppressed or there is no room.
    pub fn offer(&self, level: LogLevel, target: &str, text: fmt::Arguments) -> bool {
        let serious = level <= LogLevel::Warn;
        if serious && !self.state.lock().admit(target, level) {
            return false;
        }
        // Formatting runs the caller's code, which may itself log or panic, so the lock is not held.
        let line = Line::new(level, target, text);
        let mut state = self.state.lock();
        if state.weight >= if serious { 2 * ROOM } else { ROOM } {
            state.dropped += 1;
            return false;
        }
        state.push(line);
        drop(state);
        self.arrived.notify_one();
        true
    }

    /// Waits for lines. Calling it again says that the last ones are written.
    pub fn take(&self) -> Vec<Line> {
        let mut state = self.state.lock();
        state.finished = state.taken;
        self.written.notify_all();
        loop {
            if let Some(now) = state.next_end.and_then(|end| Some(Instant::now()).filter(|now| *now >= end)) {
                state.report_suppressed(now);
            }
            match state.next_end {
                _ if !state.lines.is_empty() => break,
                Some(end) => _ = self.arrived.wait_until(&mut state, end),
                None => self.arrived.wait(&mut state),
            }
        }
        let dropped = std::mem::take(&mut state.dropped);
        if dropped > 0 {
            let text =
                format_args!("{dropped} log lines were dropped, because they came faster than they could be written");
            state.push(Line::new(LogLevel::Warn, NODE, text));
        }
        state.taken = state.queued;
        state.weight = 0;
        std::mem::take(&mut state.lines)
    }

    /// Reports what is being suppressed without waiting for the end of its window.
    pub fn end_suppression(&self) {
        self.state.lock().report_suppressed(Instant::now() + WINDOW);
        self.arrived.notify_one();
    }

    pub fn wait_until_written(&self) {
        let mut state = self.state.lock();
        let queued = state.queued;
        self.written.wait_while_for(&mut state, |state| state.finished < queued, LONGEST_WAIT);
    }
}

impl State {
    fn admit(&mut self, target: &str, level: LogLevel) -> bool {
        let now = Instant::now();
        self.next_end.get_or_insert(now + WINDOW);
        self.throttle.admit(target, level, now)
    }

    fn push(&mut self, line: Line) {
        self.weight += line.weight();
        self.queued += 1;
        self.lines.push(line);
    }

    fn report_suppressed(&mut self, now: Instant) {
        for Suppressed { target, level, lines } in self.throttle.expire(now) {
            let kind = if level == LogLevel::Error { "errors" } else { "warnings" };
            self.push(Line::new(
                level,
                &target,
                format_args!("{lines} more {kind} were suppressed in the last minute"),
            ));
        }
        self.next_end = self.throttle.next_end();
    }
}
