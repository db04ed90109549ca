//! Expressions, templates and field paths: CEL made to suit JSON.
//!
//! - The `cel` crate reads the syntax. Evaluation runs on our own values, so each rule is written
//!   once, holds inside macros too, and needs no conversion of the message.
//! - A wrong guess about the data is an error that names the field, never a silent `false`.
//! - Whatever can be found without a message is found when the text is compiled.
//! - No text overflows the stack, and no message makes an evaluation run or grow without bound.
//! - A value put into a template stays a value, and no error shows a template's literal text,
//!   which may hold secrets.

mod arithmetic;
mod compare;
mod compile;
mod destination;
mod draft;
mod error;
mod expression;
mod field_path;
mod functions;
mod macros;
mod scope;
mod secret_template;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod tree;

pub use destination::{Destination, FilePath, Header, Plain, Topic, Url};
pub use draft::Draft;
pub use error::{CompileError, EvalError};
pub use expression::Expr;
pub use field_path::FieldPath;
pub use secret_template::{BindError, SecretTemplate};
pub use template::Template;
