//! Flows and their versions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::body::{FlowFile, Json};
use crate::api::paging::PageQuery;
use crate::api::route::{Call, Nothing, Result};
use crate::event::Initiator;
use crate::message::FlowId;
use crate::runtime::{Deploy, Deployed, FlowView, Page, VersionView};

#[derive(Deserialize, JsonSchema)]
pub struct AtFlow {
    /// The flow's `id`.
    pub flow: FlowId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// Makes the change on every node of the cluster, present and future.
    #[serde(default)]
    cluster: bool,
    /// Deletes the queued messages, dead letters and state that the change would orphan.
    #[serde(default)]
    discard: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// By default, the version before the current one.
    version: Option<u64>,
    /// Deletes the queued messages, dead letters and state that the change would orphan.
    #[serde(default)]
    discard: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct FlowWithText {
    #[serde(flatten)]
    flow: FlowView,
    /// The flow file as it was deployed.
    text: String,
}

pub async fn list(call: Call<Nothing, PageQuery>) -> Result<Json<Page<FlowView>>> {
    call.query.page_by_key(call.api.runtime().flows().into_iter().map(|flow| (flow.id.clone(), flow)))
}

pub async fn show(call: Call<AtFlow>) -> Result<Json<FlowWithText>> {
    let (runtime, id) = (call.api.runtime(), &call.path.flow);
    Ok(Json(FlowWithText { flow: runtime.flow(id)?, text: runtime.flow_text(id)? }))
}

pub async fn deploy(call: Call<AtFlow, Change, FlowFile>) -> Result<Json<Deployed>> {
    let (FlowFile(text), id, discard) = (call.body, Some(call.path.flow), call.query.discard);
    let deploy = Deploy { text, id, by: Initiator::Cloud, trusted_folder: None, discard };
    let runtime = call.api.runtime();
    Ok(Json(if call.query.cluster { runtime.deploy_everywhere(deploy).await? } else { runtime.deploy(deploy).await? }))
}

pub async fn delete(call: Call<AtFlow, Change>) -> Result<()> {
    let (runtime, id, Change { cluster, discard }) = (call.api.runtime(), &call.path.flow, call.query);
    let deleted =
        if cluster { runtime.delete_everywhere(id, discard).await } else { runtime.delete(id, discard).await };
    Ok(deleted?)
}

pub async fn start(call: Call<AtFlow>) -> Result<Json<FlowView>> {
    Ok(Json(call.api.runtime().set_flow(&call.path.flow, true).await?))
}

pub async fn stop(call: Call<AtFlow>) -> Result<Json<FlowView>> {
    Ok(Json(call.api.runtime().set_flow(&call.path.flow, false).await?))
}

pub async fn versions(call: Call<AtFlow, PageQuery>) -> Result<Json<Page<VersionView>>> {
    call.query.page(call.api.runtime().versions(&call.path.flow).await?)
}

pub async fn rollback(call: Call<AtFlow, Rollback>) -> Result<Json<Deployed>> {
    Ok(Json(call.api.runtime().rollback(&call.path.flow, call.query.version, call.query.discard).await?))
}
