use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::Expr;
use crate::message::{Message, Value};
use crate::module::{Context, Example, Failure, Instance, Keyed, Kind, Module, Port, Profile, Stateful};
use crate::settings::Period;
use crate::store::hashed;

const DUPLICATE: Port = Port::named(0);

/// Passes the first message with each key. Its repeats leave by the `duplicate` port.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Dedupe {
    /// What makes two messages the same. By default, the bytes of their payloads.
    key: Option<Expr>,
    /// How long a key is remembered, from its first message.
    #[serde(default = "an_hour")]
    lifetime: Period,
}

fn an_hour() -> Period {
    Period(Duration::from_secs(3600))
}

impl Module for Dedupe {
    const TYPE: &str = "dedupe";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "key: data.order\nlifetime: 24h",
        input: "{\"order\":7,\"try\":1}\n{\"order\":7,\"try\":2}",
        output: "{\"order\":7,\"try\":1}",
    };

    fn profile(&self) -> Profile {
        Profile { ports: vec!["duplicate".into()], ..Profile::stateful() }
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::stateful(self.clone(), cx))
    }
}

impl Stateful for Dedupe {
    /// Whether the key has been seen.
    type State = bool;

    /// A digest, so that a key of any size costs the same.
    fn key(&self, message: &Message) -> Result<Value, Failure> {
        let digest = match &self.key {
            Some(key) => hashed(key.eval(message)?.to_string().as_bytes()),
            None => hashed(message.data.bytes()),
        };
        Ok(Value::from(bytes::Bytes::copy_from_slice(&digest)).to_string().into())
    }

    fn apply(&self, message: &Message, keyed: &mut Keyed<bool>) -> Result<(), Failure> {
        if std::mem::replace(keyed.state, true) {
            keyed.pass(DUPLICATE, message);
        } else {
            keyed.wake_at(Some(keyed.now.plus(self.lifetime.0)));
            keyed.pass(Port::MAIN, message);
        }
        Ok(())
    }

    fn wake(&self, keyed: &mut Keyed<bool>) {
        keyed.forget();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::modules::replay::outputs;

    #[test]
    fn a_repeat_is_held_back_for_the_lifetime_of_the_first() {
        let inputs = [(0, json!("a")), (1, json!("b")), (9, json!("a")), (10, json!("a")), (10, json!("b"))];
        assert_eq!(outputs::<Dedupe>(json!({ "lifetime": "10s" }), &inputs), [json!("a"), json!("b"), json!("a")]);
    }
}
