//! `/metrics`. Every value is read when it is asked for, so metrics cost a message nothing.

use std::fmt;

use actix_web::HttpResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use schemars::{SchemaGenerator, json_schema};

use super::node::NodeView;
use crate::api::Code;
use crate::api::body::{Answer, Content};
use crate::api::route::{Call, Result};
use crate::runtime::{FlowView, LATENCY_BOUNDS, ModuleState, ModuleView};

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics(String);

impl Answer for Metrics {
    fn into_response(self) -> HttpResponse {
        HttpResponse::Ok().content_type(MEDIA_TYPE).body(self.0)
    }

    fn content(_: &mut SchemaGenerator) -> Content {
        vec![(MEDIA_TYPE, json_schema!({ "type": "string" }))]
    }
}

pub async fn scrape(call: Call) -> Result<Metrics> {
    let runtime = call.api.runtime();
    let scrape =
        Scrape { node: NodeView::of(&call.api), flows: runtime.flows(), modules: runtime.modules(None).await? };
    let written = tokio::task::spawn_blocking(|| {
        let (mut registry, mut page) = (Registry::with_prefix("millrace"), String::new());
        registry.register_collector(Box::new(scrape));
        text::encode(&mut page, &registry).map(|()| Metrics(page))
    });
    written.await?.map_err(|error| Code::Internal.because(error))
}

#[derive(Debug)]
struct Scrape {
    node: NodeView,
    flows: Vec<FlowView>,
    modules: Vec<ModuleView>,
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        node(&mut out, &self.node)?;
        flows(&mut out, &self.flows)?;
        modules(&mut out, &self.modules)
    }
}

fn node(out: &mut DescriptorEncoder, node: &NodeView) -> fmt::Result {
    let named = vec![(node, vec![("name", node.name.as_str()), ("version", node.version.as_str())])];
    Series { out, rows: named }.gauge("node_info", "Always 1", |_| 1_u64)?;
    let mut series = Series { out, rows: vec![(node, Vec::new())] };
    series.gauge("node_uptime_seconds", "Time since the node started", |it| it.uptime_seconds)?;
    series.gauge("node_status", "0 Ok, 1 Warning, 2 Error", |it| it.status as u64)?;
    series.gauge("disk_used_bytes", "What the data folder takes", |it| it.disk.used)?;
    series.gauge("disk_room_bytes", "What can still be added", |it| it.disk.room)?;
    series.gauge("disk_store_file_bytes", "The store's file, with its free pages", |it| it.disk.file_size)?;
    series.gauge("disk_growth_bytes_per_second", "Over the last minute", |it| it.disk.growth_per_second)?;
    series.gauge("disk_full_queues", "Queues at their share of the disk", |it| it.disk.refused.len())?;
    series.gauge("disk_damaged_files", "Files of damaged data that was set aside", |it| it.disk.damaged)?;
    series.gauge("http_connections", "Open connections, WebSockets among them", |it| it.http.connections)?;
    series.counter("http_received_messages", "Read from requests and frames", |it| it.http.messages_received)?;
    series.counter("http_received_bytes", "Their bodies and frames", |it| it.http.bytes_received)?;
    series.gauge("mqtt_connections", "Open connections", |it| it.mqtt.connections)?;
    series.gauge("mqtt_sessions", "Sessions, connected or not", |it| it.mqtt.sessions)?;
    series.gauge("mqtt_full_sessions", "Sessions whose publishers wait", |it| it.full_sessions.len())?;
    series.gauge("mqtt_retained", "Retained messages", |it| it.mqtt.retained)?;
    series.counter("mqtt_received_messages", "From clients and flows", |it| it.mqtt.messages_received)?;
    series.counter("mqtt_sent_messages", "To clients and flows", |it| it.mqtt.messages_sent)?;
    series.counter("mqtt_dropped_messages", "Refused, expired or ended with a session", |it| it.mqtt.dropped)?;
    series.counter("mqtt_received_bytes", "Bytes received", |it| it.mqtt.bytes_received)?;
    series.counter("mqtt_sent_bytes", "Bytes sent", |it| it.mqtt.bytes_sent)
}

fn flows(out: &mut DescriptorEncoder, flows: &[FlowView]) -> fmt::Result {
    let mut series = Series { out, rows: flows.iter().map(|flow| (flow, vec![("flow", flow.id.as_str())])).collect() };
    series.gauge("flow_running", "1 while the flow runs", |it| u64::from(it.running))?;
    series.gauge("flow_status", "0 Ok, 1 Warning, 2 Error", |it| it.health.status as u64)?;
    series.gauge("flow_version", "The deploys that changed something", |it| it.version)
}

fn modules(out: &mut DescriptorEncoder, modules: &[ModuleView]) -> fmt::Result {
    let rows = modules.iter().map(|module| {
        let flow = module.module_id.split('.').next().unwrap_or_default();
        (module, vec![("flow", flow), ("module", module.key.as_str())])
    });
    let mut series = Series { out, rows: rows.collect() };
    series.counter("module_received", "Messages received", |it| it.counts.counts.received)?;
    series.counter("module_completed", "Messages completed", |it| it.counts.counts.completed)?;
    series.counter("module_failed", "Failures that went back to a caller", |it| it.counts.counts.failed)?;
    series.counter("module_dropped", "Messages dropped or deleted", |it| it.counts.counts.dropped)?;
    series.counter("module_dead_lettered", "Messages that failed for good", |it| it.counts.counts.dead_lettered)?;
    series.gauge("module_queued", "Messages in the queue", |it| it.counts.queued)?;
    series.gauge("module_backlog_bytes", "The size of the queue", |it| it.backlog.bytes)?;
    series.gauge("module_backlog_age_seconds", "Of the oldest message", |it| it.backlog.age_seconds.unwrap_or(0.0))?;
    series.gauge("module_dead_letters", "Dead letters in the store", |it| it.dead_letters)?;
    series.gauge("module_running", "1 while the module runs", |it| u64::from(it.state == ModuleState::Started))?;
    series.gauge("module_status", "0 Ok, 1 Warning, 2 Error", |it| it.health.status as u64)?;
    let help = "From a message's arrival at the node until the module finished it";
    series.write("module_latency_seconds", help, MetricType::Histogram, |module, out| {
        let (bounds, counts) =
            (LATENCY_BOUNDS.into_iter().chain([f64::INFINITY]), module.latency.buckets.iter().copied());
        let buckets: Vec<_> = bounds.zip(counts.clone()).collect();
        out.encode_histogram::<NoLabelSet>(module.latency.sum_seconds, counts.sum(), &buckets, None)
    })
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Writes metrics that have a value for each of `rows`.
struct Series<'a, 'b, T> {
    out: &'a mut DescriptorEncoder<'b>,
    rows: Vec<(&'a T, Labels<'a>)>,
}

impl<T> Series<'_, '_, T> {
    fn counter(&mut self, name: &str, help: &str, value: fn(&T) -> u64) -> fmt::Result {
        self.write(name, help, MetricType::Counter, |row, out| {
            out.encode_counter::<NoLabelSet, _, u64>(&value(row), None)
        })
    }

    fn gauge<V: EncodeGaugeValue>(&mut self, name: &str, help: &str, value: fn(&T) -> V) -> fmt::Result {
        self.write(name, help, MetricType::Gauge, |row, out| out.encode_gauge(&value(row)))
    }

    fn write(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        value: impl Fn(&T, &mut MetricEncoder) -> fmt::Result,
    ) -> fmt::Result {
        let mut metric = self.out.encode_descriptor(name, help, None, kind)?;
        self.rows.iter().try_for_each(|(row, labels)| match labels.is_empty() {
            true => value(row, &mut metric),
            false => value(row, &mut metric.encode_family(labels)?),
        })
    }
}
