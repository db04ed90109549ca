//! `${env:NAME}` and `${file:PATH}` in the text of a flow file.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Env(String),
    File(PathBuf),
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "${{env:{name}}}"),
            Self::File(path) => write!(f, "${{file:{}}}", path.display()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Literal(String),
    Reference(Reference),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidReference {
    #[error("a ${{ is never closed: add }}, or write $${{ for the characters themselves")]
    Unclosed,
    #[error(
        "${{{0}}} is not a reference: write ${{env:NAME}} or ${{file:PATH}}, or $${{ for the characters themselves"
    )]
    Unknown(String),
    #[error("{0:?} is not the name of a variable: use letters, digits and '_'")]
    Variable(String),
}

/// Cuts `text` into references and the literal text between them.
///
/// `$${` is a literal `${`. So is the start of `${{ price }}`, which is a dollar sign before a
/// template's expression.
pub fn split_references(text: &str) -> Result<Vec<Part>, InvalidReference> {
    let mut parts = Vec::new();
    let mut literal = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let escaped = before.strip_suffix('$');
        literal.push_str(escaped.unwrap_or(before));
        if escaped.is_some() || after.starts_with('{') {
            literal.push_str("${");
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or(InvalidReference::Unclosed)?;
        if !literal.is_empty() {
            parts.push(Part::Literal(std::mem::take(&mut literal)));
        }
        parts.push(Part::Reference(parse_reference(inside)?));
        rest = after;
    }
    literal.push_str(rest);
    if !literal.is_empty() {
        parts.push(Part::Literal(literal));
    }
    Ok(parts)
}

fn parse_reference(inside: &str) -> Result<Reference, InvalidReference> {
    let (kind, name) = inside.split_once(':').unwrap_or_default();
    match (kind.trim().to_ascii_lowercase().as_str(), name.trim()) {
        (_, "") => Err(InvalidReference::Unknown(inside.into())),
        ("env", name) if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => {
            Ok(Reference::Env(name.into()))
        }
        ("env", name) => Err(InvalidReference::Variable(name.into())),
        ("file", path) => Ok(Reference::File(path.into())),
        _ => Err(InvalidReference::Unknown(inside.into())),
    }
}

/// Text that may hold `${env:NAME}` and `${file:PATH}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, extend("x-secrets" = true))]
pub struct Unresolved {
    written: String,
    parts: Vec<Part>,
}

impl Unresolved {
    pub fn as_written(&self) -> &str {
        &self.written
    }

    pub fn has_references(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Reference(_)))
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }
}

impl TryFrom<String> for Unresolved {
    type Error = InvalidReference;

    fn try_from(written: String) -> Result<Self, InvalidReference> {
        Ok(Self { parts: split_references(&written)?, written })
    }
}

impl FromStr for Unresolved {
    type Err = InvalidReference;

    fn from_str(text: &str) -> Result<Self, InvalidReference> {
        text.to_owned().try_into()
    }
}

impl From<Unresolved> for String {
    fn from(text: Unresolved) -> Self {
        text.written
    }
}
