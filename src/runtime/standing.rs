//! The status of the node itself, as the API and the notifier give it. Each flow has its own.

use super::Parts;
use crate::cluster;
use crate::event::Status;
use crate::mqtt::broker::SessionView;
use crate::store::{Condition, DiskUsage};

pub struct NodeStanding {
    pub status: Status,
    pub reason: Option<String>,
    pub disk: DiskUsage,
    pub cluster: cluster::Condition,
    pub full_sessions: Vec<SessionView>,
}

impl From<&Condition> for Status {
    fn from(condition: &Condition) -> Self {
        match condition {
            Condition::Fine => Self::Ok,
            Condition::Damaged(_) | Condition::Full(_) => Self::Warning,
            Condition::Failing(_) => Self::Error,
        }
    }
}

impl NodeStanding {
    pub fn of(Parts { store, services, .. }: &Parts) -> Self {
        let (disk, cluster) = (store.usage(), services.cluster.condition().borrow().clone());
        let full_sessions: Vec<_> = services.broker.sessions().into_iter().filter(|session| session.full).collect();
        let pushing_back = full_sessions.first().map(|first| {
            let others = if full_sessions.len() > 1 { ", as are others" } else { "" };
            format!("The MQTT session {:?} is full{others}, so publishers wait", first.client_id)
        });
        let status =
            Status::from(&disk.condition).max(if pushing_back.is_some() { Status::Warning } else { Status::Ok });
        let (status, reason) = cluster.combined_with(status, disk.condition.reason().map(Into::into).or(pushing_back));
        Self { status, reason, disk, cluster, full_sessions }
    }
}
