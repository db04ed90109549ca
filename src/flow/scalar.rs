//! What a scalar means, given what its setting takes.

use serde_json::{Number, Value};

use super::shape::Shape;

pub(super) enum Misfit {
    /// It is of no kind that the setting takes.
    Kind,
    OutOfRange,
    /// As a number it would not be the number that was written.
    Inexact,
}

pub(super) fn interpret(text: &str, quoted: bool, shape: &Shape) -> Result<Value, Misfit> {
    if !quoted && matches!(text, "~" | "null" | "Null" | "NULL") {
        return if shape.null || shape.any { Ok(Value::Null) } else { Err(Misfit::Kind) };
    }
    if shape.any {
        return if quoted { Ok(text.into()) } else { untyped(text) };
    }
    if shape.text {
        // Where text would do too, nothing that was written may be lost: `1.10` stays text.
        let same = typed(text, shape).ok().filter(|value| !quoted && format!("{value}") == text);
        return Ok(same.unwrap_or_else(|| text.into()));
    }
    let words = || shape.words.iter().map(|word| word.text.as_str());
    match words().find(|word| *word == text).or_else(|| words().find(|word| word.eq_ignore_ascii_case(text))) {
        Some(word) => Ok(word.into()),
        None => typed(text, shape),
    }
}

fn typed(text: &str, shape: &Shape) -> Result<Value, Misfit> {
    let is = |words: [&str; 3]| shape.boolean && words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is(["true", "yes", "on"]) {
        return Ok(true.into());
    } else if is(["false", "no", "off"]) {
        return Ok(false.into());
    }
    let written = number(text).filter(|_| shape.integer).ok_or(Misfit::Kind)??;
    let size = written.as_f64().ok_or(Misfit::Inexact)?;
    let number = match written {
        number if shape.fraction || !number.is_f64() => number,
        _ if size.fract() != 0.0 => return Err(Misfit::Kind),
        _ if size.abs() > 2f64.powi(53) => return Err(Misfit::Inexact),
        _ => (size as i64).into(),
    };
    if shape.minimum.is_some_and(|least| size < least) || shape.maximum.is_some_and(|most| size > most) {
        return Err(Misfit::OutOfRange);
    }
    Ok(number.into())
}

/// YAML 1.2's reading, except that digits after a leading zero are text, as lot and part numbers are.
fn untyped(text: &str) -> Result<Value, Misfit> {
    match text {
        "true" | "True" | "TRUE" => Ok(true.into()),
        "false" | "False" | "FALSE" => Ok(false.into()),
        _ if matches!(text.trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..]) => Ok(text.into()),
        _ => number(text).map_or_else(|| Ok(text.into()), |number| number.map(Value::Number)),
    }
}

/// `None` if YAML 1.2 does not read `text` as a number.
fn number(text: &str) -> Option<Result<Number, Misfit>> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if matches!(unsigned, ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") {
        return Some(Err(Misfit::Inexact));
    }
    let (radix, signed, digits) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits, digits),
        Some(("0o", digits)) => (8, digits, digits),
        _ => (10, text, unsigned),
    };
    let number = if !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix)) {
        i128::from_str_radix(signed, radix).ok().and_then(Number::from_i128)
    } else if unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        Number::from_f64(text.parse().ok()?)
    } else {
        return None;
    };
    Some(number.ok_or(Misfit::Inexact))
}
