//! Timestamps, dates and times of day: reading them, writing them and taking them apart.

use std::fmt::Write;

use chrono::format::{Item, ParseError, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Utc};

use super::zone::Zone;
use super::{Arguments, Function};
use crate::expr::arithmetic::{Fault, seconds, span};
use crate::expr::error::{EvalError, Evaluated};
use crate::message::{Timestamp, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    Function("now()", |_| Ok(Timestamp::now().into())),
    Function("timestamp(value)", timestamp),
    Function("timestampAt(date, timeOfDay, zone?, choice?)", timestamp_at),
    Function("date(value, zone?)", date),
    Function("timeOfDay(value, zone?)", time_of_day),
    Function("duration(text)", duration),
    Function("epochMillis(timestamp)", |it| Ok(it.timestamp(0)?.timestamp_millis().into())),
    Function("parseTime(text, layout, zone?, choice?)", parse_time),
    Function("parseDate(text, layout)", |it| parse(it, Parsed::to_naive_date).map(Value::Date)),
    Function("parseTimeOfDay(text, layout)", |it| parse(it, Parsed::to_naive_time).map(Value::Time)),
    Function("formatTime(value, layout, zone?)", format_time),
    Function("getFullYear(value, zone?)", |it| day_part(it, |day| day.year().into())),
    Function("getMonth(value, zone?)", |it| day_part(it, |day| day.month0().into())),
    Function("getDate(value, zone?)", |it| day_part(it, |day| day.day().into())),
    Function("getDayOfMonth(value, zone?)", |it| day_part(it, |day| day.day0().into())),
    Function("getDayOfYear(value, zone?)", |it| day_part(it, |day| day.ordinal0().into())),
    Function("getDayOfWeek(value, zone?)", |it| day_part(it, |day| day.weekday().num_days_from_sunday().into())),
    Function("getHours(value, zone?)", |it| time_part(it, |time| time.hour())),
    Function("getMinutes(value, zone?)", |it| time_part(it, |time| time.minute())),
    Function("getSeconds(value, zone?)", |it| time_part(it, |time| time.second())),
    Function("getMilliseconds(value, zone?)", |it| time_part(it, |time| time.nanosecond() / 1_000_000)),
];

/// Checks a `strftime` layout.
pub(super) fn layout(text: &str) -> Option<StrftimeItems<'_>> {
    Some(StrftimeItems::new(text)).filter(|items| items.clone().all(|item| item != Item::Error))
}

fn timestamp(it: &Arguments) -> Evaluated<Value> {
    match &it[0] {
        Value::Timestamp(time) => Ok((*time).into()),
        Value::Text(text) => text.parse::<Timestamp>().map(Value::from).map_err(|_| {
            it.expected(0, "a time with its offset, like 2027-01-02T10:00:00+01:00 (parseTime() reads others)")
        }),
        number => {
            let moment = span(number).ok().and_then(|since| DateTime::UNIX_EPOCH.checked_add_signed(since));
            // Milliseconds taken for seconds land tens of thousands of years away.
            let moment = moment.filter(|moment| (1..=9999).contains(&moment.year()));
            moment.map(|it| Timestamp(it).into()).ok_or_else(|| {
                it.expected(0, "text, or seconds since 1970 up to the year 9999 (divide milliseconds by 1000)")
            })
        }
    }
}

fn timestamp_at(it: &Arguments) -> Evaluated<Value> {
    match (&it[0], &it[1]) {
        (Value::Date(date), Value::Time(time)) => in_zone(it, date.and_time(*time)),
        (Value::Date(_), _) => Err(it.expected(1, "a time of day")),
        _ => Err(it.expected(0, "a date")),
    }
}

/// Applies the `zone` and `choice` that come third and fourth.
fn in_zone(it: &Arguments, clock: NaiveDateTime) -> Evaluated<Value> {
    let zone = it.optional(2, Arguments::zone)?.unwrap_or(Zone::Local);
    Ok(Timestamp(zone.moment_of(clock, it.optional(3, Arguments::choice)?)?).into())
}

/// What the clocks show at the timestamp that comes first, in the zone that comes second.
fn clock(it: &Arguments, default: Zone) -> Evaluated<NaiveDateTime> {
    it.optional(1, Arguments::zone)?.unwrap_or(default).clock_at(it.timestamp(0)?)
}

fn date(it: &Arguments) -> Evaluated<Value> {
    Ok(Value::Date(match &it[0] {
        Value::Date(date) => *date,
        Value::Text(text) => text.parse().map_err(|_| it.expected(0, "a date like 2027-01-02, or a timestamp()"))?,
        _ => clock(it, Zone::Local)?.date(),
    }))
}

fn time_of_day(it: &Arguments) -> Evaluated<Value> {
    Ok(Value::Time(match &it[0] {
        Value::Time(time) => *time,
        Value::Text(text) => text.parse().map_err(|_| it.expected(0, "a time like 10:00:00, or a timestamp()"))?,
        _ => clock(it, Zone::Local)?.time(),
    }))
}

/// CEL's `get` functions keep its conventions: UTC unless told otherwise, and most counts from 0.
fn day_part(it: &Arguments, part: fn(NaiveDate) -> i64) -> Evaluated<Value> {
    Ok(part(if let Value::Date(date) = it[0] { date } else { clock(it, Zone::UTC)?.date() }).into())
}

fn time_part(it: &Arguments, part: fn(NaiveTime) -> u32) -> Evaluated<Value> {
    Ok(i64::from(part(if let Value::Time(time) = it[0] { time } else { clock(it, Zone::UTC)?.time() })).into())
}

fn duration(it: &Arguments) -> Evaluated<Value> {
    let text = it.text(0)?.to_lowercase();
    let length = humantime::parse_duration(text.strip_prefix('-').unwrap_or(&text));
    let length = length.map_err(|_| it.expected(0, "a duration like 250ms, 5s or 1h30m"))?;
    let length = chrono::TimeDelta::from_std(length).map_err(|_| Fault::Calendar);
    it.checked(length.map(|length| seconds(if text.starts_with('-') { -length } else { length })))
}

fn parse<T>(it: &Arguments, take: impl FnOnce(&Parsed) -> Result<T, ParseError>) -> Evaluated<T> {
    let mut parsed = Parsed::new();
    let read = chrono::format::parse(&mut parsed, it.text(0)?.trim(), it.layout(1)?).and_then(|()| take(&parsed));
    read.map_err(|error| {
        EvalError::new(format_args!("cannot read {} with {}: {error}", it.describe(0), it.describe(1)))
    })
}

fn parse_time(it: &Arguments) -> Evaluated<Value> {
    let (clock, moment) = parse(it, |parsed| {
        let names_a_moment = parsed.offset().is_some() || parsed.timestamp().is_some();
        let clock = parsed.to_naive_datetime_with_offset(parsed.offset().unwrap_or(0))?;
        Ok((clock, names_a_moment.then(|| parsed.to_datetime()).transpose()?))
    })?;
    moment.map_or_else(|| in_zone(it, clock), |moment| Ok(Timestamp(moment.to_utc()).into()))
}

fn format_time(it: &Arguments) -> Evaluated<Value> {
    let (layout, zone) = (it.layout(1)?, it.optional(2, Arguments::zone)?.unwrap_or(Zone::Local));
    let formatted = match (&it[0], zone) {
        (Value::Date(date), _) => date.format_with_items(layout),
        (Value::Time(time), _) => time.format_with_items(layout),
        // Only a named zone knows its abbreviation, for %Z.
        (_, Zone::Named(named)) => within_calendar(it, zone)?.with_timezone(&named).format_with_items(layout),
        _ => within_calendar(it, zone).map(|at| at.with_timezone(&zone.offset_at(at)))?.format_with_items(layout),
    };
    let mut text = String::new();
    write!(text, "{formatted}").map_err(|_| it.expected(1, &format!("a layout that suits {}", it[0].kind())))?;
    Ok(text.into())
}

fn within_calendar(it: &Arguments, zone: Zone) -> Evaluated<DateTime<Utc>> {
    zone.clock_at(it.timestamp(0)?).and(it.timestamp(0))
}
