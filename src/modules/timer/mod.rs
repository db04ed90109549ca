//! `timer`: makes a message at an interval or on a calendar.

mod schedule;

use std::num::NonZeroU64;
use std::time::Duration;

use chrono_tz::Tz;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use self::schedule::{Calendar, Interval, Pattern, Schedule};
use crate::message::{Claim, Data, Delivery, Map, Message, Value};
use crate::module::{Clock, Context, Example, Failure, Instance, Kind, Module, SettingFault, Source};
use crate::settings::Period;

/// Makes a message at an interval or on a calendar, numbered from 1 in `meta.tick`. Ticks that fall
/// due while the flow pushes back become one; those that fall due while it is stopped are skipped.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Timer {
    /// The time between messages, 1ms or more. The first comes at once.
    every: Option<Period>,
    /// In place of `every`: minute, hour, day, month and weekday, with seconds in front if there
    /// are six fields. A fixed time that a change of the clocks skips or repeats fires once.
    #[schemars(with = "Option<String>")]
    cron: Option<Pattern>,
    /// The zone of `cron`, such as `Europe/Berlin`. By default, the node's.
    #[schemars(with = "Option<String>")]
    time_zone: Option<Tz>,
    /// The payload of every message: a value, not an expression.
    #[serde(default = "empty_object")]
    data: Value,
    /// How many messages to make each time the module starts. By default there is no end.
    count: Option<NonZeroU64>,
}

fn empty_object() -> Value {
    Map::new().into()
}

impl Module for Timer {
    const TYPE: &'static str = "timer";
    const KIND: Kind = Kind::Source;
    const EXAMPLE: Example = Example {
        settings: "cron: \"0 6,14,22 * * MON-FRI\"\ntimeZone: Europe/Berlin\ndata: { event: shift-change }",
        input: "the clock",
        output: "a message at each change of shift",
    };

    fn check(&self) -> Vec<SettingFault> {
        let fault = match (self.every, &self.cron) {
            (None, None) => SettingFault::new(&[], "a timer needs `every` or `cron`"),
            (Some(_), Some(_)) => SettingFault::new(&["cron"], "a timer takes `every` or `cron`, not both"),
            (Some(every), None) if every.0 < Duration::from_millis(1) => {
                SettingFault::new(&["every"], "the shortest interval is 1ms")
            }
            (Some(_), None) if self.time_zone.is_some() => {
                SettingFault::new(&["timeZone"], "`timeZone` applies to `cron` only: remove it")
            }
            _ => return Vec::new(),
        };
        vec![fault]
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let now = Instant::now();
        let schedule = match (&self.cron, self.every.unwrap_or_default()) {
            (Some(cron), _) => {
                Schedule::Calendar(Calendar::new(cron.clone(), self.time_zone, now, cx.clock.now().0).into())
            }
            (None, every) => Schedule::Interval(Interval::new(every.0, now)),
        };
        let count = self.count.map_or(u64::MAX, NonZeroU64::get);
        Ok(Instance::Source(Box::new(Ticker {
            schedule,
            data: self.data.clone().into(),
            clock: cx.clock,
            made: 0,
            count,
        })))
    }
}

struct Ticker {
    schedule: Schedule,
    data: Data,
    clock: Clock,
    made: u64,
    count: u64,
}

impl Source for Ticker {
    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async {
            while let Some(wake) = self.schedule.wake().filter(|_| self.made < self.count) {
                sleep_until(wake).await;
                let time = self.clock.now();
                if self.schedule.fires(Instant::now(), time.0) {
                    self.made += 1;
                    let message = Message::arrived(time, self.data.clone(), Map::from_iter([("tick", self.made)]));
                    return Ok(vec![Delivery { message, claim: Claim::free() }]);
                }
            }
            std::future::pending().await
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modules::tests::{Bench, settings};

    #[tokio::test]
    async fn a_timer_makes_its_count_of_numbered_messages_and_then_rests() {
        let timer: Timer = settings("{ every: 1ms, count: 3, data: { a: 1 } }");
        let Ok(Instance::Source(mut source)) = timer.build(&Bench::new().cx).await else { panic!("not a source") };
        for tick in 1..=3 {
            // The host drops a wait whenever it has something else to do.
            drop(source.next());
            let message = source.next().await.unwrap().remove(0).message;
            assert_eq!(message.meta.fields.get("tick"), Some(&Value::Int(tick)));
            assert_eq!(message.data.bytes(), r#"{"a":1}"#);
        }
        assert!(tokio::time::timeout(Duration::from_millis(20), source.next()).await.is_err());
    }

    #[test]
    fn a_timer_needs_one_sound_schedule() {
        for yaml in ["{}", "{ every: 1s, cron: '* * * * *' }", "every: 0", "{ every: 1s, timeZone: UTC }"] {
            assert_eq!(settings::<Timer>(yaml).check().len(), 1, "{yaml}");
        }
        for (cron, reason) in [("61 * * * *", "write minute"), ("0 0 30 2 *", "never")] {
            let error = serde_json::from_value::<Timer>(serde_json::json!({ "cron": cron })).err().unwrap();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}
