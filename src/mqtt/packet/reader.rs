//! Cutting a stream of bytes into frames.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Fault, Frame, field};
use crate::mqtt::Qos;

/// The room that one read is given.
const READ: usize = 64 * 1024;

/// Its buffer grows with the bytes that arrive, not with the length that a packet claims, and is
/// given back while the stream is idle.
pub struct Reader {
    buffer: Vec<u8>,
    /// Where the first frame that is not yet taken begins.
    start: usize,
    /// The bytes of a skipped packet that are still to come.
    skipping: usize,
    /// The most bytes in one packet.
    pub largest: usize,
}

pub struct Oversized {
    pub topic: String,
    pub qos: Qos,
    /// Means nothing at QoS 0.
    pub id: u16,
    pub size: usize,
}

impl Reader {
    pub fn new(largest: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, skipping: 0, largest }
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
        self.skip();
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

    /// If the next packet is a PUBLISH over the limit, passes it by without holding it in memory.
    /// It is pending until enough of it has been read to say what it is.
    pub fn skip_oversized(&mut self) -> Poll<Option<Oversized>> {
        let Some((first @ 0x30..=0x3f, mut rest)) = self.buffer[self.start..].split_first() else {
            return Poll::Ready(None);
        };
        let size = field::number(&mut rest).map(|length| self.unread() - rest.len() + length);
        let Some((size, Ok(qos))) = size.filter(|size| *size > self.largest).zip(Some(Qos::try_from(first >> 1 & 3)))
        else {
            return Poll::Ready(None);
        };
        let Some((topic, id)) = field::binary(&mut rest).zip(rest.first_chunk()) else { return Poll::Pending };
        let oversized =
            Oversized { topic: String::from_utf8_lossy(topic).into(), qos, id: u16::from_be_bytes(*id), size };
        self.skipping = size;
        self.skip();
        Poll::Ready(Some(oversized))
    }

    fn skip(&mut self) {
        let skipped = self.skipping.min(self.unread());
        (self.start, self.skipping) = (self.start + skipped, self.skipping - skipped);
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
