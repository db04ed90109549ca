//! Text with `{{ expression }}` in it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};

use super::compile::compile;
use super::destination::{Destination, Plain};
use super::error::{CompileError, EvalError};
use super::scope::{Budget, Scope};
use super::tree::Node;
use crate::message::{Message, Value};

/// A compiled template whose values are made safe for the [`Destination`] `D`. Clones share it.
pub struct Template<D = Plain> {
    parts: Arc<[Part]>,
    /// What [`Destination::odd_segments`] finds in the literal text alone.
    odd_segments: usize,
    destination: PhantomData<D>,
}

#[derive(Clone)]
pub(super) enum Part<Text = String> {
    Literal(Text),
    Slot(Arc<Slot>),
}

impl<Text> Part<Text> {
    pub fn with_literal<T, E>(&self, change: impl FnOnce(&Text) -> Result<T, E>) -> Result<Part<T>, E> {
        match self {
            Self::Literal(text) => change(text).map(Part::Literal),
            Self::Slot(slot) => Ok(Part::Slot(slot.clone())),
        }
    }
}

pub(super) struct Slot {
    source: String,
    root: Node,
}

impl<D: Destination> Template<D> {
    /// The text, if it is the same for every message.
    pub fn constant(&self) -> Option<&str> {
        match &*self.parts {
            [] => Some(""),
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// A constant is borrowed, and was checked when it was compiled.
    pub fn render(&self, message: &Message) -> Result<Cow<'_, str>, EvalError> {
        if let Some(text) = self.constant() {
            return Ok(Cow::Borrowed(text));
        }
        let budget = Budget::per_message();
        let scope = Scope::new(message, &budget);
        if let [Part::Slot(slot)] = &*self.parts {
            return slot.with_text::<D, _>(&scope, |text| D::check_whole(text).map(|()| text.to_owned().into()));
        }
        let mut out = String::with_capacity(64);
        for part in &*self.parts {
            match part {
                Part::Literal(text) => out.push_str(text),
                Part::Slot(slot) => slot.with_text::<D, _>(&scope, |text| D::push(&mut out, text))?,
            }
        }
        if D::odd_segments(&out) != self.odd_segments {
            return Err(self.refused("a step of the path would be empty, . or .."));
        }
        D::check(&out).map_err(|reason| self.refused(reason))?;
        Ok(Cow::Owned(out))
    }

    /// Checks the literal text, with a harmless stand-in for each value.
    pub(super) fn assemble(parts: Vec<Part>) -> Result<Self, CompileError> {
        let sample: String = parts.iter().map(|part| if let Part::Literal(text) = part { text } else { "x" }).collect();
        let checked = match &parts[..] {
            [Part::Slot(_)] => Ok(()),
            [Part::Literal(start), _, ..] => D::check_start(start).and(D::check(&sample)),
            [Part::Slot(_), ..] => D::check_start("").and(D::check(&sample)),
            _ => D::check(&sample),
        };
        checked.map_err(|reason| CompileError::new(format_args!("not a valid {}: {reason}", D::NAME)))?;
        Ok(Self { parts: parts.into(), odd_segments: D::odd_segments(&sample), destination: PhantomData })
    }

    #[cold]
    fn refused(&self, reason: &str) -> EvalError {
        EvalError::new(format_args!("{} cannot go into the {}: {reason}", self.sources().join(" and "), D::NAME))
    }
}

impl<D> Template<D> {
    fn sources(&self) -> Vec<&str> {
        self.parts.iter().filter_map(|it| if let Part::Slot(slot) = it { Some(&*slot.source) } else { None }).collect()
    }
}

impl Slot {
    fn with_text<D: Destination, T>(
        &self,
        scope: &Scope,
        take: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<T, EvalError> {
        let value = self.root.eval(scope).map_err(|error| error.within(&self.source))?;
        let taken = match &*value {
            Value::Text(text) => take(text),
            Value::Null | Value::List(_) | Value::Map(_) if !D::TAKES_JSON => Err("it is not text or a number"),
            other => take(&other.to_string()),
        };
        taken.map_err(|reason| {
            let value = self.root.describe(&value);
            EvalError::new(format_args!("{value} cannot go into the {}: {reason}", D::NAME)).within(&self.source)
        })
    }
}

pub(super) fn split(text: &str) -> Result<Vec<Part>, CompileError> {
    let (mut parts, mut at) = (Vec::new(), 0);
    while let Some(gap) = text[at..].find("{{") {
        let start = at + gap + 2;
        let unclosed = || CompileError::at(text, start - 2, "{{ has no }}; write {{ '{{' }} for the braces themselves");
        let end = start + expression_length(&text.as_bytes()[start..]).ok_or_else(unclosed)?;
        parts.extend((gap > 0).then(|| Part::Literal(text[at..at + gap].into())));
        let slot = Slot { root: compile(text, start..end)?, source: text[start..end].trim().into() };
        parts.push(Part::Slot(Arc::new(slot)));
        at = end + 2;
    }
    parts.extend((at < text.len()).then(|| Part::Literal(text[at..].into())));
    Ok(parts)
}

/// The distance to the first `}}` that is neither quoted nor the end of an object.
fn expression_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match text.get(at)? {
            b'}' if depth == 0 && text.get(at + 1) == Some(&b'}') => return Some(at),
            b'}' => depth = depth.saturating_sub(1),
            b'{' => depth += 1,
            &quote @ (b'"' | b'\'') => {
                let raw = text[..at].last().is_some_and(|prefix| prefix.eq_ignore_ascii_case(&b'r'));
                let fence = &[quote; 3][..if text[at..].starts_with(&[quote; 3]) { 3 } else { 1 }];
                at += fence.len();
                while !text.get(at..)?.starts_with(fence) {
                    at += if *text.get(at)? == b'\\' && !raw { 2 } else { 1 };
                }
                at += fence.len() - 1;
            }
            _ => {}
        }
        at += 1;
    }
}

/// YAML reads `2` and `true` as a number and a boolean, where the writer meant text.
pub(super) fn text_setting<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match Value::deserialize(input)? {
        Value::Map(_) => Err(de::Error::custom("expected text; put quotes round a template that starts with {{")),
        other @ (Value::Null | Value::List(_)) => {
            Err(de::Error::custom(format_args!("expected text, found {}", other.kind())))
        }
        text => Ok(text.to_string()),
    }
}

impl<D: Destination> FromStr for Template<D> {
    type Err = CompileError;

    fn from_str(text: &str) -> Result<Self, CompileError> {
        Self::assemble(split(text)?)
    }
}

impl<'de, D: Destination> Deserialize<'de> for Template<D> {
    fn deserialize<I: Deserializer<'de>>(input: I) -> Result<Self, I::Error> {
        text_setting(input)?.parse().map_err(de::Error::custom)
    }
}

impl<D> Clone for Template<D> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), ..*self }
    }
}

/// Shows the expressions only, because the literal text may hold secrets.
impl<D> fmt::Debug for Template<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Template").field(&self.sources()).finish()
    }
}

impl<D> schemars::JsonSchema for Template<D> {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": ["string", "number", "boolean"], "format": "template" })
    }
}
