//! Faults in settings that are each of the right type.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use super::origin::parse_origin;
use super::{Access, Period, Secret, Settings, Size, Unresolved, conceal};

/// A key, and what is wrong with its value.
pub(super) type Fault = (String, String);

impl Settings {
    /// A token written as `${file:PATH}` must never be taken for the token itself.
    pub(super) fn resolve_tokens(&mut self) -> Result<(), Fault> {
        let access = Access::new(self, true, Path::new(""));
        let others = self.security.api_tokens.iter_mut().enumerate();
        let others = others.map(|(index, it)| (format!("security.apiTokens[{index}].token"), &mut it.token));
        for (key, token) in self.api_token.iter_mut().map(|token| ("apiToken".into(), token)).chain(others) {
            *token = resolve_token(token, &access).map_err(|reason| (key, reason))?;
            conceal(token.expose());
        }
        for (key, secret) in
            [("cluster.password", &mut self.cluster.password), ("cluster.token", &mut self.cluster.token)]
        {
            if let Some(secret) = secret {
                *secret = resolve(secret, &access).map_err(|reason| (key.into(), reason))?;
                conceal(secret.expose());
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), Fault> {
        let (limits, security) = (&self.limits, &self.security);
        let seconds = |count| Period(Duration::from_secs(count));
        within("limits.maxMessageSize", limits.max_message_size, Size(1)..=Size(1 << 30))?;
        within("limits.maxFlowFileSize", limits.max_flow_file_size, Size(1)..=Size(1 << 30))?;
        within("limits.httpIdleTimeout", limits.http_idle_timeout, Period(Duration::from_millis(1))..=seconds(86_400))?;
        // MQTT counts it in seconds, in 16 bits.
        within("limits.mqttMaxKeepAlive", limits.mqtt_max_keep_alive, seconds(1)..=seconds(u16::MAX.into()))?;
        within("logging.maxFileSize", self.logging.max_file_size, Size(1000)..=Size(1 << 40))?;
        for (index, origin) in security.allowed_origins.iter().enumerate() {
            if origin != "*" && parse_origin(origin).is_none() {
                let reason =
                    format!("{origin:?} is not an origin: write it like https://hmi.example.com, with no path");
                return Err((format!("security.allowedOrigins[{index}]"), reason));
            }
        }
        if let Some(index) = security.http.users.iter().position(|user| user.name.contains(':')) {
            return Err((
                format!("security.http.users[{index}].name"),
                "Basic authentication allows no ':' in a name".into(),
            ));
        }
        self.cluster.check()?;
        distinct("security.http.users", security.http.users.iter().map(|user| &user.name))?;
        distinct("security.mqtt.users", security.mqtt.users.iter().map(|user| &user.name))
    }
}

fn resolve(written: &Secret, access: &Access) -> Result<Secret, String> {
    let malformed = |_| "it holds a ${ that starts neither ${env:NAME} nor ${file:PATH}";
    access.resolve(&written.expose().parse::<Unresolved>().map_err(malformed)?).map_err(|it| it.to_string())
}

fn resolve_token(written: &Secret, access: &Access) -> Result<Secret, String> {
    let token = resolve(written, access)?;
    let sendable = !token.expose().is_empty() && token.expose().bytes().all(|byte| byte.is_ascii_graphic());
    if sendable { Ok(token) } else { Err("a token is one or more ASCII characters, with no spaces".into()) }
}

pub(super) fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<(), Fault> {
    if range.contains(&value) {
        return Ok(());
    }
    Err((key.into(), format!("{value} is out of range: give {} to {}", range.start(), range.end())))
}

pub(super) fn distinct<'a>(key: &str, mut names: impl Iterator<Item = &'a String>) -> Result<(), Fault> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| Err((key.into(), format!("{name:?} is listed twice"))))
}
