//! The node itself: its health, its log, and what it can run.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::body::Json;
use crate::api::paging::{LARGEST_PAGE, PageQuery};
use crate::api::route::{Call, Nothing, Result};
use crate::api::{Api, Code};
use crate::cluster;
use crate::event::Status;
use crate::flow;
use crate::ingest::HttpStats;
use crate::logs::{LogEntry, LogFilter};
use crate::message::FlowId;
use crate::module::{Example, Kind, ModuleType};
use crate::mqtt::broker::{SessionView, Stats};
use crate::runtime::NodeStanding;
use crate::runtime::Page;
use crate::settings::LogLevel;
use crate::store::DiskUsage;

#[derive(Serialize, JsonSchema)]
pub struct Ready {
    ready: bool,
}

/// The URL of each listener, or null where it is switched off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Addresses {
    pub api: Option<String>,
    pub http: Option<String>,
    pub mqtt: Option<String>,
    pub mqtt_tls: Option<String>,
    pub mqtt_web_socket: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    pub name: String,
    pub version: String,
    pub uptime_seconds: u64,
    /// Of the disk, the broker and the cluster. Each flow has its own.
    pub status: Status,
    /// Null while the status is Ok.
    pub reason: Option<String>,
    pub data_directory: String,
    pub addresses: Addresses,
    pub disk: DiskUsage,
    pub cluster: cluster::Condition,
    pub http: HttpStats,
    pub mqtt: Stats,
    /// The MQTT sessions that have no room, so that their publishers wait.
    pub full_sessions: Vec<SessionView>,
}

impl NodeView {
    pub(super) fn of(api: &Api) -> Self {
        let (settings, store) = (api.settings(), &api.runtime().parts().store);
        let NodeStanding { status, reason, disk, cluster, full_sessions } = NodeStanding::of(api.runtime().parts());
        let folder = std::path::absolute(store.folder()).unwrap_or_else(|_| PathBuf::from(store.folder()));
        Self {
            name: settings.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: api.0.started.elapsed().as_secs(),
            status,
            reason,
            cluster,
            data_directory: folder.display().to_string(),
            addresses: api.0.addresses.lock().clone(),
            disk,
            http: api.runtime().parts().services.ingest.stats(),
            mqtt: api.broker().stats(),
            full_sessions,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ModuleTypeView {
    r#type: &'static str,
    kind: Kind,
    description: Option<String>,
    /// The JSON Schema of its own settings.
    schema: Value,
    example: ExampleView,
}

#[derive(Serialize, JsonSchema)]
struct ExampleView {
    /// As YAML.
    settings: &'static str,
    input: &'static str,
    output: &'static str,
}

impl ModuleTypeView {
    fn of(module: &ModuleType) -> Self {
        let mut generator = SchemaSettings::draft07().with(|it| it.inline_subschemas = true).into_generator();
        let (schema, Example { settings, input, output }) =
            ((module.schema)(&mut generator).to_value(), module.example);
        let description = schema["description"].as_str().map(Into::into);
        let example = ExampleView { settings, input, output };
        Self { r#type: module.name, kind: module.kind, description, schema, example }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// Only this flow's lines.
    flow: Option<FlowId>,
    /// Only the lines of the module with this key or name.
    module: Option<String>,
    /// This level and the more serious ones.
    level: Option<LogLevel>,
    /// The most lines in the page. By default, 100.
    #[schemars(range(min = 1, max = LARGEST_PAGE))]
    limit: Option<usize>,
    /// The `next` of an earlier page, which is never null. With none, the page ends at the latest line.
    cursor: Option<String>,
}

pub async fn health(call: Call) -> Result<Json<Ready>> {
    let ready = call.api.0.ready.load(Relaxed);
    if ready { Ok(Json(Ready { ready })) } else { Err(Code::NotReady.because("the node is starting or stopping")) }
}

pub async fn show(call: Call) -> Result<Json<NodeView>> {
    Ok(Json(NodeView::of(&call.api)))
}

pub async fn openapi(_: Call) -> Result<Json<Value>> {
    Ok(Json(crate::api::openapi::document(&super::all())))
}

pub async fn catalog(call: Call<Nothing, PageQuery>) -> Result<Json<Page<ModuleTypeView>>> {
    let types = call.api.runtime().parts().catalog.iter();
    call.query.page_by_key(types.map(|module| (module.name.to_owned(), ModuleTypeView::of(module))))
}

pub async fn schema(call: Call) -> Result<Json<Value>> {
    Ok(Json(flow::schema(call.api.runtime().parts().catalog)))
}

pub async fn logs(call: Call<Nothing, LogQuery>) -> Result<Json<Page<LogEntry>>> {
    let LogQuery { flow, module, level, limit, cursor } = call.query;
    let (flow, page) = (flow.map(|id| id.to_string()), PageQuery { limit, cursor });
    let found =
        call.api.0.logs.recent(&LogFilter { flow, module, level, after: page.cursor()?, limit: Some(page.limit()?) });
    Ok(Json(Page { items: found.items, total: found.total as u64, next: Some(found.next.to_string()) }))
}
