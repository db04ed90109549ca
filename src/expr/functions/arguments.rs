//! The evaluated arguments of a call. Each reader names the field when its kind is wrong.

use std::borrow::Cow;
use std::ops::{Index, Range};

use chrono::format::StrftimeItems;
use chrono::{DateTime, Utc};
use regex::{Regex, RegexBuilder};

use super::binary::Packing;
use super::zone::{Choice, Zone};
use super::{Call, time};
use crate::expr::arithmetic::{self, Fault};
use crate::expr::error::{EvalError, Evaluated, sketch};
use crate::expr::scope::Budget;
use crate::message::{Map, Value};

/// The most memory that a compiled pattern may take.
const LARGEST_PATTERN: usize = 2 << 20;
/// Compiling a small pattern takes about as long as copying this many bytes.
const STEPS_PER_PATTERN: usize = 20_000;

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

    /// Blames one item of the list that is the first argument.
    pub fn expected_item(&self, place: usize, wanted: &str) -> EvalError {
        let found = crate::expr::tree::child(&self[0], &(place as u64).into()).map(sketch).unwrap_or_default();
        EvalError::new(format_args!("expected {wanted}, found {found} at item {place} of {}", self.describe(0)))
    }

    pub fn describe(&self, at: usize) -> String {
        self.call.arguments[at].describe(&self[at])
    }

    /// Blames the first argument for a result that is out of range.
    pub fn checked(&self, result: Result<Value, Fault>) -> Evaluated<Value> {
        result.map_err(|fault| EvalError::new(format_args!("{fault}, for {}", self.describe(0))))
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

    pub fn object(&self, at: usize) -> Evaluated<&Map> {
        let Value::Map(map) = &self[at] else { return Err(self.expected(at, "an object")) };
        self.budget.spend_on(&self[at]).map(|()| &**map)
    }

    /// The `start` and `end` that come second and third, cut down to `size`.
    pub fn range(&self, size: usize) -> Evaluated<Range<usize>> {
        let end = self.optional(2, Self::count)?.map_or(size, |end| end.min(size));
        Ok(self.count(1)?.min(end)..end)
    }

    pub fn timestamp(&self, at: usize) -> Evaluated<DateTime<Utc>> {
        match self[at] {
            Value::Timestamp(time) => Ok(time.0),
            _ => Err(self.expected(at, "a timestamp, as from timestamp() or parseTime()")),
        }
    }

    pub fn zone(&self, at: usize) -> Evaluated<Zone> {
        self.spelled(at, Zone::named, Zone::EXPECTED)
    }

    pub fn choice(&self, at: usize) -> Evaluated<Choice> {
        self.spelled(at, Choice::named, Choice::EXPECTED)
    }

    pub fn packing(&self, at: usize) -> Evaluated<Packing> {
        self.spelled(at, Packing::named, Packing::EXPECTED)
    }

    pub fn layout(&self, at: usize) -> Evaluated<StrftimeItems<'_>> {
        self.spelled(at, time::layout, "a layout such as '%Y-%m-%d %H:%M:%S'")
    }

    pub fn pattern(&self, at: usize) -> Evaluated<Cow<'_, Regex>> {
        if let Some(compiled) = &self.call.pattern {
            return Ok(Cow::Borrowed(compiled));
        }
        self.budget.spend(STEPS_PER_PATTERN)?;
        RegexBuilder::new(self.text(at)?).size_limit(LARGEST_PATTERN).build().map(Cow::Owned).map_err(|error| {
            // The lines before the last draw the pattern.
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            EvalError::new(format_args!("{} is not a regular expression: {reason}", self.describe(at)))
        })
    }

    fn spelled<'s, T>(&'s self, at: usize, read: fn(&'s str) -> Option<T>, wanted: &str) -> Evaluated<T> {
        read(self.text(at)?).ok_or_else(|| self.expected(at, wanted))
    }
}
