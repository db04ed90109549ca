//! Loading, deploying and deleting flows. A change that is refused leaves the old version running.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use uuid::Uuid;

use super::orphans::{Heir, Succession};
use super::{Entry, Roster, Stage, entry};
use crate::event::{Event, Initiator, Status};
use crate::flow::{self, Flow};
use crate::message::{FlowId, ModuleKey, Timestamp};
use crate::mqtt::Hold;
use crate::runtime::deployment::{DeployedModule, Deployment};
use crate::runtime::policy::Restarts;
use crate::runtime::versions::{self, Stopped, Version, Wishes};
use crate::runtime::views::ModuleState;
use crate::runtime::{RuntimeError, endpoints};
use crate::settings::{Limits, Size};
use crate::store::{self, Queue, Txn};

/// How long a source that is about to go may take to finish what the broker has given it.
const LAST_MESSAGES: Duration = Duration::from_secs(1);

/// A checked flow file on its way to becoming a version.
pub struct Draft {
    pub flow: Flow,
    pub text: String,
    pub by: Initiator,
    pub trusted_folder: Option<PathBuf>,
    pub discard: bool,
}

impl Draft {
    /// The key whose data the module `key` takes over. A rollback undoes the renames of the running version.
    fn former<'a>(
        &'a self,
        key: &ModuleKey,
        renamed_from: Option<&'a ModuleKey>,
        current: Option<&'a Flow>,
    ) -> Option<&'a ModuleKey> {
        let mut current = current.into_iter().flat_map(|flow| &flow.modules);
        let undone = current.find(|spec| spec.renamed_from.as_ref() == Some(key)).map(|spec| &spec.key);
        renamed_from.or(undone.filter(|undone| self.flow.modules.iter().all(|spec| spec.key != **undone)))
    }

    /// Its fingerprint, if it comes from a file on the `run` command line.
    fn file(&self) -> Option<String> {
        (self.by == Initiator::Local && self.trusted_folder.is_some()).then(|| format!("{:x}", self.flow.fingerprint()))
    }

    /// The same flow sent through the API keeps the trust that its file had.
    fn repeats(&self, current: &Deployment) -> bool {
        current.flow.as_ref().is_some_and(|flow| flow.fingerprint() == self.flow.fingerprint())
            && (self.trusted_folder.is_none() || self.trusted_folder == current.version.trusted_folder)
    }
}

impl Entry {
    /// A version from the API outranks the file that it replaced, or each restart would undo it.
    fn overrides(&self, file: Option<&String>) -> bool {
        file.is_some() && self.wishes.file.as_ref() == file && self.deployment.version.by == Initiator::Cloud
    }
}

impl Roster {
    pub(super) async fn load(&self) -> Result<(), RuntimeError> {
        let mut flows = self.turn().await?;
        // A flow that was accepted stays deployed when the limit is lowered.
        let limits = Limits { max_flow_file_size: Size(u64::MAX), ..self.parts.services.settings.limits.clone() };
        for (version, wishes) in self.parts.store.read(versions::load)? {
            let parsed = flow::parse(&version.text, self.parts.catalog, &limits);
            let fault =
                parsed.as_ref().err().map(|faults| format!("This node cannot run the stored version: {faults}"));
            let deployment = Deployment::new(version, parsed.ok(), &self.parts);
            fault.iter().for_each(|fault| log::error!(target: &deployment.log_target, "{fault}"));
            deployment.set_fault(fault);
            let entry = Entry {
                deployment,
                wishes,
                supervisor: None,
                restarts: Restarts::default(),
                after_crash: self.parts.store.crashed(),
            };
            self.present(&entry).await;
            flows.insert(entry.deployment.id().clone(), entry);
        }
        Ok(())
    }

    pub(super) async fn deploy(&self, draft: Draft) -> Result<bool, RuntimeError> {
        let (mut flows, id, by) = (self.turn().await?, draft.flow.id.clone(), draft.by);
        let old = flows.get(&id).map(|entry| entry.deployment.clone());
        if old.as_ref().is_some_and(|old| draft.repeats(old)) {
            drop(flows);
            if by == Initiator::Cloud {
                self.start_by_hand(&id).await?;
            }
            return Ok(false);
        }
        let file = draft.file();
        if let Some(Entry { deployment, .. }) = flows.get(&id).filter(|entry| entry.overrides(file.as_ref())) {
            let why = "has not changed since it was deployed over through the API";
            log::warn!(target: &deployment.log_target, "Version {} stays: the file {why}", deployment.version.number);
            return Ok(false);
        }
        endpoints::check(&self.parts.services, &draft.flow)?;

        let current = old.as_ref().and_then(|old| old.flow.as_ref());
        let heirs: Vec<_> = draft
            .flow
            .modules
            .iter()
            .map(|spec| (spec, draft.former(&spec.key, spec.renamed_from.as_ref(), current)))
            .collect();
        let succession = Succession::plan(&self.parts.store, &id, &heirs);
        let mut wishes = flows.get(&id).map_or_else(Wishes::default, |entry| inherit(&entry.wishes, &heirs, by));
        wishes.file = file.or(wishes.file);
        let number = old.as_ref().map_or(1, |old| old.version.number + 1);
        let Draft { flow, text, trusted_folder, discard, .. } = draft;
        let version = Version {
            flow: id.clone(),
            number,
            uuid: Uuid::new_v4(),
            text,
            deployed_at: Timestamp::now(),
            by,
            trusted_folder,
        };

        let stored = (version.clone(), wishes.clone());
        let write = move |txn: &mut Txn| stored.0.put(txn).and_then(|()| stored.1.put(txn, &stored.0.flow));
        let reason = format!("Stopped to deploy version {number}");
        let holds = match self.retire(flows.get_mut(&id), succession, discard, (&reason, by), write).await {
            Ok(holds) => holds,
            Err(refusal) => {
                self.launch(flows, &id, by).await;
                return Err(refusal);
            }
        };

        let deployment = Deployment::new(version, Some(flow), &self.parts);
        self.forget_modules(old.as_ref(), |key| deployment.module(key).is_none());
        let after_crash = flows.get(&id).is_some_and(|entry| entry.after_crash);
        let entry = Entry { deployment, wishes, supervisor: None, restarts: Restarts::default(), after_crash };
        self.present(&entry).await;
        drop(holds);
        flows.insert(id.clone(), entry);
        self.launch(flows, &id, by).await;
        Ok(true)
    }

    pub(super) async fn delete(&self, id: &FlowId, discard: bool) -> Result<(), RuntimeError> {
        let mut flows = self.turn().await?;
        let (succession, own) = (Succession::plan(&self.parts.store, id, &[]), id.clone());
        let write = move |txn: &mut Txn| versions::delete(txn, &own);
        let why = ("Stopped to be deleted", Initiator::Cloud);
        let _holds = match self.retire(Some(entry(&mut flows, id)?), succession, discard, why, write).await {
            Ok(holds) => holds,
            Err(refusal) => {
                self.launch(flows, id, Initiator::Cloud).await;
                return Err(refusal);
            }
        };
        endpoints::release(&self.parts.services, id);
        self.shown.write().remove(id);
        self.forget_modules(flows.remove(id).map(|entry| entry.deployment).as_ref(), |_| true);
        self.parts.events.raise(Event::FlowDeleted(id.clone()));
        Ok(())
    }

    /// Drains the version in place, then settles its queues and does `write` in one transaction.
    /// Publishers to the sources that leave are held, and must stay so until the subscriptions are replaced.
    async fn retire(
        &self,
        old: Option<&mut Entry>,
        succession: Succession,
        discard: bool,
        (reason, by): (&str, Initiator),
        mut write: impl FnMut(&mut Txn) -> store::Result<()> + Send + 'static,
    ) -> Result<Vec<Hold>, RuntimeError> {
        let (services, mut holds) = (&self.parts.services, Vec::new());
        if let Some(old) = old {
            let modules: Vec<_> = old.deployment.modules().collect();
            if !discard {
                Self::refuse_if_stuck(&succession, &modules)?;
            }
            let leaving: Vec<_> = modules.iter().filter(|module| succession.is_leaving(module.queue())).collect();
            holds.extend(leaving.iter().filter_map(|module| services.broker.hold(module.id())));
            drop(timeout(LAST_MESSAGES, join_all(holds.iter().map(Hold::emptied))).await);
            self.pause(old, leaving.iter().filter(|_| !discard).map(|module| module.place).collect(), reason, by).await;
            // What such a source has still not finished goes to its queue, where it counts as an orphan.
            let subscribed = leaving.iter().filter(|module| module.spec().profile.subscription.is_some());
            join_all(subscribed.map(|module| endpoints::set_open(services, module, false))).await;
        }
        // Before the listeners open, a version that moves no data need not wait for a sync of its own.
        // It is still stored ahead of any message.
        if self.stage.get() == Stage::Loading && succession.leaving.is_empty() && succession.moving.is_empty() {
            drop(self.parts.store.insist(write));
            return Ok(holds);
        }
        let commit = self.parts.store.write(move |txn| {
            let orphans = succession.apply(txn, discard)?;
            if orphans.is_empty() {
                write(txn)?;
            }
            Ok(orphans)
        });
        let orphans = commit.await?;
        if orphans.is_empty() { Ok(holds) } else { Err(RuntimeError::WouldOrphan(orphans)) }
    }

    /// Spares a running flow a drain that cannot help. A module that works may well empty its queue in one.
    fn refuse_if_stuck(succession: &Succession, modules: &[DeployedModule]) -> Result<(), RuntimeError> {
        let working = |key: &str| {
            let live = modules.iter().find(|module| module.id().key.as_str() == key).map(DeployedModule::live);
            live.is_some_and(|live| live.state == ModuleState::Started && live.health.status == Status::Ok)
        };
        let orphans = succession.orphans(Queue::state);
        let stuck =
            orphans.iter().any(|orphan| orphan.dead_letters > 0 || orphan.open_state || !working(&orphan.module));
        if stuck { Err(RuntimeError::WouldOrphan(orphans)) } else { Ok(()) }
    }

    fn forget_modules(&self, old: Option<&Arc<Deployment>>, gone: impl Fn(&ModuleKey) -> bool) {
        for module in old.into_iter().flat_map(Deployment::modules).filter(|module| gone(&module.id().key)) {
            self.parts.events.raise(Event::ModuleDeleted(module.id().clone()));
        }
    }
}

/// A deploy through the API starts a stopped flow. A changed file lifts a halt, but not an operator's stop.
fn inherit(wishes: &Wishes, heirs: &[Heir], by: Initiator) -> Wishes {
    let wish = |(spec, former): &Heir| {
        let wish = wishes.modules.get(&spec.key).or_else(|| wishes.modules.get((*former)?))?;
        Some((spec.key.clone(), *wish))
    };
    Wishes {
        stopped: wishes.stopped.clone().filter(|stopped| by == Initiator::Local && *stopped == Stopped::ByOperator),
        file: wishes.file.clone(),
        modules: heirs.iter().filter_map(wish).collect(),
    }
}
