//! The payload of a message, as bytes, as a value, or both.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::{Format, ParseError, Value};

/// Immutable and shared: an edit makes new `Data`. Whichever form is missing is made on first use.
#[derive(Clone, Debug)]
pub struct Data(Arc<Forms>);

#[derive(Debug)]
enum Forms {
    Arrived(Format, Bytes, OnceLock<Result<Value, ParseError>>),
    /// Its bytes may say less than its value does.
    Made(Value, OnceLock<Bytes>),
}

impl Data {
    /// A payload as it arrived.
    pub fn raw(bytes: impl Into<Bytes>, format: Format) -> Self {
        Self(Arc::new(Forms::Arrived(format, bytes.into(), OnceLock::new())))
    }

    /// A clone that will not share a value that is yet to be parsed. Whoever keeps the original
    /// then does not keep that value alive, to be freed late and on another thread.
    pub fn apart(&self) -> Self {
        match &*self.0 {
            Forms::Arrived(format, bytes, value) if value.get().is_none() => Self::raw(bytes.clone(), *format),
            _ => self.clone(),
        }
    }

    pub fn format(&self) -> Format {
        match &*self.0 {
            Forms::Arrived(format, ..) => *format,
            Forms::Made(Value::Text(_), _) => Format::Text,
            Forms::Made(Value::Bytes(_), _) => Format::Bytes,
            Forms::Made(..) => Format::Json,
        }
    }

    #[inline]
    pub fn value(&self) -> Result<&Value, ParseError> {
        match &*self.0 {
            Forms::Arrived(format, bytes, value) => {
                value.get_or_init(|| format.parse(bytes)).as_ref().map_err(Clone::clone)
            }
            Forms::Made(value, _) => Ok(value),
        }
    }

    /// The value for people to read. A payload that cannot be parsed shows as its text, or failing that as its bytes.
    pub fn readable(&self) -> Value {
        let unparsed = |_| str::from_utf8(self.bytes()).map_or_else(|_| self.bytes().clone().into(), Value::from);
        self.value().cloned().unwrap_or_else(unparsed)
    }

    /// What goes on the wire: the bytes that arrived, or else bare text, bare bytes or JSON.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        match &*self.0 {
            Forms::Arrived(_, bytes, _) => bytes,
            Forms::Made(Value::Bytes(bytes), _) => bytes,
            Forms::Made(value, bytes) => bytes.get_or_init(|| written(value)),
        }
    }

    /// The length of [`Self::bytes`], estimated if they are not written yet.
    #[inline]
    pub fn size(&self) -> usize {
        match &*self.0 {
            Forms::Arrived(_, bytes, _) => bytes.len(),
            Forms::Made(value, bytes) => bytes.get().map_or_else(|| value.size(), Bytes::len),
        }
    }

    /// The value, if parsing [`Self::bytes`] would not give it back.
    pub(super) fn beyond_bytes(&self) -> Option<&Value> {
        let Forms::Made(value, _) = &*self.0 else { return None };
        let is_beyond = match value {
            Value::Text(text) => text.starts_with('\u{feff}'),
            Value::Bytes(_) => false,
            _ => !value.is_plain_json(),
        };
        is_beyond.then_some(value)
    }
}

fn written(value: &Value) -> Bytes {
    if let Value::Text(text) = value {
        return Bytes::copy_from_slice(text.as_bytes());
    }
    let mut json = Vec::with_capacity(256);
    serde_json::to_writer(&mut json, value).expect("every value has a JSON form");
    json.into()
}

impl<V: Into<Value>> From<V> for Data {
    fn from(value: V) -> Self {
        Self(Arc::new(Forms::Made(value.into(), OnceLock::new())))
    }
}
