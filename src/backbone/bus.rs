//! Messages between live nodes. Nothing is stored, and a fault loses what is under way.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::{Key, Result};

/// How many messages wait for a server before further ones are lost.
pub(super) const BACKLOG: usize = 65_536;

pub struct Request {
    pub payload: Bytes,
    /// Absent from a broadcast.
    pub(super) respond: Option<Box<dyn FnOnce(Bytes) -> BoxFuture<'static, ()> + Send + Sync>>,
}

impl Request {
    pub async fn answer(self, payload: Bytes) {
        if let Some(respond) = self.respond {
            respond(payload).await;
        }
    }
}

pub trait Bus: Send + Sync {
    /// Receives what is sent to `address` from here on, across outages, until the stream is dropped.
    fn serve<'a>(&'a self, address: &'a Key) -> BoxFuture<'a, Result<BoxStream<'static, Request>>>;

    /// The first answer. It is unavailable if nobody serves `address`, and unknown after `timeout`.
    fn request<'a>(&'a self, address: &'a Key, payload: Bytes, timeout: Duration) -> BoxFuture<'a, Result<Bytes>>;

    /// Sends to everyone who serves `address`, if anyone does.
    fn broadcast<'a>(&'a self, address: &'a Key, payload: Bytes) -> BoxFuture<'a, Result<()>>;

    /// The largest payload of a message. A value, or the events of a batch with 8 bytes more for each, have
    /// the same limit.
    fn max_payload(&self) -> usize;
}
