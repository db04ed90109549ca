//! Rounding, powers and summaries of numbers.

use std::cmp::Ordering;

use super::{Arguments, Function};
use crate::expr::arithmetic::{Operator, exact, finite, float, integer, whole};
use crate::expr::compare::order;
use crate::expr::error::Evaluated;
use crate::message::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("round(number, digits?)", round),
    Function("floor(number)", |it| to_integer(it, f64::floor)),
    Function("ceil(number)", |it| to_integer(it, f64::ceil)),
    Function("abs(number)", abs),
    Function("sqrt(number)", |it| it.checked(finite(it.number(0)?.sqrt()))),
    Function("pow(number, exponent)", pow),
    Function("exp(number)", |it| it.checked(finite(it.number(0)?.exp()))),
    Function("ln(number)", |it| it.checked(finite(it.number(0)?.ln()))),
    Function("log10(number)", |it| it.checked(finite(it.number(0)?.log10()))),
    Function("bit(integer, position)", bit),
    Function("min(values...)", |it| extreme(it, Ordering::Less)),
    Function("max(values...)", |it| extreme(it, Ordering::Greater)),
    Function("sum(numbers...)", |it| total(it, it.list(0)?)),
    Function("mean(numbers...)", mean),
];

fn to_integer(it: &Arguments, round: fn(f64) -> f64) -> Evaluated<Value> {
    match it[0] {
        Value::Float(number) => it.checked(finite(number).and(integer(round(number) as i128))),
        _ => it.number(0).map(|_| it[0].clone()),
    }
}

fn round(it: &Arguments) -> Evaluated<Value> {
    let scale = match it.optional(1, Arguments::count)? {
        None | Some(0) => return to_integer(it, f64::round),
        Some(digits @ ..=15) => 10u64.pow(digits as u32) as f64,
        Some(_) => return Err(it.expected(1, "at most 15 digits")),
    };
    let number = it.number(0)?;
    let below = (number.abs() * scale).floor();
    if exact(&it[0]).is_some() || below >= (1u64 << 52) as f64 {
        return Ok(it[0].clone());
    }
    // 2.675 is stored a little low, and so is this midpoint: comparing the two rounds the number as written.
    let rounded = if number.abs() >= (below + 0.5) / scale { below + 1.0 } else { below };
    // Adding zero turns -0.0 into 0.0.
    it.checked(finite((rounded / scale).copysign(number) + 0.0))
}

fn abs(it: &Arguments) -> Evaluated<Value> {
    let number = it.number(0)?;
    it.checked(exact(&it[0]).map_or(finite(number.abs()), |number| integer(number.abs())))
}

fn pow(it: &Arguments) -> Evaluated<Value> {
    let exponent = exact(&it[1]).and_then(|exponent| u32::try_from(exponent).ok());
    match (exact(&it[0]), exponent) {
        (Some(base), Some(exponent)) => it.checked(integer(base.saturating_pow(exponent))),
        _ => it.checked(finite(it.number(0)?.powf(it.number(1)?))),
    }
}

fn bit(it: &Arguments) -> Evaluated<Value> {
    let word = whole(&it[0]).ok_or_else(|| it.expected(0, "an integer"))?;
    match it.count(1)? {
        position @ ..64 => Ok(((word >> position) & 1 == 1).into()),
        _ => Err(it.expected(1, "a position from 0 to 63")),
    }
}

/// A reading of bad quality is null, and no summary counts it.
fn readings(items: &[Value]) -> impl Iterator<Item = (usize, &Value)> {
    items.iter().enumerate().filter(|(_, item)| !matches!(item, Value::Null))
}

fn nothing_to_summarise(it: &Arguments) -> Evaluated<Value> {
    Err(it.expected(0, "a list with an item that is not null"))
}

fn extreme(it: &Arguments, wanted: Ordering) -> Evaluated<Value> {
    let items = it.list(0)?;
    let Some((_, mut best)) = readings(items).next() else { return nothing_to_summarise(it) };
    for (place, item) in readings(items) {
        if order(item, best).ok_or_else(|| it.expected_item(place, "values of one kind that has an order"))? == wanted {
            best = item;
        }
    }
    Ok(best.clone())
}

fn total(it: &Arguments, items: &[Value]) -> Evaluated<Value> {
    readings(items).try_fold(Value::Int(0), |sum, (place, item)| match float(item) {
        Some(_) => it.checked(Operator::Add.apply(&sum, item)),
        None => Err(it.expected_item(place, "numbers")),
    })
}

fn mean(it: &Arguments) -> Evaluated<Value> {
    let items = it.list(0)?;
    match readings(items).count() as u64 {
        0 => nothing_to_summarise(it),
        count => it.checked(Operator::Divide.apply(&total(it, items)?, &count.into())),
    }
}
