//! Cutting a stream of bytes into frames.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Fault, Frame};

/// The room that one read is given.
const READ: usize = 64 * 1024;

/// Its buffer grows with the bytes that arrive, not with the length that a packet claims, and is
/// given back while the stream is idle.
pub struct Reader {
    buffer: Vec<u8>,
    /// Where the first frame that is not yet taken begins.
    start: usize,
    /// The most bytes in one packet.
    pub largest: usize,
}

impl Reader {
    pub fn new(largest: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, largest }
    }

    /// Reads once, and says how many bytes came: 0 at the end of the stream. It is safe to cancel.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        poll_fn(|cx| self.poll_fill(cx, stream)).await
    }

    pub fn poll_fill(&mut self, cx: &mut Context, stream: &mut (impl AsyncRead + Unpin)) -> Poll<io::Result<usize>> {
        if self.start >= self.unread() {
            self.buffer.drain(..self.start);
            self.start = 0;
        }
        if self.buffer.capacity() - self.buffer.len() < READ / 2 {
            self.buffer.reserve(READ);
        }
        let read = pin!(stream.read_buf(&mut bytes::BufMut::limit(&mut self.buffer, READ))).poll(cx);
        if read.is_pending() && self.buffer.len() < 1024 {
            self.buffer = self.buffer.clone();
        }
        read
    }

    /// The bytes that have been read and not taken.
    pub fn unread(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Takes the next frame, if all of it has been read.
    #[inline]
    pub fn frame(&mut self) -> Result<Option<Frame<'_>>, Fault> {
        let frame = Frame::first(&self.buffer[self.start..], self.largest)?;
        self.start += frame.map_or(0, |frame| frame.bytes.len());
        Ok(frame)
    }

    /// For a caller that decides after looking at a frame whether to take it.
    pub fn frames(&mut self) -> Frames<'_> {
        Frames::new(&self.buffer, &mut self.start, self.largest)
    }
}

/// The frames of a buffer, from a position that moves on as they are taken.
pub struct Frames<'a> {
    bytes: &'a [u8],
    start: &'a mut usize,
    largest: usize,
}

impl<'a> Frames<'a> {
    pub fn new(bytes: &'a [u8], start: &'a mut usize, largest: usize) -> Self {
        Self { bytes, start, largest }
    }

    #[inline]
    pub fn peek(&self) -> Result<Option<Frame<'a>>, Fault> {
        Frame::first(&self.bytes[*self.start..], self.largest)
    }

    /// Takes the frame that [`Self::peek`] gave.
    #[inline]
    pub fn take(&mut self, frame: Frame) {
        *self.start += frame.bytes.len();
    }
}
