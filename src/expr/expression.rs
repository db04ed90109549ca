//! An expression as a setting.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};

use super::compile::compile;
use super::error::{CompileError, EvalError};
use super::scope::{Budget, Scope};
use super::tree::{Element, Node};
use crate::message::{Message, Value};

/// A compiled expression. Clones share it.
#[derive(Clone)]
pub struct Expr(Arc<Compiled>);

struct Compiled {
    source: String,
    root: Node,
}

impl Expr {
    pub fn eval(&self, message: &Message) -> Result<Value, EvalError> {
        self.eval_in(&Scope::new(message, &Budget::per_message()))
    }

    /// Evaluates a condition. Any result but true or false is an error.
    pub fn test(&self, message: &Message) -> Result<bool, EvalError> {
        self.0.root.test(&Scope::new(message, &Budget::per_message())).map_err(|error| error.within(&self.0.source))
    }

    /// The value, if it is the same for every message.
    pub fn constant(&self) -> Option<&Value> {
        match &self.0.root {
            Node::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn eval_in(&self, scope: &Scope) -> Result<Value, EvalError> {
        self.0.root.eval(scope).map(Cow::into_owned).map_err(|error| error.within(&self.0.source))
    }
}

/// Text is compiled. A list or object that YAML has already taken apart has expressions as its values.
fn from_setting(setting: &Value) -> Result<Node, CompileError> {
    let element = |setting| from_setting(setting).map(|value| Element { value, optional: false });
    Ok(match setting {
        Value::Text(text) => compile(text, 0..text.len())?,
        Value::List(items) => Node::List(items.iter().map(element).collect::<Result<_, _>>()?),
        Value::Map(map) => {
            let entries = map.iter().map(|(key, value)| match element(value) {
                Ok(value) => Ok((Node::Literal(key.clone().into()), value)),
                Err(error) => Err(CompileError::new(format_args!("{key}: {error}"))),
            });
            Node::Object(entries.collect::<Result<_, _>>()?)
        }
        literal => Node::Literal(literal.clone()),
    })
}

impl TryFrom<Value> for Expr {
    type Error = CompileError;

    fn try_from(setting: Value) -> Result<Self, CompileError> {
        Ok(Self(Arc::new(Compiled { root: from_setting(&setting)?, source: setting.to_string() })))
    }
}

impl FromStr for Expr {
    type Err = CompileError;

    fn from_str(text: &str) -> Result<Self, CompileError> {
        Value::from(text).try_into()
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Value::deserialize(input)?.try_into().map_err(de::Error::custom)
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.source)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expr").field(&self.0.source).finish()
    }
}

impl schemars::JsonSchema for Expr {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "format": "expression" })
    }
}
