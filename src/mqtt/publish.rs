//! An application message, whichever version of the protocol carries it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Property;

/// The quality of service: 0 is at most once, 1 at least once, 2 exactly once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "u8", into = "u8")]
#[schemars(inline, extend("maximum" = 2))]
pub enum Qos {
    AtMostOnce,
    #[default]
    AtLeastOnce,
    ExactlyOnce,
}

impl TryFrom<u8> for Qos {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        match number {
            0 => Ok(Self::AtMostOnce),
            1 => Ok(Self::AtLeastOnce),
            2 => Ok(Self::ExactlyOnce),
            _ => Err("a QoS is 0, 1 or 2"),
        }
    }
}

impl From<Qos> for u8 {
    fn from(qos: Qos) -> Self {
        qos as Self
    }
}

impl From<ntex_mqtt::QoS> for Qos {
    fn from(qos: ntex_mqtt::QoS) -> Self {
        [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce][qos as usize]
    }
}

impl From<Qos> for ntex_mqtt::QoS {
    fn from(qos: Qos) -> Self {
        [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce][qos as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Publish<'a> {
    /// Passes [`super::topic::check_name`], except that it is empty in a packet that uses an alias.
    pub topic: Cow<'a, str>,
    pub payload: Cow<'a, [u8]>,
    pub qos: Qos,
    pub retain: bool,
    /// The seconds that the message has left to live.
    pub expiry: Option<u32>,
    /// The properties that travel unchanged from publisher to subscriber, as [`Property::write`] writes them.
    pub properties: Cow<'a, [u8]>,
}

impl<'a> Publish<'a> {
    pub fn new(topic: impl Into<Cow<'a, str>>, payload: impl Into<Cow<'a, [u8]>>, qos: Qos) -> Self {
        Self { topic: topic.into(), payload: payload.into(), qos, ..Self::default() }
    }

    pub fn properties(&self) -> impl Iterator<Item = Property<'_>> {
        let mut rest = &*self.properties;
        std::iter::from_fn(move || Property::read(&mut rest))
    }

    /// The bytes that the message holds.
    pub fn size(&self) -> usize {
        self.topic.len() + self.payload.len() + self.properties.len()
    }

    pub fn borrowed(&self) -> Publish<'_> {
        Publish {
            topic: Cow::Borrowed(&self.topic),
            payload: Cow::Borrowed(&self.payload),
            properties: Cow::Borrowed(&self.properties),
            ..*self
        }
    }

    pub fn into_owned(self) -> Publish<'static> {
        Publish {
            topic: self.topic.into_owned().into(),
            payload: self.payload.into_owned().into(),
            properties: self.properties.into_owned().into(),
            ..self
        }
    }
}
