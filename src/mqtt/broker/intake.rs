//! A client's packets, in order, with a way round a PUBLISH that has to wait.
//!
//! What waits is parked, so that the acknowledgements and pings behind it are still read. Without
//! that, a client that holds itself up could never make room, and a waiting one would seem dead.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Context;

use super::peer::End;
use super::turn::Wait;
use crate::mqtt::packet::{Frame, Frames, LARGEST, Reader};

/// The bytes that may be parked for one connection and for all. Each may always have the least.
const MOST_PARKED: usize = 16 << 20;
const ALL_PARKED: usize = 128 << 20;
const LEAST_PARKED: usize = 16 << 10;
/// The parked bytes that one turn handles, so that other connections get theirs.
const TURN: usize = 64 << 10;

pub struct Intake {
    pub reader: Reader,
    parked: Vec<u8>,
    /// Where the first parked frame begins.
    start: usize,
    all_parked: Arc<AtomicUsize>,
    wait: Option<Wait>,
}

impl Intake {
    pub fn new(reader: Reader, all_parked: Arc<AtomicUsize>) -> Self {
        Self { reader, parked: Vec::new(), start: 0, all_parked, wait: None }
    }

    /// Whether packets that were read are still to be handled.
    pub fn is_behind(&self) -> bool {
        self.wait.is_some() || !self.parked.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn can_park_more(&self) -> bool {
        let parked = self.parked.len() - self.start + self.reader.unread();
        parked < LEAST_PARKED || (parked < MOST_PARKED && self.all_parked.load(Relaxed) < ALL_PARKED)
    }

    /// Says whether a wait has just ended.
    pub fn poll_wait(&mut self, cx: &mut Context) -> bool {
        self.wait.take_if(|wait| wait.as_mut().poll(cx).is_ready()).is_some()
    }

    /// Says whether any packet was handled in its turn. With `look_ahead`, others overtake.
    pub fn process(
        &mut self,
        look_ahead: bool,
        mut handle: impl FnMut(Frame) -> Result<Option<Wait>, End>,
    ) -> Result<bool, End> {
        let mut handled = 0;
        if self.wait.is_none() {
            let mut frames = match self.parked.is_empty() {
                true => self.reader.frames(),
                false => Frames::new(&self.parked, &mut self.start, LARGEST),
            };
            let most = if self.parked.is_empty() { usize::MAX } else { TURN };
            while handled < most
                && let Some(frame) = frames.peek()?
            {
                if let Some(wait) = handle(frame)? {
                    self.wait = Some(wait);
                    break;
                }
                frames.take(frame);
                handled += frame.bytes.len();
            }
        }
        // What was read behind parked frames is parked too, or it would wait for the next read.
        if !self.parked.is_empty() || (look_ahead && self.wait.is_some()) {
            while let Some(frame) = self.reader.frame()? {
                if frame.may_overtake() {
                    handle(frame)?;
                } else {
                    self.parked.extend_from_slice(frame.bytes);
                    self.all_parked.fetch_add(frame.bytes.len(), Relaxed);
                }
            }
        }
        if self.start > self.parked.len() / 2 {
            self.all_parked.fetch_sub(self.start, Relaxed);
            (self.parked, self.start) = (self.parked[self.start..].to_vec(), 0);
        }
        Ok(handled > 0)
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.all_parked.fetch_sub(self.parked.len(), Relaxed);
    }
}
