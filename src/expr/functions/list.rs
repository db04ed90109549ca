//! Lists and objects.

use super::{Arguments, Function};
use crate::expr::compare::sorted;
use crate::expr::error::Evaluated;
use crate::message::{Text, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    Function("size(value)", size),
    Function("slice(value, start, end?)", slice),
    Function("sort(list)", sort),
    Function("flatten(list)", flatten),
    Function("keys(object)", |it| each_field(it, |(key, _)| key.clone().into())),
    Function("values(object)", |it| each_field(it, |(_, value)| value.clone())),
    Function("merge(object, other)", merge),
];

fn size(it: &Arguments) -> Evaluated<Value> {
    let size = match &it[0] {
        Value::Text(_) => it.text(0)?.chars().count(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(items) => items.len(),
        Value::Map(map) => map.len(),
        _ => return Err(it.expected(0, "text, bytes, a list or an object")),
    };
    Ok((size as u64).into())
}

fn slice(it: &Arguments) -> Evaluated<Value> {
    let part: Value = match &it[0] {
        Value::Bytes(bytes) => bytes.slice(it.range(bytes.len())?).into(),
        Value::List(items) => items[it.range(items.len())?].to_vec().into(),
        _ => return Err(it.expected(0, "a list or bytes")),
    };
    it.budget.spend_on(&part).map(|()| part)
}

fn sort(it: &Arguments) -> Evaluated<Value> {
    sorted(it.list(0)?).map(Value::from).ok_or_else(|| it.expected(0, "a list of one kind of value that has an order"))
}

fn flatten(it: &Arguments) -> Evaluated<Value> {
    let items = it.list(0)?.iter().flat_map(|item| match item {
        Value::List(inner) => inner,
        _ => std::slice::from_ref(item),
    });
    Ok(items.cloned().collect::<Vec<_>>().into())
}

fn each_field(it: &Arguments, take: fn((&Text, &Value)) -> Value) -> Evaluated<Value> {
    Ok(it.object(0)?.iter().map(take).collect::<Vec<_>>().into())
}

fn merge(it: &Arguments) -> Evaluated<Value> {
    let fields = it.object(0)?.iter().chain(it.object(1)?.iter());
    Ok(Value::Map(std::sync::Arc::new(fields.map(|(key, value)| (key.clone(), value.clone())).collect())))
}
