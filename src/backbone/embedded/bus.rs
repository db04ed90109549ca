//! The bus within one process.

use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::backbone::bus::BACKLOG;
use crate::backbone::{BackboneError, Bus, Health, Key, Request, Result};

pub(super) struct LocalBus {
    servers: Mutex<HashMap<Key, Vec<mpsc::Sender<Request>>>>,
    limit: usize,
    /// Keeps the watch open, so that a wait for a change of health does not end at once.
    _health: watch::Sender<Health>,
}

impl LocalBus {
    pub fn new(limit: usize, health: watch::Sender<Health>) -> Self {
        Self { servers: Mutex::default(), limit, _health: health }
    }

    /// Says whether anyone took it.
    fn deliver(&self, address: &Key, payload: &Bytes, answers: Option<&mpsc::Sender<Bytes>>) -> Result<bool> {
        address.encoded()?;
        BackboneError::unless_within(payload.len(), self.limit)?;
        let mut taken = false;
        for server in self.servers.lock().get(address).into_iter().flatten() {
            let respond = answers.cloned().map(|answers| {
                Box::new(move |answer| {
                    drop(answers.try_send(answer));
                    Box::pin(ready(())) as BoxFuture<'static, ()>
                }) as _
            });
            taken |= server.try_send(Request { payload: payload.clone(), respond }).is_ok();
        }
        Ok(taken)
    }
}

impl Bus for LocalBus {
    fn serve<'a>(&'a self, address: &'a Key) -> BoxFuture<'a, Result<BoxStream<'static, Request>>> {
        Box::pin(async move {
            address.encoded()?;
            let (server, mut requests) = mpsc::channel(BACKLOG);
            let mut all = self.servers.lock();
            all.retain(|_, servers| {
                servers.retain(|server| !server.is_closed());
                !servers.is_empty()
            });
            all.entry(address.clone()).or_default().push(server);
            Ok(Box::pin(stream::poll_fn(move |cx| requests.poll_recv(cx))) as _)
        })
    }

    fn request<'a>(&'a self, address: &'a Key, payload: Bytes, timeout: Duration) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let (answers, mut first) = mpsc::channel(1);
            if !self.deliver(address, &payload, Some(&answers))? {
                return Err(BackboneError::unserved());
            }
            tokio::time::timeout(timeout, first.recv()).await.ok().flatten().ok_or_else(|| BackboneError::late(timeout))
        })
    }

    fn broadcast<'a>(&'a self, address: &'a Key, payload: Bytes) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.deliver(address, &payload, None).map(drop) })
    }

    fn max_payload(&self) -> usize {
        self.limit
    }
}
