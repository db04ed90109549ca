//! `cluster-send`: has a member of a group, on any node, handle a message.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{OnceCell, Semaphore};
use xxhash_rust::xxh3::xxh3_64;

use crate::cluster::{Caller, Cluster, Route, check_group};
use crate::expr::Template;
use crate::message::{Delivery, Message};
use crate::module::{
    Action, Context, Example, Failure, Instance, Kind, Module, Output, Port, Profile, SettingFault, Verdict,
};
use crate::settings::Period;

const REPLY: Port = Port::named(0);

/// Sends each message to a group of `cluster-in` modules, and keeps it until a member has answered.
///
/// The reply leaves by the main port. A failure at the member leaves by `failed`, with its reason.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterSend {
    /// The group. While it has no member, the message waits.
    target: Template,
    /// Which members get the message.
    #[serde(default)]
    mode: Mode,
    /// For `mode: hash`: messages with the same key reach the same member.
    key: Option<Template>,
    /// The most messages that are out and unanswered. It is also the default of `queue.size`, unless
    /// the queue is persistent.
    #[serde(default = "default_capacity")]
    #[schemars(range(min = 1, max = 100_000))]
    queue_capacity: usize,
    /// How long a member may take. Time in which it waits on an outage of its own does not count.
    #[serde(default = "default_timeout")]
    timeout: Period,
    /// With false, the message is queued on disk for sending and goes on at once by the main port.
    /// Replies then leave by the `reply` port.
    #[serde(default = "default_wait")]
    wait: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Mode {
    /// One member: the least busy.
    #[default]
    Single,
    /// Every member that is listening. Nothing comes back, and nothing is sent again.
    All,
    /// One member, chosen by `key`.
    Hash,
}

fn default_capacity() -> usize {
    10
}

fn default_timeout() -> Period {
    Period(Duration::from_secs(30))
}

fn default_wait() -> bool {
    true
}

impl Module for ClusterSend {
    const TYPE: &'static str = "cluster-send";
    const KIND: Kind = Kind::Action;
    const EXAMPLE: Example = Example {
        settings: "target: inspectors\nmode: hash\nkey: \"{{ data.lot }}\"",
        input: r#"{"lot": 7}"#,
        output: "The reply of the member that handles lot 7",
    };

    fn profile(&self) -> Profile {
        Profile {
            ports: if self.wait { Vec::new() } else { vec!["reply".into()] },
            persistent: !self.wait,
            works_aside: !self.wait,
            capacity: Some(self.queue_capacity),
            ..Profile::of(Self::KIND)
        }
    }

    fn check(&self) -> Vec<SettingFault> {
        let hashes = self.mode == Mode::Hash;
        let faults = [
            (hashes && self.key.is_none(), "mode", "hash needs a key, such as key: \"{{ data.device }}\""),
            (!hashes && self.key.is_some(), "key", "only mode: hash uses a key: set that too, or drop key"),
            (self.timeout.0.is_zero(), "timeout", "every call would time out: give it some time, such as 30s"),
        ];
        let faults =
            faults.into_iter().filter(|fault| fault.0).map(|(_, key, reason)| SettingFault::new(&[key], reason));
        let target = self.target.constant().and_then(|group| check_group(group).err());
        faults.chain(target.map(|error| SettingFault::new(&["target"], error))).collect()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Action(Box::new(Sender {
            settings: self.clone(),
            cluster: cx.node.cluster.clone(),
            caller: OnceCell::new(),
            room: Semaphore::new(self.queue_capacity),
        })))
    }
}

struct Sender {
    settings: ClusterSend,
    cluster: Cluster,
    caller: OnceCell<Caller>,
    /// The lanes' shares are rounded up, so together they could pass `queueCapacity`.
    room: Semaphore,
}

impl Action for Sender {
    fn connect(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            self.caller.get_or_try_init(|| Caller::open(&self.cluster, self.settings.timeout.0)).await?;
            Ok(())
        })
    }

    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        Box::pin(async move {
            let caller = self.caller.get().expect("the host connects first");
            let _room = self.room.acquire_many(batch.len() as u32).await;
            let mut calls = Vec::with_capacity(batch.len());
            let route =
                |delivery: &'a Delivery| self.route(&delivery.message).map(|it| calls.push((it, &delivery.message)));
            let routed: Vec<_> = batch.iter().map(route).collect();
            let answers =
                if self.settings.mode == Mode::All { caller.tell(&calls).await } else { caller.call(&calls).await };
            let mut answers = answers.into_iter();
            let verdict = |routed: Result<(), Failure>| {
                routed?;
                Ok(self.output(answers.next().expect("each call has an answer")?))
            };
            routed.into_iter().map(verdict).collect()
        })
    }
}

impl Sender {
    fn route<'a>(&'a self, message: &Message) -> Result<Route<'a>, Failure> {
        let group = self.settings.target.render(message)?;
        check_group(&group)?;
        let key = self.settings.key.as_ref().map(|key| key.render(message)).transpose()?;
        Ok(Route { group, hash: key.map(|key| xxh3_64(key.as_bytes())) })
    }

    fn output(&self, reply: Option<Message>) -> Output {
        let port = if self.settings.wait { Port::MAIN } else { REPLY };
        match reply {
            _ if self.settings.mode == Mode::All => Output::Nothing,
            Some(reply) => Output::One(port, reply),
            None => Output::Pass(port),
        }
    }
}
