//! The payload of a message, as bytes, as a value, or both.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::{Format, ParseError, Value};

/// Immutable and shared: an edit makes new `Data`. Whichever form is missing is made on first use.
#[derive(Clone, Debug)]
pub struct Data(Arc<Forms>);

#[derive(Debug)]
struct Forms {
    format: Format,
    /// Whether the value came first, so that the bytes may say less than it does.
    made: bool,
    bytes: OnceLock<Bytes>,
    value: OnceLock<Result<Value, ParseError>>,
}

impl Data {
    /// A payload as it arrived.
    pub fn raw(bytes: impl Into<Bytes>, format: Format) -> Self {
        Self(Arc::new(Forms { format, made: false, bytes: bytes.into().into(), value: OnceLock::new() }))
    }

    pub fn format(&self) -> Format {
        self.0.format
    }

    pub fn value(&self) -> Result<&Value, ParseError> {
        self.0.value.get_or_init(|| self.0.format.parse(self.bytes())).as_ref().map_err(Clone::clone)
    }

    /// The value for people to read. A payload that cannot be parsed shows as its text, or failing that as its bytes.
    pub fn readable(&self) -> Value {
        let unparsed = |_| str::from_utf8(self.bytes()).map_or_else(|_| self.bytes().clone().into(), Value::from);
        self.value().cloned().unwrap_or_else(unparsed)
    }

    /// What goes on the wire: the bytes that arrived, or else bare text, bare bytes or JSON.
    pub fn bytes(&self) -> &Bytes {
        self.0.bytes.get_or_init(|| match self.made() {
            Some(Value::Text(text)) => Bytes::copy_from_slice(text.as_bytes()),
            Some(Value::Bytes(bytes)) => Bytes::clone(bytes),
            value => {
                let mut json = Vec::with_capacity(256);
                serde_json::to_writer(&mut json, &value).expect("every value has a JSON form");
                json.into()
            }
        })
    }

    /// The length of [`Self::bytes`], estimated if they are not written yet.
    pub fn size(&self) -> usize {
        match self.0.bytes.get() {
            Some(bytes) => bytes.len(),
            None => self.made().map_or(0, Value::size),
        }
    }

    /// The value, if parsing [`Self::bytes`] would not give it back.
    pub(super) fn beyond_bytes(&self) -> Option<&Value> {
        self.made().filter(|value| match value {
            Value::Text(text) => text.starts_with('\u{feff}'),
            Value::Bytes(_) => false,
            _ => !value.is_plain_json(),
        })
    }

    fn made(&self) -> Option<&Value> {
        self.0.value.get().filter(|_| self.0.made)?.as_ref().ok()
    }
}

impl<V: Into<Value>> From<V> for Data {
    fn from(value: V) -> Self {
        let value = value.into();
        let format = match value {
            Value::Text(_) => Format::Text,
            Value::Bytes(_) => Format::Bytes,
            _ => Format::Json,
        };
        Self(Arc::new(Forms { format, made: true, bytes: OnceLock::new(), value: Ok(value).into() }))
    }
}
