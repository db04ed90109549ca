//! A JetStream stream for each of ours, with one message for each batch.

use async_nats::HeaderMap;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use serde_json::json;
use tokio::time::sleep;

use super::feed::Feed;
use super::link::{Link, PAUSE};
use crate::backbone::log::{DEDUP_WINDOW, decode, encode};
use crate::backbone::{BackboneError, Batch, Bounds, Event, Log, Result, Retention, Start};
use crate::store::hashed;

/// How many readers, each on a replica of the server's choice, must miss a batch before it counts as lost.
const WITNESSES: usize = 8;

impl Link {
    /// The JetStream stream and the subject. The first is also a folder's name, so users' text is hashed.
    fn names(&self, stream: &str) -> (String, String) {
        let (cluster, hash) = (&self.shared.cluster, u128::from_be_bytes(hashed(stream.as_bytes())));
        (format!("millrace_{cluster}_{hash:032x}"), format!("millrace.{cluster}.log.{hash:032x}"))
    }
}

impl Log for Link {
    fn configure<'a>(&'a self, stream: &'a str, retention: Retention) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (name, subject) = self.names(stream);
            let (operation, mut config) = match self.shared.describe(&name).await? {
                Some(mut info) => ("UPDATE", info["config"].take()),
                None => (
                    "CREATE",
                    json!({
                        "name": name, "description": stream, "subjects": [subject], "discard": "new", "storage": "file",
                        "num_replicas": self.shared.replicas(),
                    }),
                ),
            };
            let window = retention.max_age.map_or(DEDUP_WINDOW, |age| age.min(DEDUP_WINDOW));
            config["max_age"] = (retention.max_age.unwrap_or_default().as_nanos() as u64).into();
            config["duplicate_window"] = (window.as_nanos() as u64).into();
            config["max_bytes"] = retention.max_bytes.map_or(json!(-1), Into::into);
            self.shared.api(format!("STREAM.{operation}.{name}"), config).await?.accepted().map(drop)
        })
    }

    fn append<'a>(&'a self, stream: &'a str, id: u128, events: &'a [Event]) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            let (events, mut headers) = (encode(events, self.shared.max_payload())?, HeaderMap::new());
            headers.insert("Nats-Msg-Id", format!("{id:x}"));
            match self.shared.store(&self.names(stream).1, headers, events).await {
                Ok(answer) => answer.sequence(),
                Err(error) if error == BackboneError::unserved() => self.bounds(stream).await.and(Err(error)),
                Err(error) => Err(error),
            }
        })
    }

    fn read(&self, stream: &str, start: Start) -> BoxStream<'static, Result<Batch>> {
        let reader = Reader { link: self.clone(), stream: stream.into(), start, feed: None };
        Box::pin(stream::unfold(Some(reader), async |reader| {
            let mut reader = reader?;
            let batch = reader.next().await;
            let rest = batch.is_ok().then_some(reader);
            Some((batch, rest))
        }))
    }

    fn bounds<'a>(&'a self, stream: &'a str) -> BoxFuture<'a, Result<Bounds>> {
        Box::pin(async move {
            let info = self.shared.describe(&self.names(stream).0).await?;
            let info = info.ok_or_else(|| BackboneError::NoStream(stream.into()))?;
            let state = |name: &str| info["state"][name].as_u64().unwrap_or(0);
            Ok(Bounds { first: state("first_seq").max(1), next: state("last_seq") + 1, bytes: state("bytes") })
        })
    }
}

struct Reader {
    link: Link,
    stream: String,
    start: Start,
    feed: Option<Feed>,
}

impl Reader {
    async fn next(&mut self) -> Result<Batch> {
        let mut misses = 0;
        loop {
            let error = match self.attempt().await {
                Ok(batch) => return Ok(batch),
                Err(error) => error,
            };
            let Some(feed) = self.feed.take() else {
                if !matches!(error, BackboneError::Unavailable(_)) {
                    return Err(error);
                }
                sleep(PAUSE).await;
                continue;
            };
            feed.close().await;
            misses += usize::from(matches!(error, BackboneError::Gap { .. }));
            if misses == WITNESSES {
                return Err(error);
            }
        }
    }

    async fn attempt(&mut self) -> Result<Batch> {
        let feed = match &mut self.feed {
            Some(feed) => feed,
            none => {
                let first = self.link.bounds(&self.stream).await?.first;
                match self.start {
                    Start::First => self.start = Start::Batch(first),
                    Start::Batch(expected) if expected.max(1) < first => {
                        return Err(BackboneError::Gap { expected, found: first });
                    }
                    _ => {}
                }
                let (name, subject) = self.link.names(&self.stream);
                none.insert(Feed::open(&self.link, &name, &subject, self.start).await?)
            }
        };
        loop {
            let stored = feed.next().await?;
            let found = stored.sequence;
            let expected = if let Start::Batch(expected) = self.start { expected.max(1) } else { found };
            // The server moves a start that lies beyond its end back to there.
            if found < expected {
                continue;
            }
            if found > expected {
                return Err(BackboneError::Gap { expected, found });
            }
            let events = decode(stored.message.payload).ok_or(BackboneError::Gap { expected, found: found + 1 })?;
            self.start = Start::Batch(found + 1);
            return Ok(Batch { number: found, time: stored.time, events });
        }
    }
}
