//! Messages that outlive the buffer they arrived in, and their stored form.
//!
//! The stored form is part of the data format: only add to it.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::clock::{self, Moment};
use crate::message::Meta;
use crate::mqtt::packet::field;
use crate::mqtt::{Publish, Qos};

const RETAIN: u8 = 4;
const FROM_NOTIFICATION: u8 = 8;
const EXPIRES: u8 = 16;
/// Roughly what a kept message costs in memory beyond its own bytes.
pub const OVERHEAD: usize = 160;

/// What a message carries from one flow through the broker to another, so that loops end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lineage {
    pub hops: u8,
    pub from_notification: bool,
}

impl From<&Meta> for Lineage {
    fn from(meta: &Meta) -> Self {
        Self { hops: meta.hops, from_notification: meta.from_notification }
    }
}

/// One copy serves every session that waits for the message.
#[derive(Debug, Default, PartialEq)]
pub struct Kept {
    pub topic: Box<str>,
    pub payload: Bytes,
    properties: Box<[u8]>,
    pub qos: Qos,
    retain: bool,
    expires: Option<Moment>,
    pub lineage: Lineage,
}

impl Kept {
    pub fn new(publish: &Publish, lineage: Lineage, now: Moment) -> Self {
        Self {
            topic: Box::from(&*publish.topic),
            payload: Bytes::copy_from_slice(&publish.payload),
            properties: Box::from(&*publish.properties),
            qos: publish.qos,
            retain: publish.retain,
            expires: publish.expiry.map(|seconds| clock::after(now, seconds)),
            lineage,
        }
    }

    pub fn publish(&self, now: Moment) -> Publish<'_> {
        Publish {
            retain: self.retain,
            expiry: self.expires.map(|at| at.saturating_sub(now).div_ceil(1000).try_into().unwrap_or(u32::MAX)),
            properties: Cow::Borrowed(&self.properties),
            ..Publish::new(&*self.topic, &*self.payload, self.qos)
        }
    }

    pub fn has_expired(&self, now: Moment) -> bool {
        self.expires.is_some_and(|at| at < now)
    }

    pub fn size(&self) -> usize {
        self.topic.len() + self.payload.len() + self.properties.len() + OVERHEAD
    }

    /// Flags, hops, the time of expiry if there is one, topic, properties, and the payload to the end.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flags = u8::from(self.retain) * RETAIN
            + u8::from(self.lineage.from_notification) * FROM_NOTIFICATION
            + u8::from(self.expires.is_some()) * EXPIRES;
        out.put_slice(&[self.qos as u8 | flags, self.lineage.hops]);
        if let Some(at) = self.expires {
            out.put_u64(at);
        }
        field::put_binary(out, self.topic.as_bytes());
        field::put_number(out, self.properties.len());
        out.put_slice(&self.properties);
        out.put_slice(&self.payload);
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let (&[flags, hops], mut rest) = record.split_first_chunk()?;
        Some(Self {
            expires: if flags & EXPIRES == 0 { None } else { Some(rest.try_get_u64().ok()?) },
            topic: field::text(&mut rest)?.into(),
            properties: field::properties(&mut rest)?.into(),
            payload: Bytes::copy_from_slice(rest),
            qos: (flags & 3).try_into().ok()?,
            retain: flags & RETAIN != 0,
            lineage: Lineage { hops, from_notification: flags & FROM_NOTIFICATION != 0 },
        })
    }
}

/// How one subscriber is to get a message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub qos: Qos,
    pub retain: bool,
    pub subscription_ids: Vec<u32>,
}

/// A message for one session.
#[derive(Clone, Debug, PartialEq)]
pub struct Parcel {
    pub message: Arc<Kept>,
    pub terms: Terms,
    /// Its place among the session's messages of QoS 1 and 2. It means nothing at QoS 0.
    pub seq: u64,
}

impl Parcel {
    /// The terms, then the message.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.terms.qos as u8 | (u8::from(self.terms.retain) * RETAIN));
        field::put_number(out, self.terms.subscription_ids.len());
        self.terms.subscription_ids.iter().for_each(|&id| out.put_u32(id));
        self.message.encode(out);
    }

    pub fn decode(seq: u64, record: &[u8]) -> Option<Self> {
        let (&flags, mut rest) = record.split_first()?;
        let subscription_ids =
            (0..field::number(&mut rest)?).map(|_| rest.try_get_u32().ok()).collect::<Option<_>>()?;
        let terms = Terms { qos: (flags & 3).try_into().ok()?, retain: flags & RETAIN != 0, subscription_ids };
        Some(Self { message: Arc::new(Kept::decode(rest)?), terms, seq })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_parcel_comes_back_whole_and_counts_down_its_expiry() {
        let publish = Publish { expiry: Some(10), ..Publish::new("a/b", &b"x"[..], Qos::ExactlyOnce) };
        let message = Arc::new(Kept::new(&publish, Lineage { hops: 3, from_notification: true }, 500));
        let terms = Terms { qos: Qos::AtLeastOnce, retain: true, subscription_ids: vec![1, 70_000] };
        let (parcel, mut record) = (Parcel { message, terms, seq: 7 }, Vec::new());
        parcel.encode(&mut record);
        assert_eq!(Parcel::decode(7, &record).as_ref(), Some(&parcel));
        assert_eq!(parcel.message.publish(4000).expiry, Some(7));
        assert_eq!([10_500, 10_501].map(|now| parcel.message.has_expired(now)), [false, true]);
    }
}
