//! The backbone of a node on its own: its store, and channels in memory. It has no task and no timer.

mod bus;
mod kv;
mod log;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::{Backbone, BackboneError, Durability, Health, Result};
use crate::store::{self, Job, Store, StoreError, Txn};

/// How long a write waits for a disk that refuses it.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn open(store: &Store, limit: usize) -> Backbone {
    let (health, watched) = watch::channel(Health { unreachable: None, durability: Durability::Verified });
    Backbone {
        kv: Arc::new(kv::StoreKv::new(store.clone(), limit)),
        log: Arc::new(log::StoreLog::new(store.clone(), limit)),
        bus: Arc::new(bus::LocalBus::new(limit, health)),
        health: watched,
        shared: false,
    }
}

impl From<StoreError> for BackboneError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// Runs `announce` after the sync, in the order of the writes, even if the caller has left.
async fn commit<T: Send + 'static>(
    store: &Store,
    write: impl FnMut(&mut Txn) -> store::Result<Result<T>> + Send + 'static,
    announce: impl FnOnce(&T) + Send + 'static,
) -> Result<T> {
    let (reply, result) = oneshot::channel();
    store.submit(Write { write, announce, result: None, reply });
    match timeout(PATIENCE, result).await {
        Ok(result) => result.map_err(|_| StoreError::Closed)?,
        Err(_) => Err(BackboneError::Unknown("the disk has not taken the write".into())),
    }
}

struct Write<T, W, A> {
    write: W,
    announce: A,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, W, A> Job for Write<T, W, A>
where
    W: FnMut(&mut Txn) -> store::Result<Result<T>> + Send,
    A: FnOnce(&T) + Send,
{
    fn apply(&mut self, txn: &mut Txn) -> store::Result<()> {
        self.result = Some((self.write)(txn)?);
        Ok(())
    }

    fn committed(self: Box<Self>) {
        if let Some(result) = self.result {
            drop(self.reply.send(result.inspect(self.announce)));
        }
    }
}
