//! What the registry keeps in the backbone.
//!
//! No key is ever deleted, so of two readings of a key the one with the higher revision is the later.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::backbone::{Entry, Key};
use crate::settings::Role;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub boot: Uuid,
    /// Counts the times that the name was taken up. A term that has ended never resumes.
    pub term: u64,
    pub alive: bool,
    /// The holder's own `leaseTimeout`, by which the others must judge it. None where it is alone.
    pub timeout: Option<std::time::Duration>,
    pub offer: Offer,
}

/// What a node tells the others about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    pub zone: String,
    pub tags: Vec<String>,
    pub roles: Vec<Role>,
    pub groups: BTreeSet<String>,
    /// The claims that it would take.
    pub bids: BTreeMap<String, Fitness>,
}

/// The fittest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fitness {
    Sound,
    Ailing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub node: String,
    pub term: u64,
}

/// A claim that several nodes can hold has a slot for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub claim: String,
    pub number: usize,
}

impl Slot {
    pub fn of_partition(name: &str) -> Self {
        Self { claim: format!("partition:{name}"), number: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Lease(String, Lease),
    Claim(Slot, Option<Owner>),
    Drained(String, bool),
}

impl Record {
    pub fn prefix() -> Key {
        Key::new("registry")
    }

    pub fn key(&self) -> Key {
        let prefix = Self::prefix();
        match self {
            Self::Lease(node, _) => prefix.join("lease").join(node),
            Self::Claim(slot, _) => prefix.join("claim").join(&slot.claim).join(&slot.number.to_string()),
            Self::Drained(node, _) => prefix.join("drained").join(node),
        }
    }

    pub fn value(&self) -> Bytes {
        let json = match self {
            Self::Lease(_, lease) => serde_json::to_vec(lease),
            Self::Claim(_, owner) => serde_json::to_vec(owner),
            Self::Drained(_, drained) => serde_json::to_vec(drained),
        };
        json.expect("records are plain JSON").into()
    }

    /// `None` for a record that only a later version knows.
    pub fn read(Entry { key, value, .. }: &Entry) -> Option<Self> {
        let mut parts = key.parts().skip(1);
        let (kind, name) = (parts.next()?, parts.next()?);
        Some(match kind.as_str() {
            "lease" => Self::Lease(name, serde_json::from_slice(value).ok()?),
            "claim" => {
                let slot = Slot { claim: name, number: parts.next()?.parse().ok()? };
                Self::Claim(slot, serde_json::from_slice(value).ok()?)
            }
            "drained" => Self::Drained(name, serde_json::from_slice(value).ok()?),
            _ => return None,
        })
    }
}
