//! The identity of a message.

use std::cell::Cell;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// `meta.id`: written like a UUID, and kept through retries, restarts and restores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(inline)]
pub struct MessageId(#[schemars(with = "String")] pub(super) Uuid);

impl MessageId {
    /// A count from a random start per thread: as unique as a random id, without its system call.
    pub fn unique() -> Self {
        thread_local!(static LAST: Cell<u128> = Cell::new(Uuid::new_v4().as_u128()));
        LAST.set(LAST.get().wrapping_add(1));
        Self(Uuid::from_u128(LAST.get()))
    }

    /// The id of the `index`th thing that `maker` makes from this message: the same every time.
    pub fn derive(self, maker: &str, index: u64) -> Self {
        let maker = xxh3_128_with_seed(maker.as_bytes(), index).to_le_bytes();
        Self::of([*self.0.as_bytes(), maker].as_flattened())
    }

    /// The id of whatever `name` names, for a source that can tell a repeat from a new message.
    pub fn of(name: &[u8]) -> Self {
        Self(uuid::Builder::from_custom_bytes(xxh3_128_with_seed(name, 0).to_be_bytes()).into_uuid())
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
