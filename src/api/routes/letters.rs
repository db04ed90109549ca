//! Dead letters.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use tokio::task::spawn_blocking;

use super::flows::AtFlow;
use super::messages::Deleted;
use crate::api::Code;
use crate::api::body::{Json, LineStream, Lines, json_lines, parse_object};
use crate::api::paging::{LARGEST_PAGE, PageQuery};
use crate::api::route::{Call, Nothing, Result};
use crate::message::{Data, FlowId, Format, ModuleKey, Value};
use crate::runtime::{LetterLine, LetterView, Page, Paging, Selection};
use crate::store::LetterId;

/// Letters that an export reads at a time.
const EXPORT_STEP: usize = 1000;

#[derive(Deserialize, JsonSchema)]
pub struct AtLetter {
    /// The flow's `id`.
    flow: FlowId,
    id: LetterId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// Only this module's letters.
    module: Option<ModuleKey>,
    /// The most items in the page. By default, 100.
    #[schemars(range(min = 1, max = LARGEST_PAGE))]
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteQuery {
    /// Only this module's letters.
    module: Option<ModuleKey>,
    /// Only these letters, as in `3,4,9`.
    #[schemars(pattern("^[0-9]+(,[0-9]+)*$"))]
    ids: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModuleQuery {
    /// An export has only this module's letters. An import gives it every letter.
    module: Option<ModuleKey>,
}

/// With neither `ids` nor `module`, every letter of the flow.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Restore {
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Vec<LetterId>")]
    ids: Option<Vec<LetterId>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ModuleKey")]
    module: Option<ModuleKey>,
    /// Replaces the `data` of the one letter in `ids`.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    data: Option<Value>,
    /// Replaces its payload with these bytes, in Base64.
    payload: Option<String>,
    /// How `payload` is read. By default, as the letter's own was.
    format: Option<Format>,
}

/// A null is not the same as leaving the key out: `"ids": null` is a slip, and `"data": null` an edit.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> std::result::Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

#[derive(Serialize, JsonSchema)]
pub struct Restored {
    restored: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Imported {
    imported: u64,
}

pub async fn list(call: Call<AtFlow, ListQuery>) -> Result<Json<Page<LetterView>>> {
    let ListQuery { module, limit, cursor } = call.query;
    let paging = PageQuery { limit, cursor }.paging()?;
    Ok(Json(call.api.runtime().dead_letters(&call.path.flow, module.as_ref(), paging).await?))
}

pub async fn show(call: Call<AtLetter>) -> Result<Json<LetterView>> {
    Ok(Json(call.api.runtime().dead_letter(&call.path.flow, call.path.id).await?))
}

pub async fn delete(call: Call<AtLetter>) -> Result<()> {
    let selection = Selection { module: None, ids: Some(vec![call.path.id]) };
    call.api.runtime().delete_dead_letters(&call.path.flow, selection).await?;
    Ok(())
}

pub async fn delete_many(call: Call<AtFlow, DeleteQuery>) -> Result<Json<Deleted>> {
    let ids = call.query.ids.map(|ids| ids.split(',').map(str::parse).collect()).transpose();
    let ids = ids.map_err(|_| Code::BadQuery.because("ids: give the ids of dead letters, as in 3,4,9"))?;
    let selection = Selection { module: call.query.module, ids };
    Ok(Json(Deleted { deleted: call.api.runtime().delete_dead_letters(&call.path.flow, selection).await? }))
}

pub async fn restore(call: Call<AtFlow, Nothing, Json<Restore>>) -> Result<Json<Restored>> {
    let (runtime, flow) = (call.api.runtime(), &call.path.flow);
    let Json(Restore { ids, module, data, payload, format }) = call.body;
    let edit = match (data, payload, format) {
        (data, None, None) => data.map(Data::from),
        (None, Some(payload), format) => {
            let bytes = BASE64_STANDARD.decode(payload);
            let bytes =
                bytes.map_err(|error| Code::BadBody.because(format!("payload: this is not Base64: {error}")))?;
            let format = match (format, ids.as_deref()) {
                (None, Some(&[id])) => runtime.dead_letter(flow, id).await?.content.format,
                _ => format.unwrap_or_default(),
            };
            Some(Data::raw(bytes, format))
        }
        _ => return Err(Code::BadBody.because("an edit is either data, or payload with an optional format")),
    };
    let largest = call.api.settings().limits.max_message_size;
    if edit.as_ref().is_some_and(|edit| edit.bytes().len() > largest.as_usize()) {
        let detail = format!("the edit is larger than limits.maxMessageSize ({largest})");
        return Err(Code::TooLarge.because(detail).with("limit", largest.0));
    }
    Ok(Json(Restored { restored: runtime.restore_dead_letters(flow, Selection { module, ids }, edit).await? }))
}

pub async fn export(Call { api, path, query, .. }: Call<AtFlow, ModuleQuery>) -> Result<LineStream> {
    let step = move |from| {
        let (api, flow, module) = (api.clone(), path.flow.clone(), query.module.clone());
        async move {
            let paging = Paging { from, limit: EXPORT_STEP };
            let page = api.runtime().export_dead_letters(&flow, module.as_ref(), paging).await?;
            let next = page.next.and(page.items.last()).map(|line| line.id + 1);
            Result::Ok((spawn_blocking(|| json_lines(page.items)).await?, next))
        }
    };
    // The first step comes before the status, so that a wrong flow or module is refused as usual.
    let (first, next) = step(0).await?;
    let rest = stream::try_unfold(next, move |from| {
        let step = from.map(&step);
        async move { if let Some(step) = step { step.await.map(Some) } else { Ok(None) } }
    });
    Ok(LineStream(stream::iter([Ok(first)]).chain(rest).boxed_local()))
}

pub async fn import(call: Call<AtFlow, ModuleQuery, Lines>) -> Result<Json<Imported>> {
    let (runtime, flow, Lines(text)) = (call.api.runtime(), &call.path.flow, call.body);
    runtime.flow(flow)?;
    let lines = spawn_blocking(move || letter_lines(&text)).await??;
    Ok(Json(Imported { imported: runtime.import_dead_letters(flow, call.query.module.as_ref(), lines).await? }))
}

fn letter_lines(text: &[u8]) -> Result<Vec<LetterLine>> {
    let filled = text.split(|byte| *byte == b'\n').zip(1_u64..).filter(|(line, _)| !line.trim_ascii().is_empty());
    let letter = |(line, number)| {
        parse_object(line).map_err(|reason| {
            let reason = reason.replace(" at line 1 column ", " at column ");
            let detail = format!("the line does not hold a dead letter as Millrace exports them: {reason}");
            Code::BadLine.because(detail).with("line", number)
        })
    };
    filled.map(letter).collect()
}
