//! Names of keys and of addresses on the bus.

use std::fmt::Write;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::{BackboneError, Result};

/// A path of parts, each of which may be any text. As a prefix, it covers the keys that have more parts after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub(super) Arc<str>);

impl Key {
    /// The most bytes in a key, where a byte other than a letter, a digit, `-` or `_` counts as three.
    pub const LONGEST: usize = 480;

    pub fn new(part: &str) -> Self {
        Self(encode(String::new(), part).into())
    }

    pub fn join(&self, part: &str) -> Self {
        Self(encode(format!("{}.", self.0), part).into())
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = String> {
        self.0.split('.').map(|part| match part {
            "=" => String::new(),
            _ => percent_decode_str(&part.replace('=', "%")).decode_utf8_lossy().into_owned(),
        })
    }

    pub fn last(&self) -> String {
        self.parts().next_back().unwrap_or_default()
    }

    pub fn is_under(&self, prefix: &Self) -> bool {
        self.0.strip_prefix(&*prefix.0).is_some_and(|rest| rest.starts_with('.'))
    }

    /// The form that NATS and the store both take.
    pub(super) fn encoded(&self) -> Result<&str> {
        BackboneError::unless_within(self.0.len(), Self::LONGEST).map(|()| &*self.0)
    }
}

/// Percent-encoding with `=`, because a NATS key can neither hold `%` nor have an empty part.
fn encode(mut key: String, part: &str) -> String {
    for byte in part.bytes() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') {
            key.push(byte.into());
        } else {
            write!(key, "={byte:02X}").expect("a string takes any text");
        }
    }
    if part.is_empty() {
        key.push('=');
    }
    key
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_text_stays_one_part(first in ".{0,12}", second in "[.=%*> aé]{0,6}") {
            let key = Key::new(&first).join(&second);
            prop_assert!(key.is_under(&Key::new(&first)));
            prop_assert!(key.encoded().unwrap().bytes().all(|it| it.is_ascii_alphanumeric() || b"-_=.".contains(&it)));
            prop_assert_eq!(key.parts().collect::<Vec<_>>(), [first, second]);
        }
    }
}
