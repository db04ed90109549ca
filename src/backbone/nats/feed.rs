//! A reader of one stream that notices when it has missed something or gone silent, and then fails.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_nats::{Message, StatusCode, Subscriber};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::link::{DEADLINE, Link};
use crate::backbone::{BackboneError, Result, Start};

/// After this long with no message, the server says so.
const QUIET: Duration = Duration::from_secs(1);
/// The server forgets a reader that has asked for nothing for this long.
const ABANDONED: Duration = Duration::from_secs(30);
const PULL: usize = 256;

pub(super) struct Stored {
    pub sequence: u64,
    pub time: SystemTime,
    /// How many more the replica that serves this reader holds for it.
    pub pending: u64,
    pub message: Message,
}

pub(super) struct Feed {
    link: Link,
    stream: String,
    filter: String,
    /// The stream's name and the consumer's, as the API takes them.
    consumer: String,
    inbox: String,
    messages: Subscriber,
    /// What is left of the last pull.
    asked: usize,
    delivered: u64,
    reached: u64,
    /// The leader's last sequence, as of the last quiet moment.
    due: u64,
}

impl Feed {
    pub async fn open(link: &Link, stream: &str, filter: &str, start: Start) -> Result<Self> {
        let name = Uuid::new_v4().simple().to_string();
        let mut config = json!({
            "name": name, "filter_subject": filter, "deliver_policy": "all", "ack_policy": "none",
            "mem_storage": true, "num_replicas": 1, "inactive_threshold": ABANDONED.as_nanos() as u64,
        });
        match start {
            Start::First => {}
            Start::Batch(sequence) => {
                (config["deliver_policy"], config["opt_start_seq"]) =
                    ("by_start_sequence".into(), sequence.max(1).into());
            }
            Start::Time(time) => {
                let time = humantime::format_rfc3339_nanos(time.max(UNIX_EPOCH)).to_string();
                (config["deliver_policy"], config["opt_start_time"]) = ("by_start_time".into(), time.into());
            }
        }
        let (client, consumer) = (link.shared.connected()?, format!("{stream}.{name}"));
        let request = json!({ "stream_name": stream, "config": config });
        let created = link.shared.api(format!("CONSUMER.CREATE.{consumer}"), request).await?.accepted()?;
        let reached = created["delivered"]["stream_seq"].as_u64().unwrap_or(0);
        let inbox = client.new_inbox();
        let messages = soon(client.subscribe(inbox.clone())).await?;
        let (link, stream, filter) = (link.clone(), stream.into(), filter.into());
        Ok(Self { link, stream, filter, consumer, inbox, messages, asked: 0, delivered: 0, reached, due: 0 })
    }

    pub async fn next(&mut self) -> Result<Stored> {
        loop {
            match self.next_unless_quiet().await? {
                Some(stored) => return Ok(stored),
                None => self.check_progress().await?,
            }
        }
    }

    pub async fn next_unless_quiet(&mut self) -> Result<Option<Stored>> {
        loop {
            if self.asked == 0 {
                self.pull().await?;
            }
            let message =
                timeout(QUIET * 3, self.messages.next()).await.ok().flatten().ok_or_else(|| fault("is silent"))?;
            match (message.status, message.description.as_deref()) {
                (None, _) => return self.accept(message).map(Some).ok_or_else(|| fault("has missed a message")),
                (Some(StatusCode::TIMEOUT), _) => {
                    self.asked = 0;
                    return Ok(None);
                }
                (_, Some("Batch Completed")) => {}
                (_, Some("Message Size Exceeds MaxBytes")) => self.asked = 0,
                _ => return Err(fault("has lost its server")),
            }
        }
    }

    /// Spares the server the wait for [`ABANDONED`].
    pub async fn close(self) {
        if let Ok(client) = self.link.shared.connected() {
            // The server ignores a request that names no place for its answer.
            let subject = format!("$JS.API.CONSUMER.DELETE.{}", self.consumer);
            drop(soon(client.publish_with_reply(subject, self.inbox, "".into())).await);
        }
    }

    async fn pull(&mut self) -> Result<()> {
        let shared = &self.link.shared;
        let pull = json!({ "batch": PULL, "max_bytes": 4 * shared.max_payload(), "expires": QUIET.as_nanos() as u64 });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.consumer);
        soon(shared.connected()?.publish_with_reply(subject, self.inbox.clone(), pull.to_string().into())).await?;
        self.asked = PULL;
        Ok(())
    }

    /// A replica that is cut off from the others goes on saying that there is nothing more.
    async fn check_progress(&mut self) -> Result<()> {
        let last = self.link.shared.last(&self.stream, &self.filter).await?;
        let last = last.as_ref().map(|it| &it["seq"]).and_then(Value::as_u64).unwrap_or(0);
        if self.due.min(last) > self.reached {
            return Err(fault("has fallen behind"));
        }
        self.due = last;
        Ok(())
    }

    /// The reply subject is `$JS.ACK.STREAM.CONSUMER.ATTEMPT.SEQUENCE.DELIVERY.TIME.PENDING`, or in its
    /// longer form has a domain and an account after `ACK`.
    fn accept(&mut self, message: Message) -> Option<Stored> {
        let parts = message.reply.as_ref()?.split('.');
        let skipped = if parts.clone().count() > 9 { 7 } else { 5 };
        let mut numbers = parts.skip(skipped).map_while(|part| part.parse::<u64>().ok());
        let (sequence, delivery, time, pending) = (numbers.next()?, numbers.next()?, numbers.next()?, numbers.next()?);
        (self.asked, self.delivered, self.reached) = (self.asked.saturating_sub(1), self.delivered + 1, sequence);
        let time = UNIX_EPOCH + Duration::from_nanos(time);
        (delivery == self.delivered).then_some(Stored { sequence, time, pending, message })
    }
}

fn fault(what: &str) -> BackboneError {
    BackboneError::Unavailable(format!("a reader of NATS {what}"))
}

/// A command to the connection, which waits for as long as that is clogged.
pub(super) async fn soon<T, E: ToString>(command: impl Future<Output = Result<T, E>>) -> Result<T> {
    match timeout(DEADLINE, command).await {
        Ok(result) => result.map_err(|error| BackboneError::Unavailable(error.to_string())),
        Err(_) => Err(BackboneError::Unavailable("the connection to NATS is clogged".into())),
    }
}
