//! The PUBLISH packet.

use std::borrow::Cow;

use bytes::{Buf, BufMut};

use super::{Fault, Packet, Reason, Version, field};
use crate::mqtt::{Property, Publish, Qos, TopicError, topic};

/// What a PUBLISH says that holds for one connection only.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header<'a> {
    /// The packet identifier, which is 0 at QoS 0 and only then.
    pub id: u16,
    pub dup: bool,
    /// The topic alias, or 0 for none.
    pub alias: u16,
    pub subscription_ids: Cow<'a, [u32]>,
}

impl Header<'_> {
    pub fn new(id: u16) -> Self {
        Self { id, ..Self::default() }
    }
}

#[inline]
pub(super) fn decode(first: u8, mut body: &[u8], version: Version) -> Result<Packet<'_>, Fault> {
    let short = || Fault::malformed("a PUBLISH is shorter than its header");
    let qos = Qos::try_from(first >> 1 & 3).map_err(Fault::malformed)?;
    let topic = field::binary(&mut body).ok_or_else(short)?;
    let topic = str::from_utf8(topic).map_err(|_| Fault::malformed("a topic is not UTF-8"))?;
    let id = if qos == Qos::AtMostOnce { 0 } else { body.try_get_u16().map_err(|_| short())? };
    let mut header = Header { dup: first & 8 != 0, ..Header::new(id) };
    if id == 0 && (qos != Qos::AtMostOnce || header.dup) {
        return Err(Fault::malformed("a PUBLISH has packet identifier 0, or DUP at QoS 0"));
    }
    let properties = if version == Version::V5 { field::properties(&mut body).ok_or_else(short)? } else { &[] };
    let mut publish = Publish { retain: first & 1 != 0, ..Publish::new(topic, body, qos) };
    if !properties.is_empty() {
        sort_properties(properties, &mut header, &mut publish)?;
    }
    match topic::check_name(topic) {
        Ok(()) => {}
        Err(TopicError::Empty) if header.alias != 0 => {}
        Err(error @ TopicError::Empty) => return Err(Fault::protocol(error)),
        Err(error @ TopicError::Nul) => return Err(Fault::malformed(error)),
        Err(error) => return Err(Fault::new(Reason::TopicNameInvalid, error)),
    }
    Ok(Packet::Publish(header, publish))
}

/// Checks the properties, and takes out those that are not passed on as they are.
fn sort_properties<'a>(all: &'a [u8], header: &mut Header, publish: &mut Publish<'a>) -> Result<(), Fault> {
    let (mut rest, mut seen) = (all, 0u64);
    while !rest.is_empty() {
        let start = all.len() - rest.len();
        let property = Property::read(&mut rest).filter(|property| !matches!(property, Property::WillDelay(_)));
        let property = property.ok_or_else(|| Fault::malformed("a property of a PUBLISH is invalid"))?;
        if seen & 1 << property.id() != 0 && !matches!(property, Property::User(..) | Property::SubscriptionId(_)) {
            return Err(Fault::protocol("a property is given twice"));
        }
        seen |= 1 << property.id();
        match property {
            Property::TopicAlias(0) => return Err(Fault::new(Reason::TopicAliasInvalid, "a topic alias cannot be 0")),
            Property::SubscriptionId(0) => return Err(Fault::protocol("a subscription identifier cannot be 0")),
            Property::ResponseTopic(name) if topic::check_name(name).is_err() => {
                return Err(Fault::protocol("a response topic is empty or has a wildcard"));
            }
            Property::TopicAlias(alias) => header.alias = alias,
            Property::SubscriptionId(id) => header.subscription_ids.to_mut().push(id),
            Property::Expiry(seconds) => publish.expiry = Some(seconds),
            _ if publish.properties.len() == start => publish.properties = all[..all.len() - rest.len()].into(),
            _ => property.write(publish.properties.to_mut()),
        }
    }
    Ok(())
}

impl Publish<'_> {
    /// The bytes that [`Self::encode`] appends. Above [`super::LARGEST`], it cannot be sent at all.
    #[inline]
    pub fn packet_size(&self, header: &Header, version: Version) -> usize {
        let length = self.body_size(header, version);
        1 + field::number_size(length) + length
    }

    #[inline]
    pub fn encode(&self, header: &Header, version: Version, out: &mut Vec<u8>) {
        self.encode_head(header, version, out);
        out.extend_from_slice(&self.payload);
    }

    /// Appends all of the packet but its payload.
    #[inline]
    pub fn encode_head(&self, header: &Header, version: Version, out: &mut Vec<u8>) {
        out.push(0x30 | u8::from(header.dup) << 3 | (self.qos as u8) << 1 | u8::from(self.retain));
        field::put_number(out, self.body_size(header, version));
        field::put_binary(out, self.topic.as_bytes());
        if self.qos != Qos::AtMostOnce {
            out.put_u16(header.id);
        }
        if version == Version::V5 {
            field::put_number(out, self.properties_size(header));
            out.extend_from_slice(&self.properties);
            let alias = (header.alias != 0).then_some(Property::TopicAlias(header.alias));
            let ids = header.subscription_ids.iter().copied().map(Property::SubscriptionId);
            self.expiry.map(Property::Expiry).into_iter().chain(alias).chain(ids).for_each(|it| it.write(out));
        }
    }

    #[inline]
    fn body_size(&self, header: &Header, version: Version) -> usize {
        let id = if self.qos == Qos::AtMostOnce { 0 } else { 2 };
        let properties = (version == Version::V5).then(|| self.properties_size(header));
        2 + self.topic.len() + id + properties.map_or(0, |size| field::number_size(size) + size) + self.payload.len()
    }

    #[inline]
    fn properties_size(&self, header: &Header) -> usize {
        let ids: usize = header.subscription_ids.iter().map(|&id| 1 + field::number_size(id as usize)).sum();
        self.properties.len() + 5 * usize::from(self.expiry.is_some()) + 3 * usize::from(header.alias != 0) + ids
    }
}
