//! The cluster and its nodes.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::Api;
use crate::api::body::Json;
use crate::api::route::{Call, Result};
use crate::cluster::{Cluster, ClusterView};
use crate::runtime::RuntimeError;

#[derive(Deserialize, JsonSchema)]
pub struct AtNode {
    /// The node's name.
    node: String,
}

pub async fn show(call: Call) -> Result<Json<ClusterView>> {
    Ok(Json(cluster(&call.api).view()))
}

pub async fn drain(call: Call<AtNode>) -> Result<Json<ClusterView>> {
    set_drained(call, true).await
}

pub async fn resume(call: Call<AtNode>) -> Result<Json<ClusterView>> {
    set_drained(call, false).await
}

async fn set_drained(call: Call<AtNode>, drained: bool) -> Result<Json<ClusterView>> {
    cluster(&call.api).set_drained(&call.path.node, drained).await.map_err(RuntimeError::from)?;
    Ok(Json(cluster(&call.api).view()))
}

pub(super) fn cluster(api: &Api) -> &Cluster {
    &api.runtime().parts().services.cluster
}
