//! Streams in the store: a head for each, a row per batch, and a row per recent id.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::commit;
use crate::backbone::log::{DEDUP_WINDOW, decode, encode};
use crate::backbone::{BackboneError, Batch, Bounds, Event, Log, Result, Retention, Start};
use crate::store::{self, Store, Table, Txn, View, hashed};

/// About how many bytes a reader takes from the store at once.
const PAGE: usize = 1 << 20;
/// The time and the id, which come before the events in a batch's row.
const STAMP: usize = 8 + 16;

#[derive(Clone)]
pub(super) struct StoreLog {
    store: Store,
    limit: usize,
    appended: watch::Sender<()>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    first: u64,
    next: u64,
    bytes: u64,
    /// The first batch whose id is still remembered.
    remembered: u64,
    /// The time of the last batch. Times never fall, so that they can be searched.
    time: SystemTime,
    max_age: Option<Duration>,
    max_bytes: Option<u64>,
}

/// The rows of one stream.
#[derive(Clone)]
struct Rows {
    name: String,
    hash: [u8; 16],
}

impl Rows {
    fn of(name: &str) -> Self {
        Self { name: name.into(), hash: hashed(name.as_bytes()) }
    }

    fn key(&self, kind: u8, rest: &[u8]) -> Vec<u8> {
        [&[kind][..], &self.hash, rest].concat()
    }

    fn batch_key(&self, number: u64) -> Vec<u8> {
        self.key(b'b', &number.to_be_bytes())
    }

    fn id_key(&self, id: u128) -> Vec<u8> {
        self.key(b'i', &id.to_be_bytes())
    }

    fn head(&self, view: &View) -> store::Result<Result<Head>> {
        let head = view.get(Table::Cluster, &self.key(b'h', &[]))?.and_then(|row| serde_json::from_slice(row).ok());
        Ok(head.ok_or_else(|| BackboneError::NoStream(self.name.clone())))
    }

    fn put_head(&self, txn: &mut Txn, head: &Head) -> store::Result<()> {
        txn.put(Table::Cluster, &self.key(b'h', &[]), &serde_json::to_vec(head).expect("a head has a JSON form"))
    }

    /// A batch's time, id and size. A damaged batch counts as old and empty.
    fn stamp(&self, view: &View, number: u64) -> store::Result<(SystemTime, u128, u64)> {
        let read = |mut row: &[u8]| (time_of(row.get_u64()), row.get_u128(), row.len() as u64);
        Ok(view.get(Table::Cluster, &self.batch_key(number))?.map_or((UNIX_EPOCH, 0, 0), read))
    }

    fn expire(&self, txn: &mut Txn, head: &mut Head) -> store::Result<()> {
        let (now, window) = (head.time, head.max_age.map_or(DEDUP_WINDOW, |age| age.min(DEDUP_WINDOW)));
        let age = |time| now.duration_since(time).unwrap_or_default();
        while head.remembered < head.next {
            let (time, id, _) = self.stamp(&txn.view(), head.remembered)?;
            if age(time) <= window {
                break;
            }
            txn.delete(Table::Cluster, &self.id_key(id))?;
            head.remembered += 1;
        }
        while let Some(max_age) = head.max_age.filter(|_| head.first < head.next) {
            let (time, _, size) = self.stamp(&txn.view(), head.first)?;
            if age(time) <= max_age {
                break;
            }
            txn.delete(Table::Cluster, &self.batch_key(head.first))?;
            (head.first, head.bytes) = (head.first + 1, head.bytes.saturating_sub(size));
        }
        Ok(())
    }

    fn append(&self, txn: &mut Txn, mut head: Head, id: u128, events: &[u8]) -> store::Result<Result<u64>> {
        head.time = head.time.max(SystemTime::now());
        self.expire(txn, &mut head)?;
        let result = if let Some(mut number) = txn.view().get(Table::Cluster, &self.id_key(id))? {
            Ok(number.get_u64())
        } else if head.max_bytes.is_some_and(|most| head.bytes + events.len() as u64 > most) {
            Err(BackboneError::Unavailable(format!("the stream {:?} is full", self.name)))
        } else {
            let mut row = Vec::with_capacity(STAMP + events.len());
            row.put_u64(head.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64);
            row.put_u128(id);
            row.put_slice(events);
            txn.put(Table::Cluster, &self.batch_key(head.next), &row)?;
            txn.put(Table::Cluster, &self.id_key(id), &head.next.to_be_bytes())?;
            (head.next, head.bytes) = (head.next + 1, head.bytes + events.len() as u64);
            Ok(head.next - 1)
        };
        self.put_head(txn, &head)?;
        Ok(result)
    }

    fn seek(&self, view: &View, head: &Head, start: Start) -> store::Result<u64> {
        let (mut low, mut high) = (head.first, head.next);
        match start {
            Start::First => {}
            Start::Batch(number) => low = number.max(1),
            Start::Time(time) => {
                while low < high {
                    let middle = low.midpoint(high);
                    if self.stamp(view, middle)?.0 < time { low = middle + 1 } else { high = middle }
                }
            }
        }
        Ok(low)
    }

    /// The batches from `start` that follow each other, which is none at the end of the stream.
    fn page(&self, view: &View, start: Start) -> store::Result<Result<VecDeque<Batch>>> {
        let head = match self.head(view)? {
            Ok(head) => head,
            Err(error) => return Ok(Err(error)),
        };
        let expected = self.seek(view, &head, start)?;
        let (mut page, mut size, mut found) = (VecDeque::new(), 0, head.next);
        view.scan_from(Table::Cluster, &self.key(b'b', &[]), &self.batch_key(expected), |key, mut row| {
            found = (&key[key.len() - 8..]).get_u64();
            if found != expected + page.len() as u64 || size > PAGE {
                return ControlFlow::Break(());
            }
            size += row.len();
            let events = decode(Bytes::copy_from_slice(&row[STAMP..]));
            page.extend(events.map(|events| Batch { number: found, time: time_of(row.get_u64()), events }));
            ControlFlow::Continue(())
        })?;
        Ok(if page.is_empty() && found > expected { Err(BackboneError::Gap { expected, found }) } else { Ok(page) })
    }
}

fn time_of(nanoseconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanoseconds)
}

impl StoreLog {
    pub fn new(store: Store, limit: usize) -> Self {
        Self { store, limit, appended: watch::Sender::new(()) }
    }

    async fn next_page(&self, rows: &Rows, start: Start) -> Result<VecDeque<Batch>> {
        let mut appended = self.appended.subscribe();
        loop {
            let rows = rows.clone();
            let page = self.store.fetch(move |view| rows.page(view, start)).await??;
            if !page.is_empty() {
                return Ok(page);
            }
            appended.changed().await.expect("this holds a sender");
        }
    }
}

impl Log for StoreLog {
    fn configure<'a>(&'a self, stream: &'a str, retention: Retention) -> BoxFuture<'a, Result<()>> {
        let (rows, Retention { max_age, max_bytes }) = (Rows::of(stream), retention);
        let write = move |txn: &mut Txn| {
            let empty = Head { first: 1, next: 1, bytes: 0, remembered: 1, time: UNIX_EPOCH, max_age, max_bytes };
            let head = Head { max_age, max_bytes, ..rows.head(&txn.view())?.unwrap_or(empty) };
            rows.put_head(txn, &head).map(Ok)
        };
        Box::pin(commit(&self.store, write, |()| {}))
    }

    fn append<'a>(&'a self, stream: &'a str, id: u128, events: &'a [Event]) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            let (rows, events, appended) = (Rows::of(stream), encode(events, self.limit)?, self.appended.clone());
            if self.store.usage().room < events.len() as u64 {
                return Err(BackboneError::Unavailable("the node is at its limit of disk space".into()));
            }
            let write = move |txn: &mut Txn| match rows.head(&txn.view())? {
                Ok(head) => rows.append(txn, head, id, &events),
                Err(error) => Ok(Err(error)),
            };
            commit(&self.store, write, move |_| appended.send_replace(())).await
        })
    }

    fn read(&self, stream: &str, start: Start) -> BoxStream<'static, Result<Batch>> {
        let reading = Some((self.clone(), Rows::of(stream), start, VecDeque::new()));
        Box::pin(stream::unfold(reading, async |reading| {
            let (log, rows, start, mut page) = reading?;
            if page.is_empty() {
                match log.next_page(&rows, start).await {
                    Ok(next) => page = next,
                    Err(error) => return Some((Err(error), None)),
                }
            }
            let batch = page.pop_front()?;
            let next = Start::Batch(batch.number + 1);
            Some((Ok(batch), Some((log, rows, next, page))))
        }))
    }

    fn bounds<'a>(&'a self, stream: &'a str) -> BoxFuture<'a, Result<Bounds>> {
        let rows = Rows::of(stream);
        Box::pin(async move {
            let Head { first, next, bytes, .. } = self.store.fetch(move |view| rows.head(view)).await??;
            Ok(Bounds { first, next, bytes })
        })
    }
}
