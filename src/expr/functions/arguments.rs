//! The evaluated arguments of a call. Each reader names the field when its kind is wrong.

use std::borrow::Cow;
use std::ops::Index;

use super::Call;
use crate::expr::arithmetic::{self, Fault};
use crate::expr::error::{EvalError, Evaluated};
use crate::expr::scope::Budget;
use crate::message::Value;

pub(super) struct Arguments<'a> {
    pub call: &'a Call,
    pub values: &'a [Cow<'a, Value>],
    pub budget: &'a Budget,
}

impl Index<usize> for Arguments<'_> {
    type Output = Value;

    fn index(&self, at: usize) -> &Value {
        &self.values[at]
    }
}

impl Arguments<'_> {
    pub fn expected(&self, at: usize, wanted: &str) -> EvalError {
        self.call.arguments[at].expected(wanted, &self[at])
    }

    /// Blames the first argument for a result that is out of range.
    pub fn checked(&self, result: Result<Value, Fault>) -> Evaluated<Value> {
        result
            .map_err(|fault| EvalError::new(format_args!("{fault}, for {}", self.call.arguments[0].describe(&self[0]))))
    }

    /// Reads an argument that may be left out.
    pub fn optional<'s, T>(&'s self, at: usize, read: fn(&'s Self, usize) -> Evaluated<T>) -> Evaluated<Option<T>> {
        (at < self.values.len()).then(|| read(self, at)).transpose()
    }

    pub fn number(&self, at: usize) -> Evaluated<f64> {
        arithmetic::float(&self[at]).ok_or_else(|| self.expected(at, "a number"))
    }

    /// A position, or a number of things.
    pub fn count(&self, at: usize) -> Evaluated<usize> {
        crate::expr::tree::position(&self[at]).ok_or_else(|| self.expected(at, "a whole number, 0 or more"))
    }

    pub fn text(&self, at: usize) -> Evaluated<&str> {
        let text = self[at].as_str().ok_or_else(|| self.expected(at, "text"))?;
        self.budget.spend(text.len()).map(|()| text)
    }

    /// Text counts as its UTF-8.
    pub fn bytes(&self, at: usize) -> Evaluated<&[u8]> {
        match &self[at] {
            Value::Bytes(bytes) => self.budget.spend(bytes.len()).map(|()| &bytes[..]),
            Value::Text(_) => self.text(at).map(str::as_bytes),
            _ => Err(self.expected(at, "bytes or text")),
        }
    }

    pub fn list(&self, at: usize) -> Evaluated<&[Value]> {
        let Value::List(items) = &self[at] else { return Err(self.expected(at, "a list")) };
        self.budget.spend_on(&self[at]).map(|()| &items[..])
    }
}
