//! The contents of `nodeConfiguration`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{ClusterSettings, Limits, Period, Secret, Security, Size};

/// The settings of one node. In an address, port 0 takes any free port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The node's name. By default, the host name.
    pub name: String,
    /// Holds the store, the logs and the generated API token.
    pub data_directory: PathBuf,
    pub http_servers_enabled: bool,
    #[schemars(extend("format" = "address"))]
    pub http_address: SocketAddr,
    pub mqtt_brokers_enabled: bool,
    #[schemars(extend("format" = "address"))]
    pub mqtt_address: SocketAddr,
    /// A second MQTT listener. It takes `security.mqtt.tls`, and leaves `mqttAddress` plain.
    #[schemars(extend("format" = "address"))]
    pub mqtt_tls_address: Option<SocketAddr>,
    /// A listener for MQTT over WebSocket.
    #[schemars(extend("format" = "address"))]
    pub mqtt_web_socket_address: Option<SocketAddr>,
    pub api_server_enabled: bool,
    #[schemars(extend("format" = "address"))]
    pub api_address: SocketAddr,
    /// With none, the first start writes one to the data folder.
    pub api_token: Option<Secret>,
    pub persistence_settings: PersistenceSettings,
    pub logging: Logging,
    pub security: Security,
    pub limits: Limits,
    pub cluster: ClusterSettings,
    /// The file that these settings were read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        Self {
            name: host_name(),
            data_directory: "data".into(),
            http_servers_enabled: true,
            http_address: loopback(9090),
            mqtt_brokers_enabled: true,
            mqtt_address: loopback(1883),
            mqtt_tls_address: None,
            mqtt_web_socket_address: None,
            api_server_enabled: true,
            api_address: loopback(9191),
            api_token: None,
            persistence_settings: PersistenceSettings::default(),
            logging: Logging::default(),
            security: Security::default(),
            limits: Limits::default(),
            cluster: ClusterSettings::default(),
            file: None,
        }
    }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PersistenceSettings {
    /// How long a dead letter stays in the store. Fractions are allowed.
    #[schemars(range(min = 0, max = 876_000))]
    pub dead_letter_hours_to_live: f64,
    /// Whether an expired dead letter goes to an archive file. If not, it is deleted.
    pub archive_expired: bool,
    /// With none, the volume's free space less a reserve.
    pub max_disk_usage: Option<Size>,
}

impl Default for PersistenceSettings {
    fn default() -> Self {
        Self { dead_letter_hours_to_live: 24.0, archive_expired: true, max_disk_usage: None }
    }
}

impl PersistenceSettings {
    pub fn dead_letter_lifetime(&self) -> Duration {
        Duration::try_from_secs_f64(self.dead_letter_hours_to_live * 3600.0).unwrap_or(Period::LONGEST)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Logging {
    pub level: LogLevel,
    /// The size at which the log moves on to another file.
    pub max_file_size: Size,
    /// How many log files are kept. With 0, the log goes to standard error alone.
    pub max_files: usize,
}

impl Default for Logging {
    fn default() -> Self {
        Self { level: LogLevel::Info, max_file_size: Size(10_000_000), max_files: 31 }
    }
}

/// How serious a log line is, the most serious first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a level: use error, warn, info, debug or trace")]
pub struct InvalidLevel(String);

impl FromStr for LogLevel {
    type Err = InvalidLevel;

    /// In any case, and by .NET's names too.
    fn from_str(text: &str) -> Result<Self, InvalidLevel> {
        match text.to_ascii_lowercase().as_str() {
            "warning" => Ok(Self::Warn),
            "information" => Ok(Self::Info),
            other => other.parse::<log::Level>().map(Self::from).map_err(|_| InvalidLevel(text.into())),
        }
    }
}

impl<'de> Deserialize<'de> for LogLevel {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}

impl From<LogLevel> for log::Level {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::Error,
            LogLevel::Warn => Self::Warn,
            LogLevel::Info => Self::Info,
            LogLevel::Debug => Self::Debug,
            LogLevel::Trace => Self::Trace,
        }
    }
}

impl From<log::Level> for LogLevel {
    fn from(level: log::Level) -> Self {
        match level {
            log::Level::Error => Self::Error,
            log::Level::Warn => Self::Warn,
            log::Level::Info => Self::Info,
            log::Level::Debug => Self::Debug,
            log::Level::Trace => Self::Trace,
        }
    }
}
