//! How long the broker waits for one client. It is handed the time.

use std::time::Duration;

use tokio::time::Instant;

use super::peer::End;
use crate::mqtt::packet::{Fault, Reason};

/// A client that holds publishers up must take this many bytes in this time.
const PROGRESS: usize = 64 << 10;
const STALL: Duration = Duration::from_secs(5);
/// Most waits are brief. After this long, the client's pings are sought behind its waiting messages.
const BRIEF: Duration = Duration::from_millis(500);
/// How long the messages of a client that has gone may wait with none being taken.
const LINGER: Duration = Duration::from_secs(30);

pub struct Patience {
    /// One and a half times the keep-alive.
    silence: Option<Duration>,
    heard: Instant,
    /// Since when its packets have waited with none handled.
    waiting: Option<Instant>,
    /// Since when it has held publishers up, and the bytes that it has taken since.
    pressed: Option<(Instant, usize)>,
}

impl Patience {
    pub fn new(keep_alive: u16, now: Instant) -> Self {
        let silence = (keep_alive > 0).then(|| Duration::from_millis(1500) * keep_alive.into());
        Self { silence, heard: now, waiting: None, pressed: None }
    }

    /// Also for when we are not reading, which is no silence of the client's.
    pub fn heard(&mut self, now: Instant) {
        self.heard = now;
    }

    pub fn waiting(&mut self, is_behind: bool, moved: bool, now: Instant) {
        self.waiting = is_behind.then(|| self.waiting.filter(|_| !moved).unwrap_or(now));
    }

    pub fn has_waited(&self, now: Instant) -> bool {
        self.waiting.is_some_and(|since| now >= since + BRIEF)
    }

    pub fn pressed(&mut self, is_pressed: bool, now: Instant) {
        self.pressed = is_pressed.then(|| self.pressed.unwrap_or((now, 0)));
    }

    /// `our_delay` is for when the output waits for the disk.
    pub fn wrote(&mut self, bytes: usize, our_delay: bool, now: Instant) {
        if let Some((since, taken)) = &mut self.pressed {
            *taken += bytes;
            if *taken >= PROGRESS || our_delay {
                (*since, *taken) = (now, 0);
            }
        }
    }

    /// `gone` is for a client that has hung up, perhaps leaving messages that wait.
    pub fn check(&self, now: Instant, gone: bool) -> Result<(), End> {
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|deadline| now >= deadline);
        if passed(self.stalls()) {
            let why = format_args!("it took under {} KiB in {STALL:?}, which holds up publishers", PROGRESS >> 10);
            return Err(Fault::new(
                Reason::QuotaExceeded,
                format_args!("{why}. A lasting session would keep its backlog"),
            )
            .into());
        }
        match passed(self.gives_up(gone)) {
            true if gone => Err(End::Lost),
            true => Err(Fault::new(Reason::KeepAliveTimeout, "it sent nothing within its keep-alive").into()),
            false => Ok(()),
        }
    }

    /// When [`Self::check`] or [`Self::has_waited`] may next give another answer.
    pub fn deadline(&self, now: Instant, gone: bool) -> Option<Instant> {
        let looks_ahead = self.waiting.map(|since| since + BRIEF).filter(|at| *at > now);
        [self.stalls(), self.gives_up(gone), looks_ahead].into_iter().flatten().min()
    }

    fn stalls(&self) -> Option<Instant> {
        self.pressed.map(|(since, _)| since + STALL)
    }

    fn gives_up(&self, gone: bool) -> Option<Instant> {
        if gone { Some(self.waiting.unwrap_or(self.heard) + LINGER) } else { Some(self.heard + self.silence?) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_subscriber_is_waited_for_and_a_stalled_one_is_not() {
        let start = Instant::now();
        let mut patience = Patience::new(0, start);
        patience.pressed(true, start);
        patience.wrote(PROGRESS, false, start + STALL / 2);
        assert!(patience.check(start + STALL, false).is_ok());
        patience.wrote(PROGRESS / 2, false, start + STALL);
        assert!(
            matches!(patience.check(start + STALL * 2, false), Err(End::Fault(it)) if it.reason == Reason::QuotaExceeded)
        );
    }
}
