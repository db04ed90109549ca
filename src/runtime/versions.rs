//! What the store keeps of a flow: its versions as written, and what the operator wants of it.
//!
//! In `Table::Flows`, as JSON: `version/FLOW/` and a big-endian number; `wishes/FLOW`; and
//! `spare/FLOW`, a copy of the newest version, so that one damaged row neither loses a flow nor brings back an older one.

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
    /// The fingerprint of the flow as `run` last deployed it from a file.
    pub file: Option<String>,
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

fn spare_key(flow: &FlowId) -> Vec<u8> {
    format!("spare/{flow}").into_bytes()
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
        put(txn, &spare_key(&self.flow), self)?;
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
    let mut candidates: Vec<_> = newest.into_values().collect();
    view.scan(Table::Flows, b"spare/", |_, value| {
        candidates.push(value);
        ControlFlow::Continue(())
    })?;
    let mut versions: Vec<Version> =
        candidates.into_iter().filter_map(|value| serde_json::from_slice(value).ok()).collect();
    versions.sort_by(|one, other| (&one.flow, other.number).cmp(&(&other.flow, one.number)));
    versions.dedup_by(|older, newer| older.flow == newer.flow);
    let with_wishes = |version: Version| {
        let wishes = view.get(Table::Flows, &wishes_key(&version.flow))?;
        Ok((version, wishes.and_then(|value| serde_json::from_slice(value).ok()).unwrap_or_default()))
    };
    versions.into_iter().map(with_wishes).collect()
}

pub fn delete(txn: &mut Txn, flow: &FlowId) -> Result<()> {
    txn.delete(Table::Flows, &wishes_key(flow))?;
    txn.delete(Table::Flows, &spare_key(flow))?;
    txn.delete_prefix(Table::Flows, &versions_key(flow)).map(drop)
}
