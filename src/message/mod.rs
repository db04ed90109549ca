//! Values, messages and claims: what travels through a flow.
//!
//! - A payload stays the bytes that arrived until a module reads it. It is parsed at most once and
//!   written at most once, however many branches share it.
//! - A [`Claim`] that is dropped unsettled means [`Outcome::Again`], never delivery.

mod claim;
mod csv;
mod data;
mod envelope;
mod format;
mod id;
mod json;
mod map;
mod names;
mod record;
mod time;
mod value;

pub use claim::{Claim, Delivery, Origin, Outcome, Receipt, Reply, Settle, Tally};
pub use csv::{CsvError, CsvRows};
pub use data::Data;
pub use envelope::{FailureNote, Message, Meta};
pub use format::{Format, ParseError};
pub use id::MessageId;
pub use json::set_max_nesting;
pub use map::Map;
pub use names::{FlowId, InvalidName, ModuleId, ModuleKey};
pub use record::Undecodable;
pub use time::Timestamp;
pub use value::{Text, Value};
