//! All of the broker's state, behind its one lock.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::Waker;

use foldhash::HashMap;
use parking_lot::MutexGuard;
use tokio::sync::Notify;

use super::clock::Moment;
use super::local::Module;
use super::retained::Retained;
use super::session::Session;
use super::tree::{Member, Tree};
use super::turn::{DiskWatch, Turn};
use crate::mqtt::Filter;
use crate::store::Queue;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Running,
    /// Clients' messages wait unread, while flows finish theirs.
    Draining,
    /// A connection ends once its client has everything.
    Closing,
    Closed,
}

pub struct Hub {
    pub phase: Phase,
    pub tree: Tree,
    pub members: Members,
    pub by_client_id: HashMap<Arc<str>, u64>,
    pub retained: Retained,
    /// An empty queue that stands for the retained messages when the store is asked for room.
    pub retained_room: (Queue, DiskWatch),
    /// When expired retained messages were last removed.
    pub retained_swept: Moment,
    /// The sessions whose will or end is due, soonest first.
    pub timers: BTreeSet<(Moment, u64)>,
    pub timers_changed: Arc<Notify>,
    /// As stored, for the modules that have not been reserved yet.
    pub module_filters: HashMap<u64, Vec<Filter>>,
    last_key: u64,
}

/// Whatever a message can be delivered to.
pub struct Members {
    pub sessions: HashMap<u64, Session>,
    pub modules: HashMap<u64, Module>,
    /// The modules with arrivals in this turn.
    pub staged: Vec<u64>,
    /// The bytes of wills and notifications that each was given while it was full.
    pub overdrawn: BTreeMap<Member, usize>,
    pub turn: Turn,
}

impl Hub {
    pub fn new(turn: Turn, retained: Retained, module_filters: HashMap<u64, Vec<Filter>>) -> Self {
        Self {
            phase: Phase::Running,
            tree: Tree::default(),
            by_client_id: HashMap::default(),
            retained,
            retained_room: (turn.store.queue("retained MQTT messages"), DiskWatch::default()),
            retained_swept: 0,
            timers: BTreeSet::new(),
            timers_changed: Arc::default(),
            module_filters,
            last_key: 0,
            members: Members {
                sessions: HashMap::default(),
                modules: HashMap::default(),
                staged: Vec::new(),
                overdrawn: BTreeMap::new(),
                turn,
            },
        }
    }

    pub fn next_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    /// Moves on to `phase`, and has every connection look at it.
    pub fn enter(&mut self, phase: Phase) {
        if phase > self.phase {
            self.phase = phase;
            let links = self.members.sessions.values_mut().filter_map(|session| session.link.as_mut());
            self.members.turn.wakers.extend(links.filter_map(|link| link.waker.take()));
            self.timers_changed.notify_one();
        }
    }
}

/// The hub for one turn. Dropping it hands on what the turn made.
pub struct Locked<'a>(Option<MutexGuard<'a, Hub>>);

impl<'a> Locked<'a> {
    pub fn new(hub: MutexGuard<'a, Hub>) -> Self {
        Self(Some(hub))
    }
}

impl Deref for Locked<'_> {
    type Target = Hub;

    fn deref(&self) -> &Hub {
        self.0.as_ref().expect("it is held until it is dropped")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Hub {
        self.0.as_mut().expect("it is held until it is dropped")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let Members { modules, staged, turn, .. } = &mut self.members;
        turn.submit();
        for key in staged.drain(..) {
            if let Some(module) = modules.get_mut(&key).filter(|module| !module.staged.is_empty()) {
                module.inbox.extend(&mut module.staged);
            }
        }
        let wakers = mem::take(&mut turn.wakers);
        // A task on another thread would otherwise wake only to find the lock taken.
        self.0 = None;
        wakers.into_iter().for_each(Waker::wake);
    }
}
