//! The modules of deployed flows.

use schemars::JsonSchema;
use serde::Deserialize;

use super::flows::AtFlow;
use crate::api::body::Json;
use crate::api::paging::PageQuery;
use crate::api::route::{Call, Nothing, Result};
use crate::message::{FlowId, ModuleId, ModuleKey};
use crate::runtime::{ModuleView, Page};

#[derive(Deserialize, JsonSchema)]
pub struct AtModule {
    /// The flow's `id`.
    flow: FlowId,
    /// The module's key.
    module: ModuleKey,
}

impl AtModule {
    pub fn id(&self) -> ModuleId {
        ModuleId { flow: self.flow.clone(), key: self.module.clone() }
    }
}

pub async fn list_all(call: Call<Nothing, PageQuery>) -> Result<Json<Page<ModuleView>>> {
    call.query.page(call.api.runtime().modules(None).await?)
}

pub async fn list(call: Call<AtFlow, PageQuery>) -> Result<Json<Page<ModuleView>>> {
    call.query.page(call.api.runtime().modules(Some(&call.path.flow)).await?)
}

pub async fn show(call: Call<AtModule>) -> Result<Json<ModuleView>> {
    Ok(Json(call.api.runtime().module(&call.path.id()).await?))
}

pub async fn start(call: Call<AtModule>) -> Result<Json<ModuleView>> {
    Ok(Json(call.api.runtime().set_module(&call.path.id(), true).await?))
}

pub async fn stop(call: Call<AtModule>) -> Result<Json<ModuleView>> {
    Ok(Json(call.api.runtime().set_module(&call.path.id(), false).await?))
}
