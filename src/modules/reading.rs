//! The `key` and `value` settings that the stateful transforms share.

use crate::expr::Expr;
use crate::message::{Message, Value};
use crate::module::Failure;

/// Without a setting, all messages have the key null.
pub fn key_of(key: Option<&Expr>, message: &Message) -> Result<Value, Failure> {
    Ok(key.map(|key| key.eval(message)).transpose()?.unwrap_or_default())
}

/// Without a setting, the value is `data`.
pub fn value_of(value: Option<&Expr>, message: &Message) -> Result<Value, Failure> {
    Ok(match value {
        Some(value) => value.eval(message)?,
        None => message.data.value()?.clone(),
    })
}

/// Gives nothing for a reading that has no number: null, or a float that is not finite.
pub fn number_of(value: Option<&Expr>, message: &Message) -> Result<Option<Value>, Failure> {
    let value = value_of(value, message)?;
    match value.as_f64() {
        Some(number) => Ok(number.is_finite().then_some(value)),
        None if value == Value::Null => Ok(None),
        None => Err(Failure::permanent(format!("value: gave {}, not a number", value.kind()))),
    }
}
