//! Starting, stopping, restarting and halting flows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Actor;
use futures_util::future::join_all;
use tokio::sync::MutexGuard;

use super::{Entry, Flows, Resume, Roster, Stage, entry};
use crate::event::{Event, Initiator};
use crate::flow::Start;
use crate::message::{FlowId, ModuleId};
use crate::runtime::deployment::{DeployedModule, Deployment};
use crate::runtime::supervisor::{self, Drain, Escalation, Order, Supervisor, Wish};
use crate::runtime::versions::{Stopped, Wishes};
use crate::runtime::views::FlowState;
use crate::runtime::{RuntimeError, endpoints};

/// An operator waits for a stop or a redeploy, and so do arrivals, so they drain for less long than the node does.
const BRIEF_DRAIN: Duration = Duration::from_secs(3);

impl Entry {
    fn wants(&self, module: &DeployedModule) -> bool {
        let by_default = module.spec().hosting.start != Start::Manual;
        self.wishes.stopped.is_none() && self.wishes.modules.get(&module.id().key).copied().unwrap_or(by_default)
    }
}

impl Roster {
    pub(super) async fn begin(&self) -> Result<(), RuntimeError> {
        self.stage.set(Stage::Running);
        let deployments: Vec<_> = self.shown.read().values().cloned().collect();
        for deployment in deployments {
            self.resume(&deployment).await;
        }
        Ok(())
    }

    pub(super) async fn end(&self) -> Result<(), RuntimeError> {
        let mut flows = self.turn().await?;
        self.stage.set(Stage::Ended);
        let grace = self.parts.services.settings.limits.drain_timeout.0;
        let end = async |entry: &mut Entry| {
            self.drain(entry, Drain { grace, leaving: Vec::new() }, "The node is stopping", Initiator::Local).await;
            endpoints::close_all(&self.parts.services, &entry.deployment).await;
        };
        join_all(flows.values_mut().map(&end)).await;
        Ok(())
    }

    pub(super) async fn resume(&self, deployment: &Arc<Deployment>) {
        let Ok(flows) = self.turn().await else { return };
        if flows.get(deployment.id()).is_some_and(|entry| Arc::ptr_eq(&entry.deployment, deployment)) {
            self.launch(flows, deployment.id(), Initiator::Local).await;
        }
    }

    pub(super) async fn start_by_hand(&self, id: &FlowId) -> Result<(), RuntimeError> {
        let mut flows = self.turn().await?;
        self.wish(entry(&mut flows, id)?, |wishes| wishes.stopped = None).await?;
        self.launch(flows, id, Initiator::Cloud).await;
        Ok(())
    }

    pub(super) async fn stop_by_hand(&self, id: &FlowId) -> Result<(), RuntimeError> {
        let mut flows = self.turn().await?;
        let entry = entry(&mut flows, id)?;
        self.wish(entry, |wishes| _ = wishes.stopped.get_or_insert(Stopped::ByOperator)).await?;
        self.pause(entry, Vec::new(), "Stopped by an operator", Initiator::Cloud).await;
        entry.deployment.set_state(FlowState::Stopped);
        endpoints::close_all(&self.parts.services, &entry.deployment).await;
        Ok(())
    }

    pub(super) async fn order(&self, id: &ModuleId, wish: Wish) -> Result<(), RuntimeError> {
        let mut flows = self.turn().await?;
        let entry = entry(&mut flows, &id.flow)?;
        let module = entry.deployment.module(&id.key).ok_or_else(|| RuntimeError::NoSuchModule(id.clone()))?;
        let supervisor = match (&entry.supervisor, &wish) {
            (Some(supervisor), _) => supervisor.clone(),
            (None, Wish::Forget(_)) => return Ok(()),
            (None, _) => return Err(RuntimeError::NotRunning(id.flow.clone())),
        };
        if let Wish::Start | Wish::Stop = wish {
            let started = matches!(wish, Wish::Start);
            self.wish(entry, |wishes| _ = wishes.modules.insert(id.key.clone(), started)).await?;
            log::info!(target: module.log_target(), "{} by an operator", if started { "Started" } else { "Stopped" });
        }
        let answer = supervisor.send(Order { place: module.place, wish });
        drop(flows);
        answer.await.map_err(|_| RuntimeError::NotRunning(id.flow.clone()))?
    }

    pub(super) async fn escalate(&self, Escalation { deployment, supervisor, reason }: Escalation) {
        let Ok(mut flows) = self.turn().await else { return };
        let Some(entry) = flows.get_mut(deployment.id()).filter(|entry| entry.supervisor == Some(supervisor)) else {
            return;
        };
        deployment.set_fault(Some(reason.clone()));
        if deployment.halts_on_error() {
            self.pause(entry, Vec::new(), &format!("Halted by an error in {reason}"), Initiator::Local).await;
            endpoints::close_all(&self.parts.services, &deployment).await;
            let halted = Some(Stopped::Halted(reason));
            if let Err(error) = self.wish(entry, |wishes| wishes.stopped = halted.clone()).await {
                log::error!(target: &deployment.log_target, "The halt will not outlast a restart of the node: {error}");
                entry.wishes.stopped = halted;
            }
        } else {
            self.pause(entry, Vec::new(), &format!("Restarting after an error in {reason}"), Initiator::Local).await;
            deployment.set_state(FlowState::Starting);
            let (wait, node) = (entry.restarts.failed(Instant::now()), self.address.clone());
            actix::spawn(async move {
                tokio::time::sleep(wait).await;
                node.do_send(Resume(deployment));
            });
        }
    }

    /// Shows a flow that is not running, and reserves its endpoints.
    pub(super) async fn present(&self, entry: &Entry) {
        let (deployment, services) = (&entry.deployment, &self.parts.services);
        endpoints::reserve(services, deployment);
        for module in deployment.modules() {
            endpoints::set_open(services, &module, entry.wants(&module)).await;
        }
        match &entry.wishes.stopped {
            None if deployment.flow.is_some() => deployment.set_state(FlowState::Starting),
            Some(Stopped::Halted(reason)) => deployment.set_fault(Some(reason.clone())),
            _ => {}
        }
        self.shown.write().insert(deployment.id().clone(), deployment.clone());
        if deployment.standing().state == FlowState::Stopped {
            deployment.announce();
            self.tell(deployment, false, "The flow is stopped", Initiator::Local);
        }
    }

    /// Starts a flow that should run and does not. Gives up the turn while its modules initialise.
    pub(super) async fn launch(&self, mut flows: MutexGuard<'_, Flows>, id: &FlowId, by: Initiator) {
        let due = |entry: &&mut Entry| {
            entry.supervisor.is_none() && entry.wishes.stopped.is_none() && entry.deployment.flow.is_some()
        };
        let Some(entry) = flows.get_mut(id).filter(due).filter(|_| self.stage.get() == Stage::Running) else { return };
        let deployment = entry.deployment.clone();
        deployment.set_state(FlowState::Starting);
        deployment.modules().for_each(|module| module.clear_troubles(true));
        deployment.set_fault(None);

        let wanted = deployment.modules().map(|module| entry.wants(&module)).collect();
        let (after_crash, parts, node) =
            (std::mem::take(&mut entry.after_crash), self.parts.clone(), self.address.clone().recipient());
        let own = deployment.clone();
        let supervisor = Supervisor::start_in_arbiter(&self.thread(), move |ctx| {
            Supervisor::new(own, wanted, after_crash, parts, node, ctx)
        });
        let started = supervisor.send(supervisor::Start);
        entry.supervisor = Some(supervisor.clone());
        drop(flows);

        match started.await {
            Ok(Some(escalation)) => self.escalate(escalation).await,
            Ok(None) if self.flows.lock().await.get(id).is_some_and(|entry| entry.supervisor == Some(supervisor)) => {
                deployment.set_state(FlowState::Started);
                deployment.announce();
                self.tell(&deployment, true, &format!("Version {} started", deployment.version.number), by);
            }
            // It was stopped while it started.
            _ => {}
        }
    }

    /// Drains a flow and leaves its endpoints as they are.
    pub(super) async fn pause(&self, entry: &mut Entry, leaving: Vec<usize>, reason: &str, by: Initiator) {
        let grace = self.parts.services.settings.limits.drain_timeout.0.min(BRIEF_DRAIN);
        self.drain(entry, Drain { grace, leaving }, reason, by).await;
    }

    async fn drain(&self, entry: &mut Entry, drain: Drain, reason: &str, by: Initiator) {
        if let Some(supervisor) = entry.supervisor.take() {
            let _ = supervisor.send(drain).await;
            entry.deployment.set_state(FlowState::Stopped);
            self.tell(&entry.deployment, true, reason, by);
        }
    }

    fn tell(&self, deployment: &Deployment, changed: bool, reason: &str, by: Initiator) {
        if changed {
            log::info!(target: &deployment.log_target, "{reason}");
        }
        let standing = deployment.standing();
        let (running, status) = (standing.state == FlowState::Started, standing.health.status);
        self.parts.events.raise(Event::FlowState {
            flow: deployment.info.clone(),
            running,
            changed,
            status,
            reason: reason.into(),
            by,
        });
    }

    /// Stores a change to what the operator wants, before it takes effect.
    async fn wish(&self, entry: &mut Entry, change: impl FnOnce(&mut Wishes)) -> Result<(), RuntimeError> {
        let (mut wishes, id) = (entry.wishes.clone(), entry.deployment.id().clone());
        change(&mut wishes);
        if wishes != entry.wishes {
            let stored = wishes.clone();
            self.parts.store.write(move |txn| stored.put(txn, &id)).await?;
            entry.wishes = wishes;
        }
        Ok(())
    }
}
