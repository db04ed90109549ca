//! JSON's values plus bytes, timestamps, dates and times of day.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{NaiveDate, NaiveTime};

use super::{Map, Timestamp};

/// Text that needs no allocation up to 24 bytes, which covers most keys and readings.
pub type Text = compact_str::CompactString;

/// Clones are cheap: lists and maps are shared, and copied one level at a time when edited.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// Only integers above `i64::MAX`, so that each number has one form. Build it with `from`.
    UInt(u64),
    Float(f64),
    Text(Text),
    Bytes(Arc<Bytes>),
    Timestamp(Timestamp),
    Date(NaiveDate),
    Time(NaiveTime),
    List(Arc<Vec<Value>>),
    Map(Arc<Map>),
}

impl Value {
    /// The kind of value, as error messages name it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Int(_) | Self::UInt(_) | Self::Float(_) => "a number",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Timestamp(_) => "a timestamp",
            Self::Date(_) => "a date",
            Self::Time(_) => "a time of day",
            Self::List(_) => "a list",
            Self::Map(_) => "an object",
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Int(it) => Some(it as f64),
            Self::UInt(it) => Some(it as f64),
            Self::Float(it) => Some(it),
            _ => None,
        }
    }

    /// The difference of two numbers. That of two integers is worked out exactly, however large they are.
    pub fn minus(&self, other: &Self) -> Option<f64> {
        let whole = |value: &Self| match *value {
            Self::Int(it) => Some(i128::from(it)),
            Self::UInt(it) => Some(i128::from(it)),
            _ => None,
        };
        match whole(self).zip(whole(other)) {
            Some((this, other)) => Some((this - other) as f64),
            None => Some(self.as_f64()? - other.as_f64()?),
        }
    }

    /// The field `key`, if this is an object that has it.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        match self {
            Self::Map(map) => map.get(key),
            _ => None,
        }
    }

    /// Whether writing this as JSON and parsing it again gives the same value.
    #[inline]
    pub(super) fn is_plain_json(&self) -> bool {
        match self {
            Self::Null | Self::Bool(_) | Self::Int(_) | Self::UInt(_) | Self::Text(_) => true,
            Self::Float(number) => number.is_finite(),
            Self::Bytes(_) | Self::Timestamp(_) | Self::Date(_) | Self::Time(_) => false,
            Self::List(items) => items.iter().all(Self::is_plain_json),
            Self::Map(map) => map.iter().all(|(_, value)| value.is_plain_json()),
        }
    }

    /// Roughly the size of this value as JSON, for limits.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + 2,
            Self::Bytes(bytes) => bytes.len(),
            Self::List(items) => size_of_list(items),
            Self::Map(map) => map.size(),
            _ => 8,
        }
    }
}

/// Apart from [`Value::size`], so that that is not recursive and can be inlined.
fn size_of_list(items: &[Value]) -> usize {
    items.iter().map(|item| item.size() + 1).sum()
}

/// The value as a person would type it: text bare, times in our one format, the rest as JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Bytes(bytes) => super::json::base64(bytes).fmt(f),
            Self::Timestamp(time) => time.fmt(f),
            Self::Date(date) => date.fmt(f),
            Self::Time(time) => time.fmt(f),
            _ => f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?),
        }
    }
}

macro_rules! value_from {
    ($($from:ty => |$it:ident| $value:expr,)*) => {$(
        impl From<$from> for Value {
            fn from($it: $from) -> Self {
                $value
            }
        }
    )*};
}

value_from! {
    bool => |it| Self::Bool(it),
    i64 => |it| Self::Int(it),
    u64 => |it| i64::try_from(it).map_or(Self::UInt(it), Self::Int),
    f64 => |it| Self::Float(it),
    &str => |it| Self::Text(it.into()),
    String => |it| Self::Text(it.into()),
    Text => |it| Self::Text(it),
    Bytes => |it| Self::Bytes(Arc::new(it)),
    Timestamp => |it| Self::Timestamp(it),
    Vec<Value> => |it| Self::List(Arc::new(it)),
    Map => |it| Self::Map(Arc::new(it)),
}
