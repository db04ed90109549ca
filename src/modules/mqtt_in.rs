use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::message::{Delivery, Format};
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Profile, SettingFault, Source};
use crate::mqtt::client::{Dial, Remote, Subscriber};
use crate::mqtt::{Arrivals, Filter, LocalSubscription, Qos};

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
        Profile { subscription: self.remote.broker.is_none().then_some(local), ..Profile::of(Self::KIND) }
    }

    fn check(&self) -> Vec<SettingFault> {
        super::remote_broker::faults(&self.remote)
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let Some(dial) = super::remote_broker::dial(&self.remote, cx)? else {
            return Ok(Instance::Source(Box::new(cx.node.broker.attach(&cx.id).map_err(Failure::permanent)?)));
        };
        let (filter, qos, format) = (self.topic.clone(), self.qos, self.format);
        Ok(Instance::Source(Box::new(FromRemote { dial, filter, qos, format, subscriber: None, subscribed: false })))
    }
}

impl Source for Arrivals {
    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async { Ok(Arrivals::next(self).await) })
    }
}

struct FromRemote {
    dial: Dial,
    filter: Filter,
    qos: Qos,
    format: Format,
    subscriber: Option<Subscriber>,
    subscribed: bool,
}

impl Source for FromRemote {
    fn connect(&mut self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let connecting = Subscriber::connect(&self.dial, &self.filter, self.qos, self.format, !self.subscribed);
            self.subscriber = Some(connecting.await.map_err(|error| super::remote_broker::away(&self.dial, error))?);
            self.subscribed = true;
            Ok(())
        })
    }

    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async {
            let arrivals = self.subscriber.as_mut().ok_or_else(|| Failure::unreachable("not connected"))?.next().await;
            arrivals.map_err(|error| {
                self.subscriber = None;
                super::remote_broker::away(&self.dial, error)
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
