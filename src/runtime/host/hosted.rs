//! What a host shares with its lanes: the queue, the wires and the module's current instance.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Message, WeakRecipient};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::probation::Probation;
use super::worker::{Panic, Worker, guarded};
use super::{Inbox, Outlet};
use crate::cluster::{Gate, NoSuchPartition};
use crate::message::Delivery;
use crate::module::{Clock, Context, Kind, Memo, Services};
use crate::runtime::deployment::{Cause, DeployedModule};
use crate::runtime::endpoints;
use crate::settings::{Access, Period};

/// Tells the supervisor that the module at `place` has no instance any more.
pub struct Report {
    pub place: usize,
    pub mishap: Mishap,
}

impl Message for Report {
    type Result = ();
}

pub enum Mishap {
    CannotStart(String),
    Crashed(String),
    /// Nothing is held against the module: a secret changed, or a batch crashed and will be tried singly.
    NeedsRebuilding,
    /// The lanes are gone too, so only a restart of the flow helps.
    HostCrashed(String),
}

pub struct Hosted {
    pub(super) inbox: Rc<Inbox>,
    pub(super) outlet: Outlet,
    pub(super) probation: Probation,
    pub(super) services: Arc<Services>,
    pub(super) wanted: Cell<bool>,
    /// Starts and stops by hand take turns.
    pub(super) turn: Mutex<()>,
    instance: watch::Sender<Option<Rc<Worker>>>,
    /// What the lanes of a source run.
    passing: Option<Rc<Worker>>,
    has_crashed: Cell<bool>,
    supervisor: WeakRecipient<Report>,
    gate: Option<Result<Gate, NoSuchPartition>>,
}

impl Hosted {
    pub fn new(
        inbox: Rc<Inbox>,
        outlet: Outlet,
        services: Arc<Services>,
        supervisor: WeakRecipient<Report>,
        after_crash: bool,
        gate: Option<Result<Gate, NoSuchPartition>>,
    ) -> Self {
        let is_source = inbox.module.spec().module_type.kind == Kind::Source;
        inbox.spool.set_reading(!is_source);
        Self {
            probation: Probation::new(if after_crash && !is_source { inbox.module.queue().state().len } else { 0 }),
            passing: is_source.then(|| Rc::new(Worker::passing())),
            wanted: Cell::new(false),
            turn: Mutex::default(),
            instance: watch::Sender::new(None),
            has_crashed: Cell::new(false),
            inbox,
            outlet,
            services,
            supervisor,
            gate,
        }
    }

    pub(super) fn module(&self) -> &DeployedModule {
        &self.inbox.module
    }

    pub(super) fn is_source(&self) -> bool {
        self.passing.is_some()
    }

    /// Whether the module's start policy lets its instance begin on this batch.
    pub(super) fn lets_through(&self, batch: &mut [Delivery]) -> bool {
        match &self.gate {
            Some(Ok(gate)) if !self.module().spec().profile.filters_by_policy => {
                gate.let_through(batch.iter_mut().map(|delivery| &mut delivery.message))
            }
            _ => true,
        }
    }

    pub(super) async fn build(&self) -> Result<(), String> {
        let (_turn, module) = (self.turn.lock().await, self.module());
        if self.instance.borrow().is_some() || !self.wanted.get() {
            return Ok(());
        }
        let folder = module.deployment.version.trusted_folder.as_deref();
        let cx = Context {
            id: module.id().clone(),
            log_target: module.log_target().clone(),
            node: self.services.clone(),
            outages: module.deployment.outages.clone(),
            clock: Clock,
            memo: Memo { store: self.inbox.spool.store.clone(), queue: module.queue().clone() },
            access: Access::new(&self.services.settings, folder.is_some(), folder.unwrap_or(Path::new(""))),
            gate: self.gate.clone().transpose().map_err(|unknown| unknown.to_string())?,
        };
        let limit = module.spec().hosting.init_timeout;
        let built = match timeout(limit, guarded(Worker::build(module, &self.inbox.spool.store, cx))).await {
            Ok(Ok(built)) => built,
            Ok(Err(panic)) => Err(panic.0),
            Err(_) => Err(format!("It did not initialise within its initTimeout of {}", Period(limit))),
        };
        endpoints::set_open(&self.services, module, built.is_ok()).await;
        let worker = built?;
        if self.wanted.get() {
            module.set_trouble(Cause::CannotStart, None);
            module.set_trouble(Cause::Crashed, None);
            self.inbox.spool.set_reading(true);
            self.inbox.changed.notify_waiters();
            self.instance.send_replace(Some(Rc::new(worker)));
        }
        Ok(())
    }

    /// Takes the instance away. Calls that it has begun are finished.
    pub(super) fn withdraw(&self) -> Option<Rc<Worker>> {
        self.wanted.set(false);
        self.instance.send_replace(None)
    }

    /// Waits until there is an instance.
    pub(super) async fn worker(&self) -> Rc<Worker> {
        let mut instance = self.instance.subscribe();
        loop {
            if let Some(worker) = &*instance.borrow_and_update() {
                return worker.clone();
            }
            drop(instance.changed().await);
        }
    }

    pub(super) async fn lane_worker(&self) -> Rc<Worker> {
        match &self.passing {
            Some(passing) => passing.clone(),
            None => self.inbox.stalling(self.worker()).await,
        }
    }

    /// Ends when `worker` is no longer the instance to use.
    pub(super) async fn withdrawn(&self, worker: &Rc<Worker>) {
        let mut instance = self.instance.subscribe();
        while self.is_current(worker) || self.passing.as_ref().is_some_and(|passing| Rc::ptr_eq(passing, worker)) {
            drop(instance.changed().await);
        }
    }

    /// `blamed` says that the crash is known to be one message's, or no message's.
    pub(super) fn crashed(&self, worker: &Rc<Worker>, panic: Panic, blamed: bool) {
        self.has_crashed.set(true);
        self.discard(worker, if blamed { Mishap::Crashed(panic.0) } else { Mishap::NeedsRebuilding });
    }

    pub(super) fn broke(&self, worker: &Rc<Worker>, reason: String) {
        self.discard(worker, Mishap::CannotStart(reason));
    }

    /// A refused credential may have been replaced in its file since the instance was built.
    pub(super) fn pick_up_secrets(&self, worker: &Rc<Worker>) {
        if worker.secrets_changed() {
            log::info!(target: self.module().log_target(), "A secret has changed, so the module is rebuilt");
            self.discard(worker, Mishap::NeedsRebuilding);
        }
    }

    /// The module has handled a message, so it no longer keeps crashing.
    pub(super) fn proved(&self) {
        if self.has_crashed.replace(false) {
            self.module().set_trouble(Cause::KeepsCrashing, None);
        }
    }

    pub(super) fn report(&self, mishap: Mishap) {
        if let Some(supervisor) = self.supervisor.upgrade() {
            supervisor.do_send(Report { place: self.module().place, mishap });
        }
    }

    fn is_current(&self, worker: &Rc<Worker>) -> bool {
        self.instance.borrow().as_ref().is_some_and(|current| Rc::ptr_eq(current, worker))
    }

    /// Several lanes may meet the same mishap, and only the first reports it.
    fn discard(&self, worker: &Rc<Worker>, mishap: Mishap) {
        if self.is_current(worker) {
            self.instance.send_replace(None);
            self.report(mishap);
        }
    }
}
