//! What the store keeps of a flow: its versions as written, and what the operator wants of it.
//!
//! In `Table::Flows`, as JSON: `version/FLOW/` and a big-endian number; `wishes/FLOW`.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::event::Initiator;
use crate::message::{FlowId, ModuleKey, Timestamp};
use crate::store::{Result, Table, Txn, View};

const KEPT: u64 = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub flow: FlowId,
    pub number: u64,
    pub uuid: Uuid,
    /// The flow file, with its `${...}` references unresolved.
    pub text: String,
    pub deployed_at: Timestamp,
    pub by: Initiator,
    /// The folder of a file that was deployed from the `run` command line, and so is trusted.
    pub trusted_folder: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wishes {
    pub stopped: Option<Stopped>,
    /// Modules started (true) or stopped by hand.
    pub modules: BTreeMap<ModuleKey, bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stopped {
    ByOperator,
    /// By `haltOnError`, for this reason.
    Halted(String),
}

fn versions_key(flow: &FlowId) -> Vec<u8> {
    format!("version/{flow}/").into_bytes()
}

fn version_key(flow: &FlowId, number: u64) -> Vec<u8> {
    [&versions_key(flow)[..], &number.to_be_bytes()].concat()
}

fn wishes_key(flow: &FlowId) -> Vec<u8> {
    format!("wishes/{flow}").into_bytes()
}

fn put(txn: &mut Txn, key: &[u8], value: &impl Serialize) -> Result<()> {
    txn.put(Table::Flows, key, &serde_json::to_vec(value).expect("flow records have a JSON form"))
}

impl Version {
    pub fn put(&self, txn: &mut Txn) -> Result<()> {
        txn.delete(Table::Flows, &version_key(&self.flow, self.number.saturating_sub(KEPT)))?;
        put(txn, &version_key(&self.flow, self.number), self)
    }

    /// Oldest first.
    pub fn all(view: &View, flow: &FlowId) -> Result<Vec<Self>> {
        let mut versions = Vec::new();
        view.scan(Table::Flows, &versions_key(flow), |_, value| {
            versions.extend(serde_json::from_slice(value));
            ControlFlow::Continue(())
        })?;
        Ok(versions)
    }
}

impl Wishes {
    pub fn put(&self, txn: &mut Txn, flow: &FlowId) -> Result<()> {
        put(txn, &wishes_key(flow), self)
    }
}

/// The newest version of every flow.
pub fn load(view: &View) -> Result<Vec<(Version, Wishes)>> {
    let mut newest = BTreeMap::new();
    view.scan(Table::Flows, b"version/", |key, value| {
        newest.insert(&key[..key.len() - size_of::<u64>()], value);
        ControlFlow::Continue(())
    })?;
    let with_wishes = |version: Version| {
        let wishes = view.get(Table::Flows, &wishes_key(&version.flow))?;
        Ok((version, wishes.and_then(|value| serde_json::from_slice(value).ok()).unwrap_or_default()))
    };
    newest.values().filter_map(|value| serde_json::from_slice(value).ok()).map(with_wishes).collect()
}

pub fn delete(txn: &mut Txn, flow: &FlowId) -> Result<()> {
    txn.delete(Table::Flows, &wishes_key(flow))?;
    txn.delete_prefix(Table::Flows, &versions_key(flow)).map(drop)
}
