//! `+ - * / %` on numbers, text, lists and times. A length of time is a number of seconds.

use bytes::Bytes;
use chrono::TimeDelta;

use crate::message::{Text, Timestamp, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("these kinds do not go together; convert one with double() or string()")]
    Kinds,
    #[error("the result does not fit in a 64-bit integer")]
    Overflow,
    #[error("division by zero")]
    DivisionByZero,
    #[error("the result is not a finite number")]
    NotFinite,
    #[error("the result is outside the calendar")]
    Calendar,
    #[error("a date moves by whole days, such as duration('2d')")]
    PartOfADay,
}

impl Operator {
    pub fn sign(self) -> char {
        match self {
            Self::Add => '+',
            Self::Subtract => '-',
            Self::Multiply => '*',
            Self::Divide => '/',
            Self::Remainder => '%',
        }
    }

    #[inline]
    pub fn apply(self, left: &Value, right: &Value) -> Result<Value, Fault> {
        if let (Some(left), Some(right)) = (exact(left), exact(right)) {
            self.on_integers(left, right)
        } else if let (Some(left), Some(right)) = (float(left), float(right)) {
            self.on_floats(left, right)
        } else {
            self.on_others(left, right)
        }
    }

    fn on_integers(self, left: i128, right: i128) -> Result<Value, Fault> {
        match self {
            Self::Add => integer(left + right),
            Self::Subtract => integer(left - right),
            Self::Multiply => integer(left.checked_mul(right).ok_or(Fault::Overflow)?),
            Self::Divide | Self::Remainder if right == 0 => Err(Fault::DivisionByZero),
            Self::Divide if left % right == 0 => integer(left / right),
            Self::Divide => finite(left as f64 / right as f64),
            Self::Remainder => integer(left % right),
        }
    }

    #[inline]
    fn on_floats(self, left: f64, right: f64) -> Result<Value, Fault> {
        finite(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide | Self::Remainder if right == 0.0 => return Err(Fault::DivisionByZero),
            Self::Divide => left / right,
            Self::Remainder => left % right,
        })
    }

    fn on_others(self, left: &Value, right: &Value) -> Result<Value, Fault> {
        use Value::{Date, List, Time};
        match (self, left, right) {
            (Self::Add, Value::Text(left), Value::Text(right)) => {
                Ok(Text::from_iter([left.as_str(), right.as_str()]).into())
            }
            (Self::Add, Value::Bytes(left), Value::Bytes(right)) => {
                Ok(Bytes::from([&left[..], &right[..]].concat()).into())
            }
            (Self::Add, List(left), List(right)) => Ok([&left[..], &right[..]].concat().into()),
            (Self::Subtract, Value::Timestamp(left), Value::Timestamp(right)) => Ok(seconds(left.0 - right.0)),
            (Self::Subtract, Date(left), Date(right)) => Ok(seconds(*left - *right)),
            (Self::Subtract, Time(left), Time(right)) => Ok(seconds(*left - *right)),
            (Self::Add, Value::Timestamp(_) | Date(_) | Time(_), _) => moved(left, span(right)?),
            (Self::Add, _, Value::Timestamp(_) | Date(_) | Time(_)) => moved(right, span(left)?),
            (Self::Subtract, Value::Timestamp(_) | Date(_) | Time(_), _) => moved(left, -span(right)?),
            _ => Err(Fault::Kinds),
        }
    }
}

fn moved(time: &Value, by: TimeDelta) -> Result<Value, Fault> {
    let moved = match time {
        Value::Timestamp(time) => time.0.checked_add_signed(by).map(|it| Timestamp(it).into()),
        Value::Date(_) if by != TimeDelta::days(by.num_days()) => return Err(Fault::PartOfADay),
        Value::Date(date) => date.checked_add_signed(by).map(Value::Date),
        Value::Time(time) => Some(Value::Time(*time + by)),
        _ => return Err(Fault::Kinds),
    };
    moved.ok_or(Fault::Calendar)
}

/// Seconds, to the microsecond: beyond that, a float near today's Unix time holds only noise.
pub(super) fn span(seconds: &Value) -> Result<TimeDelta, Fault> {
    let micros = (float(seconds).ok_or(Fault::Kinds)? * 1e6).round();
    if micros.abs() < i64::MAX as f64 { Ok(TimeDelta::microseconds(micros as i64)) } else { Err(Fault::Calendar) }
}

pub(super) fn seconds(span: TimeDelta) -> Value {
    if span.subsec_nanos() == 0 {
        return span.num_seconds().into();
    }
    // One division rounds once, so that 1.1 s is the number that `1.1` spells.
    span.num_nanoseconds().map_or(span.as_seconds_f64(), |nanos| nanos as f64 / 1e9).into()
}

#[inline]
pub(super) fn exact(value: &Value) -> Option<i128> {
    match *value {
        Value::Int(number) => Some(number.into()),
        Value::UInt(number) => Some(number.into()),
        _ => None,
    }
}

/// An integer, or a float with no fraction: JSON does not tell `2` from `2.0`.
pub(super) fn whole(value: &Value) -> Option<i128> {
    match *value {
        Value::Float(number) if number.fract() == 0.0 => Some(number as i128),
        _ => exact(value),
    }
}

#[inline]
pub(super) fn float(value: &Value) -> Option<f64> {
    match *value {
        Value::Float(number) => Some(number),
        Value::Int(number) => Some(number as f64),
        Value::UInt(number) => Some(number as f64),
        _ => None,
    }
}

#[inline]
pub(super) fn integer(number: i128) -> Result<Value, Fault> {
    i64::try_from(number).map(Value::Int).or(u64::try_from(number).map(Value::UInt)).map_err(|_| Fault::Overflow)
}

#[inline]
pub(super) fn finite(number: f64) -> Result<Value, Fault> {
    if number.is_finite() { Ok(Value::Float(number)) } else { Err(Fault::NotFinite) }
}
