//! The runtime as the rest of the node uses it, from any thread.

use std::path::PathBuf;
use std::sync::Arc;

use actix::Addr;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::deployment::{DeployedModule, Deployment};
use super::letters::DeadLetters;
use super::node::{Change, Draft, Node, Shown};
use super::notifier::Notifier;
use super::supervisor::Wish;
use super::versions::Version;
use super::{FlowView, ModuleView, Parts, RuntimeError, VersionView};
use crate::event::Initiator;
use crate::flow::{self, Flow};
use crate::message::{FlowId, ModuleId};

#[derive(Clone)]
pub struct Runtime {
    pub(super) parts: Parts,
    pub(super) letters: Addr<DeadLetters>,
    /// Held from a change to a cluster's flow until this node has noted which order it was.
    pub(super) ordering: Arc<tokio::sync::Mutex<()>>,
    node: Addr<Node>,
    shown: Shown,
}

pub struct Deploy {
    /// The flow file.
    pub text: String,
    /// The id that the file must have.
    pub id: Option<FlowId>,
    pub by: Initiator,
    /// The file's folder, only if it is the operator's own: this grants every secret, folder and command.
    pub trusted_folder: Option<PathBuf>,
    /// Deletes the data of modules that are gone, where the deploy would otherwise be refused.
    pub discard: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deployed {
    #[serde(flatten)]
    pub flow: FlowView,
    /// False when the flow was deployed like this already.
    pub changed: bool,
}

impl Runtime {
    /// Starts the actors on this thread's actix system and takes up the stored flows. Their
    /// endpoints hold arrivals from now on, and they run from [`Self::begin`].
    pub async fn load(parts: Parts) -> Result<Self, RuntimeError> {
        super::letters::nameless::write_out(&parts.store).await;
        Notifier::start(&parts);
        let shown = Shown::default();
        let (node, letters) =
            (Node::start(parts.clone(), shown.clone()), DeadLetters::start(parts.clone(), shown.clone()));
        let runtime = Self { parts, letters, ordering: Arc::default(), node, shown };
        runtime.change(Change::Load).await?;
        Ok(runtime)
    }

    /// Starts the flows, one after another.
    pub async fn begin(&self) -> Result<(), RuntimeError> {
        self.change(Change::Begin).await
    }

    /// Drains every flow within `limits.drainTimeout`.
    pub async fn end(&self) -> Result<(), RuntimeError> {
        self.change(Change::End).await
    }

    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Reads a flow file with this node's modules and limits.
    pub fn check(&self, text: &str) -> Result<Flow, RuntimeError> {
        flow::parse(text, self.parts.catalog, &self.parts.services.settings.limits).map_err(RuntimeError::Invalid)
    }

    /// Answers once the flow runs.
    pub async fn deploy(
        &self,
        Deploy { text, id, by, trusted_folder, discard }: Deploy,
    ) -> Result<Deployed, RuntimeError> {
        let flow = self.check(&text)?;
        if let Some(expected) = id.filter(|id| *id != flow.id) {
            return Err(RuntimeError::WrongId { expected, found: flow.id });
        }
        self.deploy_draft(Draft { flow, text, by, trusted_folder, discard }).await
    }

    /// As [`Self::deploy`], for a flow that has been checked.
    pub async fn deploy_draft(&self, draft: Draft) -> Result<Deployed, RuntimeError> {
        let id = draft.flow.id.clone();
        let changed = self.node.send(Change::Deploy(Box::new(draft))).await??;
        Ok(Deployed { flow: self.flow(&id)?, changed })
    }

    /// Deploys an earlier version as the next one: by default the one before the current.
    pub async fn rollback(&self, id: &FlowId, version: Option<u64>, discard: bool) -> Result<Deployed, RuntimeError> {
        let number = version.unwrap_or(self.deployment(id)?.version.number - 1);
        if version.is_none() && number == 0 {
            return Err(RuntimeError::NoEarlierVersion(id.clone()));
        }
        let found = self.stored_versions(id).await?.into_iter().find(|version| version.number == number);
        let Version { text, trusted_folder, .. } =
            found.ok_or(RuntimeError::NoSuchVersion { flow: id.clone(), version: number })?;
        self.deploy(Deploy { text, id: Some(id.clone()), by: Initiator::Cloud, trusted_folder, discard }).await
    }

    pub async fn delete(&self, id: &FlowId, discard: bool) -> Result<(), RuntimeError> {
        self.change(Change::Delete { flow: id.clone(), discard }).await
    }

    /// Starts or stops a flow. Either is remembered across restarts.
    pub async fn set_flow(&self, id: &FlowId, started: bool) -> Result<FlowView, RuntimeError> {
        self.change(if started { Change::Start(id.clone()) } else { Change::Stop(id.clone()) }).await?;
        self.flow(id)
    }

    /// Starts or stops one module of a running flow. Either is remembered across restarts and versions.
    pub async fn set_module(&self, id: &ModuleId, started: bool) -> Result<ModuleView, RuntimeError> {
        self.order(id, if started { Wish::Start } else { Wish::Stop }).await?;
        self.module(id).await
    }

    pub fn flows(&self) -> Vec<FlowView> {
        self.shown.read().values().map(FlowView::of).collect()
    }

    pub fn flow(&self, id: &FlowId) -> Result<FlowView, RuntimeError> {
        Ok(FlowView::of(&self.deployment(id)?))
    }

    /// The flow file of the current version.
    pub fn flow_text(&self, id: &FlowId) -> Result<String, RuntimeError> {
        Ok(self.deployment(id)?.version.text.clone())
    }

    /// The last 50, newest first.
    pub async fn versions(&self, id: &FlowId) -> Result<Vec<VersionView>, RuntimeError> {
        Ok(self.stored_versions(id).await?.into_iter().rev().map(VersionView::from).collect())
    }

    /// The modules of one flow, or of all.
    pub async fn modules(&self, flow: Option<&FlowId>) -> Result<Vec<ModuleView>, RuntimeError> {
        let deployments = match flow {
            Some(id) => vec![self.deployment(id)?],
            None => self.shown.read().values().cloned().collect(),
        };
        let views = self.parts.store.fetch(move |view| {
            deployments.iter().flat_map(Deployment::modules).map(|module| ModuleView::of(&module, view)).collect()
        });
        Ok(views.await?)
    }

    pub async fn module(&self, id: &ModuleId) -> Result<ModuleView, RuntimeError> {
        let module = self.deployed_module(id)?;
        Ok(self.parts.store.fetch(move |view| ModuleView::of(&module, view)).await?)
    }

    pub(super) fn deployment(&self, id: &FlowId) -> Result<Arc<Deployment>, RuntimeError> {
        self.shown.read().get(id).cloned().ok_or_else(|| RuntimeError::NoSuchFlow(id.clone()))
    }

    pub(super) fn deployed_module(&self, id: &ModuleId) -> Result<DeployedModule, RuntimeError> {
        self.deployment(&id.flow)?.module(&id.key).ok_or_else(|| RuntimeError::NoSuchModule(id.clone()))
    }

    pub(super) async fn order(&self, id: &ModuleId, wish: Wish) -> Result<(), RuntimeError> {
        self.change(Change::Module(id.clone(), wish)).await
    }

    async fn change(&self, change: Change) -> Result<(), RuntimeError> {
        self.node.send(change).await?.map(drop)
    }

    async fn stored_versions(&self, id: &FlowId) -> Result<Vec<Version>, RuntimeError> {
        let id = self.deployment(id)?.id().clone();
        Ok(self.parts.store.fetch(move |view| Version::all(view, &id)).await?)
    }
}
