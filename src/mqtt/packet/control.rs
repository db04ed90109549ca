//! Control packets through ntex-mqtt's codecs, with the checks that those leave out.

use ntex_bytes::{BytePages, BytesMut};
use ntex_codec::{Decoder, Encoder};
use ntex_mqtt::error::DecodeError;
use ntex_mqtt::v3::codec as old;

use super::{Fault, Frame, Reason, Version, field, v3, v5};
use crate::mqtt::Property;

pub(super) fn decode(frame: Frame, version: Version) -> Result<v5::Packet, Fault> {
    let mut bytes = BytesMut::copy_from_slice(frame.bytes);
    if frame.bytes[0] == 0x10 {
        let body = &mut bytes[frame.bytes.len() - frame.body.len()..];
        vet_connect(frame.body, version, body).ok_or_else(|| Fault::malformed("a CONNECT has a bad flag or field"))?;
    }
    let packet = match version {
        Version::V3 => match old::Codec::new().decode(&mut bytes) {
            Ok(Some(old::Decoded::Packet(packet, _))) => Some(v3::raise(packet)),
            // An empty id for a lasting session gets a CONNACK, where other faults get none.
            Err(DecodeError::InvalidClientId) => Some(v3::nameless_connect()),
            other => other.map(|_| None).map_err(Fault::malformed)?,
        },
        Version::V5 => match v5::Codec::new().decode(&mut bytes).map_err(Fault::malformed)? {
            Some(v5::Decoded::Packet(packet, _)) => Some(packet),
            _ => None,
        },
    };
    let packet = packet.filter(|_| bytes.is_empty()).ok_or_else(|| Fault::malformed("its length is wrong"))?;
    vet(&packet, frame.body, version)?;
    Ok(packet)
}

pub(super) fn encode(packet: v5::Packet, version: Version, out: &mut Vec<u8>) -> Result<(), Fault> {
    let mut pages = BytePages::default();
    let encoded = match version {
        Version::V3 => {
            v3::lower(packet).map_or(Ok(()), |it| old::Codec::new().encodev(old::Encoded::Packet(it), &mut pages))
        }
        Version::V5 => v5::Codec::new().encodev(packet.into(), &mut pages),
    };
    encoded
        .map_err(|error| Fault::new(Reason::ImplementationSpecificError, format!("cannot write a packet: {error}")))?;
    pages.iter().for_each(|page| out.extend_from_slice(page));
    Ok(())
}

/// The codec takes a will's message expiry of 0 for a fault, so that becomes 1 in `copy`.
fn vet_connect(body: &[u8], version: Version, copy: &mut [u8]) -> Option<()> {
    let (flags, mut rest) = (*body.get(7)?, body.get(10..)?);
    let [user, password, will] = [0x80, 0x40, 0x04].map(|flag| flags & flag != 0);
    if (!will && flags & 0x38 != 0) || (version == Version::V3 && password && !user) {
        return None;
    }
    if version == Version::V5 {
        field::properties(&mut rest)?;
    }
    field::text(&mut rest)?;
    if will {
        let mut properties = if version == Version::V5 { field::properties(&mut rest)? } else { &[] };
        while !properties.is_empty() {
            if Property::read(&mut properties)? == Property::Expiry(0) {
                copy[body.len() - rest.len() - properties.len() - 1] = 1;
            }
        }
        field::text(&mut rest)?;
        field::binary(&mut rest)?;
    }
    if user {
        field::text(&mut rest)?;
    }
    if password {
        field::binary(&mut rest)?;
    }
    rest.is_empty().then_some(())
}

fn vet(packet: &v5::Packet, body: &[u8], version: Version) -> Result<(), Fault> {
    match packet {
        v5::Packet::PingRequest | v5::Packet::PingResponse if !body.is_empty() => {
            Err(Fault::malformed("a ping has a body"))
        }
        v5::Packet::Disconnect(_) if version == Version::V3 && !body.is_empty() => {
            Err(Fault::malformed("a DISCONNECT has a body"))
        }
        v5::Packet::Subscribe(subscribe) => {
            let reserved = if version == Version::V3 { 0xfc } else { 0xc0 };
            let mut end = body.len();
            for (filter, _) in subscribe.topic_filters.iter().rev() {
                if body[end - 1] & reserved != 0 {
                    return Err(Fault::malformed("a SUBSCRIBE sets a reserved bit"));
                }
                end -= 2 + filter.len() + 1;
            }
            vet_filters(subscribe.topic_filters.iter().map(|(filter, _)| filter.as_str()))
        }
        v5::Packet::Unsubscribe(unsubscribe) => vet_filters(unsubscribe.topic_filters.iter().map(|it| it.as_str())),
        _ => Ok(()),
    }
}

fn vet_filters<'a>(mut filters: impl ExactSizeIterator<Item = &'a str>) -> Result<(), Fault> {
    if filters.len() == 0 {
        return Err(Fault::protocol("a SUBSCRIBE or UNSUBSCRIBE names no topic filter"));
    }
    if filters.any(|filter| filter.contains('\0')) {
        return Err(Fault::malformed("a topic filter contains the NUL character"));
    }
    Ok(())
}
