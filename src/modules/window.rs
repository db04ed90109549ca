use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::Expr;
use crate::message::{Map, Message, Timestamp, Value};
use crate::module::{Context, Example, Failure, Instance, Keyed, Kind, Module, Port, Profile, SettingFault, Stateful};
use crate::settings::Period;

const LATE: Port = Port::named(0);
const MOST_OVERLAP: u128 = 1000;
/// A reading dated this far past its arrival closes windows, but does not make later readings late.
const AHEAD_MILLIS: i64 = 60_000;
/// How long an idle key's closed windows are remembered, so that a straggler is late and not a second window.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

/// Statistics of a number per key and span of time. Emits `key`, `start`, `end`, `count`, `min`, `max`,
/// `mean`, `sum`, `first` and `last`. Each key keeps its own time, so one wrong clock spoils no other.
/// A reading for a window that has closed leaves by the `late` port.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// The length of a window. Windows are aligned to midnight UTC, 1970.
    size: Period,
    /// The time between the starts of windows, by default `size`.
    slide: Option<Period>,
    /// Messages with different keys go into different windows.
    key: Option<Expr>,
    /// The number, by default `data`. A null, such as a reading of bad quality, is left out.
    value: Option<Expr>,
    /// The reading's own time, as a timestamp or RFC 3339 text. By default, when it arrived.
    time: Option<Expr>,
    /// How long after its end a window still takes readings.
    #[serde(default)]
    lateness: Period,
    /// With `time`: closes a key's windows when it has sent nothing for this long. By default `size` plus `lateness`.
    idle: Option<Period>,
}

/// Times are milliseconds since 1970.
#[derive(Default, Serialize, Deserialize)]
pub struct Windows {
    /// By end, then start.
    #[serde(with = "as_list")]
    open: BTreeMap<(i64, i64), Statistics>,
    /// Windows that end by then take nothing more.
    closed: Option<i64>,
    /// The time of the last reading.
    last: i64,
}

#[derive(Serialize, Deserialize)]
struct Statistics {
    count: u64,
    sum: Value,
    min: Value,
    max: Value,
    first: (i64, Value),
    last: (i64, Value),
}

/// JSON has no keys that are pairs.
mod as_list {
    use super::{BTreeMap, Deserialize, Statistics};

    type Open = BTreeMap<(i64, i64), Statistics>;

    pub fn serialize<S: serde::Serializer>(open: &Open, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(open)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Open, D::Error> {
        Vec::deserialize(input).map(BTreeMap::from_iter)
    }
}

impl Statistics {
    fn of(time: i64, value: &Value) -> Self {
        let (min, max) = (value.clone(), value.clone());
        Self { count: 1, sum: value.clone(), min, max, first: (time, value.clone()), last: (time, value.clone()) }
    }

    fn add(&mut self, time: i64, value: &Value) {
        self.count += 1;
        self.sum = match (&self.sum, value) {
            (Value::Int(sum), Value::Int(value)) if sum.checked_add(*value).is_some() => (sum + value).into(),
            (sum, value) => sum
                .as_f64()
                .zip(value.as_f64())
                .map(|(sum, value)| sum + value)
                .filter(|sum| sum.is_finite())
                .map_or(Value::Null, Value::from),
        };
        if value.minus(&self.min) < Some(0.0) {
            self.min = value.clone();
        }
        if value.minus(&self.max) > Some(0.0) {
            self.max = value.clone();
        }
        if time < self.first.0 {
            self.first = (time, value.clone());
        }
        if time >= self.last.0 {
            self.last = (time, value.clone());
        }
    }
}

fn millis(period: Period) -> i64 {
    period.0.as_millis() as i64
}

impl Module for Window {
    const TYPE: &str = "window";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "size: 1m\nkey: data.sensor\nvalue: data.temp_c\ntime: data.at\nlateness: 5s",
        input: "readings",
        output: "a message per sensor and minute",
    };

    fn profile(&self) -> Profile {
        Profile { ports: vec!["late".into()], ..Profile::stateful() }
    }

    fn check(&self) -> Vec<SettingFault> {
        let (size, slide) = (self.size.0.as_millis(), self.slide.unwrap_or(self.size).0.as_millis());
        let fault = match () {
            () if size == 0 => SettingFault::new(&["size"], "must be at least 1ms"),
            () if slide > size => {
                SettingFault::new(&["slide"], "must not be longer than size, or readings would fall between windows")
            }
            () if slide * MOST_OVERLAP < size => {
                SettingFault::new(&["slide"], format!("must be at least size divided by {MOST_OVERLAP}"))
            }
            () => return Vec::new(),
        };
        vec![fault]
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::stateful(self.clone(), cx))
    }
}

impl Window {
    fn time_of(&self, message: &Message) -> Result<i64, Failure> {
        let Some(time) = &self.time else { return Ok(message.meta.time.millis()) };
        let Timestamp(time) = match time.eval(message)? {
            Value::Timestamp(time) => time,
            Value::Text(text) => text
                .parse()
                .map_err(|_| Failure::permanent(format!("time: {text:.60?} is not an RFC 3339 time with an offset")))?,
            other => return Err(Failure::permanent(format!("time: gave {}, not a timestamp", other.kind()))),
        };
        Ok(time.timestamp_millis())
    }

    /// Emits the windows that end by `until`.
    fn close(&self, keyed: &mut Keyed<Windows>, until: i64) {
        while let Some(((end, start), it)) =
            keyed.state.open.first_entry().filter(|first| first.key().0 <= until).map(|first| first.remove_entry())
        {
            // A window that lies past the key's last reading came from a glitch, and closes no others.
            if start <= keyed.state.last {
                keyed.state.closed = keyed.state.closed.max(Some(end));
            }
            let mean = it.sum.as_f64().map_or(Value::Null, |sum| (sum / it.count as f64).into());
            let span = [
                ("key", keyed.key.clone()),
                ("start", Timestamp::from_millis(start).into()),
                ("end", Timestamp::from_millis(end).into()),
                ("count", it.count.into()),
            ];
            let numbers = [
                ("min", it.min),
                ("max", it.max),
                ("mean", mean),
                ("sum", it.sum),
                ("first", it.first.1),
                ("last", it.last.1),
            ];
            keyed.emit(span.into_iter().chain(numbers).collect::<Map>(), Map::new());
        }
    }

    fn plan(&self, keyed: &mut Keyed<Windows>) {
        let wake = match (keyed.state.open.keys().next(), &self.time) {
            (None, None) => keyed.now.plus(self.size.0),
            (None, Some(_)) => keyed.now.plus(REMEMBERED),
            (Some((end, _)), None) => Timestamp::from_millis(end + millis(self.lateness)),
            (Some(_), Some(_)) => keyed.now.plus(self.idle.map_or(self.size.0 + self.lateness.0, |idle| idle.0)),
        };
        keyed.wake_at(Some(wake));
    }
}

impl Stateful for Window {
    type State = Windows;

    fn key(&self, message: &Message) -> Result<Value, Failure> {
        super::reading::key_of(self.key.as_ref(), message)
    }

    fn apply(&self, message: &Message, keyed: &mut Keyed<Windows>) -> Result<(), Failure> {
        let (value, time) = (super::reading::number_of(self.value.as_ref(), message)?, self.time_of(message)?);
        let (size, slide, closed) = (millis(self.size), millis(self.slide.unwrap_or(self.size)), keyed.state.closed);
        let starts = std::iter::successors(Some(time - time.rem_euclid(slide)), |start| Some(start - slide));
        let mut open = starts.take_while(|start| start + size > time && Some(start + size) > closed).peekable();
        if open.peek().is_none() {
            keyed.pass(LATE, message);
            return Ok(());
        }
        for (start, value) in open.zip(value.iter().cycle()) {
            keyed
                .state
                .open
                .entry((start + size, start))
                .and_modify(|it| it.add(time, value))
                .or_insert_with(|| Statistics::of(time, value));
        }
        keyed.state.last = time;
        let watermark = time - millis(self.lateness);
        self.close(keyed, watermark);
        if time <= keyed.now.millis() + AHEAD_MILLIS {
            keyed.state.closed = keyed.state.closed.max(Some(watermark));
        }
        self.plan(keyed);
        Ok(())
    }

    fn wake(&self, keyed: &mut Keyed<Windows>) {
        if keyed.state.open.is_empty() {
            return keyed.forget();
        }
        self.close(keyed, if self.time.is_some() { i64::MAX } else { keyed.now.millis() - millis(self.lateness) });
        self.plan(keyed);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::modules::replay::{all_outputs, outputs};

    fn fields(windows: &[serde_json::Value], names: &[&str]) -> serde_json::Value {
        windows
            .iter()
            .map(|window| names.iter().map(|name| window[name].clone()).collect::<serde_json::Value>())
            .collect()
    }

    /// A reading that its sensor dated `second`, and that arrives after 100 s.
    fn reading(key: &str, second: i64, value: i64) -> (u64, serde_json::Value) {
        (100, json!({ "key": key, "at": Timestamp::from_millis(second * 1000), "value": value }))
    }

    fn by_event_time(lateness: &str) -> serde_json::Value {
        json!({ "size": "10s", "key": "data.key", "value": "data.value", "time": "data.at", "lateness": lateness })
    }

    #[test]
    fn windows_by_arrival_give_every_statistic_and_leave_out_nulls() {
        let inputs = [(0, json!(4)), (3, json!(null)), (5, json!(1.5)), (9, json!(5)), (10, json!(7))];
        let windows = outputs::<Window>(json!({ "size": "10s" }), &inputs);
        let names = ["count", "min", "max", "mean", "sum", "first", "last"];
        assert_eq!(fields(&windows, &names), json!([[3, 1.5, 5, 3.5, 10.5, 4, 5], [1, 7, 7, 7.0, 7, 7, 7]]));
        assert_eq!(
            fields(&windows[..1], &["start", "end"]),
            json!([[Timestamp::from_millis(0), Timestamp::from_millis(10_000)]])
        );
    }

    #[test]
    fn a_reading_counts_in_each_sliding_window_that_covers_it() {
        let windows = outputs::<Window>(json!({ "size": "10s", "slide": "5s" }), &[(11, json!(1)), (16, json!(2))]);
        assert_eq!(fields(&windows, &["sum"]), json!([[1], [3], [2]]));
    }

    #[test]
    fn a_straggler_counts_within_the_lateness_and_is_late_after_it() {
        let inputs =
            [reading("a", 5, 1), reading("a", 12, 2), reading("a", 1, 4), reading("a", 13, 8), reading("a", 9, 16)];
        let (late, windows): (Vec<_>, Vec<_>) =
            all_outputs::<Window>(by_event_time("3s"), &inputs).into_iter().partition(|(port, _)| *port == LATE);
        let windows: Vec<_> = windows.into_iter().map(|(_, window)| window).collect();
        assert_eq!(fields(&windows, &["sum", "first"]), json!([[5, 4], [10, 2]]));
        assert_eq!(late, [(LATE, inputs[4].1.clone())]);
    }

    #[test]
    fn a_wrong_clock_spoils_no_other_key_and_only_one_window_of_its_own() {
        let inputs = [
            reading("a", 1, 1),
            reading("b", 1, 1),
            reading("b", 9_000_000, 0),
            reading("a", 2, 1),
            reading("b", 11, 5),
        ];
        let windows = outputs::<Window>(by_event_time("0"), &inputs);
        assert_eq!(fields(&windows, &["key", "sum"]), json!([["b", 1], ["a", 2], ["b", 5], ["b", 0]]));
    }
}
