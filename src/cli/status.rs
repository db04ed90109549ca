//! `millrace status`: the node on one screen, with what needs attention first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::Result;
use super::client::Client;
use super::flows::NO_FLOWS;
use super::layout::{self, age, duration, fields, size, table, word};
use super::output::{self, counted};
use crate::api::NodeView;
use crate::cluster::Standing;
use crate::event::{Health, Status as Severity};
use crate::message::Timestamp;
use crate::module::Kind;
use crate::mqtt::broker::Stats;
use crate::runtime::{FlowView, ModuleState, ModuleView};
use crate::store::DiskUsage;
use crate::wording::on_one_line;

const REFRESH: Duration = Duration::from_secs(1);
const MOST_CONCERNS: usize = 6;
const MOST_FLOWS: usize = 12;
/// No flow can have this name.
const DISK: &str = "the disk";
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Status {
    /// Refresh every second, with live rates. With --json, each refresh is an object on a line
    #[arg(long, short)]
    watch: bool,
}

impl Status {
    pub async fn run(self, client: &Client) -> Result {
        let mut now = Snapshot::take(client, None).await?;
        if !self.watch {
            return if client.json { output::print_json(&now) } else { output::print(now.screen(false)) };
        }
        loop {
            if client.json {
                output::print(output::harmless_json(&json!(now).to_string()))?;
            } else {
                output::write(if stdout().is_terminal() { CLEAR_SCREEN } else { b"\n" })?;
                output::print(now.screen(true))?;
            }
            tokio::time::sleep(REFRESH).await;
            now = Snapshot::take(client, Some(&now)).await?;
        }
    }
}

#[derive(Serialize)]
struct Snapshot {
    /// The worst first.
    attention: Vec<Concern>,
    node: NodeView,
    flows: Vec<Flow>,
    #[serde(skip)]
    taken: Instant,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Flow {
    #[serde(flatten)]
    view: FlowView,
    /// By its sources.
    received: u64,
    /// By its actions.
    delivered: u64,
    received_per_second: Option<f64>,
    delivered_per_second: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Concern {
    status: Severity,
    /// The disk, the cluster, an MQTT session, a flow or a module.
    subject: String,
    reason: String,
    since: Option<Timestamp>,
    queued: u64,
    oldest_age_seconds: Option<f64>,
}

impl Snapshot {
    async fn take(client: &Client, before: Option<&Self>) -> Result<Self> {
        let node: NodeView = client.call(client.get("node")).await?;
        let flows: Vec<FlowView> = client.list("flows").await?.items;
        let (modules, taken): (Vec<ModuleView>, _) = (client.list("modules").await?.items, Instant::now());
        let mut by_flow: HashMap<_, Vec<_>> = HashMap::new();
        for module in &modules {
            by_flow.entry(module.module_id.split('.').next().unwrap_or_default()).or_default().push(module);
        }
        let earlier: HashMap<_, _> = before.iter().flat_map(|it| &it.flows).map(|flow| (&flow.view.id, flow)).collect();
        let rate = |now: u64, then: u64| Some(now.saturating_sub(then) as f64 / (taken - before?.taken).as_secs_f64());
        let mut attention = node_concerns(&node);
        let flows = flows.into_iter().map(|view| {
            let modules = by_flow.remove(view.id.as_str()).unwrap_or_default();
            attention.extend(concerns(&view, &modules));
            let of_kind = |kind| modules.iter().filter(move |it| it.kind == kind).map(|it| it.counts.counts);
            let received = of_kind(Kind::Source).map(|counts| counts.received).sum();
            let delivered = of_kind(Kind::Action).map(|counts| counts.completed).sum();
            let received_per_second = earlier.get(&view.id).and_then(|then| rate(received, then.received));
            let delivered_per_second = earlier.get(&view.id).and_then(|then| rate(delivered, then.delivered));
            Flow { view, received, delivered, received_per_second, delivered_per_second }
        });
        let mut flows: Vec<_> = flows.collect();
        flows.sort_by_key(|flow| Reverse(flow.view.health.status));
        attention.sort_by_key(|it| Reverse((it.status, it.subject == DISK, it.queued)));
        Ok(Self { attention, node, flows, taken })
    }

    fn screen(&self, rates: bool) -> String {
        let concerns: Vec<_> = self.attention.iter().take(MOST_CONCERNS).map(Concern::lines).collect();
        let attention = match concerns.is_empty() {
            true => "Nothing needs attention.".into(),
            false => format!("Needs attention:\n{}", concerns.join("\n")),
        };
        let rows = self.flows.iter().take(MOST_FLOWS).map(|flow| {
            let totals = [(flow.received, flow.received_per_second), (flow.delivered, flow.delivered_per_second)];
            let [received, delivered] = totals.map(|(total, rate)| match rate.filter(|_| rates) {
                Some(rate) => format!("{total} ({rate:.0}/s)"),
                None => total.to_string(),
            });
            let FlowView { id, state, health, queued, dead_letters, .. } = &flow.view;
            let status = format!("{:?}", health.status);
            [id.to_string(), word(state), status, received, delivered, queued.to_string(), dead_letters.to_string()]
        });
        let flows =
            table(["FLOW", "STATE", "STATUS", "RECEIVED", "DELIVERED", "QUEUED", "DEAD LETTERS"], rows, NO_FLOWS);
        let more_concerns = more(self.attention.len(), MOST_CONCERNS, "status --json");
        let more_flows = more(self.flows.len(), MOST_FLOWS, "flows");
        format!("{attention}{more_concerns}\n\n{}\n\n{flows}{more_flows}", node(&self.node))
    }
}

fn node_concerns(node: &NodeView) -> Vec<Concern> {
    let disk = node.disk.condition.reason().map(|reason| Concern::new((&node.disk.condition).into(), DISK, reason));
    let cluster = node.cluster.reason.as_ref().map(|reason| Concern::new(node.cluster.status, "the cluster", reason));
    let sessions = node.full_sessions.iter().map(|session| {
        let remedy = match (session.module, session.connected) {
            (true, true) => "its flow takes messages more slowly than they come",
            (true, false) => "start its flow or module",
            (false, true) => "its client reads too slowly",
            (false, false) => "connect its client, or end it with DELETE /api/mqtt/sessions/{clientId}",
        };
        let (subject, reason) =
            (format!("the MQTT session {}", session.client_id), format!("It is full, so publishers wait: {remedy}"));
        Concern { queued: session.queued, ..Concern::new(Severity::Warning, &subject, reason) }
    });
    disk.into_iter().chain(cluster).chain(sessions).collect()
}

fn concerns(flow: &FlowView, modules: &[&ModuleView]) -> Vec<Concern> {
    let mut found = Vec::new();
    for module in modules {
        let (id, queued) = (&module.module_id, module.counts.queued);
        let idle = module.state != ModuleState::Started && queued > 0;
        let start = if flow.running { format!("modules start {id}") } else { format!("flows start {}", flow.id) };
        let why = match module.state {
            ModuleState::Standby => "It is on standby: its queue drains when it is active on this node".into(),
            _ => format!("It is stopped: `millrace {start}` lets its queue drain"),
        };
        let stopped = || Concern::new(Severity::Warning, id, why);
        let concern = Concern::of(id, &module.health).or_else(|| idle.then(stopped));
        found.extend(concern.map(|it| Concern { queued, oldest_age_seconds: module.backlog.age_seconds, ..it }));
    }
    // A flow that was halted, or that this node cannot read, may have no module to blame.
    if modules.iter().all(|module| module.health.status < flow.health.status) {
        found.extend(Concern::of(flow.id.as_str(), &flow.health));
    }
    if flow.dead_letters > 0 {
        let reason =
            format!("{}: see `millrace deadletters list {}`", counted(flow.dead_letters, "dead letter"), flow.id);
        found.push(Concern::new(Severity::Warning, flow.id.as_str(), reason));
    }
    found
}

impl Concern {
    fn new(status: Severity, subject: &str, reason: impl Into<String>) -> Self {
        Self {
            status,
            subject: subject.into(),
            reason: reason.into(),
            since: None,
            queued: 0,
            oldest_age_seconds: None,
        }
    }

    fn of(subject: &str, health: &Health) -> Option<Self> {
        Some(Self { since: Some(health.since), ..Self::new(health.status, subject, health.reason.as_ref()?) })
    }

    fn lines(&self) -> String {
        let mut heading = format!("  {:?}  {}", self.status, on_one_line(&self.subject));
        heading.extend(
            self.since
                .map(|since| format!(", since {} ({})", layout::time(since), duration(Timestamp::now().since(since)))),
        );
        if self.queued > 0 {
            heading += &format!(", {} queued", self.queued);
            heading.extend(self.oldest_age_seconds.map(|seconds| format!(", the oldest for {}", age(Some(seconds)))));
        }
        format!("{heading}\n    {}", on_one_line(&self.reason))
    }
}

fn node(node: &NodeView) -> String {
    let (uptime, at) = (duration(Duration::from_secs(node.uptime_seconds)), &node.addresses);
    let listeners: Vec<_> =
        [&at.http, &at.mqtt, &at.mqtt_tls, &at.mqtt_web_socket].into_iter().flatten().cloned().collect();
    fields([
        ("Node", format!("{}, Millrace {}, up {uptime}", node.name, node.version)),
        ("API", at.api.clone().unwrap_or_default()),
        ("Listens", listeners.join(", ")),
        ("MQTT", at.mqtt.as_ref().map(|_| mqtt(&node.mqtt)).unwrap_or_default()),
        ("Cluster", Some(node.cluster.state).filter(|it| *it != Standing::Alone).map(word).unwrap_or_default()),
        ("Data", node.data_directory.clone()),
        ("Disk", disk(&node.disk)),
    ])
}

fn mqtt(stats: &Stats) -> String {
    format!("{}, {}", counted(stats.connections, "connection"), counted(stats.sessions, "session"))
}

fn disk(disk: &DiskUsage) -> String {
    let rate = size(disk.growth_per_second.unsigned_abs());
    let trend = match disk.seconds_until_full {
        _ if !disk.refused.is_empty() => "full".into(),
        Some(seconds) => format!("growing by {rate}/s, full in {}", duration(Duration::from_secs(seconds))),
        None if disk.growth_per_second < 0 => format!("shrinking by {rate}/s"),
        None => "not growing".into(),
    };
    format!("{} used, {} free, {trend}", size(disk.used), size(disk.room))
}

fn more(total: usize, shown: usize, command: &str) -> String {
    if total > shown { format!("\nand {} more: see `millrace {command}`", total - shown) } else { String::new() }
}
