//! A dead letter as a line of an export or of the archive.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::{Data, FlowId, Message, ModuleId, ModuleKey, Timestamp, Value};
use crate::runtime::RuntimeError;
use crate::store::{DeadLetter, LetterId};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LetterLine {
    pub id: LetterId,
    pub flow: FlowId,
    pub module: ModuleKey,
    pub reason: String,
    pub attempts: u32,
    pub time: Timestamp,
    /// For people. A change to its `data` is imported as an edit.
    pub message: Readable,
    /// The whole message exactly as it was stored, in Base64.
    pub record: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Readable {
    pub data: Value,
    #[serde(default)]
    pub meta: Value,
}

impl LetterLine {
    pub(super) fn new(
        module: &ModuleId,
        id: LetterId,
        DeadLetter { message, reason, attempts, time }: DeadLetter,
    ) -> Self {
        let mut record = Vec::new();
        message.encode(&mut record);
        let message = Readable { data: message.data.readable(), meta: message.meta.to_value() };
        let (flow, module) = (module.flow.clone(), module.key.clone());
        Self { id, flow, module, reason, attempts, time, message, record: BASE64_STANDARD.encode(record) }
    }

    pub(super) fn into_letter(self) -> Result<DeadLetter, RuntimeError> {
        let broken = |error: &dyn std::error::Error| {
            RuntimeError::NotALetter(format!("the record of letter {}: {error}", self.id))
        };
        let record = BASE64_STANDARD.decode(&self.record).map_err(|error| broken(&error))?;
        let mut message = Message::decode(&record).map_err(|error| broken(&error))?;
        if !reads_the_same(&message.data.readable(), &self.message.data) {
            edit(&mut message, self.message.data.into());
        }
        Ok(DeadLetter { message, reason: self.reason, attempts: self.attempts, time: Timestamp::now() })
    }
}

/// An edited message is meant to take effect even where the original was seen, so its `Idempotency-Key` changes.
pub(super) fn edit(message: &mut Message, data: Data) {
    message.data = data;
    message.meta.edition = fastrand::u32(1..);
}

/// Whether `read` is what `stored` gives after a trip through JSON, in any time zone and through tools that rewrite `1.0` as `1`.
fn reads_the_same(stored: &Value, read: &Value) -> bool {
    match (stored, read) {
        (Value::List(stored), Value::List(read)) => {
            stored.len() == read.len() && stored.iter().zip(&**read).all(|(a, b)| reads_the_same(a, b))
        }
        (Value::Map(stored), Value::Map(read)) => {
            stored.len() == read.len()
                && stored.iter().zip(read.iter()).all(|(a, b)| a.0 == b.0 && reads_the_same(a.1, b.1))
        }
        (Value::Timestamp(stored), Value::Text(read)) => {
            read.parse().is_ok_and(|read: Timestamp| read.0.timestamp_millis() == stored.0.timestamp_millis())
        }
        (Value::Bytes(_) | Value::Date(_) | Value::Time(_), Value::Text(read)) => stored.to_string() == *read,
        (Value::Float(stored), Value::Int(read)) => *stored == *read as f64,
        (Value::Float(stored), Value::Null) => !stored.is_finite(),
        _ => stored == read,
    }
}
