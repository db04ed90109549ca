//! Keys with revisions.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::{Key, Result};

/// Grows with every write, over all keys, so a key never has the same one twice.
pub type Revision = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Key,
    pub value: Bytes,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Everything under the prefix, in place of what was known. It comes first, and again after a fault.
    Listed(Vec<Entry>),
    Put(Entry),
    Deleted {
        key: Key,
        revision: Revision,
    },
}

impl Change {
    pub(super) fn of(key: Key, revision: Revision, value: Option<Bytes>) -> Self {
        match value {
            Some(value) => Self::Put(Entry { key, value, revision }),
            None => Self::Deleted { key, revision },
        }
    }
}

pub trait Kv: Send + Sync {
    fn get<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<Option<Entry>>>;

    /// Writes `value`, or with `None` deletes, if the key is at `expected`, or with `None` absent.
    /// Absence has no revision, so a create whose outcome was unknown can still land after a later delete.
    fn swap<'a>(
        &'a self,
        key: &'a Key,
        expected: Option<Revision>,
        value: Option<Bytes>,
    ) -> BoxFuture<'a, Result<Revision>>;

    /// The entries under `prefix`, in order of key.
    fn list<'a>(&'a self, prefix: &'a Key) -> BoxFuture<'a, Result<Vec<Entry>>>;

    /// Follows the keys under `prefix`, and mends itself after a fault. It can skip a value that was
    /// soon replaced, and is silent while the backbone is unreachable.
    fn watch(&self, prefix: &Key) -> BoxStream<'static, Change>;
}
