//! Bytes on their way to one client.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;
use tokio::sync::oneshot;

/// A payload of this size is shared between subscribers, not copied for each.
pub const LARGE: usize = 16 * 1024;

#[derive(Default)]
pub struct Output {
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    /// Follows the chunks.
    open: Vec<u8>,
    /// The size of the batch before, so that a busy connection allocates once per batch.
    expected: usize,
    /// Ends when the store has synced what these bytes promise. They wait for that.
    pub gate: Option<oneshot::Receiver<()>>,
    /// How many messages of QoS 0 are in here.
    pub unconfirmed: u64,
    unflushed: bool,
}

impl Output {
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.open.capacity() == 0 {
            self.open.reserve(mem::take(&mut self.expected));
        }
        &mut self.open
    }

    pub fn share(&mut self, payload: Bytes) {
        self.seal();
        self.chunk_bytes += payload.len();
        self.chunks.push_back(payload);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.open.len()
    }

    pub fn is_done(&self) -> bool {
        self.len() == 0 && !self.unflushed
    }

    pub fn take(&mut self) -> Self {
        let expected = if self.open.is_empty() { self.expected } else { self.open.len() + self.open.len() / 8 };
        mem::replace(self, Self { expected, ..Self::default() })
    }

    pub fn poll_write(&mut self, cx: &mut Context, stream: &mut (impl AsyncWrite + Unpin)) -> Poll<io::Result<()>> {
        if let Some(gate) = &mut self.gate {
            let synced = ready!(Pin::new(gate).poll(cx));
            self.gate = None;
            if synced.is_err() {
                *self = Self::default();
                return Poll::Ready(Err(io::Error::other("the store did not take the session")));
            }
        }
        self.seal();
        while let Some(chunk) = self.chunks.front_mut() {
            let written = ready!(Pin::new(&mut *stream).poll_write(cx, chunk))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            chunk.advance(written);
            self.chunk_bytes -= written;
            self.unflushed = true;
            self.chunks.pop_front_if(|chunk| chunk.is_empty());
        }
        if self.unflushed {
            ready!(Pin::new(stream).poll_flush(cx))?;
        }
        *self = Self::default();
        Poll::Ready(Ok(()))
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            self.chunk_bytes += self.open.len();
            self.chunks.push_back(mem::take(&mut self.open).into());
        }
    }
}
