use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::Expr;
use crate::message::{Map, Message, Timestamp, Value};
use crate::module::{Context, Example, Failure, Instance, Keyed, Kind, Module, Profile, SettingFault, Stateful};
use crate::settings::Period;

/// Raises and clears alarms per key, once per episode. Emits `key`, `alarm` (`high`, `low` or `silent`),
/// `state` (`raised` or `cleared`), the last `value`, and `since`, when the episode began.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Alarm {
    /// Messages with different keys have separate alarms.
    key: Option<Expr>,
    /// The number that `high` and `low` watch, by default `data`. A null, such as a reading of bad
    /// quality, changes nothing and does not break a silence.
    value: Option<Expr>,
    /// Raised above `raise`, and cleared at or below `clear`.
    high: Option<Levels>,
    /// Raised below `raise`, and cleared at or above `clear`.
    low: Option<Levels>,
    /// How long the value must stay past a level before the alarm is raised.
    #[serde(default)]
    r#for: Period,
    /// Raises `silent` when a key has sent nothing for this long.
    silence: Option<Period>,
    /// Keys that are silent even if they have never sent anything.
    #[serde(default)]
    expected: Vec<Value>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Levels {
    raise: f64,
    /// By default the same as `raise`. A gap keeps a noisy value from raising the alarm again and again.
    clear: Option<f64>,
}

/// Times are milliseconds since 1970.
#[derive(Default, Serialize, Deserialize)]
pub struct Episodes {
    value: Value,
    heard: Option<i64>,
    /// High, then low.
    limits: [Option<Episode>; 2],
    silent_since: Option<i64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Episode {
    since: i64,
    raised: bool,
}

const LIMITS: [&str; 2] = ["high", "low"];

impl Module for Alarm {
    const TYPE: &str = "alarm";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "key: data.sensor\nvalue: data.temp_c\nhigh: { raise: 80, clear: 75 }\nfor: 10s\nsilence: 5m\nexpected: [oven-1, oven-2]",
        input: "readings",
        output: "a message when an alarm is raised, and one when it is cleared",
    };

    fn profile(&self) -> Profile {
        Profile::stateful()
    }

    fn check(&self) -> Vec<SettingFault> {
        let faults: [(bool, &[&str], &str); 4] = [
            (
                self.high.is_none() && self.low.is_none() && self.silence.is_none(),
                &[],
                "an alarm needs high, low or silence",
            ),
            (self.high.is_some_and(|it| it.clear > Some(it.raise)), &["high", "clear"], "must not be above raise"),
            (
                self.low.is_some_and(|it| it.clear.is_some_and(|clear| clear < it.raise)),
                &["low", "clear"],
                "must not be below raise",
            ),
            (!self.expected.is_empty() && self.silence.is_none(), &["expected"], "has no effect without silence"),
        ];
        faults
            .into_iter()
            .filter(|(found, ..)| *found)
            .map(|(_, path, reason)| SettingFault::new(path, reason))
            .collect()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::stateful(self.clone(), cx))
    }
}

fn tell(keyed: &mut Keyed<Episodes>, alarm: &str, state: &str, since: i64) {
    let fields = [
        ("key", keyed.key.clone()),
        ("alarm", alarm.into()),
        ("state", state.into()),
        ("value", keyed.state.value.clone()),
    ];
    keyed
        .emit(fields.into_iter().chain([("since", Timestamp::from_millis(since).into())]).collect::<Map>(), Map::new());
}

impl Alarm {
    /// Raises what is due, and plans to wake for what will be.
    fn look(&self, keyed: &mut Keyed<Episodes>) {
        let mut next = Vec::new();
        for (which, name) in LIMITS.iter().enumerate() {
            let Some(Episode { since, raised: false }) = keyed.state.limits[which] else { continue };
            if Timestamp::from_millis(since).plus(self.r#for.0) <= keyed.now {
                keyed.state.limits[which] = Some(Episode { since, raised: true });
                tell(keyed, name, "raised", since);
            } else {
                next.push(Timestamp::from_millis(since).plus(self.r#for.0));
            }
        }
        if let Some(Period(silence)) = self.silence.filter(|_| keyed.state.silent_since.is_none()) {
            // An expected key that was never heard is woken when its silence is up.
            let heard = keyed.state.heard.unwrap_or(keyed.now.millis() - silence.as_millis() as i64);
            if Timestamp::from_millis(heard).plus(silence) <= keyed.now {
                keyed.state.silent_since = Some(heard);
                tell(keyed, "silent", "raised", heard);
            } else {
                next.push(Timestamp::from_millis(heard).plus(silence));
            }
        }
        keyed.wake_at(next.into_iter().min());
        if self.silence.is_none() && keyed.state.limits.iter().all(Option::is_none) {
            keyed.forget();
        }
    }
}

impl Stateful for Alarm {
    type State = Episodes;

    fn key(&self, message: &Message) -> Result<Value, Failure> {
        super::reading::key_of(self.key.as_ref(), message)
    }

    fn expected(&self, now: Timestamp) -> Vec<(Value, Timestamp)> {
        self.silence
            .iter()
            .flat_map(|silence| self.expected.iter().map(move |key| (key.clone(), now.plus(silence.0))))
            .collect()
    }

    fn apply(&self, message: &Message, keyed: &mut Keyed<Episodes>) -> Result<(), Failure> {
        let (now, watches_number) = (keyed.now.millis(), self.value.is_some() || self.high.or(self.low).is_some());
        let value =
            if watches_number { super::reading::number_of(self.value.as_ref(), message)? } else { Some(Value::Null) };
        let Some(value) = value else {
            keyed.state.heard.get_or_insert(now);
            self.look(keyed);
            return Ok(());
        };
        let number = value.as_f64().unwrap_or_default();
        (keyed.state.value, keyed.state.heard) = (value, Some(now));
        if let Some(since) = keyed.state.silent_since.take() {
            tell(keyed, "silent", "cleared", since);
        }
        for (which, (levels, sign)) in [(self.high, 1.0), (self.low, -1.0)].into_iter().enumerate() {
            let episode = keyed.state.limits[which];
            let raised = episode.filter(|episode| episode.raised);
            let level = levels.map(|levels| levels.clear.filter(|_| raised.is_some()).unwrap_or(levels.raise));
            let is_past = level.is_some_and(|level| (number - level) * sign > 0.0);
            keyed.state.limits[which] = is_past.then(|| episode.unwrap_or(Episode { since: now, raised: false }));
            if let Some(episode) = raised.filter(|_| !is_past) {
                tell(keyed, LIMITS[which], "cleared", episode.since);
            }
        }
        self.look(keyed);
        Ok(())
    }

    fn wake(&self, keyed: &mut Keyed<Episodes>) {
        self.look(keyed);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::modules::replay::outputs;

    fn told(settings: serde_json::Value, inputs: &[(u64, serde_json::Value)]) -> Vec<String> {
        let line = |it: serde_json::Value| {
            format!("{} {} {} {}", it["key"], it["alarm"], it["state"], it["value"]).replace('"', "")
        };
        outputs::<Alarm>(settings, inputs).into_iter().map(line).collect()
    }

    #[test]
    fn a_noisy_value_raises_and_clears_once_per_episode() {
        let inputs = [79, 81, 78, 82, 75, 76, 9, 90].map(|value| (0, json!(value)));
        let lines = told(json!({ "high": { "raise": 80, "clear": 75 }, "low": { "raise": 10 } }), &inputs);
        assert_eq!(
            lines,
            [
                "null high raised 81",
                "null high cleared 75",
                "null low raised 9",
                "null low cleared 90",
                "null high raised 90"
            ]
        );
    }

    #[test]
    fn a_brief_excursion_raises_nothing_and_a_long_one_needs_no_further_reading() {
        let inputs = [(0, json!(90)), (9, json!(70)), (20, json!(91)), (25, json!(null))];
        assert_eq!(told(json!({ "high": { "raise": 80 }, "for": "10s" }), &inputs), ["null high raised 91"]);
    }

    #[test]
    fn a_key_is_silent_when_it_stops_or_never_starts() {
        let settings = json!({ "key": "data", "silence": "10s", "expected": ["a", "b"] });
        let lines = told(settings, &[(5, json!("a")), (14, json!("a")), (20, json!("b"))]);
        assert_eq!(
            lines,
            ["b silent raised null", "b silent cleared null", "a silent raised null", "b silent raised null"]
        );
    }
}
