//! Requests to JetStream, each with a deadline and an error that says whether it may have been applied.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, HeaderMap, Request, RequestErrorKind};
use bytes::Bytes;
use serde_json::Value;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::kv::Tombstone;
use crate::backbone::{BackboneError, Health, Result};

/// The longest that one request takes.
pub(super) const DEADLINE: Duration = Duration::from_secs(3);
/// The wait before a reader or the connection is tried again.
pub(super) const PAUSE: Duration = Duration::from_millis(250);
/// What headers may take of the server's limit on a message.
const HEADERS: usize = 256;

/// JetStream's `err_code`s.
pub(super) mod code {
    pub const NO_MESSAGE: u64 = 10037;
    pub const NO_STREAM: u64 = 10059;
    pub const WRONG_SEQUENCE: u64 = 10071;
    pub const DUPLICATE_IN_FLIGHT: u64 = 10158;
    pub const WRITE_IN_FLIGHT: u64 = 10164;
}

/// The connection lasts as long as any of these.
#[derive(Clone)]
pub(super) struct Link {
    pub shared: Arc<Shared>,
    pub tombstones: mpsc::UnboundedSender<Tombstone>,
}

pub(super) struct Shared {
    pub cluster: String,
    /// Set once a server of a fit version has let us in.
    pub client: OnceLock<Client>,
    pub replicas: AtomicUsize,
    pub health: watch::Sender<Health>,
    /// Asks the keeper to look at the cluster again.
    pub doubt: Notify,
}

/// JetStream's answer to a request.
pub(super) struct Answer(Value);

impl Answer {
    pub fn code(&self) -> Option<u64> {
        self.0["error"]["err_code"].as_u64()
    }

    pub fn accepted(self) -> Result<Value> {
        match self.0["error"]["description"].as_str() {
            Some(reason) => Err(BackboneError::Unavailable(format!("NATS refused: {reason}"))),
            None => Ok(self.0),
        }
    }

    /// The sequence under which a message was stored.
    pub fn sequence(self) -> Result<u64> {
        let sequence = self.accepted()?["seq"].as_u64().filter(|sequence| *sequence > 0);
        sequence.ok_or_else(|| BackboneError::Unknown("NATS named no sequence".into()))
    }
}

impl Shared {
    pub fn new(cluster: &str, health: watch::Sender<Health>) -> Self {
        Self { cluster: cluster.into(), client: OnceLock::new(), replicas: 1.into(), health, doubt: Notify::new() }
    }

    pub fn connected(&self) -> Result<&Client> {
        self.client.get().filter(|client| client.connection_state() == State::Connected).ok_or_else(|| {
            let reason = self.health.borrow().unreachable.clone();
            BackboneError::Unavailable(reason.unwrap_or_else(|| "the connection to NATS is lost".into()))
        })
    }

    pub fn report(&self, unreachable: Option<String>) {
        self.health.send_if_modified(|health| {
            let changed = health.unreachable != unreachable;
            health.unreachable = unreachable;
            changed
        });
    }

    pub fn max_payload(&self) -> usize {
        self.client.get().map_or(1 << 20, Client::max_payload).saturating_sub(HEADERS)
    }

    pub fn replicas(&self) -> usize {
        self.replicas.load(Ordering::Relaxed)
    }

    pub async fn send(&self, subject: String, request: Request, limit: Duration) -> Result<Bytes> {
        match timeout(limit, self.connected()?.send_request(subject, request.timeout(None))).await {
            Ok(Ok(answer)) => Ok(answer.payload),
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => Err(BackboneError::unserved()),
            Ok(Err(error)) => Err(BackboneError::Unknown(error.to_string())),
            Err(_) => Err(BackboneError::late(limit)),
        }
    }

    async fn ask(&self, subject: String, request: Request) -> Result<Answer> {
        let answer = self.send(subject, request, DEADLINE).await.inspect_err(|_| self.doubt.notify_one())?;
        serde_json::from_slice(&answer).map(Answer).map_err(|error| BackboneError::Unknown(error.to_string()))
    }

    /// For requests that can be repeated freely, so that it does not matter whether they were applied.
    pub async fn api(&self, operation: String, body: Value) -> Result<Answer> {
        let request = Request::new().payload(body.to_string().into());
        self.ask(format!("$JS.API.{operation}"), request).await.map_err(|error| match error {
            BackboneError::Unknown(reason) => BackboneError::Unavailable(reason),
            other => other,
        })
    }

    /// Stores a message, waiting out a refusal that only says that another write is under way.
    pub async fn store(&self, subject: &str, headers: HeaderMap, payload: Bytes) -> Result<Answer> {
        let (give_up, mut pause) = (Instant::now() + DEADLINE, Duration::from_millis(1));
        loop {
            let request = Request::new().headers(headers.clone()).payload(payload.clone());
            let answer = self.ask(subject.into(), request).await?;
            match answer.code() {
                Some(code::WRITE_IN_FLIGHT | code::DUPLICATE_IN_FLIGHT) if Instant::now() < give_up => {
                    sleep(pause).await
                }
                Some(code::DUPLICATE_IN_FLIGHT) => return Err(BackboneError::late(DEADLINE)),
                _ => return Ok(answer),
            }
            pause = PAUSE.min(pause * 2);
        }
    }

    /// A stream's settings and state, if it exists.
    pub async fn describe(&self, stream: &str) -> Result<Option<Value>> {
        let answer = self.api(format!("STREAM.INFO.{stream}"), Value::Null).await?;
        if answer.code() == Some(code::NO_STREAM) {
            return Ok(None);
        }
        let info = answer.accepted()?;
        // With no leader, any replica answers, from what it happens to hold.
        if info["config"]["num_replicas"].as_u64() > Some(1) && info["cluster"]["leader"].is_null() {
            return Err(BackboneError::Unavailable("most of the NATS servers are away, or electing a leader".into()));
        }
        Ok(Some(info))
    }

    /// The last message on the subjects of `filter`. The leader answers, so it is not behind.
    pub async fn last(&self, stream: &str, filter: &str) -> Result<Option<Value>> {
        let answer =
            self.api(format!("STREAM.MSG.GET.{stream}"), serde_json::json!({ "last_by_subj": filter })).await?;
        if answer.code() == Some(code::NO_MESSAGE) { Ok(None) } else { Ok(Some(answer.accepted()?["message"].take())) }
    }
}
