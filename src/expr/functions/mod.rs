//! The functions of the language, a file for each family. Adding one is a line in its family's table.

mod arguments;
mod binary;
mod convert;
mod list;
mod math;
mod text;
mod time;
mod zone;

use std::borrow::Cow;

use arguments::Arguments;
use regex::Regex;

use super::error::{EvalError, Evaluated};
use super::scope::{Budget, Scope};
use super::tree::{Element, Node};
use crate::message::Value;

const FAMILIES: &[&[Function]] =
    &[convert::FUNCTIONS, math::FUNCTIONS, text::FUNCTIONS, list::FUNCTIONS, time::FUNCTIONS, binary::FUNCTIONS];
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
        let mut call = Self { function, arguments, pattern: None };
        call.pattern = call.check_constants()?;
        Ok(call)
    }

    /// Reads each constant argument that has a syntax of its own, and returns the pattern among them.
    fn check_constants(&self) -> Evaluated<Option<Regex>> {
        let constant = |node: &Node| if let Node::Literal(value) = node { Some(value.clone()) } else { None };
        let values: Vec<_> = self.arguments.iter().map(|it| Cow::Owned(constant(it).unwrap_or_default())).collect();
        let it = Arguments { call: self, values: &values, budget: &Budget::per_message() };
        let mut pattern = None;
        for (at, (parameter, argument)) in self.function.parameters().zip(&self.arguments).enumerate() {
            match parameter.trim_end_matches('?') {
                _ if !matches!(argument, Node::Literal(_)) => {}
                "pattern" => pattern = Some(it.pattern(at)?.into_owned()),
                "zone" => _ = it.zone(at)?,
                "layout" => _ = it.layout(at)?,
                "choice" => _ = it.choice(at)?,
                "type" => _ = it.packing(at)?,
                _ => {}
            }
        }
        Ok(pattern)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_gives_every_function_as_it_is_declared() {
        let manual = include_str!("../../../docs/expressions.md");
        for function in all() {
            assert!(manual.contains(&format!("`{}`", function.0)), "{}", function.0);
            assert!(function.parameters().count() <= MOST_ARGUMENTS);
        }
    }
}
