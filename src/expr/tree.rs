//! A compiled expression, and its evaluation. Values are borrowed from the message where they can be.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::arithmetic::{Operator, whole};
use super::compare::{self, Relation};
use super::error::{EvalError, Evaluated, shortened, sketch};
use super::functions::Call;
use super::macros::{Loop, Memo};
use super::scope::Scope;
use crate::message::{Map, Text, Value};

#[derive(Debug)]
pub(super) enum Node {
    Literal(Value),
    Data,
    Meta,
    /// `meta.name`, read without building the whole object.
    MetaField(Text),
    Crosser,
    /// The variable of the macro that lies `up` macros out.
    Item {
        up: usize,
        name: Text,
    },
    /// A field of an object or an item of a list: the container, then the key.
    Member(Pair),
    Has(Box<Node>),
    /// The first if it is there, else the second.
    Fallback(Pair),
    Not(Box<Node>),
    And(Pair),
    Or(Pair),
    Choice(Box<[Node; 3]>),
    Compare(Relation, Pair),
    /// `in`. Within a macro, the memo holds a sorted copy of a list that every turn searches.
    Within(Pair, Option<Memo>),
    Arithmetic(Operator, Pair),
    List(Vec<Element>),
    Object(Vec<(Node, Element)>),
    Call(Box<Call>),
    Loop(Box<Loop>),
    /// Is the same on every turn of a macro, and so is evaluated on the first only.
    Once(Memo, Box<Node>),
}

pub(super) type Pair = Box<[Node; 2]>;

/// A value in a list or object literal. An optional one, marked `?`, is left out when missing.
#[derive(Debug)]
pub(super) struct Element {
    pub value: Node,
    pub optional: bool,
}

impl Node {
    /// Literals and `data.name` are most operands, so they are read without a call.
    #[inline(always)]
    pub fn eval<'a>(&'a self, scope: &Scope<'a>) -> Evaluated<Cow<'a, Value>> {
        match self {
            Self::Literal(value) => return Ok(Cow::Borrowed(value)),
            Self::Member(pair) => {
                if let [Self::Data, Self::Literal(Value::Text(key))] = &**pair
                    && let Some(value) = scope.data()?.get(key)
                {
                    return Ok(Cow::Borrowed(value));
                }
            }
            _ => {}
        }
        self.compute(scope)
    }

    fn compute<'a>(&'a self, scope: &Scope<'a>) -> Evaluated<Cow<'a, Value>> {
        Ok(Cow::Owned(match self {
            Self::Literal(value) => return Ok(Cow::Borrowed(value)),
            Self::Data => return scope.data().map(Cow::Borrowed),
            Self::Item { up, .. } => return Ok(Cow::Borrowed(scope.frame(*up).item)),
            Self::Meta => scope.meta.to_value(),
            Self::Crosser => scope.message.crosser(),
            Self::MetaField(key) => return meta_field(scope, key).ok_or_else(|| missing(&path("meta", key))),
            Self::Member(pair) => {
                let (container, key) = (pair[0].eval(scope)?, pair[1].eval(scope)?);
                return member(&container, &key).ok_or_else(|| no_member(pair, &container, &key));
            }
            Self::Fallback(pair) => return pair[0].find(scope)?.map_or_else(|| pair[1].eval(scope), Ok),
            Self::Choice(parts) => return parts[if parts[0].test(scope)? { 1 } else { 2 }].eval(scope),
            Self::Once(memo, node) => {
                return memo.get(scope, || node.eval(scope).map(Cow::into_owned)).map(Cow::Borrowed);
            }
            Self::Has(_) | Self::Not(_) | Self::And(_) | Self::Or(_) | Self::Compare(..) | Self::Within(..) => {
                self.test(scope)?.into()
            }
            Self::Arithmetic(operator, pair) => {
                let (left, right) = (pair[0].eval(scope)?, pair[1].eval(scope)?);
                if matches!(*left, Value::Text(_) | Value::Bytes(_) | Value::List(_)) {
                    scope.budget.spend(left.size() + right.size())?;
                }
                operator.apply(&left, &right).map_err(|fault| {
                    let (left, right) = (pair[0].describe(&left), pair[1].describe(&right));
                    EvalError::new(format_args!("cannot compute {left} {} {right}: {fault}", operator.sign()))
                })?
            }
            Self::List(elements) => list(elements, scope)?,
            Self::Object(entries) => object(entries, scope)?,
            Self::Call(call) => call.eval(scope)?,
            Self::Loop(each) => each.eval(scope)?,
        }))
    }

    pub fn test(&self, scope: &Scope) -> Evaluated<bool> {
        match self {
            Self::Has(node) => Ok(node.find(scope)?.is_some()),
            Self::Not(node) => Ok(!node.test(scope)?),
            Self::And(pair) => either_is(false, pair, scope),
            Self::Or(pair) => either_is(true, pair, scope),
            Self::Within(pair, memo) => within(pair, *memo, scope),
            Self::Compare(relation, pair) => {
                let (left, right) = (pair[0].eval(scope)?, pair[1].eval(scope)?);
                if let (Value::List(_) | Value::Map(_), Value::List(_) | Value::Map(_)) = (&*left, &*right) {
                    scope.budget.spend_on(&left)?;
                }
                relation.holds(&left, &right).ok_or_else(|| incomparable(pair, &left, "", &right))
            }
            _ => match &*self.eval(scope)? {
                Value::Bool(truth) => Ok(*truth),
                other => Err(self.expected("true or false", other)),
            },
        }
    }

    /// Like [`Self::eval`], but a path that breaks off at any step is `None`.
    fn find<'a>(&'a self, scope: &Scope<'a>) -> Evaluated<Option<Cow<'a, Value>>> {
        match self {
            Self::MetaField(key) => Ok(meta_field(scope, key)),
            Self::Member(pair) => match pair[0].find(scope)? {
                Some(container) => Ok(member(&container, &*pair[1].eval(scope)?)),
                None => Ok(None),
            },
            Self::Fallback(pair) => pair[0].find(scope)?.map_or_else(|| pair[1].find(scope), |it| Ok(Some(it))),
            _ => self.eval(scope).map(Some),
        }
    }

    /// The field that this reads, as users write it.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Data => Some("data".into()),
            Self::Meta => Some("meta".into()),
            Self::Crosser => Some("crosser".into()),
            Self::MetaField(key) => Some(path("meta", key)),
            Self::Item { name, .. } => Some(name.to_string()),
            Self::Fallback(pair) => pair[0].name(),
            Self::Member(pair) => Some(match &pair[1] {
                Self::Literal(key) => member_name(&pair[0].name()?, key),
                key => format!("{}[{}]", pair[0].name()?, key.name().as_deref().unwrap_or("…")),
            }),
            _ => None,
        }
    }

    /// Names this node, whose value is `value`, in an error.
    #[cold]
    pub fn describe(&self, value: &Value) -> String {
        self.name().map_or_else(|| sketch(value), |name| format!("{name} ({})", sketch(value)))
    }

    #[cold]
    pub fn expected(&self, wanted: &str, found: &Value) -> EvalError {
        EvalError::new(format_args!("expected {wanted}, found {}", self.describe(found)))
    }
}

impl Element {
    fn eval(&self, scope: &Scope) -> Evaluated<Option<Value>> {
        let value = if self.optional { self.value.find(scope)? } else { Some(self.value.eval(scope)?) };
        // Outside a macro, the length of the expression bounds the copies.
        if let (Some(value), Some(_)) = (&value, scope.frame) {
            scope.budget.spend_on(value)?;
        }
        Ok(value.map(Cow::into_owned))
    }
}

fn list(elements: &[Element], scope: &Scope) -> Evaluated<Value> {
    let mut items = Vec::with_capacity(elements.len());
    for element in elements {
        items.extend(element.eval(scope)?);
    }
    Ok(items.into())
}

fn object(entries: &[(Node, Element)], scope: &Scope) -> Evaluated<Value> {
    let mut pairs = Vec::with_capacity(entries.len());
    for (key, element) in entries {
        let name = key.eval(scope)?;
        let Value::Text(name) = &*name else { return Err(key.expected("text as a key", &name)) };
        pairs.extend(element.eval(scope)?.map(|value| (name.clone(), value)));
    }
    Ok(Map::from_pairs(pairs).into())
}

/// As in CEL, a side that is `decisive` settles the answer even if the other side fails.
fn either_is(decisive: bool, pair: &[Node; 2], scope: &Scope) -> Evaluated<bool> {
    match pair[0].test(scope) {
        Ok(left) if left == decisive => Ok(decisive),
        Ok(_) => pair[1].test(scope),
        Err(_) if pair[1].test(scope) == Ok(decisive) => Ok(decisive),
        failed => failed,
    }
}

fn within(pair: &[Node; 2], memo: Option<Memo>, scope: &Scope) -> Evaluated<bool> {
    let (wanted, container) = (pair[0].eval(scope)?, pair[1].eval(scope)?);
    let items = match (&*wanted, &*container) {
        (Value::Text(key), Value::Map(map)) => return Ok(map.get(key).is_some()),
        (_, Value::Map(_)) => return Err(pair[0].expected("text as a key", &wanted)),
        (_, Value::List(items)) => items,
        _ => return Err(pair[1].expected("a list or an object after `in`", &container)),
    };
    let sort = || scope.budget.spend_on(&container).map(|()| compare::sorted(items).map_or(Value::Null, Value::from));
    if let Some(memo) = memo
        && let Value::List(sorted) = memo.get(scope, sort)?
    {
        match sorted.first().and_then(|first| compare::order(first, &wanted)) {
            Some(_) => {
                return Ok(sorted.binary_search_by(|it| compare::order(it, &wanted).unwrap_or(Ordering::Less)).is_ok());
            }
            None if matches!(*wanted, Value::Null) => return Ok(false),
            None => {}
        }
    }
    scope.budget.spend_on(&container)?;
    compare::contains(items, &wanted).ok_or_else(|| incomparable(pair, &wanted, "the items of ", &container))
}

fn meta_field<'a>(scope: &Scope<'a>, key: &str) -> Option<Cow<'a, Value>> {
    match key {
        "id" => Some(Cow::Owned(scope.meta.id.to_string().into())),
        "time" => Some(Cow::Owned(scope.meta.time.into())),
        _ => scope.meta.fields.get(key).map(Cow::Borrowed),
    }
}

/// A member is borrowed only if its container is.
fn member<'a>(container: &Cow<'a, Value>, key: &Value) -> Option<Cow<'a, Value>> {
    match container {
        Cow::Borrowed(container) => child(container, key).map(Cow::Borrowed),
        Cow::Owned(container) => child(container, key).cloned().map(Cow::Owned),
    }
}

pub(super) fn child<'a>(container: &'a Value, key: &Value) -> Option<&'a Value> {
    match container {
        Value::Map(map) => map.get(key.as_str()?),
        Value::List(items) => items.get(position(key)?),
        _ => None,
    }
}

pub(super) fn position(key: &Value) -> Option<usize> {
    whole(key)?.try_into().ok()
}

pub(super) fn member_name(container: &str, key: &Value) -> String {
    match key {
        Value::Text(key) => path(container, key),
        Value::List(_) | Value::Map(_) | Value::Bytes(_) => format!("{container}[…]"),
        _ => format!("{container}[{key}]"),
    }
}

fn path(container: &str, key: &str) -> String {
    let key = shortened(key, 100);
    let plain = key.starts_with(|it: char| !it.is_ascii_digit())
        && key.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    if plain { format!("{container}.{key}") } else { format!("{container}[{key:?}]") }
}

#[cold]
fn missing(name: &str) -> EvalError {
    EvalError::new(format_args!("{name} is missing"))
}

#[cold]
fn no_member(pair: &[Node; 2], container: &Value, key: &Value) -> EvalError {
    let owner = pair[0].name().unwrap_or_else(|| "(…)".into());
    let name = member_name(&owner, key);
    match (container, key) {
        (Value::Map(_), Value::Text(_)) => missing(&name),
        (Value::Map(_), _) => pair[1].expected(&format!("text as a key of {owner}"), key),
        (Value::List(items), _) if whole(key).is_some() => {
            EvalError::new(format_args!("{name} is missing: the list has a size of {}", items.len()))
        }
        _ => EvalError::new(format_args!("{name} is missing: {owner} is {}", sketch(container))),
    }
}

#[cold]
fn incomparable(pair: &[Node; 2], left: &Value, part: &str, right: &Value) -> EvalError {
    let advice = match (left, right) {
        (Value::Text(_), other) | (other, Value::Text(_)) => match other {
            Value::Int(_) | Value::UInt(_) | Value::Float(_) => "; convert the text with double()",
            Value::Timestamp(_) => "; convert the text with timestamp()",
            Value::Date(_) => "; convert the text with date()",
            Value::Time(_) => "; convert the text with timeOfDay()",
            _ => "",
        },
        _ => "",
    };
    let (left, right) = (pair[0].describe(left), pair[1].describe(right));
    EvalError::new(format_args!("cannot compare {left} with {part}{right}{advice}"))
}
