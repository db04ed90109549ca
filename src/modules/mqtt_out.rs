use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, OptionFuture};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::remote_broker;
use crate::expr::{Template, Topic};
use crate::message::{Delivery, Message, Value};
use crate::module::{
    Action, Context, Example, Failure, Instance, Kind, Module, Output, Pipeline, Port, SettingFault, Verdict,
};
use crate::mqtt::client::{self, Dial, Refusal, Remote};
use crate::mqtt::{Publish, Publisher, Qos, topic};

const BATCH: usize = 512;

/// Publishes each message to the embedded broker or a remote one, in order and with many in flight,
/// then passes it on. MQTT 5 properties in `meta` go with it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MqttOut {
    /// For a remote broker, by default the topic on which the message arrived.
    topic: Option<Template<Topic>>,
    /// At 0 a remote broker acknowledges nothing, so a lost connection loses what was on its way.
    #[serde(default)]
    qos: Qos,
    /// Asks the broker to keep the last message of each topic for later subscribers.
    #[serde(default)]
    retain: bool,
    #[serde(flatten)]
    remote: Remote,
}

impl Module for MqttOut {
    const TYPE: &str = "mqtt-out";
    const KIND: Kind = Kind::Action;
    const EXAMPLE: Example = Example {
        settings: "topic: \"plant/{{ data.device }}/state\"\nbroker: mqtts://broker.example.com\nusername: gateway\npassword: ${env:BROKER_PASSWORD}",
        input: "a message",
        output: "the same message, once the broker has acknowledged it",
    };

    fn check(&self) -> Vec<SettingFault> {
        let fault = match self.topic.as_ref().map(Template::constant) {
            _ if self.remote.broker.is_some() => None,
            None => {
                Some("is needed for the embedded broker, where the message's own topic would bring it straight back")
            }
            Some(constant) => {
                constant.is_some_and(topic::is_reserved).then_some("only the node publishes under $crosser/")
            }
        };
        remote_broker::faults(&self.remote)
            .into_iter()
            .chain(fault.map(|fault| SettingFault::new(&["topic"], fault)))
            .collect()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let terms = Terms { topic: self.topic.clone(), qos: self.qos, retain: self.retain };
        Ok(Instance::Action(match remote_broker::dial(&self.remote, &remote_broker::name(cx), cx)? {
            Some(dial) => {
                Box::new(ToRemote { terms, dial, publisher: RefCell::default(), connecting: Mutex::default() })
            }
            None => Box::new(ToEmbedded { terms, publisher: cx.node.broker.publisher().map_err(Failure::permanent)? }),
        }))
    }
}

struct Terms {
    topic: Option<Template<Topic>>,
    qos: Qos,
    retain: bool,
}

impl Terms {
    fn publish<'a>(&'a self, message: &'a Message) -> Result<Publish<'a>, Failure> {
        let topic = match (&self.topic, message.meta.fields.get("topic")) {
            (Some(topic), _) => topic.render(message)?,
            (None, Some(Value::Text(topic))) => topic.as_str().into(),
            (None, _) => return Err(Failure::permanent("the message has no meta.topic: give the module a topic")),
        };
        Publish::from_message(message, topic, self.qos, self.retain).map_err(Failure::permanent)
    }

    /// What `make` makes of each message that can be published, and the failure of each that cannot.
    fn sort<'a, T>(
        &'a self,
        batch: &'a [Delivery],
        make: impl Fn(Publish<'a>, &Message) -> T,
    ) -> (Vec<T>, Vec<Verdict>) {
        let mut publishes = Vec::with_capacity(batch.len());
        let verdicts = batch.iter().map(|Delivery { message, .. }| {
            publishes.push(make(self.publish(message)?, message));
            Ok(Output::Pass(Port::MAIN))
        });
        let verdicts = verdicts.collect();
        (publishes, verdicts)
    }
}

/// `results` are those of the messages whose verdict is still good.
fn merge<E>(mut verdicts: Vec<Verdict>, results: Vec<Result<(), E>>, failure: impl Fn(E) -> Failure) -> Vec<Verdict> {
    for (verdict, result) in verdicts.iter_mut().filter(|verdict| verdict.is_ok()).zip(results) {
        if let Err(error) = result {
            *verdict = Err(failure(error));
        }
    }
    verdicts
}

struct ToEmbedded {
    terms: Terms,
    publisher: Publisher,
}

impl Action for ToEmbedded {
    fn pipeline(&self) -> Pipeline {
        Pipeline { batch: BATCH, window: 8 * BATCH }
    }

    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        Box::pin(async {
            let (publishes, verdicts) = self.terms.sort(batch, |publish, message| (publish, (&message.meta).into()));
            let results = self.publisher.publish(&publishes).await;
            merge(verdicts, results, |error| {
                if error.is_permanent() { Failure::permanent(error) } else { Failure::unreachable(error) }
            })
        })
    }
}

struct ToRemote {
    terms: Terms,
    dial: Dial,
    publisher: RefCell<Option<Rc<client::Publisher>>>,
    /// Lanes share the connection: a second one with the same client id would end the first.
    connecting: Mutex<()>,
}

impl ToRemote {
    fn publisher(&self) -> Option<Rc<client::Publisher>> {
        self.publisher.borrow().clone()
    }
}

impl Action for ToRemote {
    fn pipeline(&self) -> Pipeline {
        // Twice what may be in flight, so that the next messages are ready as acknowledgements come.
        let in_flight = usize::from(self.dial.max_in_flight.get());
        Pipeline { batch: in_flight.min(BATCH), window: 2 * in_flight }
    }

    fn connect(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let _turn = self.connecting.lock().await;
            if self.publisher().is_none_or(|publisher| !publisher.is_open()) {
                let connecting = client::Publisher::connect(&self.dial, self.terms.qos, self.terms.retain);
                self.publisher.replace(Some(connecting.await.map_err(|error| remote_broker::away(&self.dial, error))?));
            }
            Ok(())
        })
    }

    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        Box::pin(async {
            let Some(publisher) = self.publisher() else { return vec![Err(Failure::unreachable("not connected"))] };
            let (publishes, verdicts) = self.terms.sort(batch, |publish, _| publish.into_owned());
            merge(verdicts, publisher.publish(publishes).await, |refusal| match refusal {
                Refusal::Link(error) => remote_broker::away(&self.dial, error),
                Refusal::NotNow(_) => Failure::unreachable(refusal),
                Refusal::Unspecified(_) => Failure::transient(refusal),
                Refusal::TooLarge { .. } | Refusal::Invalid(_) => Failure::permanent(refusal),
            })
        })
    }

    fn lost(&self) -> LocalBoxFuture<'_, Failure> {
        Box::pin(async {
            match self.publisher() {
                Some(publisher) => remote_broker::away(&self.dial, publisher.lost().await),
                None => Failure::unreachable("not connected"),
            }
        })
    }

    fn close(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let publisher = self.publisher.take();
            OptionFuture::from(publisher.as_ref().map(|publisher| publisher.close())).await;
        })
    }
}
