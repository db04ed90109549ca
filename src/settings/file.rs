//! Finds and parses `appsettings.json`.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::SettingsError;

pub(super) const NAME: &str = "appsettings.json";

pub(super) fn find() -> Option<PathBuf> {
    [NAME.into(), Path::new("config").join(NAME)].into_iter().find(|path| path.exists())
}

/// Takes comments and trailing commas, as .NET does in a file of this name.
pub(super) fn read(path: &Path) -> Result<Value, SettingsError> {
    let text =
        std::fs::read_to_string(path).map_err(|source| SettingsError::Unreadable { path: path.into(), source })?;
    let json = without_comments(text.trim_start_matches('\u{feff}').as_bytes());
    let parsed = serde_json::from_slice::<DistinctKeys>(&json).and_then(|_| serde_json::from_slice(&json));
    parsed.map_err(|source| SettingsError::Syntax { path: path.into(), source })
}

/// Comments become spaces, so that an error's line and column stay true.
fn without_comments(text: &[u8]) -> Vec<u8> {
    let mut bare = text.to_vec();
    if json_strip_comments::strip_slice(&mut bare).is_err() {
        // There is a stray '/', and the JSON parser can say where.
        return text.to_vec();
    }
    bare.into_iter().zip(text).map(|(byte, written)| if *written == b'\n' { b'\n' } else { byte }).collect()
}

/// JSON in which no object repeats a key. Otherwise a second `security` would silently undo the first.
struct DistinctKeys;

impl<'de> Deserialize<'de> for DistinctKeys {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for DistinctKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if !seen.insert(key.to_ascii_lowercase()) {
                return Err(A::Error::custom(format!("{key:?} is given a second time")));
            }
            entries.next_value::<Self>()?;
        }
        Ok(self)
    }
}
