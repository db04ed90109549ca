//! A small note that a module keeps across restarts, versions and renames.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Failure;
use crate::store::{Queue, Store, Table};

const KEY: &[u8] = b"memo";

/// Stored as JSON with the module's queue, and deleted with it.
pub struct Memo {
    pub store: Store,
    pub queue: Queue,
}

impl Memo {
    /// A note of another shape, left by a module of another type, reads as none.
    pub async fn read<T: DeserializeOwned + Send + 'static>(&self) -> Result<Option<T>, Failure> {
        let key = self.queue.state_key(KEY);
        let note = self
            .store
            .fetch(move |view| Ok(view.get(Table::State, &key)?.and_then(|it| serde_json::from_slice(it).ok())));
        note.await.map_err(Failure::transient)
    }

    /// Ends after the sync.
    pub async fn write(&self, note: &impl Serialize) -> Result<(), Failure> {
        let (queue, note) = (self.queue.clone(), serde_json::to_vec(note).map_err(Failure::permanent)?);
        let written = self.store.write(move |txn| {
            txn.state_mut(&queue);
            txn.put(Table::State, &queue.state_key(KEY), &note)
        });
        written.await.map_err(Failure::transient)
    }
}
