//! The settings that `mqtt-in` and `mqtt-out` share for a remote broker.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use crate::message::{Data, Value};
use crate::mqtt::packet::{Version, largest_packet, plain_will, v5};
use crate::mqtt::{Qos, topic};
use crate::settings::{Access, AccessError, ClientTls, Limits, Period, Secret, TlsError, Unresolved, tls};

const IN_FLIGHT: NonZero<u16> = NonZero::new(1000).unwrap();

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Remote {
    /// A remote broker, as `mqtt://host:1883` or `mqtts://host:8883`. Without it, the embedded broker.
    pub broker: Option<Unresolved>,
    /// By default `millrace-NODE-FLOW-MODULE`. The remote broker keeps the messages of an `mqtt-in` under this id.
    pub client_id: Option<Unresolved>,
    /// The user at the remote broker, unless `broker` names one.
    username: Option<Unresolved>,
    /// Best written as `${env:NAME}` or `${file:PATH}`.
    password: Option<Unresolved>,
    /// For `mqtts://`: an authority to trust in place of the system's, and a client certificate.
    tls: Option<ClientTls>,
    /// What the remote broker publishes if the connection is lost.
    will: Option<Will>,
    /// The most unacknowledged messages, by default 1000. The broker may announce a lower limit.
    max_in_flight: Option<NonZero<u16>>,
    /// By default 5, or 3.1.1 if the broker answers that it does not know 5.
    version: Option<Protocol>,
    /// The longest that the connection is silent before a ping, by default 30s.
    keep_alive: Option<Period>,
    /// How long to wait for a connection or an acknowledgement before connecting again, by default 30s.
    timeout: Option<Period>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Will {
    /// Where it is published.
    topic: String,
    /// Text is sent as it is, and anything else as JSON.
    payload: Value,
    #[serde(default)]
    qos: Qos,
    /// Whether the broker keeps it for later subscribers.
    #[serde(default)]
    retain: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum Protocol {
    #[serde(rename = "3.1.1")]
    V3,
    #[serde(rename = "5")]
    V5,
}

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("the broker must be written mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")]
    Address,
    #[error("tls has no effect on mqtt://, which is not encrypted: write mqtts://")]
    NotEncrypted,
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// All that is needed to connect, with its secrets resolved.
pub struct Dial {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) tls: Option<Arc<rustls::ClientConfig>>,
    pub(super) connect: v5::Connect,
    pub(super) version: Option<Version>,
    pub(super) timeout: Duration,
    pub(super) largest: usize,
    pub max_in_flight: NonZero<u16>,
}

impl Remote {
    /// The settings that are wrong, each with why.
    pub fn faults(&self) -> Vec<(&'static str, String)> {
        let Some(broker) = &self.broker else {
            let given = [
                ("clientId", self.client_id.is_some()),
                ("username", self.username.is_some()),
                ("password", self.password.is_some()),
                ("tls", self.tls.is_some()),
                ("will", self.will.is_some()),
                ("maxInFlight", self.max_in_flight.is_some()),
                ("version", self.version.is_some()),
                ("keepAlive", self.keep_alive.is_some()),
                ("timeout", self.timeout.is_some()),
            ];
            let given = given.into_iter().filter(|(_, given)| *given);
            return given.map(|(key, _)| (key, "applies to a remote broker: set `broker` too".into())).collect();
        };
        let address = (!broker.has_references()).then(|| self.address(broker.as_written()).err()).flatten();
        let will = self.will.as_ref().and_then(|will| topic::check_name(&will.topic).err());
        let timeout = self.timeout.filter(|timeout| timeout.0.is_zero()).map(|_| "must be longer than 0".to_owned());
        let faults = [
            ("broker", address.map(|it| it.to_string())),
            ("will", will.map(|it| it.to_string())),
            ("timeout", timeout),
        ];
        faults.into_iter().filter_map(|(key, fault)| Some((key, fault?))).collect()
    }

    fn address(&self, text: &str) -> Result<Url, RemoteError> {
        let is_broker =
            |url: &Url| matches!(url.scheme(), "mqtt" | "mqtts") && url.has_host() && matches!(url.path(), "" | "/");
        let url = Url::parse(text).ok().filter(is_broker).ok_or(RemoteError::Address)?;
        if self.tls.is_some() && url.scheme() == "mqtt" { Err(RemoteError::NotEncrypted) } else { Ok(url) }
    }

    /// Gives nothing for the embedded broker.
    pub fn dial(&self, access: &Access, default_id: String, limits: &Limits) -> Result<Option<Dial>, RemoteError> {
        let resolve = |text: &Option<Unresolved>| text.as_ref().map(|text| access.resolve(text)).transpose();
        let plain = |secret: Option<Secret>| secret.map(|secret| secret.expose().to_owned());
        let Some(broker) = &self.broker else { return Ok(None) };
        let url = self.address(access.resolve_in_url(broker)?.expose())?;
        let in_url = |part: Option<&str>| {
            part.filter(|it| !it.is_empty()).map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned())
        };
        let tls = (url.scheme() == "mqtts")
            .then(|| tls::client_config(&self.tls.clone().unwrap_or_default(), access))
            .transpose()?;
        let connect = v5::Connect {
            client_id: plain(resolve(&self.client_id)?).unwrap_or(default_id).into(),
            username: plain(resolve(&self.username)?).or(in_url(Some(url.username()))).map(Into::into),
            password: plain(resolve(&self.password)?).or(in_url(url.password())).map(Into::into),
            keep_alive: self.keep_alive.map_or(30, |period| period.0.as_secs().clamp(1, u16::MAX.into()) as u16),
            last_will: self.will.as_ref().map(Will::to_packet),
            ..Default::default()
        };
        Ok(Some(Dial {
            host: match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                _ => url.host_str().unwrap_or_default().into(),
            },
            port: url.port().unwrap_or(if tls.is_some() { 8883 } else { 1883 }),
            tls: tls.map(Arc::new),
            version: self.version.map(|version| if let Protocol::V3 = version { Version::V3 } else { Version::V5 }),
            timeout: self.timeout.map_or(Duration::from_secs(30), |period| period.0),
            max_in_flight: self.max_in_flight.unwrap_or(IN_FLIGHT),
            connect,
            largest: largest_packet(limits),
        }))
    }
}

impl Will {
    fn to_packet(&self) -> v5::LastWill {
        let payload = Data::from(self.payload.clone()).bytes().to_vec();
        plain_will(self.topic.clone().into(), payload.into(), self.qos.into(), self.retain)
    }
}

impl std::fmt::Display for Dial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
