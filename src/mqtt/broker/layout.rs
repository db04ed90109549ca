//! Where the broker keeps what, and reading it back at start-up. This is part of the data format.
//!
//! A lasting session is a queue. The rest of the session is in that queue's state, a row for each
//! part that changes alone, and so is deleted with it. Retained messages and the clock are in the
//! broker's own table.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::clock::{Moment, Reading};
use super::journal::Change;
use super::kept::{Kept, Parcel};
use super::retained::Retained;
use super::session::Will;
use super::tree::Options;
use crate::mqtt::Filter;
use crate::store::{self, Queue, Store, Table, View, hashed};

const SESSIONS: &str = "mqtt/";
const CLOCK: &[u8] = b"clock";
const RETAINED: &[u8] = b"retained/";
/// In the state of a module's queue: the filters whose retained messages it has had.
const MODULE_FILTERS: &[u8] = b"mqtt filters";

/// The first byte of the keys in a session's state.
const HEAD: u8 = b'h';
const WILL: u8 = b'w';
const SUBSCRIPTION: u8 = b's';
const RECEIVED: u8 = b'i';
const RELEASED: u8 = b'o';

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    pub client_id: Arc<str>,
    pub user: Option<Arc<str>>,
    /// The seconds that the session outlives a connection. `u32::MAX` is for ever.
    pub expiry: u32,
    /// `None` while a client is connected.
    pub left: Option<Moment>,
}

/// The name differs each time, because a session may start before its forerunner's deletion is committed.
pub fn session_queue(store: &Store, client_id: &str) -> Queue {
    store.queue(&format!("{SESSIONS}{:.100}/{:016x}", client_id.escape_debug().to_string(), fastrand::u64(..)))
}

pub fn retained_key(topic: &str) -> Vec<u8> {
    [RETAINED, &hashed(topic.as_bytes())].concat()
}

pub fn clock(now: Moment) -> Change {
    Change::Broker(CLOCK.into(), Some(json(Reading::at(now))))
}

pub fn module_filters(queue: &Queue, filters: &[Filter]) -> Change {
    Change::State(queue.clone(), MODULE_FILTERS.into(), Some(json(filters)))
}

/// A part of a session, as it is to be stored. `None` and `false` delete it.
pub enum Part<'a> {
    /// With [`super::outbox::Outbox::sent`].
    Head(&'a Head, u64),
    Will(Option<&'a Will>),
    Subscription(&'a Filter, Option<Options>),
    /// A QoS 2 message that awaits its PUBREL, and whether it went to a running flow.
    Received(u16, Option<bool>),
    /// A QoS 2 message that awaits its PUBCOMP.
    Released(u64, bool),
}

impl Part<'_> {
    pub fn change(self, queue: &Queue) -> Change {
        let key = |kind: u8, rest: &[u8]| [&[kind], rest].concat();
        let (key, value) = match self {
            Self::Head(head, sent) => (vec![HEAD], Some(json((head, sent)))),
            Self::Will(will) => {
                let record = will.map(|will| {
                    let mut record = will.delay.to_be_bytes().to_vec();
                    will.message.encode(&mut record);
                    record
                });
                (vec![WILL], record)
            }
            Self::Subscription(filter, options) => {
                (key(SUBSCRIPTION, &hashed(filter.as_str().as_bytes())), options.map(|options| json((filter, options))))
            }
            Self::Received(id, to_flow) => (key(RECEIVED, &id.to_be_bytes()), to_flow.map(|it| vec![it.into()])),
            Self::Released(seq, awaited) => (key(RELEASED, &seq.to_be_bytes()), awaited.then(Vec::new)),
        };
        Change::State(queue.clone(), key, value)
    }
}

fn json(value: impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&value).expect("these types have a JSON form")
}

#[derive(Default)]
pub struct Saved {
    pub clock: Reading,
    pub retained: Retained,
    pub sessions: Vec<(Queue, SavedSession)>,
    /// By the id of the module's queue.
    pub module_filters: HashMap<u64, Vec<Filter>>,
}

#[derive(Default)]
pub struct SavedSession {
    pub head: Head,
    pub sent: u64,
    pub will: Option<Will>,
    pub subscriptions: BTreeMap<Filter, Options>,
    pub received: HashMap<u16, bool>,
    pub released: BTreeSet<u64>,
    pub backlog: Range<u64>,
}

impl Saved {
    pub fn read(store: &Store, view: &View) -> store::Result<Self> {
        let clock = view.get(Table::Broker, CLOCK)?.and_then(|row| serde_json::from_slice(row).ok());
        let mut saved = Self { clock: clock.unwrap_or_default(), ..Self::default() };
        view.scan(Table::Broker, RETAINED, |_, record| {
            Kept::decode(record).into_iter().for_each(|message| saved.retained.set(&Arc::new(message)));
            ControlFlow::Continue(())
        })?;
        for queue in store.queues("") {
            if !queue.name().starts_with(SESSIONS) {
                let row = view.get(Table::State, &queue.state_key(MODULE_FILTERS))?;
                saved.module_filters.extend(row.and_then(|row| Some((queue.id(), serde_json::from_slice(row).ok()?))));
                continue;
            }
            let (mut session, prefix, end) = (SavedSession::default(), queue.state_key(&[]), queue.state().next_seq);
            view.scan(Table::State, &prefix, |key, value| {
                session.take_row(&key[prefix.len()..], value);
                ControlFlow::Continue(())
            })?;
            session.backlog = view.first_record(&queue, 0)?.map_or(end, |(seq, _)| seq)..end;
            if session.head.client_id.is_empty() {
                log::error!("The session {} is damaged. Its messages stay in the store, undelivered", queue.name());
            } else {
                saved.sessions.push((queue, session));
            }
        }
        Ok(saved)
    }
}

impl SavedSession {
    fn take_row(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        match key.split_first()? {
            (&HEAD, _) => (self.head, self.sent) = serde_json::from_slice(value).ok()?,
            (&WILL, _) => {
                let (delay, message) = value.split_first_chunk()?;
                self.will = Some(Will { delay: u32::from_be_bytes(*delay), message: Kept::decode(message)? });
            }
            (&SUBSCRIPTION, _) => self.subscriptions.extend(serde_json::from_slice::<(Filter, Options)>(value).ok()),
            (&RECEIVED, id) => self.received.extend([(u16::from_be_bytes(id.try_into().ok()?), value == [1])]),
            (&RELEASED, seq) => self.released.extend([u64::from_be_bytes(seq.try_into().ok()?)]),
            _ => {}
        }
        Some(())
    }
}

/// Reads about `bytes` from the start of `wanted`, and gives the number at which it stopped.
///
/// `resumed` is for a connection's first read, which must not find what the last one finished.
pub async fn read_backlog(
    store: Store,
    queue: Queue,
    wanted: Range<u64>,
    bytes: usize,
    resumed: bool,
) -> store::Result<(Vec<Parcel>, u64)> {
    let mut end = wanted.end.min(queue.state().next_seq);
    if resumed || end <= wanted.start {
        store.flush().await?;
        end = wanted.end;
    }
    let read = move |view: &View| {
        let (mut parcels, mut size) = (Vec::new(), 0);
        view.records(&queue, wanted.start, |seq, record| {
            if seq >= end || size >= bytes {
                end = end.min(seq);
                return ControlFlow::Break(());
            }
            parcels.extend(Parcel::decode(seq, record).inspect(|parcel| size += parcel.message.size()));
            ControlFlow::Continue(())
        })?;
        Ok((parcels, end))
    };
    store.fetch(read).await
}
