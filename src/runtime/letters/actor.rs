//! The actor that changes dead letters.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, ResponseFuture, WrapFuture};

use super::{LetterLine, archive, find, line};
use crate::message::{Data, Timestamp};
use crate::runtime::deployment::{DeployedModule, Deployment};
use crate::runtime::node::Shown;
use crate::runtime::policy::Expiry;
use crate::runtime::{Parts, RuntimeError};
use crate::store::{self, DeadLetter, LetterId, Queue, Records, Store, Txn, View};

/// Work goes in steps, so that other flows' commits wait for milliseconds at most.
const STEP_LETTERS: usize = 4096;
const STEP_BYTES: usize = 4 << 20;
/// The bounds on the time between looks for expired letters.
const SOONEST: Duration = Duration::from_millis(100);
const LATEST: Duration = Duration::from_secs(60);

pub struct DeadLetters {
    parts: Parts,
    shown: Shown,
}

pub struct Settle {
    pub modules: Vec<DeployedModule>,
    pub ids: Option<Vec<LetterId>>,
    pub then: Then,
}

#[derive(Clone)]
pub enum Then {
    Restore(Option<Data>),
    Delete,
}

impl Message for Settle {
    type Result = Result<u64, RuntimeError>;
}

pub struct Import(pub Vec<(Queue, DeadLetter)>);

impl Message for Import {
    type Result = Result<u64, RuntimeError>;
}

impl DeadLetters {
    pub fn start(parts: Parts, shown: Shown) -> Addr<Self> {
        Actor::start(Self { parts, shown })
    }
}

impl Actor for DeadLetters {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(expire_for_ever(self.parts.clone(), self.shown.clone()).into_actor(self));
    }
}

impl Handler<Import> for DeadLetters {
    type Result = ResponseFuture<Result<u64, RuntimeError>>;

    fn handle(&mut self, Import(letters): Import, _: &mut Context<Self>) -> Self::Result {
        let store = self.parts.store.clone();
        Box::pin(async move {
            if !letters.iter().all(|(queue, _)| store.has_room(queue)) {
                return Err(RuntimeError::NoRoom);
            }
            let count = letters.len() as u64;
            store
                .write(move |txn| {
                    letters.iter().try_for_each(|(queue, letter)| txn.add_letter(queue, letter).map(drop))
                })
                .await?;
            Ok(count)
        })
    }
}

impl Handler<Settle> for DeadLetters {
    type Result = ResponseFuture<Result<u64, RuntimeError>>;

    fn handle(&mut self, Settle { modules, ids, then }: Settle, _: &mut Context<Self>) -> Self::Result {
        let store = self.parts.store.clone();
        Box::pin(async move {
            match ids {
                Some(ids) => store.write(move |txn| settle_chosen(txn, &modules, &ids, &then)).await?,
                None => Ok(settle_all(&store, &modules, &then).await?),
            }
        })
    }
}

/// Oldest first, and none if one is missing.
fn settle_chosen(
    txn: &mut Txn,
    modules: &[DeployedModule],
    ids: &[LetterId],
    then: &Then,
) -> store::Result<Result<u64, RuntimeError>> {
    let ids: std::collections::BTreeSet<_> = ids.iter().copied().collect();
    for id in &ids {
        if find(&txn.view(), modules, *id)?.is_none() {
            return Ok(Err(RuntimeError::NoSuchLetter(*id)));
        }
    }
    for id in &ids {
        if let Some((module, letter)) = find(&txn.view(), modules, *id)? {
            settle(txn, module.queue(), vec![(*id, letter)], then)?;
        }
    }
    Ok(Ok(ids.len() as u64))
}

/// Stops at the letters that there are now, or one that fails again at once would be restored for ever.
async fn settle_all(store: &Store, modules: &[DeployedModule], then: &Then) -> store::Result<u64> {
    let (last, mut total) = (store.fetch(|view| view.last_letter_id()).await?, 0);
    for module in modules {
        while module.queue().state().letters > 0 {
            let (queue, then) = (module.queue().clone(), then.clone());
            let step = store.write(move |txn| {
                let letters = oldest(&txn.view(), &queue, |id, _| id <= last)?;
                settle(txn, &queue, letters, &then)
            });
            match step.await? {
                0 => break,
                count => total += count,
            }
        }
    }
    Ok(total)
}

fn settle(txn: &mut Txn, queue: &Queue, letters: Vec<(LetterId, DeadLetter)>, then: &Then) -> store::Result<u64> {
    let (count, mut records) = (letters.len() as u64, Records::default());
    for (id, mut letter) in letters {
        txn.remove_letter(queue, id)?;
        if let Then::Restore(edit) = then {
            edit.iter().for_each(|data| line::edit(&mut letter.message, data.clone()));
            records.push(|out| letter.message.encode(out));
        }
    }
    if !records.is_empty() {
        txn.append(queue, records.iter())?;
    }
    Ok(count)
}

/// One step's worth of a queue's oldest letters, for as long as `wanted` holds.
fn oldest(
    view: &View,
    queue: &Queue,
    mut wanted: impl FnMut(LetterId, &DeadLetter) -> bool,
) -> store::Result<Vec<(LetterId, DeadLetter)>> {
    let (mut letters, mut bytes) = (Vec::new(), 0);
    view.letters(queue, 0, |id, letter| {
        if letters.len() == STEP_LETTERS || bytes >= STEP_BYTES || !wanted(id, &letter) {
            return ControlFlow::Break(());
        }
        bytes += letter.message.size();
        letters.push((id, letter));
        ControlFlow::Continue(())
    })?;
    Ok(letters)
}

async fn expire_for_ever(parts: Parts, shown: Shown) {
    let lifetime = parts.services.settings.persistence_settings.dead_letter_lifetime();
    let mut expiry = Expiry::new(lifetime, Timestamp::now(), Instant::now());
    // The first look comes once the stored flows are loaded.
    let mut wait = SOONEST;
    loop {
        tokio::time::sleep(wait.clamp(SOONEST, LATEST)).await;
        wait = lifetime;
        let mut room = None;
        let deployments: Vec<_> = shown.read().values().cloned().collect();
        expiry.look(Timestamp::now(), Instant::now());
        for module in
            deployments.iter().flat_map(Deployment::modules).filter(|module| module.queue().state().letters > 0)
        {
            match expire(&parts, &module, expiry, &mut room).await {
                Ok(left) => wait = wait.min(left),
                Err(error) => {
                    log::error!(target: module.log_target(), "Expired dead letters stay in the store: {error}")
                }
            }
        }
    }
}

/// Gives the time until the module's next letter expires.
async fn expire(
    parts: &Parts,
    module: &DeployedModule,
    expiry: Expiry,
    room: &mut Option<u64>,
) -> Result<Duration, Box<dyn std::error::Error>> {
    let (store, archived) = (&parts.store, parts.services.settings.persistence_settings.archive_expired);
    loop {
        let (queue, mut left) = (module.queue().clone(), Duration::MAX);
        let look = store.fetch(move |view| {
            let expired = oldest(view, &queue, |_, letter| {
                left = expiry.left(letter.time);
                left.is_zero()
            })?;
            Ok((expired, left))
        });
        let (expired, left) = look.await?;
        if expired.is_empty() {
            return Ok(left);
        }
        let (mut ids, queue): (Vec<_>, _) = (expired.iter().map(|(id, _)| *id).collect(), module.queue().clone());
        if archived {
            let (folder, id, mut left) =
                (store.folder().to_owned(), module.id().clone(), room.unwrap_or_else(|| store.spare_room()));
            let write = move || {
                let lines = expired.into_iter().map(|(letter_id, letter)| LetterLine::new(&id, letter_id, letter));
                archive::append(&folder, &id.flow, lines, &mut left).map(|count| (count, left))
            };
            let (count, left) = tokio::task::spawn_blocking(write).await??;
            if count == 0 {
                return Err("the archive has used its share of the disk: move files out of archive/".into());
            }
            *room = Some(left);
            ids.truncate(count);
        }
        let count = ids.len();
        store.write(move |txn| ids.iter().try_for_each(|id| txn.remove_letter(&queue, *id).map(drop))).await?;
        log::info!(target: module.log_target(), "Dead letters expired and {}: {count}", if archived { "archived" } else { "deleted" });
    }
}
