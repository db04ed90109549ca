//! One version of a flow on this node, and its live state. Its actors write that; anyone may read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::Parts;
use super::policy::Load;
use super::versions::Version;
use super::views::{FlowState, ModuleState};
use crate::event::{Event, Events, FlowInfo, Health, ModuleInfo, Outages, QueueInfo, Status};
use crate::flow::{Flow, ModuleSpec};
use crate::logs;
use crate::message::{FlowId, ModuleId, ModuleKey, Timestamp};
use crate::settings::redact;
use crate::store::{Counts, Queue, Store};

/// The upper ends of the latency histogram's buckets, in seconds.
pub const LATENCY_BOUNDS: [f64; 12] = [0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 10.0, 60.0, 600.0, 3600.0];

pub struct Deployment {
    pub version: Version,
    pub info: Arc<FlowInfo>,
    /// Missing when the stored text is not a valid flow for this node. Its data is kept all the same.
    pub flow: Option<Flow>,
    pub log_target: Arc<str>,
    pub outages: Outages,
    monitors: Vec<Monitor>,
    standing: Mutex<Standing>,
    events: Events,
}

pub struct Standing {
    pub state: FlowState,
    pub health: Health,
    /// What is wrong with the flow itself, beyond its modules.
    fault: Option<String>,
    /// The modules that are not Ok, by place.
    troubled: BTreeMap<usize, (Status, String)>,
}

struct Monitor {
    info: Arc<ModuleInfo>,
    queue: Queue,
    state_queues: Option<StateQueues>,
    log_target: Arc<str>,
    live: Mutex<Live>,
}

pub struct Live {
    pub state: ModuleState,
    pub health: Health,
    troubles: BTreeMap<Cause, String>,
    /// Of the messages that did not pass through the persistent queue.
    pub counts: Counts,
    pub in_memory: Load,
    pub oldest: Option<Timestamp>,
    /// Messages per bucket of [`LATENCY_BOUNDS`], and those beyond the last.
    pub latencies: [u64; LATENCY_BOUNDS.len() + 1],
    pub latency_sum: f64,
}

/// What can be wrong with a module. Its status gives the first that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    CannotStart,
    KeepsCrashing,
    Crashed,
    Source,
    Lane(usize),
    Reading,
    Disk,
}

impl Cause {
    fn status(self) -> Status {
        if self <= Self::KeepsCrashing { Status::Error } else { Status::Warning }
    }
}

/// Where a flow's queues are among the store's names.
pub fn queue_prefix(flow: &FlowId) -> String {
    format!("flow/{flow}/")
}

/// The names of the queues that `spec` has under `key`: its input, then any [`StateQueues`]. A state is
/// named for its type, so that a module of another type cannot take it over.
pub fn queue_names(flow: &FlowId, key: &ModuleKey, spec: &ModuleSpec) -> Vec<String> {
    let input = format!("{}{key}", queue_prefix(flow));
    let state =
        spec.profile.stateful.then(|| [format!("{input}/{}", spec.module_type.name), format!("{input}/outbox")]);
    [input].into_iter().chain(state.into_iter().flatten()).collect()
}

#[derive(Clone)]
pub struct StateQueues {
    pub log: Queue,
    pub outbox: Queue,
}

impl Deployment {
    pub fn new(version: Version, flow: Option<Flow>, parts: &Parts) -> Arc<Self> {
        let id = version.flow.clone();
        let name = flow.as_ref().map_or_else(|| id.to_string(), |flow| flow.name.clone());
        let info = Arc::new(FlowInfo { id, name, version: version.number, uuid: version.uuid });
        let specs = flow.iter().flat_map(|flow| &flow.modules);
        let standing =
            Standing { state: FlowState::Stopped, health: Health::ok(), fault: None, troubled: BTreeMap::new() };
        Arc::new(Self {
            monitors: specs.map(|spec| Monitor::new(&info, spec, &parts.store)).collect(),
            log_target: logs::target(&info.id, None),
            outages: Outages::default(),
            standing: Mutex::new(standing),
            events: parts.events.clone(),
            version,
            info,
            flow,
        })
    }

    pub fn id(&self) -> &FlowId {
        &self.info.id
    }

    pub fn halts_on_error(&self) -> bool {
        self.flow.as_ref().is_some_and(|flow| flow.halt_on_error)
    }

    /// Sources come before the modules that they feed.
    pub fn modules(self: &Arc<Self>) -> impl ExactSizeIterator<Item = DeployedModule> {
        (0..self.monitors.len()).map(|place| DeployedModule { deployment: self.clone(), place })
    }

    pub fn module(self: &Arc<Self>, key: &ModuleKey) -> Option<DeployedModule> {
        let place = self.monitors.iter().position(|monitor| monitor.info.id.key == *key)?;
        Some(DeployedModule { deployment: self.clone(), place })
    }

    pub fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock()
    }

    pub fn set_state(&self, state: FlowState) {
        self.standing().state = state;
    }

    pub fn set_fault(&self, fault: Option<String>) {
        self.change_standing(|standing| standing.fault = fault);
    }

    /// Raises the status of the flow and of each module, changed or not.
    pub fn announce(self: &Arc<Self>) {
        for module in self.modules() {
            module.raise(Event::ModuleStatus { module: module.info(), health: module.live().health.clone() });
        }
        self.events.raise(Event::FlowStatus { flow: self.info.clone(), health: self.standing().health.clone() });
    }

    fn change_standing(&self, change: impl FnOnce(&mut Standing)) {
        let mut standing = self.standing();
        change(&mut standing);
        let worst = standing.troubled.values().rev().max_by_key(|(status, _)| *status).cloned();
        let trouble = standing.fault.clone().map(|fault| (Status::Error, fault)).or(worst);
        if standing.health.update(trouble) {
            self.events.raise(Event::FlowStatus { flow: self.info.clone(), health: standing.health.clone() });
        }
    }
}

impl Monitor {
    fn new(flow: &Arc<FlowInfo>, spec: &ModuleSpec, store: &Store) -> Self {
        let queues: Vec<_> = queue_names(&flow.id, &spec.key, spec).iter().map(|name| store.queue(name)).collect();
        let (hosting, queue) = (&spec.hosting, queues[0].clone());
        let state_queues = <[Queue; 3]>::try_from(queues).ok().map(|[_, log, outbox]| StateQueues { log, outbox });
        let queue_info = QueueInfo {
            mode: format!("{:?}", hosting.queue.mode),
            size: hosting.queue.size,
            persistent: hosting.persistent,
            retries: hosting.retry.max,
            retry_delay: hosting.retry.delay,
            delay: hosting.delay,
        };
        let id = ModuleId { flow: flow.id.clone(), key: spec.key.clone() };
        let live = Live {
            state: ModuleState::Stopped,
            health: Health::ok(),
            troubles: BTreeMap::new(),
            counts: queue.state().unstored,
            in_memory: Load::default(),
            oldest: None,
            latencies: Default::default(),
            latency_sum: 0.0,
        };
        Self {
            log_target: logs::target(&flow.id, Some((&spec.key, &spec.name))),
            info: Arc::new(ModuleInfo { flow: flow.clone(), id, name: spec.name.clone(), queue: queue_info }),
            live: Mutex::new(live),
            state_queues,
            queue,
        }
    }
}

#[derive(Clone)]
pub struct DeployedModule {
    pub deployment: Arc<Deployment>,
    /// Its place in the flow's modules.
    pub place: usize,
}

impl DeployedModule {
    pub fn spec(&self) -> &ModuleSpec {
        &self.deployment.flow.as_ref().expect("only a valid flow has modules").modules[self.place]
    }

    pub fn id(&self) -> &ModuleId {
        &self.monitor().info.id
    }

    pub fn info(&self) -> Arc<ModuleInfo> {
        self.monitor().info.clone()
    }

    /// Every module has one, persistent or not: restored dead letters go there.
    pub fn queue(&self) -> &Queue {
        &self.monitor().queue
    }

    pub fn state_queues(&self) -> Option<&StateQueues> {
        self.monitor().state_queues.as_ref()
    }

    pub fn log_target(&self) -> &Arc<str> {
        &self.monitor().log_target
    }

    pub fn live(&self) -> MutexGuard<'_, Live> {
        self.monitor().live.lock()
    }

    pub fn raise(&self, event: Event) {
        self.deployment.events.raise(event);
    }

    pub fn show_memory(&self, counts: Counts, in_memory: Load, oldest: Option<Timestamp>) {
        let mut live = self.live();
        (live.counts, live.in_memory, live.oldest) = (counts, in_memory, oldest);
    }

    pub fn observe_latency(&self, latency: Duration, messages: usize) {
        let (seconds, mut live) = (latency.as_secs_f64(), self.live());
        live.latencies[LATENCY_BOUNDS.partition_point(|bound| *bound < seconds)] += messages as u64;
        live.latency_sum += seconds * messages as f64;
    }

    /// Stores the counts kept in memory, if they have moved. Dead letters count themselves as they are stored.
    pub fn save_counts(&self, store: &Store) {
        let (queue, live) = (self.queue().clone(), self.live().counts);
        let merged = move |stored: Counts| {
            let counts = Counts { dead_lettered: stored.dead_lettered, ..live };
            Counts { received: counts.finished(), ..counts }
        };
        let stored = queue.state().unstored;
        if merged(stored) != stored {
            drop(store.write(move |txn| {
                let counts = &mut txn.state_mut(&queue).unstored;
                *counts = merged(*counts);
                Ok(())
            }));
        }
    }

    pub fn set_trouble(&self, cause: Cause, reason: Option<String>) {
        self.change_troubles(|troubles| match reason {
            Some(reason) => drop(troubles.insert(cause, redact(&reason).into_owned())),
            None => drop(troubles.remove(&cause)),
        });
    }

    /// A module that is not running has no warnings. Its error is kept while it explains why.
    pub fn clear_troubles(&self, errors_too: bool) {
        self.change_troubles(|troubles| troubles.retain(|cause, _| !errors_too && cause.status() == Status::Error));
    }

    fn change_troubles(&self, change: impl FnOnce(&mut BTreeMap<Cause, String>)) {
        let mut live = self.live();
        change(&mut live.troubles);
        let trouble = live.troubles.first_key_value().map(|(cause, reason)| (cause.status(), reason.clone()));
        if !live.health.update(trouble.clone()) {
            return;
        }
        let health = live.health.clone();
        drop(live);
        match &trouble {
            Some((Status::Error, reason)) => log::error!(target: self.log_target(), "{reason}"),
            Some((_, reason)) => log::warn!(target: self.log_target(), "{reason}"),
            None => log::debug!(target: self.log_target(), "Ok"),
        }
        self.raise(Event::ModuleStatus { module: self.info(), health });
        self.deployment.change_standing(|standing| match trouble {
            Some((status, reason)) => {
                drop(standing.troubled.insert(self.place, (status, format!("{}: {reason}", self.spec().name))))
            }
            None => drop(standing.troubled.remove(&self.place)),
        });
    }

    fn monitor(&self) -> &Monitor {
        &self.deployment.monitors[self.place]
    }
}
