//! The modules that flows are built from.
//!
//! Each is a settings struct with its example, its logic and its tests, and one line in [`CATALOG`].
//! None uses actix or heed: queues, retries and acknowledgement are the host's work.

mod filter;

use crate::module::{Catalog, ModuleType};

#[rustfmt::skip]
pub static CATALOG: Catalog = &[
    ModuleType::of::<filter::Filter>(),
];
