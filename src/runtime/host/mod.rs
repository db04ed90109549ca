//! The actor that hosts one module: its queue, lanes, retries, counters and acknowledgements.
//!
//! The host builds and withdraws instances of the module as its supervisor says. Its lanes run for
//! as long as the flow does, with whichever instance there is, so a message never depends on one.

mod append;
mod backlog;
mod give_up;
mod hosted;
mod inbox;
mod lane;
mod outbox;
mod outlet;
mod probation;
mod pump;
mod spool;
mod stateful;
mod worker;

use std::rc::Rc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Context, Handler, Message, ResponseActFuture, ResponseFuture, WrapFuture,
};
use futures_util::future::{join, join_all};
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub use hosted::{Hosted, Mishap, Report};
pub use inbox::Inbox;
pub use outlet::Outlet;
pub use spool::decode;

use super::views::ModuleState;
use super::{RuntimeError, endpoints};
use give_up::Losses;
use lane::Lane;
use worker::{Worker, guarded};

/// How long a module may take to finish what it holds when stopped by hand, and to take leave of its peer.
const LEAVE: Duration = Duration::from_secs(2);

pub struct Host {
    hosted: Rc<Hosted>,
    work: Option<JoinHandle<()>>,
    /// A source that takes nothing more, but may still have acknowledgements to send.
    retiring: Option<Rc<Worker>>,
}

/// Builds an instance unless there is one. The error is the reason why it cannot be built.
pub struct Start;

impl Message for Start {
    type Result = Result<(), String>;
}

pub enum Wind {
    /// Stops this module alone. Its queue stays, and pushes back when full.
    Stop,
    /// The first step of the flow's drain: a source takes nothing more.
    Quiesce,
    /// Ends the lanes, which hands every unfinished message back to where it came from.
    End,
    /// Takes leave of the peer and ends the actor.
    Close,
}

impl Message for Wind {
    type Result = ();
}

/// Gives up on the oldest message in memory.
pub struct GiveUpHead(pub &'static str);

impl Message for GiveUpHead {
    type Result = Result<(), RuntimeError>;
}

impl Host {
    pub fn new(hosted: Hosted) -> Self {
        Self { hosted: Rc::new(hosted), work: None, retiring: None }
    }
}

impl Actor for Host {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        let hosted = self.hosted.clone();
        self.work = Some(actix::spawn(async move {
            let lanes = (0..hosted.module().spec().hosting.concurrency).map(|lane| Lane::new(&hosted, lane).run());
            let pump = async {
                if hosted.is_source() {
                    pump::pump(&hosted).await;
                } else if let Some(queues) = hosted.module().state_queues() {
                    outbox::empty(&hosted, &queues.outbox).await;
                }
            };
            // Modules' panics are caught nearer to them, so one that gets here is the host's own.
            if let Err(panic) = guarded(join(join(pump, spool::feed(&hosted.inbox)), join_all(lanes))).await {
                hosted.report(Mishap::HostCrashed(panic.0));
            }
        }));
    }
}

impl Handler<Start> for Host {
    type Result = ResponseActFuture<Self, Result<(), String>>;

    fn handle(&mut self, _: Start, _: &mut Context<Self>) -> Self::Result {
        let hosted = self.hosted.clone();
        hosted.wanted.set(true);
        hosted.module().live().state = ModuleState::Started;
        // Tied to the actor, so that closing it cancels a slow build.
        Box::pin(async move { hosted.build().await }.into_actor(self))
    }
}

impl Handler<Wind> for Host {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, wind: Wind, _: &mut Context<Self>) -> Self::Result {
        let hosted = self.hosted.clone();
        match wind {
            Wind::Stop => Box::pin(stop_by_hand(hosted.clone(), hosted.withdraw()).into_actor(self)),
            Wind::Quiesce => {
                if hosted.is_source() {
                    self.retiring = hosted.withdraw();
                }
                Box::pin(actix::fut::ready(()))
            }
            Wind::End => {
                let work = self.work.take();
                work.iter().for_each(JoinHandle::abort);
                let end = async move {
                    join_all(work).await;
                    hosted.inbox.close();
                    hosted.module().save_counts(&hosted.inbox.spool.store);
                };
                Box::pin(end.into_actor(self))
            }
            Wind::Close => {
                let worker = self.retiring.take().or(hosted.withdraw());
                Box::pin(take_leave(worker).into_actor(self).map(|(), _, ctx| ctx.stop()))
            }
        }
    }
}

async fn stop_by_hand(hosted: Rc<Hosted>, worker: Option<Rc<Worker>>) {
    let _turn = hosted.turn.lock().await;
    let (inbox, module) = (&hosted.inbox, hosted.module());
    inbox.spool.set_reading(!hosted.is_source());
    let settled = async {
        inbox.drained().await;
        inbox.spool.store.flush().await
    };
    drop(timeout(LEAVE, settled).await);
    take_leave(worker).await;
    endpoints::set_open(&hosted.services, module, false).await;
    if !hosted.wanted.get() {
        module.live().state = ModuleState::Stopped;
    }
    module.clear_troubles(true);
}

async fn take_leave(worker: Option<Rc<Worker>>) {
    if let Some(worker) = worker {
        drop(timeout(LEAVE, guarded(worker.close())).await);
    }
}

impl Handler<GiveUpHead> for Host {
    type Result = ResponseFuture<Result<(), RuntimeError>>;

    fn handle(&mut self, GiveUpHead(reason): GiveUpHead, _: &mut Context<Self>) -> Self::Result {
        let hosted = self.hosted.clone();
        Box::pin(async move {
            let (inbox, module) = (&hosted.inbox, hosted.module());
            if inbox.backlog.borrow().in_hand > 0 {
                return Err(RuntimeError::InHand(module.id().clone()));
            }
            let head = inbox.backlog.borrow_mut().take_head();
            let (delivery, ticket) = head.ok_or_else(|| RuntimeError::NoSuchMessage(module.id().clone()))?;
            let (arrived, mut out, mut losses) =
                (delivery.message.meta.time, hosted.outlet.gather(), Losses::default());
            let fate = losses.give_up(module, &inbox.spool.store, delivery, &ticket, reason, &mut out);
            out.flush().await;
            inbox.finish(&[(ticket, fate)], arrived);
            inbox.head_changed.notify_waiters();
            losses.tell(module);
            Ok(inbox.spool.store.flush().await?)
        })
    }
}
