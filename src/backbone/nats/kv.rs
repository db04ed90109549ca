//! Keys in a NATS key-value bucket, which is a stream that keeps the last message of each subject.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use async_nats::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::feed::{Feed, Stored};
use super::link::{Link, PAUSE, Shared, code};
use crate::backbone::{BackboneError, Change, Entry, Key, Kv, Result, Revision, Start};

const OPERATION: &str = "KV-Operation";
/// How long the mark of a delete stays for watchers to see. One that is further behind lists again.
const MOURNING: Duration = Duration::from_secs(60);

pub(super) struct Tombstone {
    subject: String,
    revision: Revision,
    until: Instant,
}

fn bucket(shared: &Shared) -> String {
    format!("KV_millrace_{}", shared.cluster)
}

fn subject(shared: &Shared, key: &str) -> String {
    format!("$KV.millrace_{}.{key}", shared.cluster)
}

pub(super) async fn ensure_bucket(shared: &Shared) -> Result<()> {
    let name = bucket(shared);
    if shared.describe(&name).await?.is_none() {
        let config = json!({
            "name": name, "subjects": [subject(shared, ">")], "max_msgs_per_subject": 1, "discard": "new",
            "storage": "file", "num_replicas": shared.replicas(),
        });
        shared.api(format!("STREAM.CREATE.{name}"), config).await?.accepted()?;
    }
    Ok(())
}

/// Removes the marks of deletes, which would otherwise make every list longer for ever.
pub(super) async fn sweep(shared: &Shared, mut found: mpsc::UnboundedReceiver<Tombstone>) {
    let mut waiting = VecDeque::<Tombstone>::new();
    loop {
        let first = waiting.front().map(|it| it.until);
        tokio::select! {
            tombstone = found.recv() => match tombstone {
                Some(tombstone) => waiting.push_back(tombstone),
                None => return,
            },
            () = sleep_until(first.unwrap_or_else(Instant::now)), if first.is_some() => {
                let Some(Tombstone { subject, revision, .. }) = waiting.pop_front() else { continue };
                // If this fails, the next list finds the mark again.
                let purge = json!({ "filter": subject, "seq": revision + 1 });
                drop(shared.api(format!("STREAM.PURGE.{}", bucket(shared)), purge).await);
            }
        }
    }
}

impl Link {
    /// The last write to `subject`. A delete has no value.
    async fn last_write(&self, subject: &str) -> Result<Option<(Revision, Option<Bytes>)>> {
        let Some(message) = self.shared.last(&bucket(&self.shared), subject).await? else { return Ok(None) };
        let field = |name: &str| {
            let decoded = BASE64_STANDARD.decode(message[name].as_str().unwrap_or_default());
            decoded.map_err(|error| BackboneError::Unavailable(error.to_string()))
        };
        let deleted = String::from_utf8_lossy(&field("hdrs")?).contains(OPERATION);
        Ok(Some((message["seq"].as_u64().unwrap_or(0), (!deleted).then_some(field("data")?.into()))))
    }

    fn bury(&self, subject: String, revision: Revision) {
        drop(self.tombstones.send(Tombstone { subject, revision, until: Instant::now() + MOURNING }));
    }

    /// The entries under `prefix`, and the reader that goes on from there.
    async fn snapshot(&self, prefix: &Key) -> Result<(Vec<Entry>, Feed)> {
        let (bucket, filter) = (bucket(&self.shared), subject(&self.shared, prefix.encoded()?) + ".>");
        let last = self.last_write(&filter).await?.map(|(revision, _)| revision);
        let mut feed = Feed::open(self, &bucket, &filter, Start::First).await?;
        let (mut entries, mut reached, mut complete) = (BTreeMap::new(), None, last.is_none());
        while !complete {
            let Some(stored) = feed.next_unless_quiet().await? else {
                // The count of pending messages can be too high while keys are being replaced.
                if reached >= last {
                    break;
                }
                return Err(BackboneError::Unavailable("a NATS server has fallen behind".into()));
            };
            reached = Some(stored.sequence);
            complete = reached >= last && stored.pending == 0;
            match change(stored) {
                Change::Put(entry) => drop(entries.insert(entry.key.clone(), entry)),
                Change::Deleted { key, revision } => {
                    self.bury(subject(&self.shared, &key.0), revision);
                    entries.remove(&key);
                }
                Change::Listed(_) => {}
            }
        }
        Ok((entries.into_values().collect(), feed))
    }
}

fn change(Stored { sequence, message, .. }: Stored) -> Change {
    let key = Key(message.subject.splitn(3, '.').last().unwrap_or_default().into());
    let deleted = message.headers.is_some_and(|headers| headers.get(OPERATION).is_some());
    // A copy, because a slice would keep the connection's whole read buffer alive.
    Change::of(key, sequence, (!deleted).then(|| Bytes::copy_from_slice(&message.payload)))
}

impl Kv for Link {
    fn get<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<Option<Entry>>> {
        Box::pin(async move {
            let last = self.last_write(&subject(&self.shared, key.encoded()?)).await?;
            Ok(last.and_then(|(revision, value)| Some(Entry { key: key.clone(), value: value?, revision })))
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a Key,
        expected: Option<Revision>,
        value: Option<Bytes>,
    ) -> BoxFuture<'a, Result<Revision>> {
        Box::pin(async move {
            BackboneError::unless_within(value.as_ref().map_or(0, Bytes::len), self.shared.max_payload())?;
            let (subject, mut at) = (subject(&self.shared, key.encoded()?), expected.unwrap_or(0));
            loop {
                let mut headers = HeaderMap::new();
                headers.insert("Nats-Expected-Last-Subject-Sequence", at.to_string());
                if value.is_none() {
                    headers.insert(OPERATION, "DEL");
                }
                let answer = self.shared.store(&subject, headers, value.clone().unwrap_or_default()).await?;
                if answer.code() != Some(code::WRONG_SEQUENCE) {
                    return answer.sequence().inspect(|revision| {
                        if value.is_none() {
                            self.bury(subject, *revision);
                        }
                    });
                }
                if expected.is_some() {
                    return Err(BackboneError::Conflict);
                }
                // A deleted key is absent, but has the revision of its mark.
                at = match self.last_write(&subject).await?.unwrap_or((0, None)) {
                    (revision, None) if revision != at => revision,
                    _ => return Err(BackboneError::Conflict),
                };
            }
        })
    }

    fn list<'a>(&'a self, prefix: &'a Key) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(async move {
            let (entries, feed) = self.snapshot(prefix).await?;
            feed.close().await;
            Ok(entries)
        })
    }

    fn watch(&self, prefix: &Key) -> BoxStream<'static, Change> {
        Box::pin(stream::unfold((self.clone(), prefix.clone(), None::<Feed>), async |(link, prefix, feed)| {
            if let Some(mut feed) = feed {
                match feed.next().await {
                    Ok(stored) => return Some((change(stored), (link, prefix, Some(feed)))),
                    Err(_) => feed.close().await,
                }
            }
            loop {
                match link.snapshot(&prefix).await {
                    Ok((entries, feed)) => return Some((Change::Listed(entries), (link, prefix, Some(feed)))),
                    Err(_) => sleep(PAUSE).await,
                }
            }
        }))
    }
}
