//! The functions of the language, a file for each family. Adding one is a line in its family's table.

mod arguments;
mod convert;

use std::borrow::Cow;

use arguments::Arguments;
use regex::Regex;

use super::error::{EvalError, Evaluated};
use super::scope::Scope;
use super::tree::{Element, Node};
use crate::message::Value;

const FAMILIES: &[&[Function]] = &[convert::FUNCTIONS];
const MOST_ARGUMENTS: usize = 4;

/// A function's use, as the manual gives it, and its code.
///
/// The use is also its declaration. `name?` may be left out, and `name...` is a list or its items.
/// A constant given for `pattern`, `zone`, `layout`, `choice` or `type` is checked when it is compiled.
#[derive(Debug)]
pub(super) struct Function(&'static str, fn(&Arguments) -> Evaluated<Value>);

impl Function {
    fn name(&self) -> &'static str {
        self.0.split('(').next().unwrap_or(self.0)
    }

    fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.0.split(['(', ',', ' ', ')']).skip(1).filter(|it| !it.is_empty())
    }
}

fn all() -> impl Iterator<Item = &'static Function> {
    FAMILIES.iter().copied().flatten()
}

pub(super) fn named(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name() == name)
}

pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> {
    all().map(|function| function.name())
}

#[derive(Debug)]
pub(super) struct Call {
    function: &'static Function,
    arguments: Vec<Node>,
    /// The `pattern` argument, if it is constant.
    pattern: Option<Regex>,
}

impl Call {
    pub fn new(function: &'static Function, mut arguments: Vec<Node>) -> Evaluated<Self> {
        if function.0.ends_with("...)") && arguments.len() > 1 {
            let items = arguments.into_iter().map(|value| Element { value, optional: false });
            arguments = vec![Node::List(items.collect())];
        }
        let required = function.parameters().filter(|it| !it.ends_with('?')).count();
        if !(required..=function.parameters().count()).contains(&arguments.len()) {
            return Err(EvalError::new(format_args!("write {}", function.0)));
        }
        let pattern = None;
        Ok(Self { function, arguments, pattern })
    }

    /// Only `now()` has no arguments, and only it can give another result for the same ones.
    pub fn is_constant(&self) -> bool {
        !self.arguments.is_empty() && self.arguments.iter().all(|it| matches!(it, Node::Literal(_)))
    }

    pub fn eval(&self, scope: &Scope) -> Evaluated<Value> {
        let mut values = [const { Cow::Owned(Value::Null) }; MOST_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(&self.arguments) {
            *value = argument.eval(scope)?;
        }
        let arguments = Arguments { call: self, values: &values[..self.arguments.len()], budget: scope.budget };
        (self.function.1)(&arguments)
            .map_err(|error| EvalError::new(format_args!("{}(): {error}", self.function.name())))
    }
}
