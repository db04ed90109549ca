//! A message while it is being edited.

use std::sync::Arc;

use super::error::{EvalError, sketch};
use super::expression::Expr;
use super::field_path::{FieldPath, Root};
use super::scope::{Budget, Scope};
use super::tree::{child, position};
use crate::message::{Map, Message, Meta, Value};

/// Copies each object that it changes once, however many edits follow. While no edit changes
/// `data`, the payload stays the bytes that it was.
pub struct Draft<'a> {
    original: &'a Message,
    meta: Meta,
    data: Option<Value>,
    room: usize,
}

impl<'a> Draft<'a> {
    /// `room` is how many fields the edits may add to `data`.
    pub fn new(original: &'a Message, room: usize) -> Self {
        Self { original, meta: original.meta.clone(), data: None, room }
    }

    /// Evaluates with the edits so far in view.
    pub fn eval(&self, expr: &Expr) -> Result<Value, EvalError> {
        let budget = Budget::per_message();
        expr.eval_in(&Scope { meta: &self.meta, edited: self.data.as_ref(), ..Scope::new(self.original, &budget) })
    }

    /// Creates missing objects on the way, also in place of null.
    pub fn set(&mut self, path: &FieldPath, value: Value) -> Result<(), EvalError> {
        if path.keys.is_empty() {
            self.data = Some(value);
        } else {
            *self.place(path, path.keys.len())? = value;
        }
        Ok(())
    }

    /// Does nothing if the field is not there. Removing `data` itself leaves null.
    pub fn remove(&mut self, path: &FieldPath) -> Result<(), EvalError> {
        let Some((last, parents)) = path.keys.split_last() else { return self.set(path, Value::Null) };
        if !self.has(path)? {
            return Ok(());
        }
        if let (Root::Meta, [], Some(name)) = (path.root, parents, last.as_str()) {
            Arc::make_mut(&mut self.meta.fields).remove(name);
            return Ok(());
        }
        match (self.place(path, parents.len())?, last.as_str(), position(last)) {
            (Value::Map(map), Some(name), _) => drop(Arc::make_mut(map).remove(name)),
            (Value::List(items), _, Some(at)) => drop(Arc::make_mut(items).remove(at)),
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Message {
        let data = self.data.map_or_else(|| self.original.data.clone(), Into::into);
        Message { data, meta: self.meta, failure: self.original.failure.clone() }
    }

    fn has(&self, path: &FieldPath) -> Result<bool, EvalError> {
        let leads_on = |root| path.keys.iter().try_fold(root, child).is_some();
        Ok(match (path.root, &self.data) {
            (Root::Meta, _) => path.keys.iter().try_fold(&Value::Map(self.meta.fields.clone()), child).is_some(),
            (Root::Data, Some(edited)) => leads_on(edited),
            (Root::Data, None) => leads_on(self.original.data.value()?),
        })
    }

    /// The place that the first `depth` keys lead to, unshared and ready to be written.
    fn place(&mut self, path: &FieldPath, depth: usize) -> Result<&mut Value, EvalError> {
        let (mut place, start) = match (path.root, &mut self.data) {
            (Root::Meta, _) => {
                let name = path.keys[0].as_str().expect("a path into meta starts with a name");
                (Arc::make_mut(&mut self.meta.fields).slot(name), 1)
            }
            (Root::Data, Some(edited)) => (edited, 0),
            (Root::Data, unedited) => {
                let copy = match self.original.data.value()? {
                    Value::Map(map) => map.with_room(self.room).into(),
                    other => other.clone(),
                };
                (unedited.insert(copy), 0)
            }
        };
        for (step, key) in path.keys[..depth].iter().enumerate().skip(start) {
            if let (Value::Null, Value::Text(_)) = (&*place, key) {
                *place = Map::new().into();
            }
            let blocked = |why: String| EvalError::new(format_args!("cannot set {path}: {} {why}", path.name(step)));
            place = match (place, key) {
                (Value::Map(map), Value::Text(name)) => Arc::make_mut(map).slot(name),
                (Value::List(items), Value::Int(_)) => {
                    let size = items.len();
                    let item = position(key).and_then(|at| Arc::make_mut(items).get_mut(at));
                    item.ok_or_else(|| blocked(format!("has a size of {size}")))?
                }
                (other, Value::Text(_)) => return Err(blocked(format!("is {}, not an object", sketch(other)))),
                (other, _) => return Err(blocked(format!("is {}, not a list", sketch(other)))),
            };
        }
        Ok(place)
    }
}
