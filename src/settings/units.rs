//! Durations and sizes, as settings and flow files write them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidQuantity {
    #[error("the duration {0} has no unit: write {0}ms or {0}s")]
    NoUnit(String),
    #[error("{0:?} is not a duration: write it like 250ms, 5s, 10m, 2h or 7d")]
    Period(String),
    #[error("{0:?} is too long: a duration is at most 100 years")]
    TooLong(String),
    #[error("{0:?} is not a size: write it like 512KiB or 2GB, or as a whole number of bytes")]
    Size(String),
}

/// A duration, written `250ms`, `5s`, `2h` or `0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Period(pub Duration);

impl Period {
    /// Far below what would overflow when added to an `Instant`.
    pub const LONGEST: Duration = Duration::from_hours(36_525 * 24);
}

impl FromStr for Period {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let text = text.trim();
        match text.parse::<f64>() {
            Ok(0.0) => return Ok(Self(Duration::ZERO)),
            Ok(number) if number.is_finite() && number > 0.0 => return Err(InvalidQuantity::NoUnit(text.into())),
            _ => {}
        }
        // In lower case, `5M` is five minutes rather than five months.
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if duration <= Self::LONGEST => Ok(Self(duration)),
            Ok(_) => Err(InvalidQuantity::TooLong(text.into())),
            Err(_) => Err(InvalidQuantity::Period(text.into())),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SECOND: u128 = 1_000_000_000;
        const UNITS: [(&str, u128); 6] = [
            ("d", 86_400 * SECOND),
            ("h", 3600 * SECOND),
            ("m", 60 * SECOND),
            ("s", SECOND),
            ("ms", 1_000_000),
            ("us", 1000),
        ];
        f.pad(&in_whole_units(self.0.as_nanos(), &UNITS, "ns"))
    }
}

/// A number of bytes, written `512KiB`, `2GB` or `4096`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

impl Size {
    /// For comparing with the length of something in memory.
    pub fn as_usize(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let whole_or_with_unit = text.parse::<u64>().is_ok() || text.parse::<f64>().is_err();
        match text.parse::<bytesize::ByteSize>() {
            // The parser saturates, and the ceiling leaves room to add sizes up.
            Ok(size) if whole_or_with_unit && size.0 <= 1 << 60 => Ok(Self(size.0)),
            _ => Err(InvalidQuantity::Size(text.into())),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(&str, u128); 8] = [
            ("TiB", 1 << 40),
            ("TB", 1_000_000_000_000),
            ("GiB", 1 << 30),
            ("GB", 1_000_000_000),
            ("MiB", 1 << 20),
            ("MB", 1_000_000),
            ("KiB", 1 << 10),
            ("KB", 1000),
        ];
        f.pad(&in_whole_units(self.0.into(), &UNITS, "B"))
    }
}

/// Writes `amount` exactly, so that it reads back the same: in the first of `units` that divides it.
fn in_whole_units(amount: u128, units: &[(&str, u128)], smallest: &str) -> String {
    if amount == 0 {
        return "0".into();
    }
    let (unit, factor) =
        units.iter().copied().find(|(_, factor)| amount.is_multiple_of(*factor)).unwrap_or((smallest, 1));
    format!("{}{unit}", amount / factor)
}

/// Reads a number as the text that it was written as, so that each type has one parser.
struct Quantity<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = InvalidQuantity>> de::Visitor<'_> for Quantity<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! quantity {
    ($name:ident, $expected:literal, $schema:tt) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any(Quantity($expected, PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

quantity!(Period, "a duration such as 250ms, 5s or 2h", {
    "type": ["string", "integer"], "format": "period", "examples": ["250ms", "5s", "2h"]
});
quantity!(Size, "a size such as 512KiB or 2GB", {
    "type": ["string", "integer"], "format": "size", "examples": ["512KiB", "2GB"]
});
