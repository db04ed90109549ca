use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::remote_broker;
use crate::message::{Delivery, Format};
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Profile, SettingFault, Source};
use crate::mqtt::client::{Dial, Interest, Remote, Subscriber};
use crate::mqtt::{Arrivals, Filter, LocalSubscription, Qos};

const FORMER_FILTERS: usize = 8;

/// Takes messages from the embedded broker or a remote one, and acknowledges each once it is safe.
/// While the flow is stopped, the broker keeps those of QoS 1 and 2 for it.
/// `meta` has `topic`, `qos`, `retain` and any MQTT 5 properties.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MqttIn {
    /// A topic filter, with `+` and `#`. `$share/GROUP/FILTER` shares the messages with other subscribers.
    topic: Filter,
    /// At 0 the broker keeps nothing and waits for nothing. A flow delivers at least once even at 2.
    #[serde(default)]
    qos: Qos,
    #[serde(default)]
    format: Format,
    #[serde(flatten)]
    remote: Remote,
}

impl Module for MqttIn {
    const TYPE: &str = "mqtt-in";
    const KIND: Kind = Kind::Source;
    const EXAMPLE: Example = Example {
        settings: "topic: plant/+/telemetry",
        input: "a PUBLISH on `plant/press-1/telemetry`",
        output: "its payload as `data`, and the topic in `meta.topic`",
    };

    fn profile(&self) -> Profile {
        let local = LocalSubscription { filters: vec![self.topic.clone()], qos: self.qos, format: self.format };
        let unnamed = self.remote.broker.is_some() && self.remote.client_id.is_none() && self.qos > Qos::AtMostOnce;
        Profile {
            differs_by_node: unnamed.then_some("clientId"),
            subscription: self.remote.broker.is_none().then_some(local),
            ..Profile::of(Self::KIND)
        }
    }

    fn check(&self) -> Vec<SettingFault> {
        remote_broker::faults(&self.remote)
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        if self.remote.broker.is_none() {
            return Ok(Instance::Source(Box::new(cx.node.broker.attach(&cx.id).map_err(Failure::permanent)?)));
        }
        let Session { name, mut filters } = Session::update(cx, &self.topic).await?;
        filters.pop();
        let interest = Interest { filter: self.topic.clone(), former: filters, qos: self.qos, format: self.format };
        let dial =
            remote_broker::dial(&self.remote, &name, cx)?.ok_or_else(|| Failure::permanent("it has no broker"))?;
        Ok(Instance::Source(Box::new(FromRemote { dial, interest, subscriber: None, subscribed: false })))
    }
}

/// The module's session at a remote broker, which must follow it through renames and changes of topic.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Session {
    name: String,
    /// The last few, with the current one at the end.
    filters: Vec<String>,
}

impl Session {
    async fn update(cx: &Context, filter: &Filter) -> Result<Self, Failure> {
        let known: Option<Self> = cx.memo.read().await?;
        let mut session = known.clone().unwrap_or_else(|| Self { name: remote_broker::name(cx), filters: Vec::new() });
        session.filters.retain(|former| former != filter.as_str());
        session.filters.drain(..session.filters.len().saturating_sub(FORMER_FILTERS));
        session.filters.push(filter.as_str().into());
        if known.as_ref() != Some(&session) {
            cx.memo.write(&session).await?;
        }
        Ok(session)
    }
}

impl Source for Arrivals {
    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async { Ok(Arrivals::next(self).await) })
    }
}

struct FromRemote {
    dial: Dial,
    interest: Interest,
    subscriber: Option<Subscriber>,
    subscribed: bool,
}

impl Source for FromRemote {
    fn connect(&mut self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let connecting = Subscriber::connect(&self.dial, &self.interest, !self.subscribed);
            self.subscriber = Some(connecting.await.map_err(|error| remote_broker::away(&self.dial, error))?);
            self.subscribed = true;
            Ok(())
        })
    }

    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async {
            let arrivals = self.subscriber.as_mut().ok_or_else(|| Failure::unreachable("not connected"))?.next().await;
            arrivals.map_err(|error| {
                self.subscriber = None;
                remote_broker::away(&self.dial, error)
            })
        })
    }

    fn close(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(subscriber) = self.subscriber.take() {
                subscriber.close().await;
            }
        })
    }
}
