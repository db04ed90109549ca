//! The subscriptions of `mqtt-in` modules, which last as long as their flows are deployed.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::Notify;

use super::Broker;
use super::hub::Hub;
use super::inbox::{Arrivals, Inbox, Slot};
use super::journal::{Journal, Record};
use super::kept::{Lineage, Terms};
use super::layout;
use super::post::{Author, Post};
use super::tree::{Member, Options};
use super::turn::{DiskWatch, Turn, Wait};
use crate::message::{Claim, Delivery, FlowId, Format, Message, ModuleId, ModuleKey, Outcome};
use crate::mqtt::{Filter, Publish, Qos};
use crate::store::Queue;

/// What an `mqtt-in` takes from the embedded broker.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalSubscription {
    pub filters: Vec<Filter>,
    pub qos: Qos,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unavailable {
    #[error("the embedded MQTT broker is disabled: set mqttBrokersEnabled to true, or name a remote `broker`")]
    Disabled,
    #[error("{0} has no subscription on the embedded broker, because its flow is not deployed")]
    NotReserved(ModuleId),
}

pub struct Module {
    pub id: ModuleId,
    pub subscription: LocalSubscription,
    /// Takes its messages while it is stopped.
    pub queue: Queue,
    pub open: bool,
    pub inbox: Arc<Inbox>,
    /// This turn's arrivals, which go to the inbox together.
    pub staged: Vec<Slot>,
    /// The last turn in which the inbox had room.
    roomy: u64,
    disk: DiskWatch,
    /// Set while a [`Hold`] keeps its publishers waiting.
    held: Weak<Notify>,
}

impl Module {
    #[inline]
    pub fn wait(&mut self, qos: Qos, turn: &Turn) -> Option<Wait> {
        if let Some(held) = self.held.upgrade() {
            return Some(Box::pin(held.notified_owned()));
        }
        if !self.open && qos != Qos::AtMostOnce {
            return self.disk.wait(&self.queue, turn, || format!("The queue of the stopped module {}", self.id));
        }
        if self.roomy == turn.number {
            return None;
        }
        let wait = self.inbox.wait(turn);
        if wait.is_none() {
            self.roomy = turn.number;
        }
        wait
    }

    #[inline]
    pub fn deliver(&mut self, post: &mut Post, most: &Terms, turn: &mut Turn) {
        let promised = most.qos.min(post.publish.qos) != Qos::AtMostOnce;
        // The notifier clears a topic with an empty message, which no flow could read.
        if !(self.open || promised) || (post.author == Author::Notifier && post.publish.payload.is_empty()) {
            return;
        }
        let message = self.message(post.publish, post.lineage, turn);
        if self.open {
            let claim = if promised { post.claim() } else { Claim::free() };
            post.reached_flow |= promised;
            self.staged.push(Slot::new(message, post.publish.size(), claim, promised));
        } else {
            turn.journal.append(&self.queue, Record::Message(message));
            post.await_sync(turn);
        }
    }

    fn message(&self, publish: &Publish, lineage: Lineage, turn: &mut Turn) -> Message {
        let time = turn.time();
        let mut message = turn.maker.make(publish, self.subscription.format, time);
        (message.meta.hops, message.meta.from_notification) = (lineage.hops, lineage.from_notification);
        turn.stats.messages_sent += 1;
        message
    }

    /// Moves what is unfinished to the module's queue, where arrivals follow it.
    pub fn close(&mut self, turn: &mut Turn) {
        self.open = false;
        let slots = self.inbox.empty().into_iter().chain(mem::take(&mut self.staged));
        for Delivery { message, claim } in slots.filter_map(Slot::into_delivery) {
            turn.journal.append(&self.queue, Record::Message(message));
            turn.journal.claims.push(claim);
        }
    }
}

/// Keeps publishers to a module waiting, until it is dropped. Their messages are then routed by the
/// subscriptions of that time, so one that is about to go is never promised any.
pub struct Hold {
    broker: Broker,
    queue: u64,
    released: Arc<Notify>,
    inbox: Arc<Inbox>,
}

impl Hold {
    /// Ends when the flow has finished every message that the module was given before.
    pub async fn emptied(&self) {
        while self.inbox.load().0 > 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut hub = self.broker.lock();
        let modules = hub.members.modules.values_mut();
        modules.filter(|module| module.queue.id() == self.queue).for_each(|module| module.held = Weak::new());
        self.released.notify_waiters();
    }
}

impl Broker {
    /// Gives nothing for a module that has no subscription.
    pub fn hold(&self, id: &ModuleId) -> Option<Hold> {
        let (mut hub, released) = (self.lock(), Arc::default());
        let module = hub.members.modules.values_mut().find(|module| module.id == *id)?;
        module.held = Arc::downgrade(&released);
        Some(Hold { broker: self.clone(), queue: module.queue.id(), released, inbox: module.inbox.clone() })
    }

    /// Replaces the subscriptions of `flow`, with no moment between the old ones and the new.
    ///
    /// A module is known by its queue, so one that is renamed keeps its waiting messages, and stays
    /// open or closed. One that was not here before starts open.
    pub fn reserve(&self, flow: &FlowId, modules: Vec<(ModuleKey, LocalSubscription, Queue)>) {
        if !self.is_enabled() {
            return;
        }
        let hub = &mut *self.lock();
        let mut old: Vec<_> = hub.members.modules.extract_if(|_, module| module.id.flow == *flow).collect();
        for (key, module) in &old {
            hub.members.overdrawn.remove(&Member::Module(*key));
            module.subscription.filters.iter().for_each(|filter| hub.tree.remove(filter, Member::Module(*key)));
        }
        for (key, subscription, queue) in modules {
            let known = old.extract_if(.., |(_, module)| module.queue.id() == queue.id()).next();
            let (had, open, inbox) = match known {
                Some((_, module)) => (module.subscription.filters, module.open, module.inbox),
                None => (hub.module_filters.remove(&queue.id()).unwrap_or_default(), true, Arc::default()),
            };
            let (id, (staged, roomy, disk, held)) = (ModuleId { flow: flow.clone(), key }, Default::default());
            hub.add_module(Module { id, subscription, queue, open, inbox, staged, roomy, disk, held }, &had);
        }
        for (_, mut module) in old {
            module.close(&mut hub.members.turn);
        }
    }

    /// Gives a module its messages.
    pub fn attach(&self, id: &ModuleId) -> Result<Arrivals, Unavailable> {
        self.require_enabled()?;
        let hub = self.lock();
        let module = hub.members.modules.values().find(|module| module.id == *id);
        module.map(|module| Arrivals(module.inbox.clone())).ok_or_else(|| Unavailable::NotReserved(id.clone()))
    }

    /// A closed module is like an offline lasting session: its messages go to its queue. The change
    /// is made at once, and the future ends when all that went to the queue is committed.
    pub fn set_open(&self, id: &ModuleId, open: bool) -> impl Future<Output = ()> + use<> {
        let mut hub = self.lock();
        let members = &mut hub.members;
        let module =
            members.modules.values_mut().find(|module| module.id == *id).filter(|module| !(open && module.open));
        let changed = module.map(|module| if open { module.open = true } else { module.close(&mut members.turn) });
        drop(hub);
        let flushed = OptionFuture::from(changed.map(|()| self.0.store.flush()));
        // A store that is closed has nothing more to commit.
        async move { drop(flushed.await) }
    }
}

impl Hub {
    /// `had` are the filters whose retained messages the module has had.
    fn add_module(&mut self, mut module: Module, had: &[Filter]) {
        let key = self.next_key();
        let LocalSubscription { filters, qos, .. } = module.subscription.clone();
        let options = Options { qos, retain_as_published: true, ..Options::default() };
        filters.iter().for_each(|filter| self.tree.insert(filter, Member::Module(key), options));
        if filters != had {
            let turn = &mut self.members.turn;
            // The filters are recorded only once their retained messages are safe with the flow.
            let (store, record) = (turn.store.clone(), layout::module_filters(&module.queue, &filters));
            let mut all = Claim::calling(move |outcome| {
                if outcome == Outcome::Done {
                    let mut journal = Journal::default();
                    journal.change(record);
                    journal.submit(&store, &Arc::default());
                }
            });
            let (mut covered, now): (Vec<_>, _) = (had.iter().collect(), turn.now);
            for filter in filters.iter().filter(|filter| filter.group().is_none() && !had.contains(filter)) {
                let is_news = |topic: &str| !covered.iter().any(|filter| filter.matches(topic));
                for kept in self.retained.matching(filter, now).filter(|kept| is_news(&kept.topic)) {
                    let message = module.message(&kept.publish(now), kept.lineage, turn);
                    module.staged.push(Slot::new(message, kept.size(), all.fork(), true));
                }
                covered.push(filter);
            }
            all.done();
            if !module.open {
                module.close(turn);
            }
        }
        self.members.staged.push(key);
        self.members.modules.insert(key, module);
    }
}
