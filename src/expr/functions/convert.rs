//! From one kind of value to another.

use bytes::Bytes;
use chrono::DateTime;

use super::{Arguments, Function};
use crate::expr::arithmetic::{Fault, exact, finite, float, integer, seconds};
use crate::expr::error::Evaluated;
use crate::message::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("double(value)", double),
    Function("int(value)", int),
    Function("uint(value)", uint),
    Function("string(value)", string),
    Function("bool(value)", boolean),
    Function("bytes(text)", |it| Ok(Bytes::copy_from_slice(it.bytes(0)?).into())),
    Function("type(value)", |it| Ok(type_name(&it[0]).into())),
];

/// The number that the argument stands for, with an integer kept exact.
fn numeric(it: &Arguments) -> Evaluated<Value> {
    let number = match &it[0] {
        Value::Text(_) => {
            let text = it.text(0)?.trim();
            let exact = text.parse().ok().and_then(|number| integer(number).ok());
            exact.or_else(|| finite(text.parse().ok()?).ok())
        }
        Value::Bool(truth) => Some(i64::from(*truth).into()),
        Value::Timestamp(time) => Some(seconds(time.0 - DateTime::UNIX_EPOCH)),
        other => float(other).map(|_| other.clone()),
    };
    number.ok_or_else(|| it.expected(0, "a number, or text that spells one"))
}

fn double(it: &Arguments) -> Evaluated<Value> {
    it.checked(float(&numeric(it)?).ok_or(Fault::Kinds).and_then(finite))
}

fn int(it: &Arguments) -> Evaluated<Value> {
    match (&it[0], numeric(it)?) {
        (Value::Timestamp(time), _) => Ok(time.0.timestamp().into()),
        (_, Value::Float(number)) => it.checked(finite(number).and(integer(number as i128))),
        (_, exact) => Ok(exact),
    }
}

fn uint(it: &Arguments) -> Evaluated<Value> {
    Some(int(it)?).filter(|number| exact(number) >= Some(0)).ok_or_else(|| it.expected(0, "a number, 0 or more"))
}

fn string(it: &Arguments) -> Evaluated<Value> {
    it.budget.spend_on(&it[0])?;
    match &it[0] {
        Value::Bytes(bytes) => str::from_utf8(bytes).map(Value::from).map_err(|_| it.expected(0, "UTF-8")),
        other => Ok(other.to_string().into()),
    }
}

fn boolean(it: &Arguments) -> Evaluated<Value> {
    let spells =
        |words: [&str; 2]| it[0].as_str().is_some_and(|text| words.iter().any(|it| text.eq_ignore_ascii_case(it)));
    match &it[0] {
        Value::Bool(truth) => Ok((*truth).into()),
        other if float(other) == Some(1.0) || spells(["true", "1"]) => Ok(true.into()),
        other if float(other) == Some(0.0) || spells(["false", "0"]) => Ok(false.into()),
        _ => Err(it.expected(0, "true, false, 1 or 0")),
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => "number",
        Value::Text(_) => "text",
        Value::Bytes(_) => "bytes",
        Value::Timestamp(_) => "timestamp",
        Value::Date(_) => "date",
        Value::Time(_) => "timeOfDay",
        Value::List(_) => "list",
        Value::Map(_) => "object",
    }
}
