//! The contents of `cluster`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::check::{Fault, distinct, within};
use super::{ClientTls, Period, Secret};

/// How this node joins others. With no `url` it is a cluster of one, on its own store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterSettings {
    /// The NATS servers, as `nats://a:4222,nats://b:4222`. `tls://` insists on TLS.
    pub url: Option<String>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    /// A NATS `.creds` file.
    pub credentials_file: Option<PathBuf>,
    /// If set, TLS is required.
    pub tls: Option<ClientTls>,
    /// The servers' monitoring addresses, as `http://a:8222`, where the node checks `sync_interval`.
    pub monitor_urls: Vec<String>,
    /// Clusters with different names can share one NATS.
    pub name: String,
    /// How many servers keep each write. By default 3, or 1 on a lone server.
    #[schemars(range(min = 1, max = 5))]
    pub replicas: Option<usize>,
    /// How long a node can be silent before others take what it owns.
    pub lease_timeout: Period,
    pub zone: String,
    pub tags: Vec<String>,
    pub roles: Vec<Role>,
    pub zones: Vec<Zone>,
    pub partitions: Vec<Partition>,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            url: None,
            user: None,
            password: None,
            token: None,
            credentials_file: None,
            tls: None,
            monitor_urls: Vec::new(),
            name: "millrace".into(),
            replicas: None,
            lease_timeout: Period(Duration::from_secs(4)),
            zone: "default".into(),
            tags: Vec::new(),
            roles: vec![Role::Producer, Role::Consumer],
            zones: Vec::new(),
            partitions: Vec::new(),
        }
    }
}

/// Whether a node submits jobs or runs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Producer,
    Consumer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Zone {
    pub name: String,
    /// Names of nodes.
    #[serde(default)]
    pub members: Vec<String>,
    /// How many members must be alive: a count, or a percentage such as `51%`.
    #[schemars(with = "Option<String>")]
    pub quorum: Option<Quorum>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Partition {
    pub name: String,
    /// The nodes that own it whenever they are alive, the most preferred first.
    #[serde(default)]
    pub preferred_nodes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Quorum {
    Count(usize),
    Percent(usize),
}

impl Quorum {
    /// How many of so many members must be alive.
    pub fn needed(self, members: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (members * percent).div_ceil(100),
        }
    }
}

impl TryFrom<String> for Quorum {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let quorum = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|it| (1..=100).contains(it)).map(Self::Percent),
            None => text.parse().ok().filter(|count| *count > 0).map(Self::Count),
        };
        quorum.ok_or_else(|| format!("{text:?} is not a quorum: give a count such as 2, or a percentage such as 51%"))
    }
}

impl From<Quorum> for String {
    fn from(quorum: Quorum) -> Self {
        match quorum {
            Quorum::Count(count) => count.to_string(),
            Quorum::Percent(percent) => format!("{percent}%"),
        }
    }
}

impl ClusterSettings {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.url.iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    pub(super) fn check(&self) -> Result<(), Fault> {
        let fault = |key: &str, reason: &str| Err((format!("cluster.{key}"), reason.into()));
        // No complaint quotes an address, which may hold a password.
        for server in self.servers() {
            let Some(url) = address(server, ["nats", "tls"]) else {
                return fault("url", "write the servers like nats://a:4222,nats://b:4222");
            };
            if !url.username().is_empty() || url.password().is_some() {
                return fault("url", "put credentials in cluster.user and cluster.password, or in cluster.token");
            }
        }
        if self.monitor_urls.iter().any(|url| address(url, ["http", "https"]).is_none()) {
            return fault("monitorUrls", "write each like http://a:8222");
        }
        if self.user.is_some() != self.password.is_some() {
            return fault("user", "cluster.user and cluster.password go together: set both or neither");
        }
        if self.name.len() > 32 || !self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return fault("name", "use up to 32 letters, digits and hyphens");
        }
        let seconds = |count| Period(Duration::from_secs(count));
        within("cluster.leaseTimeout", self.lease_timeout, seconds(1)..=seconds(3600))?;
        for (index, zone) in self.zones.iter().enumerate() {
            let members = zone.members.iter().collect::<HashSet<_>>().len();
            if members > 0 && zone.quorum.is_some_and(|quorum| quorum.needed(members) > members) {
                return fault(&format!("zones[{index}].quorum"), "it is more than the zone has members");
            }
        }
        distinct("cluster.zones", self.zones.iter().map(|zone| &zone.name))?;
        distinct("cluster.partitions", self.partitions.iter().map(|partition| &partition.name))
    }
}

fn address(text: &str, schemes: [&str; 2]) -> Option<Url> {
    Url::parse(text).ok().filter(|url| schemes.contains(&url.scheme()) && url.has_host())
}
