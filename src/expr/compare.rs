//! Equality and order. `None` means that the two values cannot be compared.

use std::cmp::Ordering;

use super::arithmetic::exact;
use crate::message::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Relation {
    #[inline]
    pub fn holds(self, left: &Value, right: &Value) -> Option<bool> {
        match self {
            Self::Equal => equal(left, right),
            Self::Unequal => equal(left, right).map(|equal| !equal),
            Self::Less => order(left, right).map(Ordering::is_lt),
            Self::AtMost => order(left, right).map(Ordering::is_le),
            Self::Greater => order(left, right).map(Ordering::is_gt),
            Self::AtLeast => order(left, right).map(Ordering::is_ge),
        }
    }
}

#[inline]
pub(super) fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(right),
        (Value::Float(left), _) => float_against_integer(*left, right),
        (_, Value::Float(right)) => float_against_integer(*right, left).map(Ordering::reverse),
        (Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        (Value::Bytes(left), Value::Bytes(right)) => Some(left.cmp(right)),
        (Value::Timestamp(left), Value::Timestamp(right)) => Some(left.cmp(right)),
        (Value::Date(left), Value::Date(right)) => Some(left.cmp(right)),
        (Value::Time(left), Value::Time(right)) => Some(left.cmp(right)),
        _ => Some(exact(left)?.cmp(&exact(right)?)),
    }
}

#[inline]
fn float_against_integer(float: f64, integer: &Value) -> Option<Ordering> {
    let rounded = super::arithmetic::float(integer)?;
    match float.partial_cmp(&rounded)? {
        // Above 2^53 the integer may have been rounded onto the float.
        Ordering::Equal => Some((float as i128).cmp(&exact(integer)?)),
        unequal => Some(unequal),
    }
}

/// Anything may be compared with null. Otherwise the kinds must agree, all the way down.
fn equal(left: &Value, right: &Value) -> Option<bool> {
    match (left, right) {
        (Value::Null, other) | (other, Value::Null) => Some(matches!(other, Value::Null)),
        (Value::List(left), Value::List(right)) if left.len() != right.len() => Some(false),
        (Value::Map(left), Value::Map(right)) if left.len() != right.len() => Some(false),
        (Value::List(left), Value::List(right)) => {
            decide(false, left.iter().zip(right.iter()).map(|(left, right)| equal(left, right)))
        }
        (Value::Map(left), Value::Map(right)) => {
            decide(false, left.iter().map(|(key, left)| right.get(key).map_or(Some(false), |right| equal(left, right))))
        }
        _ => order(left, right).map(Ordering::is_eq),
    }
}

pub(super) fn contains(items: &[Value], wanted: &Value) -> Option<bool> {
    decide(true, items.iter().map(|item| equal(wanted, item)))
}

/// One `decisive` answer settles the matter, even beside pairs that cannot be compared.
fn decide(decisive: bool, answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut comparable = true;
    for answer in answers {
        if answer == Some(decisive) {
            return answer;
        }
        comparable &= answer.is_some();
    }
    comparable.then_some(!decisive)
}

/// The items in rising order, if each can be compared with the others.
pub(super) fn sorted(items: &[Value]) -> Option<Vec<Value>> {
    items.iter().all(|item| order(item, &items[0]).is_some()).then(|| {
        let mut items = items.to_vec();
        items.sort_by(|left, right| order(left, right).unwrap_or(Ordering::Equal));
        items
    })
}
