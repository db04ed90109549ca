//! Looking into a module's persistent queue, and taking messages out of it by hand.

use std::ops::ControlFlow;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Serialize;

use super::host::decode;
use super::supervisor::Wish;
use super::{Page, Paging, Runtime, RuntimeError};
use crate::event::Event;
use crate::message::{Format, Message, ModuleId, Timestamp, Value};
use crate::store::{self, DeadLetter, Fate, Queue, View};

/// Deletes go in steps, so that other flows' commits wait for milliseconds at most.
const DELETE_STEP: usize = 20_000;
const BY_OPERATOR: &str = "Sent to the dead letters by an operator";

#[derive(Clone, Copy, Debug)]
pub enum Which {
    /// The oldest message.
    Head,
    Id(u64),
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MessageView {
    /// Its place in the queue. Not `meta.id`.
    pub id: u64,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Content {
    /// `data`, `meta` and `crosser`. A payload that cannot be parsed shows as text.
    pub message: Value,
    pub format: Format,
    /// The payload's exact bytes, in Base64.
    pub payload: String,
}

impl From<&Message> for Content {
    fn from(message: &Message) -> Self {
        Self {
            message: message.to_value(),
            format: message.data.format(),
            payload: BASE64_STANDARD.encode(message.data.bytes()),
        }
    }
}

fn find(view: &View, queue: &Queue, which: Which) -> store::Result<Option<(u64, Message)>> {
    let wanted = if let Which::Id(id) = which { Some(id) } else { None };
    let first = view.first_record(queue, wanted.unwrap_or(0))?;
    Ok(first.filter(|(seq, _)| wanted.is_none_or(|id| id == *seq)).map(|(seq, record)| (seq, decode(record))))
}

impl Runtime {
    /// Oldest first.
    pub async fn messages(&self, module: &ModuleId, paging: Paging) -> Result<Page<MessageView>, RuntimeError> {
        let queue = self.deployed_module(module)?.queue().clone();
        let page = self.parts.store.fetch(move |view| {
            let (mut page, mut bytes) = (Page { items: Vec::new(), total: queue.state().len, next: None }, 0);
            view.records(&queue, paging.from, |id, record| {
                if paging.is_full(page.items.len(), bytes) {
                    page.next = Some(id.to_string());
                    return ControlFlow::Break(());
                }
                bytes += record.len();
                page.items.push(MessageView { id, content: (&decode(record)).into() });
                ControlFlow::Continue(())
            })?;
            Ok(page)
        });
        Ok(page.await?)
    }

    pub async fn message(&self, module: &ModuleId, which: Which) -> Result<MessageView, RuntimeError> {
        let queue = self.deployed_module(module)?.queue().clone();
        let found = self.parts.store.fetch(move |view| find(view, &queue, which)).await?;
        let (id, message) = found.ok_or_else(|| RuntimeError::NoSuchMessage(module.clone()))?;
        Ok(MessageView { id, content: (&message).into() })
    }

    /// Counts it as dropped. An attempt that has begun is not called back.
    pub async fn delete_message(&self, module: &ModuleId, which: Which) -> Result<(), RuntimeError> {
        self.take_out(module, which, Fate::Dropped).await
    }

    /// Deletes what is queued now, and says how much that was.
    pub async fn delete_messages(&self, module: &ModuleId) -> Result<u64, RuntimeError> {
        let queue = self.deployed_module(module)?.queue().clone();
        let (end, mut deleted) = (queue.state().next_seq, 0);
        loop {
            let queue = queue.clone();
            let step = self.parts.store.write(move |txn| {
                let (mut records, mut bytes) = (Vec::new(), 0);
                txn.view().records(&queue, 0, |seq, record| {
                    if seq >= end || records.len() == DELETE_STEP || bytes > DELETE_STEP << 10 {
                        return ControlFlow::Break(());
                    }
                    bytes += record.len();
                    records.push((seq, Fate::Dropped));
                    ControlFlow::Continue(())
                })?;
                txn.remove(&queue, &mut records)
            });
            match step.await? {
                0 => break,
                removed => deleted += removed,
            }
        }
        self.order(module, Wish::Forget(0..end)).await?;
        Ok(deleted)
    }

    /// Lets the messages behind one that is stuck go on. The head of a queue in memory can be sent too.
    pub async fn dead_letter_message(&self, module: &ModuleId, which: Which) -> Result<(), RuntimeError> {
        let deployed = self.deployed_module(module)?;
        if matches!(which, Which::Head) && deployed.queue().state().len == 0 && deployed.live().in_memory.messages > 0 {
            return self.order(module, Wish::GiveUpHead(BY_OPERATOR)).await;
        }
        self.take_out(module, which, Fate::DeadLettered).await?;
        deployed.raise(Event::DeadLettered { module: deployed.info(), reason: BY_OPERATOR.into(), count: 1 });
        Ok(())
    }

    async fn take_out(&self, module: &ModuleId, which: Which, fate: Fate) -> Result<(), RuntimeError> {
        let queue = self.deployed_module(module)?.queue().clone();
        let taken = self.parts.store.write(move |txn| {
            let Some((seq, message)) = find(&txn.view(), &queue, which)? else { return Ok(None) };
            txn.remove(&queue, &mut vec![(seq, fate)])?;
            if fate == Fate::DeadLettered {
                txn.add_letter(
                    &queue,
                    &DeadLetter { message, reason: BY_OPERATOR.into(), attempts: 0, time: Timestamp::now() },
                )?;
            }
            Ok(Some(seq))
        });
        let seq = taken.await?.ok_or_else(|| RuntimeError::NoSuchMessage(module.clone()))?;
        self.order(module, Wish::Forget(seq..seq + 1)).await
    }
}
