//! The works that are measured, with their goals.

use std::time::Duration;

use crate::contest::{Contest, Subject};
use crate::load::{HttpLoad, Load, MqttLoad};
use crate::node::Flow;
use crate::peer::{NodeRed, Peer};
use crate::{Options, Result, cluster, footprint, takeover};

pub struct Work {
    /// Works that differ in one figure share a number.
    pub number: u8,
    pub name: &'static str,
    pub title: &'static str,
    pub measure: fn(&Options) -> Result<()>,
}

impl Work {
    pub fn is_among(&self, chosen: &[String]) -> bool {
        chosen.is_empty() || chosen.iter().any(|word| word.parse() == Ok(self.number) || self.name.starts_with(word))
    }
}

const fn work(number: u8, name: &'static str, title: &'static str, measure: fn(&Options) -> Result<()>) -> Work {
    Work { number, name, title, measure }
}

pub const WORKS: &[Work] = &[
    work(1, "flow-synced", "MQTT in, filter, map, MQTT out at QoS 1; only Millrace syncs", |o| flow(1, 10.0).hold(o)),
    work(2, "flow-memory", "MQTT in, filter, map, MQTT out at QoS 0, not persistent", |o| flow(0, 12.0).hold(o)),
    work(3, "queue-narrow", "MQTT in, persistent queue, MQTT out; window 100", |o| queue(100, 5.0).hold(o)),
    work(3, "queue-wide", "MQTT in, persistent queue, MQTT out; window 1000", |o| queue(1000, 10.0).hold(o)),
    work(4, "broker-qos0", "The broker alone at QoS 0", |o| broker(0).hold(o)),
    work(5, "broker-qos1", "The broker alone at QoS 1", |o| broker(1).hold(o)),
    work(6, "http", "HTTP ingest on 64 connections; only Millrace syncs before the 200", |o| http().hold(o)),
    work(7, "latency-synced", "Median latency of flow-synced at 1,000 messages a second", |o| latency(true).hold(o)),
    work(7, "latency-memory", "The same, not persistent; Node-RED with Nagle patched off", |o| latency(false).hold(o)),
    work(8, "footprint", "Start-up and idle memory with one flow", footprint::idle),
    work(8, "backlog", "10 million messages queued for a destination that is down", footprint::backlog),
    work(9, "fan-out-qos0", "1 publisher to 100 subscribers at QoS 0, in deliveries", |o| fan_out(0).hold(o)),
    work(9, "fan-out-qos1", "1 publisher to 100 subscribers at QoS 1, in deliveries", |o| fan_out(1).hold(o)),
    work(10, "fan-in-qos0", "1,000 publishers to 1 subscriber at QoS 0", |o| fan_in(0).hold(o)),
    work(10, "fan-in-qos1", "1,000 publishers to 1 subscriber at QoS 1", |o| fan_in(1).hold(o)),
    work(11, "crowd-memory", "10,000 idle connections with 100,000 subscriptions", footprint::crowd),
    work(11, "crowd-qos0", "broker-qos0 amid those connections", |o| amid_crowd(0).hold(o)),
    work(11, "crowd-qos1", "broker-qos1 amid those connections", |o| amid_crowd(1).hold(o)),
    work(12, "many-flows", "1,000 flows of four modules", footprint::many_flows),
    work(13, "takeover", "A singleNode source moves to another node, on three NATS servers", takeover::measure),
    work(14, "calls-narrow", "cluster-send and reply over three NATS servers; 10 out", |o| cluster::calls(o, 10, 0.8)),
    work(14, "calls-wide", "The same with 1,000 out", |o| cluster::calls(o, 1000, 5.0)),
];

pub fn list() -> String {
    let lines = WORKS.iter().map(|work| format!("\n  {:>2} {:<15} {}", work.number, work.name, work.title));
    format!("Works:{}", lines.collect::<String>())
}

pub fn known(word: &str) -> std::result::Result<String, String> {
    let chosen = [word.to_owned()];
    if WORKS.iter().any(|work| work.is_among(&chosen)) { Ok(word.to_owned()) } else { Err(list()) }
}

const ONE_TO_ONE: MqttLoad =
    MqttLoad { qos: 1, publishers: 1, subscribers: 1, window: 1000, ahead: 5000, nap: Duration::ZERO, pace: None };

/// Each load with and without a nap, which helps servers that write a packet at a time and slows the others.
fn with_naps(loads: impl IntoIterator<Item = MqttLoad>) -> Vec<Load> {
    let both = |load| [load, MqttLoad { nap: Duration::from_micros(200), ..load }];
    loads.into_iter().flat_map(both).map(Load::Mqtt).collect()
}

fn one_to_one(qos: u8) -> Vec<Load> {
    let shapes: &[_] =
        if qos == 0 { &[(1000, 2000), (1000, 20_000)] } else { &[(100, 1000), (1000, 5000), (5000, 20_000)] };
    with_naps(shapes.iter().map(|&(window, ahead)| MqttLoad { qos, window, ahead, ..ONE_TO_ONE }))
}

fn mosquitto() -> Vec<Subject> {
    [false, true].map(|no_delay| Subject::Peer(Peer::Mosquitto { no_delay })).into()
}

fn node_red(base: NodeRed, broker_no_delay: &[bool]) -> Vec<Subject> {
    let both = |&broker_no_delay| [false, true].map(|sync_delivery| NodeRed { broker_no_delay, sync_delivery, ..base });
    broker_no_delay.iter().flat_map(both).map(|settings| Subject::Peer(Peer::NodeRed(settings))).collect()
}

fn flow(qos: u8, goal: f64) -> Contest {
    Contest {
        ours: Flow::Shape { qos, persistent: qos > 0 },
        peers: vec![node_red(NodeRed { qos, ..NodeRed::default() }, &[false, true])],
        loads: with_naps([MqttLoad { qos, ..ONE_TO_ONE }]),
        crowded: false,
        goal,
    }
}

fn queue(window: u64, goal: f64) -> Contest {
    let loads = with_naps([MqttLoad { window, ..ONE_TO_ONE }]);
    Contest { ours: Flow::Queue, peers: vec![vec![Subject::Peer(Peer::RabbitMq)]], loads, crowded: false, goal }
}

fn beside_mosquitto(loads: Vec<Load>) -> Contest {
    Contest { ours: Flow::None, peers: vec![mosquitto()], loads, crowded: false, goal: 2.0 }
}

fn broker(qos: u8) -> Contest {
    let peers = vec![vec![Subject::Peer(Peer::Nats)], vec![Subject::Peer(Peer::Rumqttd)], mosquitto()];
    Contest { peers, ..beside_mosquitto(one_to_one(qos)) }
}

fn http() -> Contest {
    let loads = vec![Load::Http(HttpLoad { connections: 64 })];
    Contest { ours: Flow::Ingest, peers: vec![node_red(NodeRed::default(), &[true])], loads, crowded: false, goal: 4.0 }
}

fn latency(persistent: bool) -> Contest {
    Contest {
        ours: Flow::Shape { qos: 1, persistent },
        peers: vec![node_red(NodeRed { qos: 1, no_delay: !persistent, ..NodeRed::default() }, &[true])],
        loads: vec![Load::Mqtt(MqttLoad { pace: Some(Duration::from_millis(1)), ..ONE_TO_ONE })],
        crowded: false,
        goal: 2.0,
    }
}

fn fan_out(qos: u8) -> Contest {
    beside_mosquitto(with_naps([200, 1000].map(|ahead| MqttLoad { qos, subscribers: 100, ahead, ..ONE_TO_ONE })))
}

fn fan_in(qos: u8) -> Contest {
    beside_mosquitto(with_naps([MqttLoad { qos, publishers: 1000, window: 10, ahead: 20_000, ..ONE_TO_ONE }]))
}

fn amid_crowd(qos: u8) -> Contest {
    Contest { crowded: true, ..beside_mosquitto(one_to_one(qos)) }
}
