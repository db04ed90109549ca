//! The node's settings, and the guards that follow from them: secrets, folders, TLS and who may connect.
//!
//! - Defaults are safe: everything listens on loopback, and a deployed flow reaches no variable and
//!   no folder but `files/`.
//! - A value that [`Access`] resolves is known to [`redact`] before any module sees it.
//! - Nothing here is initialised until it is used.

mod access;
mod arguments;
mod check;
mod cluster;
mod file;
mod keys;
mod limits;
mod listener;
mod load;
mod node;
mod origin;
mod redact;
mod reference;
mod secret;
mod security;
pub mod tls;
mod units;
mod users;

#[cfg(test)]
mod tests;

pub use access::{Access, AccessError, URL_VALUE};
pub use arguments::{Override, lift_overrides};
pub use cluster::{ClusterSettings, Partition, Quorum, Role, Zone};
pub use limits::Limits;
pub use listener::{Endpoint, Listener, Unguarded};
pub use load::SettingsError;
pub use node::{InvalidLevel, LogLevel, Logging, PersistenceSettings, Settings};
pub use origin::origin_allowed;
pub use redact::{conceal, redact};
pub use reference::{InvalidReference, Part, Reference, Unresolved, split_references};
pub use secret::Secret;
pub use security::{
    ApiSecurity, ApiToken, HttpSecurity, HttpUser, MqttRules, MqttSecurity, MqttUser, Security, TopicRules,
};
pub use tls::{ClientTls, ServerTls, TlsError};
pub use units::{InvalidQuantity, Period, Size};
pub use users::{HashError, PasswordHash, Users, hash_password};
