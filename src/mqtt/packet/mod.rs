//! Packets of either version, to and from bytes.
//!
//! - A frame is measured and checked against the size limit before any of it is decoded.
//! - ntex-mqtt's codecs read and write the control packets, and 3.1.1's are shown in version 5's
//!   types. PUBLISH and its plain acknowledgements are read in place, with no copy.

mod control;
pub(super) mod field;
mod publish;
mod reader;
mod v3;

#[cfg(test)]
mod tests;

use bytes::BufMut;
use ntex_bytes::{ByteString, Bytes};
use ntex_mqtt::QoS;

/// The types of the control packets.
pub use ntex_mqtt::v5::codec as v5;

pub use publish::Header;
pub use reader::{Frames, Oversized, Reader};
pub use v5::DisconnectReasonCode as Reason;

use super::Publish;
use crate::settings::Limits;

/// The most bytes that the protocol allows in a packet.
pub const LARGEST: usize = 268_435_455 + 5;

/// A packet may be this much larger than the largest message, for its topic and properties.
const HEADROOM: usize = 1024;

pub fn largest_packet(limits: &Limits) -> usize {
    limits.max_message_size.as_usize().saturating_add(HEADROOM).min(LARGEST)
}

/// A will with none of version 5's properties.
pub fn plain_will(topic: ByteString, message: Bytes, qos: QoS, retain: bool) -> v5::LastWill {
    v5::LastWill {
        qos,
        retain,
        topic,
        message,
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 3.1.1
    V3,
    V5,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Packet<'a> {
    Publish(Header<'a>, Publish<'a>),
    Ack(Ack),
    /// Never one of the acknowledgements of a PUBLISH.
    Control(v5::Packet),
}

/// The packets that follow a PUBLISH, by their first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    PubAck = 0x40,
    PubRec = 0x50,
    PubRel = 0x62,
    PubComp = 0x70,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub step: Step,
    pub id: u16,
    /// Version 5's reason code. 3.1.1 has only success, which is 0.
    pub reason: u8,
}

/// Why a connection must end, as a DISCONNECT would say it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub reason: Reason,
    pub detail: String,
}

impl Fault {
    #[cold]
    pub fn new(reason: Reason, detail: impl ToString) -> Self {
        Self { reason, detail: detail.to_string() }
    }

    #[cold]
    pub fn malformed(detail: impl std::fmt::Display) -> Self {
        Self::new(Reason::MalformedPacket, format_args!("malformed packet: {detail}"))
    }

    #[cold]
    pub fn protocol(detail: impl std::fmt::Display) -> Self {
        Self::new(Reason::ProtocolError, format_args!("protocol error: {detail}"))
    }
}

/// The bytes of exactly one packet.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub bytes: &'a [u8],
    /// What follows the first byte and the length.
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame that `bytes` starts with, if all of it is there. It may have at most `largest` bytes.
    #[inline]
    pub fn first(bytes: &'a [u8], largest: usize) -> Result<Option<Self>, Fault> {
        let Some(mut rest) = bytes.get(1..) else { return Ok(None) };
        let Some(length) = field::number(&mut rest) else {
            return if bytes.len() < 5 { Ok(None) } else { Err(Fault::malformed("its length has over four bytes")) };
        };
        let size = bytes.len() - rest.len() + length;
        if size > largest {
            let detail =
                format_args!("a packet of {size} bytes is over the {largest} that limits.maxMessageSize allows here");
            return Err(Fault::new(Reason::PacketTooLarge, detail));
        }
        Ok(rest.get(..length).map(|body| Self { bytes: &bytes[..size], body }))
    }

    /// The version that a CONNECT asks for, or `None` for one that Millrace does not speak.
    pub fn version(self) -> Result<Option<Version>, Fault> {
        match (self.bytes[0], self.body) {
            (0x10, [0, 4, b'M', b'Q', b'T', b'T', 4, ..]) => Ok(Some(Version::V3)),
            (0x10, [0, 4, b'M', b'Q', b'T', b'T', 5, ..]) => Ok(Some(Version::V5)),
            (0x10, [0, 4, b'M', b'Q', b'T', b'T', ..] | [0, 6, b'M', b'Q', b'I', b's', b'd', b'p', ..]) => Ok(None),
            _ => Err(Fault::protocol("the first packet must be an MQTT CONNECT")),
        }
    }

    /// Whether this is a ping or an acknowledgement, which may overtake the packets before it.
    pub fn may_overtake(self) -> bool {
        matches!(self.bytes[0] >> 4, 4..=7 | 12)
    }

    #[inline]
    pub fn decode(self, version: Version) -> Result<Packet<'a>, Fault> {
        let step = match self.bytes[0] {
            first @ 0x30..=0x3f => return publish::decode(first, self.body, version),
            0x40 => Step::PubAck,
            0x50 => Step::PubRec,
            0x62 => Step::PubRel,
            0x70 => Step::PubComp,
            _ => return control::decode(self, version).map(Packet::Control),
        };
        match *self.body {
            [high, low] if high | low != 0 => Ok(Packet::Ack(Ack::new(step, u16::from_be_bytes([high, low])))),
            [high, low, reason, ..] => {
                control::decode(self, version)?;
                Ok(Packet::Ack(Ack { step, id: u16::from_be_bytes([high, low]), reason }))
            }
            _ => Err(Fault::malformed("an acknowledgement has no packet identifier")),
        }
    }
}

impl Ack {
    pub const ID_NOT_FOUND: u8 = 0x92;

    pub fn new(step: Step, id: u16) -> Self {
        Self { step, id, reason: 0 }
    }

    pub fn is_refusal(self) -> bool {
        self.reason >= 0x80
    }

    #[inline]
    pub fn encode(self, version: Version, out: &mut Vec<u8>) {
        let [high, low] = self.id.to_be_bytes();
        if self.reason == 0 || version == Version::V3 {
            out.put_slice(&[self.step as u8, 2, high, low]);
        } else {
            out.put_slice(&[self.step as u8, 3, high, low, self.reason]);
        }
    }
}

impl Packet<'_> {
    /// Appends the packet. In 3.1.1, whatever that version cannot say is left out.
    pub fn encode(self, version: Version, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            Self::Publish(header, publish) => publish.encode(&header, version, out),
            Self::Ack(ack) => ack.encode(version, out),
            Self::Control(packet) => control::encode(packet, version, out)?,
        }
        Ok(())
    }
}
