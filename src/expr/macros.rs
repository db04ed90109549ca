//! The macros that go through a list, or through the keys of an object.

use std::cell::OnceCell;

use super::error::{EvalError, Evaluated};
use super::scope::{Frame, Scope};
use super::tree::Node;
use crate::message::Value;

/// A turn takes about as long as copying this many bytes.
const STEPS_PER_TURN: usize = 16;
const STEPS_PER_ERROR: usize = 500;

#[derive(Debug)]
pub(super) struct Loop {
    pub over: Node,
    pub body: Body,
    /// How many [`Memo`]s belong to this macro.
    pub memos: usize,
}

#[derive(Debug)]
pub(super) enum Body {
    All(Node),
    Exists(Node),
    ExistsOne(Node),
    /// `filter` and both forms of `map`.
    Collect {
        only: Option<Node>,
        each: Node,
    },
}

/// A place for a result that lasts for one run of the macro that lies `up` macros out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Memo {
    pub up: usize,
    pub slot: usize,
}

impl Memo {
    pub fn get<'a>(self, scope: &Scope<'a>, make: impl FnOnce() -> Evaluated<Value>) -> Evaluated<&'a Value> {
        scope.frame(self.up).memos[self.slot].get_or_init(make).as_ref().map_err(Clone::clone)
    }
}

impl Loop {
    pub fn eval(&self, scope: &Scope) -> Evaluated<Value> {
        let (over, keys): (_, Vec<Value>);
        over = self.over.eval(scope)?;
        let items = match &*over {
            Value::List(items) => items,
            Value::Map(map) => {
                scope.budget.spend(map.len() * STEPS_PER_TURN)?;
                keys = map.iter().map(|(key, _)| key.clone().into()).collect();
                &keys
            }
            other => return Err(self.over.expected("a list or an object", other)),
        };

        let memos = vec![OnceCell::new(); self.memos];
        let (mut kept, mut matches, mut failure) = (Vec::new(), 0, None);
        for (place, item) in items.iter().enumerate() {
            scope.budget.spend(STEPS_PER_TURN)?;
            let frame = Frame { item, memos: &memos, outer: scope.frame };
            let turn = Scope { frame: Some(&frame), ..*scope };
            let located = |error| self.located(error, place);
            match &self.body {
                Body::All(condition) | Body::Exists(condition) => match condition.test(&turn) {
                    Ok(answer) if answer == matches!(self.body, Body::Exists(_)) => return Ok(answer.into()),
                    Ok(_) => {}
                    // As with `&&` and `||`, a later item may still settle the answer.
                    Err(error) => {
                        scope.budget.spend(STEPS_PER_ERROR)?;
                        failure.get_or_insert_with(|| located(error));
                    }
                },
                Body::ExistsOne(condition) => matches += usize::from(condition.test(&turn).map_err(located)?),
                Body::Collect { only, each } => {
                    if only.as_ref().map_or(Ok(true), |only| only.test(&turn)).map_err(located)? {
                        let value = each.eval(&turn).map_err(located)?;
                        scope.budget.spend_on(&value)?;
                        kept.push(value.into_owned());
                    }
                }
            }
        }
        failure.map_or(Ok(()), Err)?;
        Ok(match self.body {
            Body::All(_) => true.into(),
            Body::Exists(_) => false.into(),
            Body::ExistsOne(_) => (matches == 1).into(),
            Body::Collect { .. } => kept.into(),
        })
    }

    #[cold]
    fn located(&self, error: EvalError, place: usize) -> EvalError {
        let list = self.over.name().unwrap_or_else(|| "the list".into());
        EvalError::new(format_args!("{error}, at item {place} of {list}"))
    }
}
