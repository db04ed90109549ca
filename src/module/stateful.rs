//! Transforms that remember something per key.
//!
//! Their clock is the arrival time of their messages, so a backlog gives what live traffic would.
//! The host commits the messages taken, the state and the outputs together: a crash neither loses
//! nor counts a message twice, and the transform holds no claims.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Failure, Port};
use crate::message::{Data, Map, Message, MessageId, Meta, Timestamp, Value};

pub trait Stateful: 'static {
    /// Stored as JSON, so it is part of the data format. It must not depend on the settings for its meaning.
    type State: Default + Serialize + DeserializeOwned;

    fn key(&self, message: &Message) -> Result<Value, Failure>;

    /// A failure must come before any change to `keyed`.
    fn apply(&self, message: &Message, keyed: &mut Keyed<Self::State>) -> Result<(), Failure>;

    /// Called at the time given to [`Keyed::wake_at`].
    fn wake(&self, keyed: &mut Keyed<Self::State>);

    /// Keys that exist before any message has them, and when to wake each if it does not.
    fn expected(&self, _now: Timestamp) -> Vec<(Value, Timestamp)> {
        Vec::new()
    }
}

/// One key's state, for the length of one call.
pub struct Keyed<'a, S> {
    /// When the message arrived, or when the wake-up was due.
    pub now: Timestamp,
    pub key: &'a Value,
    pub state: &'a mut S,
    pub(super) extras: &'a mut Extras,
    pub(super) outputs: &'a mut Vec<(Port, Message)>,
    pub(super) maker: &'a str,
    pub(super) forgotten: bool,
}

/// What the host keeps for a key beside the module's own state.
pub(super) struct Extras {
    pub wake: Option<Timestamp>,
    pub held: Vec<Value>,
    /// How many of `held` are stored already.
    pub stored: usize,
    /// From the key's last message. Outputs descend from it.
    pub lineage: Lineage,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Lineage(pub MessageId, pub u8, pub bool);

impl<S> Keyed<'_, S> {
    /// Sends a message on as it is.
    pub fn pass(&mut self, port: Port, message: &Message) {
        self.outputs.push((port, message.clone()));
    }

    /// Makes a message, with the id that it would get if it were made again.
    pub fn emit(&mut self, data: impl Into<Data>, fields: Map) {
        let Lineage(id, hops, from_notification) = &mut self.extras.lineage;
        *id = id.derive(self.maker, 0);
        let meta = Meta {
            id: *id,
            time: self.now,
            fields: fields.into(),
            edition: 0,
            hops: *hops,
            from_notification: *from_notification,
        };
        self.outputs.push((Port::MAIN, Message { data: data.into(), meta, failure: None }));
    }

    /// Replaces the key's one wake-up.
    pub fn wake_at(&mut self, time: Option<Timestamp>) {
        self.extras.wake = time;
    }

    /// Adds to the key's list of values. Unlike the state, that is not written whole at each change.
    pub fn hold(&mut self, value: Value) {
        self.extras.held.push(value);
    }

    pub fn held(&self) -> &[Value] {
        &self.extras.held
    }

    pub fn take_held(&mut self) -> Vec<Value> {
        self.extras.stored = 0;
        std::mem::take(&mut self.extras.held)
    }

    /// Deletes all that is kept for the key, once this call returns.
    pub fn forget(&mut self) {
        self.forgotten = true;
    }
}

/// A value in a state, kept with the types that JSON lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Exact(pub Value);

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut record = Vec::new();
        self.0.encode(&mut record);
        out.serialize_str(&BASE64_STANDARD.encode(record))
    }
}

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let record = BASE64_STANDARD.decode(String::deserialize(input)?).map_err(Error::custom)?;
        Value::decode(&record).map(Self).map_err(Error::custom)
    }
}
