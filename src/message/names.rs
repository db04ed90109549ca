//! The names of flows and modules.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const LONGEST: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid name: use 1 to {LONGEST} ASCII letters, digits, '-' or '_'")]
pub struct InvalidName(String);

/// The alphabet is small so that a name is safe as it stands in a URL, topic, path or store key.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(inline, extend("pattern" = "^[A-Za-z0-9_-]{1,100}$"))]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
                if (1..=LONGEST).contains(&text.len()) && text.bytes().all(allowed) {
                    Ok(Self(text.into()))
                } else {
                    Err(InvalidName(text.chars().take(LONGEST + 1).collect()))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name! {
    /// A flow's `id`, the same in all its versions.
    FlowId
}

name! {
    /// A module's key in its flow file.
    ModuleKey
}

/// A module on a node, written `flow.key`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId {
    pub flow: FlowId,
    pub key: ModuleKey,
}

impl fmt::Display for ModuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.flow, self.key)
    }
}

impl FromStr for ModuleId {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let (flow, key) = text.split_once('.').unwrap_or((text, ""));
        Ok(Self { flow: flow.parse()?, key: key.parse()? })
    }
}
