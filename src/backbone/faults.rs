//! Makes a backbone as awkward as NATS is on a bad day, the same way for the same seed. Code that
//! only ever ran on the embedded store would trust reads and watches, and take a timeout for a refusal.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    Backbone, BackboneError, Batch, Bounds, Change, Entry, Event, Key, Kv, Log, Result, Retention, Revision, Start,
};

/// How long a late write is under way, and how long a watch stays silent.
pub const DELAY: Duration = Duration::from_millis(30);

/// Each call meets a fault with the probability `rate`.
pub fn unreliable(inner: &Backbone, seed: u64, rate: f64) -> Backbone {
    let dice = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
    let wrapper = Arc::new(Unreliable { inner: inner.clone(), dice, rate, seen: Arc::default() });
    Backbone { kv: wrapper.clone(), log: wrapper, shared: true, ..inner.clone() }
}

#[derive(Clone)]
struct Unreliable {
    inner: Backbone,
    dice: Arc<Mutex<fastrand::Rng>>,
    rate: f64,
    /// What the last true read of each key gave.
    seen: Arc<Mutex<HashMap<Key, Option<Entry>>>>,
}

impl Unreliable {
    fn strikes(&self) -> bool {
        self.dice.lock().f64() < self.rate
    }

    async fn write(&self, write: impl Future<Output = Result<u64>> + Send + 'static) -> Result<u64> {
        if !self.strikes() {
            return write.await;
        }
        let fault = self.dice.lock().u8(..4);
        match fault {
            0 => return Err(BackboneError::Unavailable("an injected fault".into())),
            1 => drop(write.await),
            2 => drop(tokio::spawn(async {
                sleep(DELAY).await;
                write.await
            })),
            _ => {}
        }
        Err(BackboneError::Unknown("an injected fault".into()))
    }
}

impl Kv for Unreliable {
    fn get<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<Option<Entry>>> {
        Box::pin(async move {
            if self.strikes() {
                return Ok(self.seen.lock().get(key).cloned().flatten());
            }
            self.inner.kv.get(key).await.inspect(|entry| drop(self.seen.lock().insert(key.clone(), entry.clone())))
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a Key,
        expected: Option<Revision>,
        value: Option<Bytes>,
    ) -> BoxFuture<'a, Result<Revision>> {
        let (kv, key) = (self.inner.kv.clone(), key.clone());
        Box::pin(self.write(async move { kv.swap(&key, expected, value).await }))
    }

    fn list<'a>(&'a self, prefix: &'a Key) -> BoxFuture<'a, Result<Vec<Entry>>> {
        self.inner.kv.list(prefix)
    }

    fn watch(&self, prefix: &Key) -> BoxStream<'static, Change> {
        let start = (self.clone(), prefix.clone(), self.inner.kv.watch(prefix));
        Box::pin(stream::unfold(start, async |(this, prefix, mut changes)| {
            let mut change = changes.next().await?;
            if this.strikes() {
                sleep(DELAY).await;
                changes = this.inner.kv.watch(&prefix);
                change = changes.next().await?;
            }
            Some((change, (this, prefix, changes)))
        }))
    }
}

impl Log for Unreliable {
    fn configure<'a>(&'a self, stream: &'a str, retention: Retention) -> BoxFuture<'a, Result<()>> {
        self.inner.log.configure(stream, retention)
    }

    fn append<'a>(&'a self, stream: &'a str, id: u128, events: &'a [Event]) -> BoxFuture<'a, Result<u64>> {
        let (log, stream, events) = (self.inner.log.clone(), stream.to_owned(), events.to_vec());
        Box::pin(self.write(async move { log.append(&stream, id, &events).await }))
    }

    fn read(&self, stream: &str, start: Start) -> BoxStream<'static, Result<Batch>> {
        self.inner.log.read(stream, start)
    }

    fn bounds<'a>(&'a self, stream: &'a str) -> BoxFuture<'a, Result<Bounds>> {
        self.inner.log.bounds(stream)
    }
}
