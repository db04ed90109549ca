//! Named, append-only streams of events, stored in batches that are numbered from 1 with no gaps.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::{BackboneError, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub key: Bytes,
    pub data: Bytes,
}

/// The events of one append. An event's position is its batch's number and its index here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub number: u64,
    pub time: SystemTime,
    pub events: Vec<Event>,
}

/// By default, everything is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Older batches are removed, on the embedded store at the next append.
    pub max_age: Option<Duration>,
    /// A stream that holds this much refuses appends as unavailable.
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    First,
    Batch(u64),
    /// The first batch stored at or after this time.
    Time(SystemTime),
}

/// A stream holds the batches `first..next`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub first: u64,
    pub next: u64,
    pub bytes: u64,
}

pub trait Log: Send + Sync {
    /// Creates the stream, or changes its retention.
    fn configure<'a>(&'a self, stream: &'a str, retention: Retention) -> BoxFuture<'a, Result<()>>;

    /// Stores all the events or none, and gives their batch's number. The same `id` within two
    /// minutes stores nothing and gives the same number.
    fn append<'a>(&'a self, stream: &'a str, id: u128, events: &'a [Event]) -> BoxFuture<'a, Result<u64>>;

    /// Gives each batch in order and then waits for more. It waits out an outage, and ends after any error.
    fn read(&self, stream: &str, start: Start) -> BoxStream<'static, Result<Batch>>;

    fn bounds<'a>(&'a self, stream: &'a str) -> BoxFuture<'a, Result<Bounds>>;
}

pub(super) const DEDUP_WINDOW: Duration = Duration::from_secs(120);

pub(super) fn encode(events: &[Event], limit: usize) -> Result<Bytes> {
    let size = events.iter().map(|event| 8 + event.key.len() + event.data.len()).sum();
    BackboneError::unless_within(size, limit)?;
    let mut out = Vec::with_capacity(size);
    for field in events.iter().flat_map(|event| [&event.key, &event.data]) {
        out.put_u32_le(field.len() as u32);
        out.put_slice(field);
    }
    Ok(out.into())
}

pub(super) fn decode(mut bytes: Bytes) -> Option<Vec<Event>> {
    fn field(bytes: &mut Bytes) -> Option<Bytes> {
        let length = bytes.try_get_u32_le().ok()? as usize;
        (length <= bytes.len()).then(|| bytes.split_to(length))
    }
    let mut events = Vec::new();
    while !bytes.is_empty() {
        events.push(Event { key: field(&mut bytes)?, data: field(&mut bytes)? });
    }
    Some(events)
}
