//! The runtime's decisions. They are handed the time and do no I/O.

mod admission;
mod expiry;
mod restart;
mod retry;

pub use admission::{Admission, Evict, Load, admit};
pub use expiry::Expiry;
pub use restart::Restarts;
pub use retry::{Decision, Retries};
