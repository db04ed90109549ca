//! The MQTT 5 properties of a message. They stay bytes unless a flow reads them.

use bytes::{Buf, BufMut};

use super::packet::field;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Property<'a> {
    PayloadIsUtf8(bool),
    Expiry(u32),
    ContentType(&'a str),
    ResponseTopic(&'a str),
    CorrelationData(&'a [u8]),
    SubscriptionId(u32),
    WillDelay(u32),
    TopicAlias(u16),
    User(&'a str, &'a str),
}

impl<'a> Property<'a> {
    /// Takes one property off the front, unless what is there is malformed.
    pub(super) fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(match bytes.try_get_u8().ok()? {
            0x01 => Self::PayloadIsUtf8(bytes.try_get_u8().ok()?.try_into().ok()?),
            0x02 => Self::Expiry(bytes.try_get_u32().ok()?),
            0x03 => Self::ContentType(field::text(bytes)?),
            0x08 => Self::ResponseTopic(field::text(bytes)?),
            0x09 => Self::CorrelationData(field::binary(bytes)?),
            0x0b => Self::SubscriptionId(field::number(bytes)? as u32),
            0x18 => Self::WillDelay(bytes.try_get_u32().ok()?),
            0x23 => Self::TopicAlias(bytes.try_get_u16().ok()?),
            0x26 => Self::User(field::text(bytes)?, field::text(bytes)?),
            _ => return None,
        })
    }

    /// Text and binary data must fit in 65,535 bytes, and text must hold no NUL.
    pub fn write(self, out: &mut Vec<u8>) {
        out.push(self.id());
        match self {
            Self::PayloadIsUtf8(it) => out.push(it.into()),
            Self::Expiry(seconds) | Self::WillDelay(seconds) => out.put_u32(seconds),
            Self::ContentType(text) | Self::ResponseTopic(text) => field::put_binary(out, text.as_bytes()),
            Self::CorrelationData(bytes) => field::put_binary(out, bytes),
            Self::SubscriptionId(id) => field::put_number(out, id as usize),
            Self::TopicAlias(alias) => out.put_u16(alias),
            Self::User(name, value) => {
                field::put_binary(out, name.as_bytes());
                field::put_binary(out, value.as_bytes());
            }
        }
    }

    pub(super) fn id(self) -> u8 {
        match self {
            Self::PayloadIsUtf8(_) => 0x01,
            Self::Expiry(_) => 0x02,
            Self::ContentType(_) => 0x03,
            Self::ResponseTopic(_) => 0x08,
            Self::CorrelationData(_) => 0x09,
            Self::SubscriptionId(_) => 0x0b,
            Self::WillDelay(_) => 0x18,
            Self::TopicAlias(_) => 0x23,
            Self::User(..) => 0x26,
        }
    }
}
