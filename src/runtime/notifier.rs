//! The actor that publishes what happens under `$crosser/`.
//!
//! The first notification on a topic leaves at once. Those that follow within a second are merged
//! into one, which has the latest content and their `count`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use serde_json::{Value, json};

use super::{NodeStanding, Parts};
use crate::event::{Event, FlowInfo, Health, Initiator, ModuleInfo, Status};
use crate::message::Timestamp;
use crate::mqtt::Broker;
use crate::mqtt::topic::RESERVED;

const MERGE: Duration = Duration::from_secs(1);

pub struct Notifier {
    parts: Parts,
    /// The topics that have had a notification within the last [`MERGE`], with what has come since.
    recent: HashMap<String, Option<Notification>>,
}

struct Notification {
    payload: Value,
    retained: bool,
}

impl Notifier {
    /// Does nothing if the broker is switched off.
    pub fn start(parts: &Parts) {
        if parts.services.broker.is_enabled() {
            let events = parts.events.listen();
            Self::create(|ctx| {
                ctx.add_stream(events);
                Self { parts: parts.clone(), recent: HashMap::new() }
            });
        }
    }

    fn broker(&self) -> &Broker {
        &self.parts.services.broker
    }

    fn publish(&self, topic: &str, Notification { payload, retained }: &Notification) {
        self.broker().notify(&format!("{RESERVED}/{topic}"), payload.to_string().as_bytes(), *retained);
    }

    fn merge(&mut self, topic: String, mut notification: Notification, ctx: &mut Context<Self>) {
        match self.recent.entry(topic.clone()) {
            Entry::Occupied(mut waiting) => {
                if let Some(earlier) = waiting.get() {
                    let count = |it: &Notification| it.payload["count"].as_u64().unwrap_or(1);
                    notification.payload["count"] = (count(earlier) + count(&notification)).into();
                }
                waiting.insert(Some(notification));
            }
            Entry::Vacant(quiet) => {
                quiet.insert(None);
                self.publish(&topic, &notification);
                ctx.run_later(MERGE, move |this, ctx| {
                    if let Some(Some(merged)) = this.recent.remove(&topic) {
                        this.merge(topic, merged, ctx);
                    }
                });
            }
        }
    }

    fn clear(&mut self, topic: String) {
        self.broker().notify(&format!("{RESERVED}/{topic}"), &[], true);
        self.recent.entry(topic).and_modify(|waiting| *waiting = None);
    }
}

impl Actor for Notifier {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(report_node(self.parts.clone()).into_actor(self));
    }
}

async fn report_node(parts: Parts) {
    let services = &parts.services;
    let (mut disk_news, mut cluster_news, mut filled) =
        (parts.store.condition(), services.cluster.condition(), services.broker.filled());
    let mut told = None;
    loop {
        let NodeStanding { status, reason, disk, cluster, full_sessions } = NodeStanding::of(&parts);
        let mut payload = json!({
            "node": services.settings.name,
            "version": env!("CARGO_PKG_VERSION"),
            "status": status,
            "reason": reason.unwrap_or_default(),
            "cluster": cluster,
        });
        if told.replace(payload.clone()).as_ref() != Some(&payload) {
            (payload["disk"], payload["timestamp"]) = (json!(disk), json!(Timestamp::now()));
            services.broker.notify(&format!("{RESERVED}/node/status"), payload.to_string().as_bytes(), true);
        }
        let news = tokio::select! {
            news = disk_news.changed() => news,
            news = cluster_news.changed() => news,
            news = filled.changed() => news,
            // Nothing tells when a session has room again.
            () = tokio::time::sleep(MERGE), if !full_sessions.is_empty() => Ok(()),
        };
        if news.is_err() {
            return;
        }
    }
}

impl StreamHandler<Event> for Notifier {
    fn handle(&mut self, event: Event, ctx: &mut Context<Self>) {
        let retained = |payload| Notification { payload, retained: true };
        let mut lost = |what, module: &ModuleInfo, reason: &str, count: u64| {
            let mut payload = about_module(module, Status::Warning, reason);
            payload["count"] = count.into();
            self.merge(
                format!("modules/{}/messages/{what}", module.id),
                Notification { payload, retained: false },
                ctx,
            );
        };
        match event {
            Event::Dropped { count: 0, .. } | Event::DeadLettered { count: 0, .. } => {}
            Event::Dropped { module, reason, count } => lost("dropped", &module, &reason, count),
            Event::DeadLettered { module, reason, count } => lost("deadletters", &module, &reason, count),
            // Starts and stops are rare, and their order across topics matters, so they are never held back.
            Event::FlowState { flow, running, changed, status, reason, by } => {
                let mut payload = about_flow(&flow, status, &reason, by);
                payload["running"] = running.into();
                self.publish(&format!("flows/{}/state", flow.id), &retained(payload.clone()));
                if changed {
                    let topic = format!("flows/{}/{}", flow.id, if running { "started" } else { "stopped" });
                    self.publish(&topic, &Notification { payload, retained: false });
                }
            }
            Event::FlowStatus { flow, health } => {
                let payload = about_flow(&flow, health.status, reason_of(&health), Initiator::Local);
                self.merge(format!("flows/{}/status", flow.id), retained(payload), ctx);
            }
            Event::ModuleStatus { module, health } => {
                let payload = about_module(&module, health.status, reason_of(&health));
                self.merge(format!("modules/{}/status", module.id), retained(payload), ctx);
            }
            Event::FlowDeleted(flow) => {
                ["state", "status"].iter().for_each(|leaf| self.clear(format!("flows/{flow}/{leaf}")))
            }
            Event::ModuleDeleted(module) => self.clear(format!("modules/{module}/status")),
        }
    }
}

fn reason_of(health: &Health) -> &str {
    health.reason.as_deref().unwrap_or_default()
}

fn about_flow(flow: &FlowInfo, status: Status, reason: &str, by: Initiator) -> Value {
    json!({
        "flowId": flow.uuid,
        "flowDefinitionId": flow.id,
        "flowName": flow.name,
        "version": flow.version.to_string(),
        "status": status,
        "reason": reason,
        "origin": by,
        "timestamp": Timestamp::now(),
    })
}

fn about_module(ModuleInfo { flow, id, name, queue }: &ModuleInfo, status: Status, reason: &str) -> Value {
    json!({
        "moduleId": id.to_string(),
        "moduleName": name,
        "version": env!("CARGO_PKG_VERSION"),
        "status": status,
        "flowId": flow.uuid,
        "flowDefinitionId": flow.id,
        "flowName": flow.name,
        "reason": reason,
        "queue": {
            "mode": queue.mode,
            "size": queue.size,
            "persistence": queue.persistent,
            "retries": queue.retries,
            "retryDelay": queue.retry_delay.as_millis() as u64,
            "delay": queue.delay.as_millis() as u64,
        },
        "timestamp": Timestamp::now(),
    })
}
