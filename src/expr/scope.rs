//! What an evaluation can see, and how much it may do.

use std::cell::{Cell, OnceCell};

use super::error::{EvalError, Evaluated};
use crate::message::{Message, Meta, Value};

/// Enough to go through the largest message a few times.
const STEPS_PER_MESSAGE: usize = 500_000_000;

/// Bounds time and memory together: a step is about one byte read or made.
pub(super) struct Budget {
    limit: usize,
    spent: Cell<usize>,
}

impl Budget {
    pub fn of(limit: usize) -> Self {
        Self { limit, spent: Cell::new(0) }
    }

    pub fn per_message() -> Self {
        Self::of(STEPS_PER_MESSAGE)
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> Evaluated<()> {
        self.spent.set(self.spent.get().saturating_add(steps));
        if self.spent.get() <= self.limit {
            return Ok(());
        }
        Err(EvalError::new(format_args!("the work passes the limit of {} steps", self.limit)))
    }

    /// Pays for one pass over `value`.
    #[inline]
    pub fn spend_on(&self, value: &Value) -> Evaluated<()> {
        self.spend(value.size())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub message: &'a Message,
    /// These two stand in for the message's own while it is being edited.
    pub meta: &'a Meta,
    pub edited: Option<&'a Value>,
    pub budget: &'a Budget,
    pub frame: Option<&'a Frame<'a>>,
}

/// One turn of a macro.
pub(super) struct Frame<'a> {
    pub item: &'a Value,
    /// The results of those parts of the macro's body that are the same on every turn.
    pub memos: &'a [OnceCell<Evaluated<Value>>],
    pub outer: Option<&'a Frame<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(message: &'a Message, budget: &'a Budget) -> Self {
        Self { message, meta: &message.meta, edited: None, budget, frame: None }
    }

    #[inline]
    pub fn data(&self) -> Evaluated<&'a Value> {
        match self.edited {
            Some(edited) => Ok(edited),
            None => Ok(self.message.data.value()?),
        }
    }

    /// The turn of the macro that lies `up` macros out from the innermost.
    pub fn frame(&self, up: usize) -> &'a Frame<'a> {
        std::iter::successors(self.frame, |frame| frame.outer).nth(up).expect("the compiler counted the macros")
    }
}
