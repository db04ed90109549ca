//! A place in a message that a module writes to.

use std::fmt;
use std::str::FromStr;

use super::compile::compile;
use super::draft::Draft;
use super::error::{CompileError, EvalError};
use super::tree::{Node, member_name};
use crate::message::{Message, Value};

/// `data`, `data.a.b`, `data["odd key"]`, `data.list[0]` or `meta.topic`.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct FieldPath {
    pub(super) root: Root,
    /// Text for a field, an integer for an item. Under `meta` there is at least one, and it is text.
    pub(super) keys: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Root {
    Data,
    Meta,
}

impl FieldPath {
    /// Creates missing objects on the way. After a failure the message is as it was.
    /// For several edits a [`Draft`] is cheaper.
    pub fn set(&self, message: &mut Message, value: Value) -> Result<(), EvalError> {
        let mut draft = Draft::new(message, 1);
        draft.set(self, value)?;
        *message = draft.finish();
        Ok(())
    }

    /// Does nothing if the field is not there.
    pub fn remove(&self, message: &mut Message) -> Result<(), EvalError> {
        let mut draft = Draft::new(message, 0);
        draft.remove(self)?;
        *message = draft.finish();
        Ok(())
    }

    /// The name of the place that the first `depth` keys lead to.
    pub(super) fn name(&self, depth: usize) -> String {
        let root = if self.root == Root::Data { "data" } else { "meta" };
        self.keys[..depth].iter().fold(root.into(), |name, key| member_name(&name, key))
    }

    fn of(node: &Node) -> Option<Self> {
        match node {
            Node::Data => Some(Self { root: Root::Data, keys: Vec::new() }),
            Node::MetaField(key) => Some(Self { root: Root::Meta, keys: vec![key.clone().into()] }),
            Node::Member(pair) => {
                let Node::Literal(key @ (Value::Text(_) | Value::Int(0..))) = &pair[1] else { return None };
                let mut path = Self::of(&pair[0])?;
                path.keys.push(key.clone());
                Some(path)
            }
            _ => None,
        }
    }
}

impl FromStr for FieldPath {
    type Err = CompileError;

    fn from_str(text: &str) -> Result<Self, CompileError> {
        let Some(path) = compile(text, 0..text.len()).ok().as_ref().and_then(Self::of) else {
            let examples = "data, data.a.b, data[\"odd key\"], data.list[0] or meta.topic";
            return Err(CompileError::new(format_args!("`{text}` is not a field; write one like {examples}")));
        };
        if path.root == Root::Meta && matches!(path.keys[0].as_str(), Some("id" | "time")) {
            return Err(CompileError::new(format_args!("{} is read-only", path.name(1))));
        }
        Ok(path)
    }
}

impl TryFrom<String> for FieldPath {
    type Error = CompileError;

    fn try_from(text: String) -> Result<Self, CompileError> {
        text.parse()
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name(self.keys.len()))
    }
}

impl schemars::JsonSchema for FieldPath {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "FieldPath".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "format": "field" })
    }
}
