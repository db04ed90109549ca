//! The name of a header that a flow file sets.

use actix_web::http::header::{CONTENT_LENGTH, HeaderName, TRANSFER_ENCODING};
use schemars::JsonSchema;
use serde::Deserialize;

/// In lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct HeaderKey(String);

#[derive(Debug, thiserror::Error)]
pub enum InvalidHeader {
    #[error("{0:?} is not the name of a header: use letters, digits and '-'")]
    Name(String),
    #[error("{0} follows from the body and cannot be set: remove it")]
    Framing(String),
}

impl HeaderKey {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HeaderKey {
    type Error = InvalidHeader;

    fn try_from(text: String) -> Result<Self, InvalidHeader> {
        match text.parse::<HeaderName>() {
            Err(_) => Err(InvalidHeader::Name(text)),
            Ok(name) if name == CONTENT_LENGTH || name == TRANSFER_ENCODING => Err(InvalidHeader::Framing(text)),
            Ok(name) => Ok(Self(name.to_string())),
        }
    }
}
