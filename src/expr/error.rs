//! What goes wrong with an expression, before it meets a message and after.

use std::fmt::Display;

use crate::message::{ParseError, Value};

/// A fault in the text of an expression, template or field path.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(String);

impl CompileError {
    pub(super) fn new(reason: impl Display) -> Self {
        Self(reason.to_string())
    }

    /// A fault at byte `offset` of `text`.
    pub(super) fn at(text: &str, offset: usize, reason: impl Display) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|it| *it != '\n').count() + 1;
        match before.matches('\n').count() + 1 {
            1 => Self(format!("column {column}: {reason}")),
            line => Self(format!("line {line}, column {column}: {reason}")),
        }
    }
}

/// Why an expression has no value for a message. Another attempt would fail in the same way.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct EvalError(Box<str>);

pub(super) type Evaluated<T> = Result<T, EvalError>;

impl EvalError {
    #[cold]
    pub(super) fn new(reason: impl Display) -> Self {
        Self(reason.to_string().into())
    }

    /// Adds the expression in which this happened.
    #[cold]
    pub(super) fn within(self, source: &str) -> Self {
        Self::new(format_args!("{self}, in `{}`", shortened(source.trim(), 200)))
    }
}

impl From<ParseError> for EvalError {
    #[cold]
    fn from(error: ParseError) -> Self {
        Self::new(error)
    }
}

/// A value in a few words, at a cost that does not grow with its size.
pub(super) fn sketch(value: &Value) -> String {
    match value {
        Value::Text(text) => format!("the text {:?}", shortened(text, 40)),
        Value::Int(_) | Value::UInt(_) => format!("the number {value}"),
        Value::Float(number) => format!("the number {number:?}"),
        Value::Bool(truth) => truth.to_string(),
        _ => value.kind().into(),
    }
}

pub(super) fn shortened(text: &str, most: usize) -> String {
    if text.len() <= most { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(most)]) }
}
