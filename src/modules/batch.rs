use std::num::NonZero;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::Expr;
use crate::message::{Map, Message, Value};
use crate::module::{Context, Example, Failure, Instance, Keyed, Kind, Module, Profile, Stateful};
use crate::settings::{Period, Size};

/// Gathers payloads into a list, which it emits at the first limit reached, with `meta.key` and `meta.count`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Batch {
    /// Messages with different keys go into different batches.
    key: Option<Expr>,
    /// The most messages in a batch.
    count: NonZero<usize>,
    /// The most bytes of payload in a batch. A larger message is a batch by itself.
    max_bytes: Size,
    /// The longest that a batch stays open, from its first message.
    max_wait: Period,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            key: None,
            count: const { NonZero::new(100).unwrap() },
            max_bytes: Size(1 << 20),
            max_wait: Period(Duration::from_secs(1)),
        }
    }
}

impl Module for Batch {
    const TYPE: &str = "batch";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "count: 2\nmaxWait: 5s",
        input: "{\"n\":1}\n{\"n\":2}\n{\"n\":3}",
        output: "[{\"n\":1},{\"n\":2}]\n[{\"n\":3}]",
    };

    fn profile(&self) -> Profile {
        Profile::stateful()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::stateful(self.clone(), cx))
    }
}

fn close(keyed: &mut Keyed<u64>) {
    let items = keyed.take_held();
    let fields = Map::from_iter([("key", keyed.key.clone()), ("count", (items.len() as u64).into())]);
    keyed.emit(items, fields);
    *keyed.state = 0;
}

impl Stateful for Batch {
    /// The bytes held.
    type State = u64;

    fn key(&self, message: &Message) -> Result<Value, Failure> {
        super::reading::key_of(self.key.as_ref(), message)
    }

    fn apply(&self, message: &Message, keyed: &mut Keyed<u64>) -> Result<(), Failure> {
        let (value, bytes) = (message.data.value()?.clone(), message.data.bytes().len() as u64);
        if !keyed.held().is_empty() && *keyed.state + bytes > self.max_bytes.0 {
            close(keyed);
        }
        if keyed.held().is_empty() {
            keyed.wake_at(Some(keyed.now.plus(self.max_wait.0)));
        }
        keyed.hold(value);
        *keyed.state += bytes;
        if keyed.held().len() >= self.count.get() || *keyed.state >= self.max_bytes.0 {
            self.wake(keyed);
        }
        Ok(())
    }

    fn wake(&self, keyed: &mut Keyed<u64>) {
        close(keyed);
        keyed.forget();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::modules::replay::outputs;

    #[test]
    fn a_batch_closes_by_count_by_time_or_before_it_would_be_too_large() {
        let inputs =
            [(0, 1), (0, 2), (0, 3), (1, 4), (5, 5), (6, 6), (7, 1234567), (7, 8)].map(|(at, n)| (at, json!(n)));
        let expected = [json!([1, 2, 3]), json!([4, 5]), json!([6]), json!([1234567]), json!([8])];
        assert_eq!(outputs::<Batch>(json!({ "count": 3, "maxWait": "5s", "maxBytes": 6 }), &inputs), expected);
    }

    #[test]
    fn a_long_batch_survives_the_cleaning_of_its_log() {
        let inputs: Vec<_> = (0..1500).map(|n| (0, json!(n))).collect();
        assert_eq!(outputs::<Batch>(json!({ "count": 5000 }), &inputs), [(0..1500).collect::<serde_json::Value>()]);
    }
}
