//! Where a group's calls reach one node: it hands them to that node's modules, and sends their answers back.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};
use uuid::Uuid;

use super::CallError;
use super::caller::serve;
use super::desk::Tray;
use super::wire::{self, Frames, kind};
use crate::backbone::Request;
use crate::cluster::Cluster;
use crate::message::{Claim, Delivery, Message, Origin, Outcome, Reply, Settle};

/// A call that nobody has asked after for this many seconds is no longer wanted.
const FORGOTTEN: u8 = 10;

/// The node's halls, by group. Each lasts while it has a module or a call.
#[derive(Default)]
pub struct Halls(Mutex<HashMap<String, Arc<Hall>>>);

pub struct Hall {
    cluster: Cluster,
    group: String,
    /// In order of name, so that a hash picks the same module after a restart.
    trays: Mutex<Vec<Arc<Tray>>>,
    ledger: Mutex<Ledger>,
    ready: Notify,
    /// Taken while answers are being sent.
    sending: tokio::sync::Mutex<()>,
}

/// A caller, and its number for a call.
type CallId = (Uuid, u64);

#[derive(Default)]
struct Ledger {
    /// The seconds since each call was last asked after.
    held: HashMap<CallId, u8>,
    answers: HashMap<Uuid, Frames>,
}

impl Hall {
    pub async fn enter(cluster: &Cluster, group: &str, tray: Arc<Tray>) -> Result<Arc<Self>, CallError> {
        let own = serve(cluster.backbone(), &wire::member_address(cluster.boot(), group)).await?;
        let all = serve(cluster.backbone(), &wire::group_address(group)).await?;
        let mut halls = cluster.0.halls.0.lock();
        let hall = halls.entry(group.into()).or_insert_with(|| {
            let hall = Arc::new(Self {
                cluster: cluster.clone(),
                group: group.into(),
                trays: Mutex::default(),
                ledger: Mutex::default(),
                ready: Notify::new(),
                sending: tokio::sync::Mutex::default(),
            });
            tokio::spawn(hall.clone().run(stream::select(own, all).boxed()));
            hall
        });
        let mut trays = hall.trays.lock();
        trays.push(tray);
        trays.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(hall.clone())
    }

    /// The calls that the module has not taken go back to their callers.
    pub fn leave(&self, tray: &Arc<Tray>) {
        self.trays.lock().retain(|other| !Arc::ptr_eq(other, tray));
        drop::<VecDeque<_>>(tray.clear());
        self.ready.notify_one();
    }

    async fn run(self: Arc<Self>, mut frames: BoxStream<'static, Request>) {
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let busy = !self.ledger.lock().held.is_empty();
            if !busy && self.retire() {
                return self.send_answers().await;
            }
            tokio::select! {
                biased;
                () = self.ready.notified() => {}
                Some(frame) = frames.next() => self.receive(&frame.payload),
                _ = seconds.tick(), if busy => self.ledger.lock().held.retain(|_, age| {
                    *age += 1;
                    *age <= FORGOTTEN
                }),
            }
            self.send_answers().await;
        }
    }

    fn retire(&self) -> bool {
        if !self.trays.lock().is_empty() {
            return false;
        }
        let mut halls = self.cluster.0.halls.0.lock();
        self.trays.lock().is_empty() && halls.remove(&self.group).is_some()
    }

    /// An answer that is lost here is noticed when its caller next asks.
    pub async fn send_answers(&self) {
        let _turn = self.sending.lock().await;
        let answers = mem::take(&mut self.ledger.lock().answers);
        for (caller, mut frames) in answers {
            let address = wire::caller_address(caller);
            for frame in frames.take() {
                drop(self.cluster.backbone().bus.broadcast(&address, frame).await);
            }
        }
    }

    fn receive(self: &Arc<Self>, frame: &[u8]) {
        let Some((caller, entries)) = wire::read(frame) else { return };
        let trays = self.trays.lock();
        for (kind, number, mut body) in entries {
            match kind {
                kind::CALL => {
                    let hash = body.try_get_u64_le().unwrap_or(0) as usize;
                    self.ledger.lock().held.insert((caller, number), 0);
                    let call = Call { hall: self.clone(), id: (caller, number), reply: Mutex::default() };
                    let claim = Claim::new(Arc::new(call), 0);
                    match (Message::decode(body), hash.checked_rem(trays.len())) {
                        (Ok(message), Some(place)) => trays[place].put(Delivery { message, claim }),
                        (Ok(_), None) => claim.settle(Outcome::Again),
                        (Err(_), _) => claim.settle(Outcome::Failed("the message cannot be read".into())),
                    }
                }
                kind::TELL => Message::decode(body).iter().for_each(|it| trays.iter().for_each(|tray| tray.tell(it))),
                kind::PROBE => {
                    let mut ledger = self.ledger.lock();
                    let state = match ledger.held.get_mut(&(caller, number)).map(|age| *age = 0) {
                        None => kind::NOT_HELD,
                        Some(()) if trays.iter().any(|tray| tray.outages.any()) => kind::OUTAGE,
                        Some(()) => kind::WORKING,
                    };
                    self.frames(&mut ledger, caller).mark(state, number);
                }
                _ => {}
            }
        }
    }

    fn frames<'a>(&self, ledger: &'a mut Ledger, caller: Uuid) -> &'a mut Frames {
        let fresh = || Frames::new(self.cluster.boot(), self.cluster.backbone().bus.max_payload());
        ledger.answers.entry(caller).or_insert_with(fresh)
    }
}

struct Call {
    hall: Arc<Hall>,
    id: CallId,
    reply: Mutex<Option<Message>>,
}

impl Settle for Call {
    fn settle(&self, _: u64, outcome: Outcome) {
        let (mut ledger, (caller, number)) = (self.hall.ledger.lock(), self.id);
        if ledger.held.remove(&self.id).is_none() {
            return;
        }
        let frames = self.hall.frames(&mut ledger, caller);
        let answered = match outcome {
            Outcome::Done => {
                frames.push(kind::DONE, number, |out| self.reply.lock().iter().for_each(|it| it.encode(out)))
            }
            Outcome::Failed(reason) => frames.push(kind::FAILED, number, |out| out.extend(reason.bytes())),
            Outcome::Again => frames.push(kind::NOT_HELD, number, |_| {}),
        };
        if let Err(error) = answered {
            drop(
                frames
                    .push(kind::FAILED, number, |out| out.extend(format!("its answer is too large: {error}").bytes())),
            );
        }
        self.hall.ready.notify_one();
    }

    fn origin(&self) -> Option<&dyn Origin> {
        Some(self)
    }
}

impl Origin for Call {
    fn reply(&self, reply: Reply) {
        self.reply.lock().get_or_insert(reply.message);
    }

    fn is_wanted(&self) -> bool {
        self.hall.ledger.lock().held.contains_key(&self.id)
    }
}
