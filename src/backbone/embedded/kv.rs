//! Keys in the store. A row is a revision and a value.

use std::ops::ControlFlow;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use tokio::sync::broadcast;

use super::commit;
use crate::backbone::{BackboneError, Change, Entry, Key, Kv, Result, Revision};
use crate::store::{self, Store, Table, Txn, View};

const LAST_REVISION: &[u8] = b"r";
const KEYS: &str = "k";

#[derive(Clone)]
pub(super) struct StoreKv {
    store: Store,
    limit: usize,
    changes: broadcast::Sender<(Key, Revision, Option<Bytes>)>,
}

impl StoreKv {
    pub fn new(store: Store, limit: usize) -> Self {
        Self { store, limit, changes: broadcast::Sender::new(1024) }
    }

    /// Also gives the revision up to which the list is complete.
    async fn snapshot(&self, prefix: &Key) -> Result<(Vec<Entry>, Revision)> {
        let prefix = row_key(prefix)? + ".";
        let read = move |view: &View| {
            let mut entries = Vec::new();
            view.scan(Table::Cluster, prefix.as_bytes(), |key, row| {
                entries.push(entry(Key(String::from_utf8_lossy(&key[KEYS.len()..]).into()), row));
                ControlFlow::Continue(())
            })?;
            Ok((entries, revision_of(view, LAST_REVISION)?.unwrap_or(0)))
        };
        Ok(self.store.fetch(read).await?)
    }
}

impl Kv for StoreKv {
    fn get<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<Option<Entry>>> {
        Box::pin(async move {
            let (row, key) = (row_key(key)?, key.clone());
            let read = move |view: &View| Ok(view.get(Table::Cluster, row.as_bytes())?.map(|row| entry(key, row)));
            Ok(self.store.fetch(read).await?)
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a Key,
        expected: Option<Revision>,
        value: Option<Bytes>,
    ) -> BoxFuture<'a, Result<Revision>> {
        Box::pin(async move {
            BackboneError::unless_within(value.as_ref().map_or(0, Bytes::len), self.limit)?;
            let (row, written) = (row_key(key)?, value.clone());
            let write = move |txn: &mut Txn| {
                if revision_of(&txn.view(), row.as_bytes())? != expected {
                    return Ok(Err(BackboneError::Conflict));
                }
                let revision = revision_of(&txn.view(), LAST_REVISION)?.unwrap_or(0) + 1;
                txn.put(Table::Cluster, LAST_REVISION, &revision.to_be_bytes())?;
                match &written {
                    Some(value) => {
                        txn.put(Table::Cluster, row.as_bytes(), &[&revision.to_be_bytes(), &value[..]].concat())?
                    }
                    None => drop(txn.delete(Table::Cluster, row.as_bytes())?),
                }
                Ok(Ok(revision))
            };
            let (changes, key) = (self.changes.clone(), key.clone());
            commit(&self.store, write, move |revision| drop(changes.send((key, *revision, value)))).await
        })
    }

    fn list<'a>(&'a self, prefix: &'a Key) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(async move { Ok(self.snapshot(prefix).await?.0) })
    }

    fn watch(&self, prefix: &Key) -> BoxStream<'static, Change> {
        let start = (self.clone(), prefix.clone(), self.changes.subscribe(), None);
        Box::pin(stream::unfold(start, async |(kv, prefix, mut changes, mut listed)| {
            let change = loop {
                let Some(known) = listed else {
                    if let Ok((entries, revision)) = kv.snapshot(&prefix).await {
                        listed = Some(revision);
                        break Change::Listed(entries);
                    }
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                };
                match changes.recv().await {
                    Ok((key, revision, value)) if revision > known && key.is_under(&prefix) => {
                        break Change::of(key, revision, value);
                    }
                    Ok(_) => {}
                    Err(_) => (changes, listed) = (changes.resubscribe(), None),
                }
            };
            Some((change, (kv, prefix, changes, listed)))
        }))
    }
}

fn row_key(key: &Key) -> Result<String> {
    Ok([KEYS, key.encoded()?].concat())
}

fn revision_of(view: &View, key: &[u8]) -> store::Result<Option<Revision>> {
    Ok(view.get(Table::Cluster, key)?.map(|mut row| row.get_u64()))
}

fn entry(key: Key, mut row: &[u8]) -> Entry {
    Entry { key, revision: row.get_u64(), value: Bytes::copy_from_slice(row) }
}
