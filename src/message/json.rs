//! Values through serde, which gives JSON in both directions.

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Map, Value};

/// Process-wide, because a payload is parsed by whichever module happens to read it first.
static MAX_NESTING: AtomicUsize = AtomicUsize::new(128);

/// Applies `limits.maxNesting`.
pub fn set_max_nesting(levels: usize) {
    MAX_NESTING.store(levels, Relaxed);
}

pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    let value = Value::deserialize(&mut reader)?;
    reader.end()?;
    Ok(value)
}

pub(super) fn base64(bytes: &[u8]) -> impl fmt::Display {
    Base64Display::new(bytes, &STANDARD)
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Bool(it) => out.serialize_bool(*it),
            Self::Int(it) => out.serialize_i64(*it),
            Self::UInt(it) => out.serialize_u64(*it),
            Self::Float(it) => out.serialize_f64(*it),
            Self::Text(it) => out.serialize_str(it),
            Self::Bytes(_) | Self::Timestamp(_) | Self::Date(_) | Self::Time(_) => out.collect_str(self),
            Self::List(items) => out.collect_seq(items.iter()),
            Self::Map(map) => out.collect_map(map.iter()),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        LevelsLeft(MAX_NESTING.load(Relaxed)).deserialize(input)
    }
}

impl schemars::JsonSchema for Value {
    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        true.into()
    }
}

#[derive(Clone, Copy)]
struct LevelsLeft(usize);

impl LevelsLeft {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        self.0.checked_sub(1).map(Self).ok_or_else(|| {
            E::custom(format_args!("nested deeper than limits.maxNesting ({})", MAX_NESTING.load(Relaxed)))
        })
    }
}

impl<'de> DeserializeSeed<'de> for LevelsLeft {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for LevelsLeft {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, it: bool) -> Result<Value, E> {
        Ok(it.into())
    }

    fn visit_i64<E>(self, it: i64) -> Result<Value, E> {
        Ok(it.into())
    }

    fn visit_u64<E>(self, it: u64) -> Result<Value, E> {
        Ok(it.into())
    }

    fn visit_f64<E>(self, it: f64) -> Result<Value, E> {
        Ok(it.into())
    }

    fn visit_str<E>(self, it: &str) -> Result<Value, E> {
        Ok(it.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let (inner, mut items) = (self.deeper()?, Vec::new());
        while let Some(item) = input.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        // The outermost object is worth sizing for a typical reading; inner ones may be many and tiny.
        let outermost = self.0 == MAX_NESTING.load(Relaxed);
        let mut pairs = Vec::with_capacity(if outermost { 12 } else { 0 });
        while let Some(key) = input.next_key()? {
            pairs.push((key, input.next_value_seed(inner)?));
        }
        Ok(Map::from_pairs(pairs).into())
    }
}
