//! What an HTTP status means for the message.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER, SERVER};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::message::Value;
use crate::module::FailureKind;

/// However long a server asks for, it is asked again after this.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// Statuses that mean something else at this server. Each is a number, or a class such as `4xx`,
/// over which a number wins.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
pub struct Statuses {
    /// The message is delivered. By default 2xx.
    success: Vec<Status>,
    /// The message waits, and spends no retry. By default 401, 403, 407, 429, 502, 503 and 504.
    unreachable: Vec<Status>,
    /// The message is retried. By default 408 and the other 5xx.
    transient: Vec<Status>,
    /// The message has failed for good. By default the rest.
    permanent: Vec<Status>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
struct Status(RangeInclusive<u16>);

impl TryFrom<Value> for Status {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.to_string().to_ascii_lowercase();
        let (digits, span) = text.strip_suffix("xx").map_or((text.clone(), 0), |class| (format!("{class}00"), 99));
        let first = digits.parse().ok().filter(|first: &u16| (200..600).contains(first));
        let advice = || format!("{value} is not a status: write a number from 200 to 599, or a class such as 4xx");
        first.map(|first| Self(first..=first + span)).ok_or_else(advice)
    }
}

impl JsonSchema for Status {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Status".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": ["integer", "string"], "examples": [409, "4xx"] })
    }
}

impl Statuses {
    /// `None` for success.
    pub fn failure(&self, status: u16, headers: &HeaderMap) -> Option<FailureKind> {
        let unreachable = || Some(FailureKind::Unreachable { retry_after: retry_after(headers) });
        let listed = self.listed().filter(|(listed, _)| listed.0.contains(&status));
        match listed.min_by_key(|(listed, _)| listed.0.len()) {
            Some((_, Some(FailureKind::Unreachable { .. }))) => unreachable(),
            Some((_, kind)) => kind,
            None => match status {
                200..300 => None,
                401 | 403 | 407 | 429 | 502..=504 => unreachable(),
                // Where other proxies answer 502 or 503 for a server that is down, tinyproxy answers 500.
                500 if headers.get(SERVER).is_some_and(|it| it.as_bytes().starts_with(b"tinyproxy")) => unreachable(),
                408 | 500..600 => Some(FailureKind::Transient),
                _ => Some(FailureKind::Permanent),
            },
        }
    }

    /// A status that is given two meanings.
    pub fn contradiction(&self) -> Option<u16> {
        let is_contradicted = |one: &(_, _)| self.listed().any(|other| one.0 == other.0 && one.1 != other.1);
        self.listed().find(is_contradicted).map(|(status, _)| *status.0.start())
    }

    fn listed(&self) -> impl Iterator<Item = (&Status, Option<FailureKind>)> {
        let lists = [
            (&self.success, None),
            (&self.unreachable, Some(FailureKind::Unreachable { retry_after: None })),
            (&self.transient, Some(FailureKind::Transient)),
            (&self.permanent, Some(FailureKind::Permanent)),
        ];
        lists.into_iter().flat_map(|(list, kind)| list.iter().map(move |status| (status, kind)))
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let wait = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        // Measured on the server's own clock, since a gateway's may be years out.
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()?,
    };
    Some(wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statuses(json: &str) -> Statuses {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn each_status_has_the_kind_that_the_guarantees_give_it() {
        let kind = |status| Statuses::default().failure(status, &HeaderMap::new());
        let unreachable = FailureKind::Unreachable { retry_after: None };
        assert_eq!([200, 202, 204].map(kind), [None; 3]);
        assert_eq!([401, 403, 407, 429, 502, 503, 504].map(kind), [Some(unreachable); 7]);
        assert_eq!([408, 500, 507].map(kind), [Some(FailureKind::Transient); 3]);
        assert_eq!([302, 400, 404, 409, 413].map(kind), [Some(FailureKind::Permanent); 5]);
    }

    #[test]
    fn a_number_wins_over_a_class_and_both_over_the_default() {
        let statuses = statuses(r#"{"transient": ["4XX"], "success": [409]}"#);
        let kind = |status| statuses.failure(status, &HeaderMap::new());
        assert_eq!([409, 401, 200].map(kind), [None, Some(FailureKind::Transient), None]);
        assert_eq!(statuses.contradiction(), None);
    }

    #[test]
    fn a_status_cannot_have_two_meanings() {
        assert_eq!(statuses(r#"{"transient": [409], "success": ["409"]}"#).contradiction(), Some(409));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
        let wait = |value: &'static str| {
            let headers = [(RETRY_AFTER, value), (DATE, "Sat, 02 Jan 2027 10:00:00 GMT")];
            retry_after(&headers.map(|(name, value)| (name, value.parse().unwrap())).into_iter().collect())
        };
        assert_eq!(wait("7"), Some(Duration::from_secs(7)));
        assert_eq!(wait("Sat, 02 Jan 2027 10:02:00 GMT"), Some(Duration::from_mins(2)));
        assert_eq!(wait("18446744073709551615"), Some(LONGEST_WAIT));
        assert_eq!([wait("Sat, 02 Jan 2027 09:00:00 GMT"), wait("soon")], [None; 2]);
    }
}
