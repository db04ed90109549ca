//! The stored form of messages and values. It is part of the data format: only add to it.
//!
//! A message is its id (16 bytes), time, edition, hops, flags, fields, an optional failure note,
//! a payload tag and the payload, which runs to the end. Lengths and counts are LEB128; other
//! numbers are little-endian.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Timelike};
use uuid::Uuid;

use super::{Data, FailureNote, Format, Map, Message, MessageId, Meta, Timestamp, Value};

/// A payload's tag is its format's place here, or [`TYPED`].
const FORMATS: [Format; 5] = [Format::Json, Format::Text, Format::Bytes, Format::Ndjson, Format::Csv];
/// The payload is a tagged value, because it holds something that JSON would turn into text.
const TYPED: u8 = 0x80;
const FROM_NOTIFICATION: u8 = 1;
const HAS_FAILURE: u8 = 2;
/// Far above any `limits.maxNesting`; it only keeps a forged record from overflowing the stack.
const DEEPEST: usize = 1024;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not a stored message")]
pub struct Undecodable;

impl Message {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let meta = &self.meta;
        out.put_slice(meta.id.0.as_bytes());
        put_time(out, meta.time);
        put_count(out, meta.edition as usize);
        out.put_u8(meta.hops);
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        out.put_u8(flag(meta.from_notification, FROM_NOTIFICATION) | flag(self.failure.is_some(), HAS_FAILURE));
        put_map(out, &meta.fields);
        if let Some(note) = &self.failure {
            put_bytes(out, note.message.as_bytes());
            put_bytes(out, note.module.as_bytes());
            put_count(out, note.attempts as usize);
        }
        if let Some(value) = self.data.beyond_bytes() {
            out.put_u8(TYPED);
            value.encode(out);
        } else {
            let place = FORMATS.iter().position(|format| *format == self.data.format());
            out.put_u8(place.expect("every format is listed") as u8);
            out.put_slice(self.data.bytes());
        }
    }

    pub fn decode(record: &[u8]) -> Result<Self, Undecodable> {
        Reader(record).message().ok_or(Undecodable)
    }
}

impl Value {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.put_u8(0),
            Self::Bool(it) => out.put_u8(1 + u8::from(*it)),
            Self::Int(it) => tagged(out, 3).put_i64_le(*it),
            Self::UInt(it) => tagged(out, 4).put_u64_le(*it),
            Self::Float(it) => tagged(out, 5).put_f64_le(*it),
            Self::Text(it) => put_bytes(tagged(out, 6), it.as_bytes()),
            Self::Bytes(it) => put_bytes(tagged(out, 7), it),
            Self::Timestamp(it) => put_time(tagged(out, 8), *it),
            Self::Date(it) => tagged(out, 9).put_i32_le(it.num_days_from_ce()),
            Self::Time(it) => {
                tagged(out, 10).put_u32_le(it.num_seconds_from_midnight());
                out.put_u32_le(it.nanosecond());
            }
            Self::List(items) => {
                put_count(tagged(out, 11), items.len());
                items.iter().for_each(|item| item.encode(out));
            }
            Self::Map(map) => put_map(tagged(out, 12), map),
        }
    }

    pub fn decode(record: &[u8]) -> Result<Self, Undecodable> {
        Reader(record).value(DEEPEST).ok_or(Undecodable)
    }
}

fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}

fn put_count(out: &mut Vec<u8>, mut count: usize) {
    while count > 0x7f {
        out.push(count as u8 | 0x80);
        count >>= 7;
    }
    out.push(count as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

fn put_time(out: &mut Vec<u8>, time: Timestamp) {
    out.put_i64_le(time.0.timestamp());
    out.put_u32_le(time.0.timestamp_subsec_nanos());
}

fn put_map(out: &mut Vec<u8>, map: &Map) {
    put_count(out, map.len());
    for (key, value) in map.iter() {
        put_bytes(out, key.as_bytes());
        value.encode(out);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn message(mut self) -> Option<Message> {
        let id = MessageId(Uuid::from_u128(self.0.try_get_u128().ok()?));
        let (time, edition) = (self.time()?, self.count()?);
        let (hops, flags) = (self.byte()?, self.byte()?);
        let fields = Arc::new(self.map(DEEPEST)?);
        let meta = Meta { id, time, fields, edition, hops, from_notification: flags & FROM_NOTIFICATION != 0 };
        let failure = match flags & HAS_FAILURE {
            0 => None,
            _ => Some(Arc::new(FailureNote {
                message: self.text()?.into(),
                module: self.text()?.into(),
                attempts: self.count()?,
            })),
        };
        let data = match self.byte()? {
            TYPED => self.value(DEEPEST)?.into(),
            place => Data::raw(Bytes::copy_from_slice(self.0), *FORMATS.get(usize::from(place))?),
        };
        Some(Message { data, meta, failure })
    }

    fn value(&mut self, levels: usize) -> Option<Value> {
        let inner = levels.checked_sub(1)?;
        Some(match self.byte()? {
            0 => Value::Null,
            tag @ (1 | 2) => Value::Bool(tag == 2),
            3 => self.0.try_get_i64_le().ok()?.into(),
            4 => self.0.try_get_u64_le().ok()?.into(),
            5 => self.0.try_get_f64_le().ok()?.into(),
            6 => self.text()?.into(),
            7 => Bytes::copy_from_slice(self.bytes()?).into(),
            8 => self.time()?.into(),
            9 => Value::Date(NaiveDate::from_num_days_from_ce_opt(self.0.try_get_i32_le().ok()?)?),
            10 => Value::Time(NaiveTime::from_num_seconds_from_midnight_opt(self.word()?, self.word()?)?),
            11 => (0..self.count()?).map(|_| self.value(inner)).collect::<Option<Vec<_>>>()?.into(),
            12 => self.map(inner)?.into(),
            _ => return None,
        })
    }

    fn map(&mut self, levels: usize) -> Option<Map> {
        (0..self.count()?).map(|_| Some((self.text()?, self.value(levels)?))).collect()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn word(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    fn count(&mut self) -> Option<u32> {
        let mut count = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = self.byte()?;
            count |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(count);
            }
        }
        None
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.count()? as usize;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    fn time(&mut self) -> Option<Timestamp> {
        DateTime::from_timestamp(self.0.try_get_i64_le().ok()?, self.word()?).map(Timestamp)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            "\u{feff}?\\PC{0,30}".prop_map(Value::from),
            any::<Vec<u8>>().prop_map(|bytes| Bytes::from(bytes).into()),
            any::<i64>().prop_map(|nanos| Timestamp(DateTime::from_timestamp_nanos(nanos)).into()),
            (1..900_000).prop_map(|days| Value::Date(NaiveDate::from_num_days_from_ce_opt(days).unwrap())),
            (0..86_400u32).prop_map(|at| Value::Time(NaiveTime::from_num_seconds_from_midnight_opt(at, at).unwrap())),
        ];
        leaf.prop_recursive(3, 20, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec(("[a-c]{0,2}", inner), 0..4).prop_map(|pairs| Map::from_iter(pairs).into()),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_stored_message_comes_back_whole(data in values(), field in values(), edition: u32, failed: bool) {
            let mut message = Message::new(data.clone(), Map::from_iter([("field", field)]));
            message.meta.edition = edition;
            message.meta.from_notification = !failed;
            message.failure = failed.then(|| Arc::new(FailureNote { message: "no".into(), module: "m".into(), attempts: edition }));
            let mut record = Vec::new();
            message.encode(&mut record);
            let back = Message::decode(&record).unwrap();
            prop_assert_eq!(back.data.value().unwrap(), &data);
            prop_assert_eq!(back.data.bytes(), message.data.bytes());
            prop_assert_eq!(back.meta, message.meta);
            prop_assert_eq!(back.failure, message.failure);
        }

        #[test]
        fn a_cut_value_is_refused(value in values(), cut: prop::sample::Index) {
            let mut record = Vec::new();
            value.encode(&mut record);
            prop_assert_eq!(Value::decode(&record[..cut.index(record.len())]), Err(Undecodable));
        }
    }

    #[test]
    fn an_untouched_payload_is_stored_byte_for_byte() {
        let message = Message::new(Data::raw(&b"{ \"a\" : 1.50 }"[..], Format::Json), Map::new());
        message.data.value().unwrap();
        let mut record = Vec::new();
        message.encode(&mut record);
        assert_eq!(Message::decode(&record).unwrap().data.bytes(), &b"{ \"a\" : 1.50 }"[..]);
    }
}
