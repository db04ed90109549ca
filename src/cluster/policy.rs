//! Start policies, as flow files write them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Start {
    /// When its flow starts.
    #[default]
    WithFlow,
    /// When it is started through the API.
    Manual,
    /// On one node of the cluster at a time.
    SingleNode,
    Nodes(
        /// On up to this many nodes at a time.
        #[schemars(range(min = 1, max = 1024))]
        usize,
    ),
    Zone(
        /// On every node of this zone.
        String,
    ),
    Partitions(
        /// On each node that owns one of these partitions.
        #[schemars(length(min = 1))]
        Vec<String>,
    ),
}

impl Start {
    /// Whether the cluster chooses the nodes.
    pub fn is_placed(&self) -> bool {
        !matches!(self, Self::WithFlow | Self::Manual)
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WithFlow => f.write_str("withFlow"),
            Self::Manual => f.write_str("manual"),
            Self::SingleNode => f.write_str("singleNode"),
            Self::Nodes(count) => write!(f, "nodes: {count}"),
            Self::Zone(name) => write!(f, "zone: {name}"),
            Self::Partitions(names) => write!(f, "partitions: {}", names.join(", ")),
        }
    }
}
