//! A message: its payload and what is known about it.

use std::sync::Arc;

use super::{Data, Map, MessageId, ModuleId, Timestamp, Value};

/// Clones share the payload and the source's fields.
#[derive(Clone, Debug)]
pub struct Message {
    pub data: Data,
    pub meta: Meta,
    /// Set on a message that left a `failed` port. Users see it as `crosser`.
    pub failure: Option<Arc<FailureNote>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    pub id: MessageId,
    pub time: Timestamp,
    /// What the source knows: `topic`, `headers` and so on. Never holds `id` or `time`.
    pub fields: Arc<Map>,
    /// Changes when the same id is meant to take effect anew, as after an edit of a dead letter.
    pub edition: u32,
    /// How many times the message and its ancestors went from a flow into the embedded broker.
    pub hops: u8,
    /// Whether the message descends from a notification, and so may raise none about itself.
    pub from_notification: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FailureNote {
    pub message: String,
    /// The key of the module in which the message failed.
    pub module: String,
    pub attempts: u32,
}

impl Message {
    /// A message that arrives now.
    pub fn new(data: impl Into<Data>, fields: impl Into<Arc<Map>>) -> Self {
        Self::arrived(Timestamp::now(), data, fields)
    }

    /// For a source that reads the clock once for a batch.
    pub fn arrived(time: Timestamp, data: impl Into<Data>, fields: impl Into<Arc<Map>>) -> Self {
        let meta = Meta {
            id: MessageId::unique(),
            time,
            fields: fields.into(),
            edition: 0,
            hops: 0,
            from_notification: false,
        };
        Self { data: data.into(), meta, failure: None }
    }

    /// The same message with another payload.
    pub fn with_data(&self, data: impl Into<Data>) -> Self {
        Self { data: data.into(), meta: self.meta.clone(), failure: self.failure.clone() }
    }

    /// Lets a destination recognise a repeat of this message from `module`.
    pub fn idempotency_key(&self, module: &ModuleId) -> MessageId {
        self.meta.id.derive(module.flow.as_str(), 0).derive(module.key.as_str(), self.meta.edition.into())
    }

    /// Roughly the bytes that the message holds, for queue limits.
    #[inline]
    pub fn size(&self) -> usize {
        self.data.size() + self.meta.fields.size()
    }

    /// `crosser`, as users see it.
    pub fn crosser(&self) -> Value {
        let mut map = Map::from_iter([("success", self.failure.is_none())]);
        if let Some(note) = &self.failure {
            map.insert("message", note.message.as_str());
            map.insert("module", note.module.as_str());
            map.insert("attempts", i64::from(note.attempts));
        }
        map.into()
    }

    /// The whole message for people to read.
    pub fn to_value(&self) -> Value {
        let data = self.data.readable();
        Map::from_iter([("data", data), ("meta", self.meta.to_value()), ("crosser", self.crosser())]).into()
    }
}

impl Meta {
    /// `meta`, as users see it.
    pub fn to_value(&self) -> Value {
        let own = [("id", self.id.to_string().into()), ("time", self.time.into())];
        let fields = self.fields.iter().map(|(key, value)| (key.as_str(), value.clone()));
        own.into_iter().chain(fields).collect::<Map>().into()
    }
}
