//! Between a [`Publish`] and a flow's [`Message`].
//!
//! `meta` has `topic`, `qos` and `retain`, and whichever of `contentType`, `responseTopic`,
//! `correlationData`, `payloadIsUtf8`, `messageExpiry` and `userProperties` the message came with.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::{Property, Publish, Qos, TopicError, topic};
use crate::message::{Data, Format, Map, Message, Text, Timestamp, Value};

/// How many topics' fields are kept for reuse, and the most bytes of topic and properties in each.
const REMEMBERED: usize = 4096;
const LARGEST_REMEMBERED: usize = 512;

/// Makes messages, which share their fields while a topic's flags and properties repeat.
#[derive(Default)]
pub struct MessageMaker {
    /// The last message on each topic, without its topic and payload.
    latest: HashMap<Text, (Publish<'static>, Arc<Map>)>,
}

impl MessageMaker {
    pub fn make(&mut self, publish: &Publish, format: Format, time: Timestamp) -> Message {
        Message::arrived(time, Data::raw(Bytes::copy_from_slice(&publish.payload), format), self.fields(publish))
    }

    fn fields(&mut self, publish: &Publish) -> Arc<Map> {
        if let Some((last, fields)) = self.latest.get(&*publish.topic)
            && (last.qos, last.retain, last.expiry) == (publish.qos, publish.retain, publish.expiry)
            && last.properties.iter().eq(publish.properties.iter())
        {
            return fields.clone();
        }
        let fields = Arc::new(fields_of(publish));
        if publish.topic.len() + publish.properties.len() <= LARGEST_REMEMBERED {
            if self.latest.len() == REMEMBERED {
                self.latest.clear();
            }
            let last = Publish { topic: "".into(), payload: Cow::default(), ..publish.borrowed() }.into_owned();
            self.latest.insert(Text::new(&publish.topic), (last, fields.clone()));
        }
        fields
    }
}

fn fields_of(publish: &Publish) -> Map {
    let mut fields = Map::new();
    fields.insert("topic", &*publish.topic);
    fields.insert("qos", publish.qos as i64);
    fields.insert("retain", publish.retain);
    if let Some(seconds) = publish.expiry {
        fields.insert("messageExpiry", i64::from(seconds));
    }
    let mut users = Vec::new();
    for property in publish.properties() {
        match property {
            Property::PayloadIsUtf8(it) => fields.insert("payloadIsUtf8", it),
            Property::ContentType(it) => fields.insert("contentType", it),
            Property::ResponseTopic(it) => fields.insert("responseTopic", it),
            Property::CorrelationData(it) => fields.insert("correlationData", Bytes::copy_from_slice(it)),
            Property::User(name, value) => users.push((name, value)),
            Property::Expiry(_) | Property::SubscriptionId(_) | Property::WillDelay(_) | Property::TopicAlias(_) => {}
        }
    }
    if !users.is_empty() {
        fields.insert("userProperties", grouped(&users));
    }
    fields
}

/// A name that is given more than once gets a list of its values.
fn grouped(pairs: &[(&str, &str)]) -> Map {
    let mut values: HashMap<&str, Vec<Value>> = HashMap::default();
    for &(name, value) in pairs {
        values.entry(name).or_default().push(value.into());
    }
    let entries = pairs.iter().filter_map(|&(name, _)| {
        let values = <[Value; 1]>::try_from(values.remove(name)?);
        Some((name, values.map_or_else(Value::from, |[only]| only)))
    });
    entries.collect()
}

/// Why a message cannot travel over MQTT. Another attempt would fail too.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unpublishable {
    #[error("cannot publish on {0:?}: {1}")]
    Topic(String, TopicError),
    #[error("meta.{0} must be {1} to be sent as an MQTT property")]
    Property(Text, &'static str),
}

const TEXT: &str = "text of at most 65,535 bytes with no NUL";

impl<'a> Publish<'a> {
    /// The payload of `message`, with the properties that its `meta` names.
    pub fn from_message(
        message: &'a Message,
        topic: impl Into<Cow<'a, str>>,
        qos: Qos,
        retain: bool,
    ) -> Result<Self, Unpublishable> {
        let mut publish = Self { retain, ..Self::new(topic, &message.data.bytes()[..], qos) };
        topic::check_name(&publish.topic)
            .map_err(|error| Unpublishable::Topic(publish.topic.chars().take(200).collect(), error))?;
        for (key, value) in message.meta.fields.iter().filter(|(_, value)| !matches!(value, Value::Null)) {
            publish.set(key, value).map_err(|wanted| Unpublishable::Property(key.clone(), wanted))?;
        }
        Ok(publish)
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<(), &'static str> {
        let property = match (key, value) {
            ("contentType", _) => Property::ContentType(value.as_str().and_then(fitting).ok_or(TEXT)?),
            ("responseTopic", _) => {
                let name = value.as_str().filter(|name| topic::check_name(name).is_ok());
                Property::ResponseTopic(name.ok_or("a topic without wildcards")?)
            }
            ("correlationData", Value::Bytes(it)) if it.len() <= 0xffff => Property::CorrelationData(it),
            ("correlationData", Value::Text(it)) if it.len() <= 0xffff => Property::CorrelationData(it.as_bytes()),
            ("correlationData", _) => return Err("bytes or text of at most 65,535 bytes"),
            // The flow may have replaced the payload since the flag was set.
            ("payloadIsUtf8", Value::Bool(it)) => Property::PayloadIsUtf8(*it && str::from_utf8(&self.payload).is_ok()),
            ("payloadIsUtf8", _) => return Err("true or false"),
            ("messageExpiry", _) => {
                let seconds = if let Value::Int(seconds) = value { u32::try_from(*seconds).ok() } else { None };
                self.expiry = Some(seconds.ok_or("a whole number of seconds")?);
                return Ok(());
            }
            ("userProperties", Value::Map(pairs)) => return self.set_user_properties(pairs),
            ("userProperties", _) => return Err("an object"),
            _ => return Ok(()),
        };
        property.write(self.properties.to_mut());
        Ok(())
    }

    fn set_user_properties(&mut self, pairs: &Map) -> Result<(), &'static str> {
        for (name, value) in pairs.iter() {
            let values = if let Value::List(values) = value { values } else { std::slice::from_ref(value) };
            for value in values.iter().map(Value::to_string) {
                let (name, value) = fitting(name).zip(fitting(&value)).ok_or(TEXT)?;
                Property::User(name, value).write(self.properties.to_mut());
            }
        }
        Ok(())
    }
}

fn fitting(text: &str) -> Option<&str> {
    (text.len() <= 0xffff && !text.contains('\0')).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_reach_meta_and_leave_again_unchanged() {
        let mut publish = Publish { expiry: Some(9), ..Publish::new("a/b", &b"{}"[..], Qos::AtLeastOnce) };
        let users = [Property::User("k", "1"), Property::User("k", "2"), Property::User("l", "3")];
        for property in [Property::ContentType("x/y"), Property::CorrelationData(&[0, 1])].into_iter().chain(users) {
            property.write(publish.properties.to_mut());
        }
        let message = MessageMaker::default().make(&publish, Format::Json, Timestamp::now());
        assert_eq!(message.meta.fields.get("userProperties").unwrap().to_string(), r#"{"k":["1","2"],"l":"3"}"#);
        assert_eq!(Publish::from_message(&message, "a/b", Qos::AtLeastOnce, false), Ok(publish));
    }

    #[test]
    fn fields_are_shared_only_while_they_repeat() {
        let mut maker = MessageMaker::default();
        let mut fields = |qos| maker.fields(&Publish::new("a", Vec::new(), qos));
        let first = fields(Qos::AtMostOnce);
        assert!(Arc::ptr_eq(&first, &fields(Qos::AtMostOnce)));
        assert_eq!(fields(Qos::ExactlyOnce).get("qos"), Some(&Value::Int(2)));
    }

    #[test]
    fn a_field_that_cannot_be_a_property_is_named() {
        let message = Message::new(1i64, Map::from_iter([("responseTopic", "a/#")]));
        let error = Publish::from_message(&message, "a", Qos::AtMostOnce, false).unwrap_err();
        assert!(error.to_string().starts_with("meta.responseTopic must be"), "{error}");
    }
}
