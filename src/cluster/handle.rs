//! The cluster as the rest of the node uses it, from any thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use uuid::Uuid;

use super::calls::Halls;
use super::decisions::Decisions;
use super::registry::{Registry, now};
use super::{Condition, Standing};
use crate::backbone::Backbone;
use crate::event::Status;
use crate::message::FlowId;
use crate::settings::Settings;

/// How long a stopping node tries to end its lease.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Cluster(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub settings: Arc<Settings>,
    pub backbone: Backbone,
    pub boot: Uuid,
    pub halls: Halls,
    pub decisions: Mutex<Decisions>,
    /// Tells the registry that this node wants something else.
    pub wake: Notify,
    /// Marks each time that the registry has looked at the cluster again.
    pub looked: watch::Sender<()>,
    /// Why orders about flows have not been carried out here.
    pub flow_faults: Mutex<BTreeMap<FlowId, String>>,
    condition: watch::Sender<Condition>,
    followed: Mutex<BTreeMap<String, watch::Sender<Vec<Member>>>>,
}

/// One boot of a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub node: String,
    pub boot: Uuid,
}

/// Keeps this node in a group until it is dropped.
#[must_use]
pub struct Membership {
    cluster: Cluster,
    group: String,
}

impl Cluster {
    /// The node takes no part in the cluster until [`Self::start`].
    pub fn new(settings: Arc<Settings>, backbone: Backbone) -> Self {
        let boot = Uuid::new_v4();
        Self(Arc::new(Shared {
            decisions: Mutex::new(Decisions::new(&settings.name, boot, &settings.cluster, backbone.shared)),
            wake: Notify::new(),
            looked: watch::Sender::new(()),
            flow_faults: Mutex::default(),
            condition: watch::Sender::new(Condition::at_first(backbone.shared)),
            followed: Mutex::default(),
            halls: Halls::default(),
            settings,
            backbone,
            boot,
        }))
    }

    /// Starts the registry on this thread's actix system. It joins in the background, whenever it can.
    pub fn start(&self) {
        Registry::start(self.clone());
    }

    pub fn backbone(&self) -> &Backbone {
        &self.0.backbone
    }

    pub fn name(&self) -> &str {
        &self.0.settings.name
    }

    /// Differs each time that the node's process starts.
    pub fn boot(&self) -> Uuid {
        self.0.boot
    }

    /// The node is a member once, however many of its modules join.
    pub fn join(&self, group: &str) -> Membership {
        self.wish(|decisions| decisions.join(group));
        Membership { cluster: self.clone(), group: group.into() }
    }

    /// The group's members that are alive and not drained, in order of name. While the cluster is
    /// unreachable, they are the last that were known.
    pub fn members(&self, group: &str) -> watch::Receiver<Vec<Member>> {
        let mut followed = self.0.followed.lock();
        let first = || watch::Sender::new(self.0.decisions.lock().picture.members(group));
        followed.entry(group.into()).or_insert_with(first).subscribe()
    }

    /// Marks each time that a [`super::Gate`] may have something else to say.
    pub fn looks(&self) -> watch::Receiver<()> {
        self.0.looked.subscribe()
    }

    pub fn condition(&self) -> watch::Receiver<Condition> {
        self.0.condition.subscribe()
    }

    /// Ends the node's lease, so that the others need not wait for it to run out. Nothing may still be running.
    pub async fn leave(&self) {
        let mut looks = self.looks();
        let left = looks.wait_for(|()| self.0.decisions.lock().has_left(now()));
        if self.0.backbone.shared && self.0.backbone.health.borrow().unreachable.is_none() {
            self.wish(|decisions| decisions.leaving = true);
            drop(timeout(FAREWELL, left).await);
        }
    }

    pub(super) fn wish<T>(&self, change: impl FnOnce(&mut Decisions) -> T) -> T {
        let result = change(&mut self.0.decisions.lock());
        self.0.wake.notify_one();
        result
    }

    pub(super) fn publish(&self) {
        self.0.followed.lock().retain(|group, followers| {
            let members = self.0.decisions.lock().picture.members(group);
            if *followers.borrow() != members {
                followers.send_replace(members);
            }
            !followers.is_closed()
        });
        let condition = {
            let decisions = self.0.decisions.lock();
            (!decisions.leaving).then(|| self.condition_by(&decisions))
        };
        if let Some(condition) = condition.filter(|condition| *condition != *self.0.condition.borrow()) {
            match (&condition.reason, condition.status) {
                (Some(reason), _) if condition.state == Standing::Joining => log::info!("{reason}"),
                (Some(reason), Status::Error) => log::error!("{reason}"),
                (Some(reason), _) => log::warn!("{reason}"),
                (None, _) => log::info!("The cluster is in order"),
            }
            self.0.condition.send_replace(condition);
        }
        self.0.looked.send_replace(());
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.cluster.wish(|decisions| decisions.leave(&self.group));
    }
}
