//! Which listeners open, and on what terms.

use std::net::SocketAddr;

use super::origin::names_this_node;
use super::{ServerTls, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Api,
    Http,
    Mqtt,
    MqttTls,
    MqttWebSocket,
}

impl Endpoint {
    pub const ALL: [Self; 5] = [Self::Api, Self::Http, Self::Mqtt, Self::MqttTls, Self::MqttWebSocket];

    /// The setting that holds its address.
    pub fn key(self) -> &'static str {
        match self {
            Self::Api => "apiAddress",
            Self::Http => "httpAddress",
            Self::Mqtt => "mqttAddress",
            Self::MqttTls => "mqttTlsAddress",
            Self::MqttWebSocket => "mqttWebSocketAddress",
        }
    }
}

/// A listener that the settings permit.
#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: Option<ServerTls>,
    /// Whether a client must give a user's name and password. One that shows a certificate need not.
    pub needs_password: bool,
    /// Whether only the loopback address keeps strangers out.
    relies_on_loopback: bool,
}

impl Listener {
    /// Whether to serve an HTTP request with this `Host`. A page whose own name was pointed at
    /// 127.0.0.1 (DNS rebinding) sends no `Origin` with a GET, so that name is all that gives it away.
    pub fn answers_to(&self, host: &str, settings: &Settings) -> bool {
        !self.relies_on_loopback || names_this_node(host, settings)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unguarded {
    #[error(
        "{key} is {address}, which other machines can reach, and it would admit anyone: add security.{section}.users, \
         ask for client certificates on it, or set security.{section}.allowAnonymous to true"
    )]
    Open { key: &'static str, address: SocketAddr, section: &'static str },
    #[error("mqttTlsAddress needs a certificate and a key: set security.mqtt.tls")]
    NoCertificate,
}

impl Settings {
    /// The terms on which `endpoint` opens, or `None` if it is switched off.
    pub fn listener(&self, endpoint: Endpoint) -> Result<Option<Listener>, Unguarded> {
        let (http, mqtt) = (&self.security.http, &self.security.mqtt);
        let (enabled, address, tls) = match endpoint {
            Endpoint::Api => (self.api_server_enabled, Some(self.api_address), self.security.api.tls.as_ref()),
            Endpoint::Http => (self.http_servers_enabled, Some(self.http_address), http.tls.as_ref()),
            Endpoint::Mqtt => {
                let tls = mqtt.tls.as_ref().filter(|_| self.mqtt_tls_address.is_none());
                (self.mqtt_brokers_enabled, Some(self.mqtt_address), tls)
            }
            Endpoint::MqttTls => (self.mqtt_brokers_enabled, self.mqtt_tls_address, mqtt.tls.as_ref()),
            Endpoint::MqttWebSocket => (self.mqtt_brokers_enabled, self.mqtt_web_socket_address, mqtt.tls.as_ref()),
        };
        let Some(address) = address.filter(|_| enabled) else { return Ok(None) };
        let listener = Listener { address, tls: tls.cloned(), needs_password: false, relies_on_loopback: false };
        let (section, has_users, allow_anonymous) = match endpoint {
            // Its token guards it on any address.
            Endpoint::Api => return Ok(Some(listener)),
            Endpoint::Http => ("http", !http.users.is_empty(), http.allow_anonymous),
            Endpoint::MqttTls if tls.is_none() => return Err(Unguarded::NoCertificate),
            _ => ("mqtt", !mqtt.users.is_empty(), mqtt.allow_anonymous),
        };
        if allow_anonymous || tls.is_some_and(|tls| tls.client_ca.is_some()) {
            Ok(Some(listener))
        } else if has_users {
            Ok(Some(Listener { needs_password: true, ..listener }))
        } else if address.ip().to_canonical().is_loopback() {
            Ok(Some(Listener { relies_on_loopback: true, ..listener }))
        } else {
            Err(Unguarded::Open { key: endpoint.key(), address, section })
        }
    }
}
