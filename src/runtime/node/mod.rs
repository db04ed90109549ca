//! The actor that owns the deployed flows. It makes one change at a time, and lets the next begin
//! while a flow's modules initialise, so that a slow start holds up no stop.

mod deploy;
mod lifecycle;
mod orphans;

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Arbiter, ArbiterHandle, AsyncContext, Context, Handler, Message, ResponseFuture};
use parking_lot::RwLock;
use tokio::sync::{Mutex, MutexGuard};

pub use deploy::Draft;

use super::deployment::Deployment;
use super::policy::Restarts;
use super::supervisor::{Escalation, Supervisor, Wish};
use super::versions::Wishes;
use super::{Parts, RuntimeError};
use crate::message::{FlowId, ModuleId};

/// How much of the counts kept in memory a crash can cost. Saving them more often would wear out flash.
const SAVE_COUNTS_EVERY: Duration = Duration::from_secs(60);

/// The deployed flows, for reading from any thread.
pub type Shown = Arc<RwLock<BTreeMap<FlowId, Arc<Deployment>>>>;

pub enum Change {
    /// Takes up the stored flows without starting them.
    Load,
    /// Starts the flows, one after another. Until then a deploy only stores its flow.
    Begin,
    Deploy(Box<Draft>),
    Delete {
        flow: FlowId,
        discard: bool,
    },
    Start(FlowId),
    Stop(FlowId),
    Module(ModuleId, Wish),
    /// Drains every flow, and refuses all later changes.
    End,
}

impl Message for Change {
    /// Whether a deploy made a version.
    type Result = Result<bool, RuntimeError>;
}

pub struct Node(Rc<Roster>);

struct Roster {
    parts: Parts,
    shown: Shown,
    flows: Mutex<Flows>,
    stage: Cell<Stage>,
    /// One per core, each made when a flow first needs it.
    threads: Vec<OnceCell<Arbiter>>,
    next_thread: Cell<usize>,
    address: Addr<Node>,
}

type Flows = BTreeMap<FlowId, Entry>;

struct Entry {
    deployment: Arc<Deployment>,
    wishes: Wishes,
    supervisor: Option<Addr<Supervisor>>,
    restarts: Restarts,
    /// Whether its queues are as a crash of the process left them.
    after_crash: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Loading,
    Running,
    Ended,
}

impl Node {
    pub fn start(parts: Parts, shown: Shown) -> Addr<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::create(|ctx| {
            Self(Rc::new(Roster {
                parts,
                shown,
                flows: Mutex::default(),
                stage: Cell::new(Stage::Loading),
                threads: (0..cores).map(|_| OnceCell::new()).collect(),
                next_thread: Cell::new(0),
                address: ctx.address(),
            }))
        })
    }
}

impl Roster {
    async fn turn(&self) -> Result<MutexGuard<'_, Flows>, RuntimeError> {
        let flows = self.flows.lock().await;
        if self.stage.get() == Stage::Ended { Err(RuntimeError::Stopping) } else { Ok(flows) }
    }

    fn thread(&self) -> ArbiterHandle {
        let next = self.next_thread.replace((self.next_thread.get() + 1) % self.threads.len());
        self.threads[next].get_or_init(Arbiter::new).handle()
    }
}

fn entry<'a>(flows: &'a mut Flows, id: &FlowId) -> Result<&'a mut Entry, RuntimeError> {
    flows.get_mut(id).ok_or_else(|| RuntimeError::NoSuchFlow(id.clone()))
}

impl Actor for Node {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(SAVE_COUNTS_EVERY, |Self(roster), _| {
            for deployment in roster.shown.read().values() {
                deployment.modules().for_each(|module| module.save_counts(&roster.parts.store));
            }
        });
    }
}

impl Handler<Change> for Node {
    type Result = ResponseFuture<Result<bool, RuntimeError>>;

    fn handle(&mut self, change: Change, _: &mut Context<Self>) -> Self::Result {
        let roster = self.0.clone();
        Box::pin(async move {
            match change {
                Change::Deploy(draft) => return roster.deploy(*draft).await,
                Change::Load => roster.load().await,
                Change::Begin => roster.begin().await,
                Change::Delete { flow, discard } => roster.delete(&flow, discard).await,
                Change::Start(flow) => roster.start_by_hand(&flow).await,
                Change::Stop(flow) => roster.stop_by_hand(&flow).await,
                Change::Module(module, wish) => roster.order(&module, wish).await,
                Change::End => roster.end().await,
            }
            .map(|()| false)
        })
    }
}

impl Handler<Escalation> for Node {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, escalation: Escalation, _: &mut Context<Self>) -> Self::Result {
        let roster = self.0.clone();
        Box::pin(async move { roster.escalate(escalation).await })
    }
}

/// Starts a flow again after its backoff, unless something else has happened to it since.
struct Resume(Arc<Deployment>);

impl Message for Resume {
    type Result = ();
}

impl Handler<Resume> for Node {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Resume(deployment): Resume, _: &mut Context<Self>) -> Self::Result {
        let roster = self.0.clone();
        Box::pin(async move { roster.resume(&deployment).await })
    }
}
