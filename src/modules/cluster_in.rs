//! `cluster-in`: makes its flow a member of a group.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cluster::{Cluster, Desk, check_group};
use crate::event::Outages;
use crate::message::Delivery;
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Profile, SettingFault, Source};

/// Takes the messages that any node's `cluster-send` sends to a group.
///
/// `reply` answers the caller. If a message finishes without reaching one, the caller gets its own
/// message back as a success. A failure goes back to the caller instead of becoming a dead letter here.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterIn {
    /// Every `cluster-in` with this group, on any node, is a member of it.
    group: String,
}

impl Module for ClusterIn {
    const TYPE: &'static str = "cluster-in";
    const KIND: Kind = Kind::Source;
    const EXAMPLE: Example = Example {
        settings: "group: inspectors",
        input: "A cluster-send, on any node, with target: inspectors",
        output: "Its message, with the same data and meta",
    };

    fn profile(&self) -> Profile {
        Profile { keeps_messages: true, awaits_reply: true, shares_work: true, ..Profile::of(Self::KIND) }
    }

    fn check(&self) -> Vec<SettingFault> {
        check_group(&self.group).err().map(|error| SettingFault::new(&["group"], error)).into_iter().collect()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Source(Box::new(Member {
            cluster: cx.node.cluster.clone(),
            group: self.group.clone(),
            log_target: cx.log_target.clone(),
            outages: cx.outages.clone(),
            desk: None,
        })))
    }
}

struct Member {
    cluster: Cluster,
    group: String,
    log_target: Arc<str>,
    outages: Outages,
    desk: Option<Desk>,
}

impl Source for Member {
    fn connect(&mut self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let desk = Desk::open(&self.cluster, &self.group, self.log_target.clone(), self.outages.clone());
            self.desk = Some(desk.await?);
            Ok(())
        })
    }

    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async { Ok(self.desk.as_ref().expect("the host connects first").take().await) })
    }

    fn close(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(desk) = self.desk.take() {
                desk.close().await;
            }
        })
    }
}
