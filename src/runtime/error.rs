//! Why the runtime refused a request. A refusal changes nothing.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::cluster::ClusterError;
use crate::flow::Diagnostics;
use crate::ingest::RouteConflict;
use crate::message::{FlowId, ModuleId};
use crate::store::{LetterId, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("{0}")]
    Invalid(Diagnostics),
    #[error("the flow file has the id {found}, not {expected}")]
    WrongId { expected: FlowId, found: FlowId },
    #[error("there is no flow {0}")]
    NoSuchFlow(FlowId),
    #[error("the flow {0} was not deployed with --cluster: delete it on each node")]
    NotInCluster(FlowId),
    #[error("there is no module {0}")]
    NoSuchModule(ModuleId),
    #[error("the flow {flow} has no stored version {version}")]
    NoSuchVersion { flow: FlowId, version: u64 },
    #[error("the flow {0} has no earlier version")]
    NoEarlierVersion(FlowId),
    #[error("{0} has no such message: it may have been delivered")]
    NoSuchMessage(ModuleId),
    #[error("there is no dead letter {0} here")]
    NoSuchLetter(LetterId),
    #[error("an edit applies to one dead letter: give exactly one id")]
    EditOfMany,
    #[error("the line does not hold a dead letter as Millrace exports them: {0}")]
    NotALetter(String),
    #[error("{0} is trying its oldest message at this moment: ask again")]
    InHand(ModuleId),
    #[error("the flow {0} is not running: start it first")]
    NotRunning(FlowId),
    #[error("this would orphan data: {}. Keep the module, give its successor renamedFrom, or discard the data", list(.0))]
    WouldOrphan(Vec<Orphan>),
    #[error(transparent)]
    RouteTaken(#[from] RouteConflict),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the disk limit leaves no room for this: delete or restore dead letters first")]
    NoRoom,
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("the change is made on this node, but may not reach the others, so make it again: {0}")]
    OnlyHere(ClusterError),
    #[error("the node is stopping")]
    Stopping,
}

impl From<actix::MailboxError> for RuntimeError {
    fn from(_: actix::MailboxError) -> Self {
        Self::Stopping
    }
}

/// What a module would leave behind.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    pub module: String,
    pub queued: u64,
    pub dead_letters: u64,
    pub open_state: bool,
}

impl fmt::Display for Orphan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = [(self.queued, "queued message"), (self.dead_letters, "dead letter")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let counted = counted.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
        let held: Vec<_> = counted.chain(self.open_state.then(|| "open state".into())).collect();
        write!(f, "{} holds {}", self.module, held.join(" and "))
    }
}

fn list(orphans: &[Orphan]) -> String {
    orphans.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}
