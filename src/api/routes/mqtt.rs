//! The sessions of the embedded broker.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::Code;
use crate::api::body::Json;
use crate::api::paging::PageQuery;
use crate::api::route::{Call, Nothing, Result};
use crate::mqtt::broker::SessionView;
use crate::runtime::{Page, RuntimeError};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AtSession {
    client_id: String,
}

pub async fn list(call: Call<Nothing, PageQuery>) -> Result<Json<Page<SessionView>>> {
    // A client may take a module's id for its own, and a cursor must tell the two apart.
    let key =
        |session: &SessionView| format!("{}-{}", if session.module { "module" } else { "client" }, session.client_id);
    call.query.page_by_key(call.api.broker().sessions().into_iter().map(|session| (key(&session), session)))
}

pub async fn delete(call: Call<AtSession>) -> Result<()> {
    let id = &call.path.client_id;
    let existed = call.api.broker().delete_session(id).await.map_err(RuntimeError::from)?;
    existed.then_some(()).ok_or_else(|| Code::NoSuchSession.because(format!("no MQTT client {id:?} has a session")))
}
