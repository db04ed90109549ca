//! From the syntax tree to [`Node`]s: names are resolved, and constant parts are worked out.

use std::mem;
use std::ops::Range;

use bytes::Bytes;
use cel::common::ast::{CallExpr, EntryExpr, Expr as Syntax, IdedExpr, LiteralValue, operators as op};

use super::arithmetic::Operator;
use super::compare::Relation;
use super::error::CompileError;
use super::functions::{self, Call};
use super::macros::{Body, Loop, Memo};
use super::scope::{Budget, Scope};
use super::syntax::{self, Source};
use super::tree::{Element, Node, Pair};
use crate::message::{Map, Message, Text, Value};
use crate::wording::nearest;

const VARIABLES: [&str; 3] = ["data", "meta", "crosser"];
/// What is written like a function but compiled here, each with its use.
const FORMS: [(&str, &str); 11] = [
    ("has", "has(data.field)"),
    ("orValue", "data.?field.orValue(default)"),
    ("or", "data.?field.or(data.?other)"),
    ("hasValue", "data.?field.hasValue()"),
    ("value", "data.?field.value()"),
    ("map", "list.map(x, value)"),
    ("filter", "list.filter(x, condition)"),
    ("all", "list.all(x, condition)"),
    ("exists", "list.exists(x, condition)"),
    ("existsOne", "list.existsOne(x, condition)"),
    ("exists_one", "list.exists_one(x, condition)"),
];
const STEPS_FOR_CONSTANTS: usize = 1_000_000;

type Compiled<T = Node> = Result<T, CompileError>;

/// Compiles the expression at `range` of `setting`.
pub(super) fn compile(setting: &str, range: Range<usize>) -> Compiled {
    let (tree, source) = syntax::parse(setting, range)?;
    Compiler { source, loops: Vec::new(), reads: 0, budget: Budget::of(STEPS_FOR_CONSTANTS) }.value(&tree)
}

struct Compiler<'a> {
    source: Source<'a>,
    /// The macros around the place in hand, outermost first.
    loops: Vec<OpenLoop>,
    /// A bit for each of `loops` whose variable has been read.
    reads: u128,
    budget: Budget,
}

struct OpenLoop {
    variable: Text,
    memos: usize,
}

impl Compiler<'_> {
    /// Compiles a place that needs a value.
    fn value(&mut self, tree: &IdedExpr) -> Compiled {
        if is_optional(tree) {
            return Err(self.source.fault(tree, "this may have no value: end it with .orValue(default)"));
        }
        self.maybe(tree)
    }

    /// Compiles a place that copes with a missing value.
    fn maybe(&mut self, tree: &IdedExpr) -> Compiled {
        let (node, reads) = self.watching_reads(|it| it.node(tree))?;
        let constant = |node: &Node| matches!(node, Node::Literal(_));
        let foldable = match &node {
            Node::Arithmetic(_, pair) => pair.iter().all(constant),
            Node::List(elements) => elements.iter().all(|it| constant(&it.value)),
            Node::Object(entries) => entries.iter().all(|(key, it)| constant(key) && constant(&it.value)),
            Node::Call(call) => call.is_constant(),
            Node::Loop(_) | Node::Compare(..) | Node::Within(..) | Node::Meta | Node::Crosser => false,
            _ => return Ok(node),
        };
        if foldable {
            let nothing = Message::new(Value::Null, Map::new());
            let value = node.eval(&Scope::new(&nothing, &self.budget)).map_err(|it| self.source.fault(tree, it))?;
            return Ok(Node::Literal(value.into_owned()));
        }
        Ok(match self.memo(reads) {
            Some(memo) => Node::Once(memo, Box::new(node)),
            None => node,
        })
    }

    fn watching_reads(&mut self, compile: impl FnOnce(&mut Self) -> Compiled) -> Compiled<(Node, u128)> {
        let before = mem::take(&mut self.reads);
        let node = compile(self)?;
        let reads = self.reads;
        self.reads |= before;
        Ok((node, reads))
    }

    /// A memo in the outermost macro whose turns cannot change something that `reads` these variables.
    /// It keeps `list.map(x, x - mean(list))` linear.
    fn memo(&mut self, reads: u128) -> Option<Memo> {
        let level = (u128::BITS - reads.leading_zeros()) as usize;
        let up = self.loops.len().checked_sub(level + 1)?;
        let slot = self.loops[level].memos;
        self.loops[level].memos += 1;
        Some(Memo { up, slot })
    }

    fn node(&mut self, tree: &IdedExpr) -> Compiled {
        match &tree.expr {
            Syntax::Literal(value) => Ok(Node::Literal(literal(value))),
            Syntax::Ident(name) => self.variable(tree, name),
            Syntax::Select(select) => self.member(&select.operand, Node::Literal(select.field.as_str().into())),
            Syntax::Call(call) => self.call(tree, call),
            Syntax::List(list) => {
                let elements = list.elements.iter().enumerate();
                let elements = elements.map(|(place, it)| self.element(it, list.optional_indices.contains(&place)));
                Ok(Node::List(elements.collect::<Compiled<_>>()?))
            }
            Syntax::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(it) => Ok((self.value(&it.key)?, self.element(&it.value, it.optional)?)),
                    EntryExpr::StructField(_) => Err(self.not_json(tree)),
                });
                Ok(Node::Object(entries.collect::<Compiled<_>>()?))
            }
            Syntax::Struct(_) | Syntax::Comprehension(_) | Syntax::Unspecified => Err(self.not_json(tree)),
        }
    }

    fn not_json(&self, tree: &IdedExpr) -> CompileError {
        self.source.fault(tree, "write an object as {'key': value}")
    }

    fn element(&mut self, tree: &IdedExpr, optional: bool) -> Compiled<Element> {
        Ok(Element { value: if optional { self.maybe(tree) } else { self.value(tree) }?, optional })
    }

    fn variable(&mut self, tree: &IdedExpr, name: &str) -> Compiled {
        if let Some(level) = self.loops.iter().rposition(|open| open.variable == name) {
            self.reads |= 1 << level;
            return Ok(Node::Item { up: self.loops.len() - 1 - level, name: name.into() });
        }
        match name {
            "data" => Ok(Node::Data),
            "meta" => Ok(Node::Meta),
            "crosser" => Ok(Node::Crosser),
            _ => {
                let known = self.loops.iter().map(|open| open.variable.as_str()).chain(VARIABLES);
                let advice = match nearest(name, known) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => format!("write data.{name} for a field, or '{name}' for text"),
                };
                Err(self.source.fault(tree, format_args!("unknown variable `{name}`; {advice}")))
            }
        }
    }

    fn member(&mut self, container: &IdedExpr, key: Node) -> Compiled {
        if let (Syntax::Ident(name), Node::Literal(Value::Text(key))) = (&container.expr, &key)
            && let Node::Meta = self.variable(container, name)?
        {
            return Ok(Node::MetaField(key.clone()));
        }
        Ok(Node::Member(Box::new([self.maybe(container)?, key])))
    }

    fn pair(&mut self, left: &IdedExpr, right: &IdedExpr) -> Compiled<Pair> {
        Ok(Box::new([self.value(left)?, self.value(right)?]))
    }

    /// `x.f(y)` and `f(x, y)` are the same call.
    fn call(&mut self, tree: &IdedExpr, call: &CallExpr) -> Compiled {
        let name = call.func_name.as_str();
        let arguments: Vec<&IdedExpr> = call.target.as_deref().into_iter().chain(&call.args).collect();
        Ok(match (name, &arguments[..]) {
            (_, [left, right]) if let Some(it) = operator(name) => Node::Arithmetic(it, self.pair(left, right)?),
            (_, [left, right]) if let Some(it) = relation(name) => Node::Compare(it, self.pair(left, right)?),
            (op::NEGATE, [number]) => {
                Node::Arithmetic(Operator::Subtract, Box::new([Node::Literal(Value::Int(0)), self.value(number)?]))
            }
            (op::LOGICAL_NOT, [condition]) => Node::Not(Box::new(self.value(condition)?)),
            (op::LOGICAL_AND, [left, right]) => Node::And(self.pair(left, right)?),
            (op::LOGICAL_OR, [left, right]) => Node::Or(self.pair(left, right)?),
            (op::CONDITIONAL, [condition, yes, no]) => {
                Node::Choice(Box::new([self.value(condition)?, self.value(yes)?, self.value(no)?]))
            }
            (op::IN, [wanted, container]) => {
                let wanted = self.value(wanted)?;
                let (container, reads) = self.watching_reads(|it| it.value(container))?;
                Node::Within(Box::new([wanted, container]), self.memo(reads))
            }
            (op::INDEX | op::OPT_INDEX | op::OPT_SELECT, [container, key]) => {
                let key = self.value(key)?;
                self.member(container, key)?
            }
            ("has" | "hasValue", [field]) => match self.maybe(field)? {
                field @ (Node::Member(_) | Node::MetaField(_) | Node::Fallback(_)) => Node::Has(Box::new(field)),
                _ => return Err(self.misused(tree, name)),
            },
            ("orValue", [field, default]) => Node::Fallback(Box::new([self.maybe(field)?, self.value(default)?])),
            ("or", [field, other]) => Node::Fallback(Box::new([self.maybe(field)?, self.maybe(other)?])),
            ("value", [field]) => self.maybe(field)?,
            ("all", [over, x, condition]) => self.each(over, x, |it| it.value(condition).map(Body::All))?,
            ("exists", [over, x, condition]) => self.each(over, x, |it| it.value(condition).map(Body::Exists))?,
            ("existsOne" | "exists_one", [over, x, condition]) => {
                self.each(over, x, |it| it.value(condition).map(Body::ExistsOne))?
            }
            ("map", [over, x, each]) => self.each(over, x, |it| it.collect(None, each))?,
            ("map", [over, x, only, each]) => self.each(over, x, |it| it.collect(Some(only), each))?,
            ("filter", [over, x, only]) => self.each(over, x, |it| it.collect(Some(only), x))?,
            _ => {
                let function = functions::named(name).ok_or_else(|| self.misused(tree, name))?;
                let arguments = arguments.iter().map(|it| self.value(it)).collect::<Compiled<_>>()?;
                let call = Call::new(function, arguments).map_err(|it| self.source.fault(tree, it))?;
                Node::Call(Box::new(call))
            }
        })
    }

    fn misused(&self, tree: &IdedExpr, name: &str) -> CompileError {
        let known = FORMS.iter().map(|(name, _)| *name).chain(functions::names());
        let reason = match (FORMS.iter().find(|(form, _)| *form == name), nearest(name, known)) {
            (Some((_, usage)), _) => format!("write {usage}"),
            (None, Some(known)) => format!("unknown function `{name}`; did you mean `{known}`?"),
            (None, None) => format!("unknown function `{name}`; docs/expressions.md lists them all"),
        };
        self.source.fault(tree, reason)
    }

    fn each(&mut self, over: &IdedExpr, x: &IdedExpr, body: impl FnOnce(&mut Self) -> Compiled<Body>) -> Compiled {
        let Syntax::Ident(variable) = &x.expr else {
            return Err(self.source.fault(x, "a macro starts with a name for each item, as in list.map(x, x * 2)"));
        };
        let over = self.value(over)?;
        self.loops.push(OpenLoop { variable: variable.into(), memos: 0 });
        let body = body(self)?;
        let memos = self.loops.pop().map_or(0, |open| open.memos);
        self.reads &= !(1 << self.loops.len());
        Ok(Node::Loop(Box::new(Loop { over, body, memos })))
    }

    fn collect(&mut self, only: Option<&IdedExpr>, each: &IdedExpr) -> Compiled<Body> {
        Ok(Body::Collect { only: only.map(|it| self.value(it)).transpose()?, each: self.value(each)? })
    }
}

/// Whether this is a path with a `?` in it that nothing has given a default.
fn is_optional(tree: &IdedExpr) -> bool {
    match &tree.expr {
        Syntax::Select(select) => is_optional(&select.operand),
        Syntax::Call(call) if call.func_name == op::INDEX => call.args.first().is_some_and(is_optional),
        Syntax::Call(call) => [op::OPT_SELECT, op::OPT_INDEX, "or"].contains(&call.func_name.as_str()),
        _ => false,
    }
}

fn literal(value: &LiteralValue) -> Value {
    match value {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(it) => (**it).into(),
        LiteralValue::Int(it) => (**it).into(),
        LiteralValue::UInt(it) => (**it).into(),
        LiteralValue::Double(it) => (**it).into(),
        LiteralValue::String(it) => it.inner().into(),
        LiteralValue::Bytes(it) => Bytes::copy_from_slice(it.inner()).into(),
    }
}

fn operator(name: &str) -> Option<Operator> {
    Some(match name {
        op::ADD => Operator::Add,
        op::SUBSTRACT => Operator::Subtract,
        op::MULTIPLY => Operator::Multiply,
        op::DIVIDE => Operator::Divide,
        op::MODULO => Operator::Remainder,
        _ => return None,
    })
}

fn relation(name: &str) -> Option<Relation> {
    Some(match name {
        op::EQUALS => Relation::Equal,
        op::NOT_EQUALS => Relation::Unequal,
        op::LESS => Relation::Less,
        op::LESS_EQUALS => Relation::AtMost,
        op::GREATER => Relation::Greater,
        op::GREATER_EQUALS => Relation::AtLeast,
        _ => return None,
    })
}
