//! Publishing from inside the node, with no socket or mailbox on the way.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::hub::Phase;
use super::kept::Lineage;
use super::ledger::{Entries, Ledger};
use super::line::Seniority;
use super::post::{Author, Post};
use super::routing::{Held, RetainedFull};
use super::turn::Wait;
use super::{Broker, Unavailable};
use crate::mqtt::{Publish, Qos, topic};

/// Why a flow's message was not published.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NotPublished {
    #[error("only the node publishes under $crosser/: choose another topic")]
    Reserved,
    #[error(
        "the message has passed through the broker {0} times (limits.mqttMaxHops): flows feed each other in a loop"
    )]
    Loop(u8),
    #[error("the message is over limits.maxMessageSize, {0} bytes")]
    TooLarge(usize),
    #[error(transparent)]
    Retained(RetainedFull),
    #[error("the broker is stopping")]
    Stopping,
}

impl NotPublished {
    /// Whether the message is at fault, so that another attempt would fail too.
    pub fn is_permanent(&self) -> bool {
        *self != Self::Stopping
    }
}

/// An `mqtt-out`'s end of the embedded broker.
pub struct Publisher {
    broker: Broker,
    /// Keeps calls in their order while one waits for room.
    order: tokio::sync::Mutex<Seniority>,
}

impl Broker {
    pub fn publisher(&self) -> Result<Publisher, Unavailable> {
        self.require_enabled()?;
        Ok(Publisher { broker: self.clone(), order: Default::default() })
    }

    /// Publishes for the notifier, under `$crosser/`, at QoS 1. It never waits: a subscriber that stays
    /// full misses the message. What is retained stays in memory, and an empty payload clears it.
    pub fn notify(&self, topic: &str, payload: &[u8], retain: bool) {
        debug_assert!(topic::is_reserved(topic) && topic::check_name(topic).is_ok());
        if self.is_enabled() {
            let publish = Publish { retain, ..Publish::new(topic, payload, Qos::AtLeastOnce) };
            let lineage = Lineage { hops: 0, from_notification: true };
            let routed = self.lock().route(&mut Post::new(&publish, Author::Notifier, lineage, None));
            debug_assert!(routed.is_ok(), "the notifier never waits");
        }
    }
}

impl Publisher {
    /// Routes `batch` in order, waiting for room, and gives each message's result once all are safe:
    /// synced for lasting sessions and if retained, finished by flows, queued for other subscribers.
    ///
    /// A lineage is that of the flow's message: `(&message.meta).into()`. Calls are routed in the
    /// order in which they are first polled.
    pub async fn publish(&self, batch: &[(Publish<'_>, Lineage)]) -> Vec<Result<(), NotPublished>> {
        let (ledger, mut results) = (Arc::default(), Vec::with_capacity(batch.len()));
        let mut seniority = self.order.lock().await;
        while let Some(wait) = self.route(batch, &ledger, &mut results, &mut seniority) {
            wait.await;
        }
        drop(seniority);
        let safe = poll_fn(|cx| match ledger.collect(cx.waker(), drop) {
            Ok(1..) => Poll::Pending,
            settled => Poll::Ready(settled.is_ok()),
        });
        if !safe.await {
            results.iter_mut().filter(|result| result.is_ok()).for_each(|result| *result = Err(NotPublished::Stopping));
        }
        results
    }

    /// Routes as many as there is room for of those that have no result yet.
    fn route(
        &self,
        batch: &[(Publish, Lineage)],
        ledger: &Arc<Ledger>,
        results: &mut Vec<Result<(), NotPublished>>,
        seniority: &mut Seniority,
    ) -> Option<Wait> {
        let mut hub = self.broker.lock();
        hub.members.turn.seniority = *seniority;
        let (mut entries, mut wait, first) = (Entries::new(ledger), None, results.len());
        for (publish, lineage) in &batch[first..] {
            let routed = self
                .vet(publish, *lineage, hub.phase)
                .map(|lineage| hub.route(&mut Post::new(publish, Author::Flow, lineage, Some(&mut entries))));
            results.push(match routed {
                Ok(Ok(())) => Ok(()),
                Ok(Err(Held::Wait(room))) => {
                    wait = Some(room);
                    break;
                }
                Ok(Err(Held::Refused(why))) => Err(NotPublished::Retained(why)),
                Err(why) => Err(why),
            });
        }
        entries.add(None);
        *seniority = seniority.after(&hub.members.turn, wait.is_some(), results.len() > first);
        wait
    }

    /// Gives the lineage with this hop counted.
    fn vet(&self, publish: &Publish, lineage: Lineage, phase: Phase) -> Result<Lineage, NotPublished> {
        let limits = &self.broker.0.settings.limits;
        if phase >= Phase::Closing {
            Err(NotPublished::Stopping)
        } else if topic::is_reserved(&publish.topic) {
            Err(NotPublished::Reserved)
        } else if lineage.hops >= limits.mqtt_max_hops {
            Err(NotPublished::Loop(lineage.hops))
        } else if publish.payload.len() > limits.max_message_size.as_usize() {
            Err(NotPublished::TooLarge(limits.max_message_size.as_usize()))
        } else {
            Ok(Lineage { hops: lineage.hops + 1, ..lineage })
        }
    }
}
