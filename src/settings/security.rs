//! The `security` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PasswordHash, Secret, ServerTls, Users};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Security {
    /// Tokens that the API takes besides `apiToken`.
    pub api_tokens: Vec<ApiToken>,
    /// Web pages that may call the node, such as `https://hmi.example.com`.
    pub allowed_origins: Vec<String>,
    /// Folders that deployed flows may use, besides `files/` in the data folder.
    pub allowed_folders: Vec<PathBuf>,
    /// Environment variables that deployed flows may read. `PLANT_*` allows all that start so.
    pub allowed_variables: Vec<String>,
    /// Whether deployed flows may start programs.
    pub allow_exec: bool,
    pub api: ApiSecurity,
    pub http: HttpSecurity,
    pub mqtt: MqttSecurity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ApiToken {
    pub token: Secret,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ApiSecurity {
    pub tls: Option<ServerTls>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpSecurity {
    pub tls: Option<ServerTls>,
    /// Who may send, by Basic authentication.
    pub users: Vec<HttpUser>,
    /// Admits clients that give no name, on any address.
    pub allow_anonymous: bool,
}

impl HttpSecurity {
    pub fn passwords(&self) -> Users {
        Users::new(self.users.iter().map(|user| (user.name.as_str(), &user.password_hash)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpUser {
    pub name: String,
    pub password_hash: PasswordHash,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MqttSecurity {
    pub tls: Option<ServerTls>,
    pub users: Vec<MqttUser>,
    /// Admits clients that give no name, on any address.
    pub allow_anonymous: bool,
    /// The rules for clients that are none of the `users`.
    pub anonymous: MqttRules,
}

impl MqttSecurity {
    pub fn passwords(&self) -> Users {
        Users::new(self.users.iter().filter_map(|user| Some((user.name.as_str(), user.password_hash.as_ref()?))))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MqttUser {
    /// The user name, or the common name of a client certificate.
    pub name: String,
    /// With none, this user can come in by certificate alone.
    pub password_hash: Option<PasswordHash>,
    #[serde(default)]
    pub publish: TopicRules,
    #[serde(default)]
    pub subscribe: TopicRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MqttRules {
    pub publish: TopicRules,
    pub subscribe: TopicRules,
}

/// Topic filters. A topic must match one in `allow` and none in `deny`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TopicRules {
    /// Left out, it allows every topic. Empty, it allows none.
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}
