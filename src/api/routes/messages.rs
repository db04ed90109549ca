//! The messages in a module's persistent queue.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::modules::AtModule;
use crate::api::body::Json;
use crate::api::paging::PageQuery;
use crate::api::route::{Call, Result};
use crate::runtime::{MessageView, Page, Which};

#[derive(Deserialize, JsonSchema)]
pub struct AtMessage {
    #[serde(flatten)]
    module: AtModule,
    /// The message's place in the queue, or `head` for the oldest.
    #[serde(deserialize_with = "which")]
    #[schemars(with = "String", pattern("^(head|[0-9]{1,19})$"))]
    id: Which,
}

fn which<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Which, D::Error> {
    match String::deserialize(input)?.as_str() {
        "head" => Ok(Which::Head),
        id => {
            id.parse().map(Which::Id).map_err(|_| de::Error::custom("give the id from the list of messages, or head"))
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    pub deleted: u64,
}

pub async fn list(call: Call<AtModule, PageQuery>) -> Result<Json<Page<MessageView>>> {
    Ok(Json(call.api.runtime().messages(&call.path.id(), call.query.paging()?).await?))
}

pub async fn delete_all(call: Call<AtModule>) -> Result<Json<Deleted>> {
    Ok(Json(Deleted { deleted: call.api.runtime().delete_messages(&call.path.id()).await? }))
}

pub async fn show(call: Call<AtMessage>) -> Result<Json<MessageView>> {
    Ok(Json(call.api.runtime().message(&call.path.module.id(), call.path.id).await?))
}

pub async fn delete(call: Call<AtMessage>) -> Result<()> {
    Ok(call.api.runtime().delete_message(&call.path.module.id(), call.path.id).await?)
}

pub async fn dead_letter(call: Call<AtMessage>) -> Result<()> {
    Ok(call.api.runtime().dead_letter_message(&call.path.module.id(), call.path.id).await?)
}
