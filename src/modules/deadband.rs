use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::Expr;
use crate::message::{Message, Timestamp, Value};
use crate::module::{
    Context, Exact, Example, Failure, Instance, Keyed, Kind, Module, Port, Profile, SettingFault, Stateful,
};
use crate::settings::Period;

/// Reports by exception: passes a message when its value has moved from the last one that was passed.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Deadband {
    /// Messages with different keys are compared separately.
    key: Option<Expr>,
    /// What to compare, by default `data`. An object or list has moved when anything in it has.
    /// Any change of what is not a number counts.
    value: Option<Expr>,
    /// A number must move by more than this.
    #[serde(default)]
    band: f64,
    /// A number must also move by more than this percentage of the last one passed.
    #[serde(default)]
    percent: f64,
    /// Passes an unchanged message when none has been passed for this long.
    heartbeat: Option<Period>,
}

#[derive(Serialize, Deserialize)]
pub struct Sent(Exact, i64);

impl Module for Deadband {
    const TYPE: &str = "deadband";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "value: data.temp_c\nband: 0.5\nheartbeat: 10m",
        input: "{\"temp_c\":20.0}\n{\"temp_c\":20.3}\n{\"temp_c\":20.6}",
        output: "{\"temp_c\":20.0}\n{\"temp_c\":20.6}",
    };

    fn profile(&self) -> Profile {
        Profile::stateful()
    }

    fn check(&self) -> Vec<SettingFault> {
        let negative = [("band", self.band), ("percent", self.percent)].into_iter().filter(|(_, width)| *width < 0.0);
        negative.map(|(key, _)| SettingFault::new(&[key], "must not be negative")).collect()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::stateful(self.clone(), cx))
    }
}

impl Deadband {
    fn has_moved(&self, sent: &Value, now: &Value) -> bool {
        match (sent, now) {
            (Value::List(sent), Value::List(now)) => {
                sent.len() != now.len() || sent.iter().zip(&**now).any(|(a, b)| self.has_moved(a, b))
            }
            (Value::Map(sent), Value::Map(now)) => {
                // Keys nearly always come in the same order, which spares a search for each.
                let mut pairs = sent
                    .iter()
                    .zip(now.iter())
                    .map(|((key, a), (other, b))| (a, if key == other { Some(b) } else { now.get(key) }));
                sent.len() != now.len() || pairs.any(|(a, b)| b.is_none_or(|b| self.has_moved(a, b)))
            }
            _ => match (sent.as_f64(), now.minus(sent)) {
                (Some(sent), Some(distance)) => distance.abs() > self.band.max(sent.abs() * self.percent / 100.0),
                _ => sent != now,
            },
        }
    }
}

impl Stateful for Deadband {
    type State = Option<Sent>;

    fn key(&self, message: &Message) -> Result<Value, Failure> {
        super::reading::key_of(self.key.as_ref(), message)
    }

    fn apply(&self, message: &Message, keyed: &mut Keyed<Option<Sent>>) -> Result<(), Failure> {
        let (value, Timestamp(now)) = (super::reading::value_of(self.value.as_ref(), message)?, keyed.now);
        let is_due = |at: i64| {
            self.heartbeat.is_some_and(|every| u128::from(now.timestamp_millis().abs_diff(at)) >= every.0.as_millis())
        };
        if keyed.state.as_ref().is_none_or(|Sent(Exact(sent), at)| self.has_moved(sent, &value) || is_due(*at)) {
            *keyed.state = Some(Sent(Exact(value), now.timestamp_millis()));
            keyed.pass(Port::MAIN, message);
        }
        Ok(())
    }

    fn wake(&self, _: &mut Keyed<Option<Sent>>) {}
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::modules::replay::outputs;

    #[test]
    fn a_slow_drift_is_reported_because_it_is_measured_from_the_last_value_sent() {
        let inputs = [10.0, 10.4, 10.8, 11.2, 11.6].map(|value| (0, json!(value)));
        assert_eq!(outputs::<Deadband>(json!({ "band": 1 }), &inputs), [json!(10.0), json!(11.2)]);
    }

    #[test]
    fn the_heartbeat_passes_an_unchanged_reading_and_a_bad_one_always_passes() {
        let inputs = [(0, json!(5)), (9, json!(5.0)), (10, json!(5)), (11, json!(null)), (12, json!(null))];
        assert_eq!(outputs::<Deadband>(json!({ "heartbeat": "10s" }), &inputs), [json!(5), json!(5), json!(null)]);
    }

    #[test]
    fn a_counter_beyond_the_precision_of_floats_still_moves() {
        let inputs = [u64::MAX - 1, u64::MAX].map(|count| (0, json!({ "count": count })));
        assert_eq!(outputs::<Deadband>(json!({}), &inputs).len(), 2);
    }
}
