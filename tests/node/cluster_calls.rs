//! Clustered workflows and services, and tables: on one node, and across nodes on three NATS servers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Answer, Destination, Nats, Node, eventually};

/// Takes a list of messages, and posts what leaves the main port to `/out` and what fails to `/failed`.
fn sender(id: &str, settings: &str, sink: &Destination) -> String {
    format!(
        "id: {id}\nmodules:
  in: {{ type: http-in, path: /{id}, split: true, persistent: true }}
  send: {{ type: cluster-send, from: in, retry: {{ delay: 50ms, maxDelay: 200ms }}, {settings} }}
  out: {{ type: http-request, from: send, url: '{}' }}
  why: {{ type: map, from: send.failed, set: {{ data.reason: crosser.message }} }}
  failed: {{ type: http-request, from: why, url: '{}' }}",
        sink.url("/out"),
        sink.url("/failed"),
    )
}

/// Doubles `n`, shows the message to `service` under its own name, and replies.
fn member(name: &str, service: &Destination) -> String {
    format!(
        "id: {name}\nmodules:
  in: {{ type: cluster-in, group: workers }}
  double: {{ type: map, from: in, set: {{ data.doubled: data.n * 2 }} }}
  work: {{ type: http-request, from: double, url: '{}', concurrency: 20, timeout: 5m, retry: {{ maxDelay: 100ms }} }}
  answer: {{ type: reply, from: work }}",
        service.url(&format!("/{name}"))
    )
}

fn numbered(range: std::ops::Range<u64>) -> Value {
    range.map(|n| json!({ "n": n })).collect()
}

fn at(destination: &Destination, path: &str) -> Vec<Value> {
    destination.requests().iter().filter(|request| request.path == path).map(|request| request.json()).collect()
}

#[track_caller]
fn wait_at(destination: &Destination, path: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{path} has {count} messages"), || {
        let seen = at(destination, path);
        if seen.len() >= count { Ok(seen) } else { Err(seen.len()) }
    })
}

fn sorted(messages: &[Value], field: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = messages.iter().map(|message| message[field].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// The lease is long enough that a busy machine takes no live node for dead.
fn clustered(nats: &Nats, name: &str) -> Node {
    Node::setup().settings(json!({ "name": name, "cluster": { "url": nats.url(), "leaseTimeout": "8s" } })).start()
}

/// The members `a` and `b` serve the sender's group.
fn single_all_hash_and_failure(sender_node: &Node, service: &Destination) {
    let sink = Destination::up();
    sender_node.deploy("warm", &sender("warm", "target: workers", &Destination::down()));
    eventually("both members are known", || {
        sender_node.post("/warm", &json!([{ "n": -1 }])).success();
        !at(service, "/a").is_empty() && !at(service, "/b").is_empty()
    });
    let served = |path, range: std::ops::Range<u64>| -> Vec<Value> {
        at(service, path).into_iter().filter(|it| it["n"].as_u64().is_some_and(|n| range.contains(&n))).collect()
    };

    sender_node.deploy("single", &sender("single", "target: workers", &sink));
    sender_node.post("/single", &numbered(0..40)).success();
    assert_eq!(sorted(&wait_at(&sink, "/out", 40), "doubled"), Vec::from_iter((0..80).step_by(2)));
    assert_eq!(sorted(&[served("/a", 0..40), served("/b", 0..40)].concat(), "n"), Vec::from_iter(0..40));

    sender_node.post("/single", &json!([{ "other": 1 }])).success();
    let reason = wait_at(&sink, "/failed", 1)[0]["reason"].to_string();
    assert!(reason.contains("double: ") && reason.contains("data.n"), "{reason}");
    assert_eq!(sender_node.wait_for_dead_letters("single", 1)[0]["attempts"], 1);

    sender_node.deploy("all", &sender("all", "target: workers, mode: all", &sink));
    sender_node.post("/all", &numbered(100..110)).success();
    for path in ["/a", "/b"] {
        eventually("each member has all ten", || sorted(&served(path, 100..110), "n") == Vec::from_iter(100..110));
    }
    assert_eq!(sender_node.counts("all", "out").received, 0);
    assert_eq!(sender_node.counts("single", "out").received, 40, "what failed skips the producer");

    sender_node.deploy("hash", &sender("hash", "target: workers, mode: hash, key: '{{ data.n % 30 }}'", &sink));
    sender_node.post("/hash", &numbered(200..290)).success();
    wait_at(&sink, "/out", 130);
    let keys = |path| BTreeSet::from_iter(sorted(&served(path, 200..290), "n").into_iter().map(|n| n % 30));
    assert!(keys("/a").is_disjoint(&keys("/b")) && !keys("/a").is_empty() && !keys("/b").is_empty());
}

#[test]
fn one_node_sends_to_one_member_to_all_or_by_key_and_hears_of_failures() {
    let (node, service) = (Node::start(), Destination::up());
    node.deploy("a", &member("a", &service));
    node.deploy("b", &member("b", &service));
    single_all_hash_and_failure(&node, &service);
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn three_nodes_send_to_one_member_to_all_or_by_key_and_hear_of_failures() {
    let (nats, service) = (Nats::up(3), Destination::up());
    let [front, a, b] = ["front", "a", "b"].map(|name| clustered(&nats, name));
    a.deploy("a", &member("a", &service));
    b.deploy("b", &member("b", &service));
    single_all_hash_and_failure(&front, &service);
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn ten_of_a_hundred_are_out_and_killing_the_member_that_holds_them_loses_none() {
    let (nats, service, sink) = (Nats::up(3), Destination::up(), Destination::up());
    let stuck = Destination::answering(|_| Answer::ok().after(Duration::from_secs(300)));
    let [front, mut a, b] = ["front", "a", "b"].map(|name| clustered(&nats, name));
    a.deploy("a", &member("a", &stuck));
    front.deploy("line", &sender("line", "target: workers, timeout: 5m", &sink));
    front.post("/line", &numbered(0..100)).success();
    stuck.wait_for(10);
    b.deploy("b", &member("b", &service));
    assert_eq!((front.counts("line", "send").received, a.counts("a", "in").received), (10, 10));

    a.kill();
    assert_eq!(sorted(&wait_at(&sink, "/out", 100), "n"), Vec::from_iter(0..100));
    assert_eq!(front.counts("line", "send").completed, 100);
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn calls_that_are_under_way_when_nats_dies_are_all_answered_after_it_returns() {
    let (mut nats, sink) = (Nats::up(1), Destination::up());
    let service = Destination::answering(|_| Answer::ok().after(Duration::from_millis(200)));
    let [front, a] = ["front", "a"].map(|name| clustered(&nats, name));
    a.deploy("a", &member("a", &service));
    front.deploy("line", &sender("line", "target: workers", &sink).replace("retry: {", "retry: { max: 0,"));
    front.post("/line", &numbered(0..100)).success();
    service.wait_for(10);
    nats.kill_all();
    front.wait_for_status("line", "send", "Warning");

    nats.start_all();
    assert_eq!(sorted(&wait_at(&sink, "/out", 100), "n"), Vec::from_iter(0..100));
}

#[test]
fn a_message_waits_for_a_member_and_for_its_outage_without_spending_an_attempt() {
    let (away, sink) = (Arc::new(AtomicBool::new(true)), Destination::up());
    let is_away = away.clone();
    let service =
        Destination::answering(move |_| Answer::status(if is_away.load(Ordering::SeqCst) { 503 } else { 200 }));
    let node =
        Node::with_flow(&sender("line", "target: workers, timeout: 2s", &sink).replace("retry: {", "retry: { max: 0,"));
    node.post("/line", &numbered(0..1)).success();
    let waiting = node.wait_for_status("line", "send", "Warning");
    assert!(waiting["reason"].as_str().unwrap().contains("has no member"), "{waiting}");

    node.deploy("a", &member("a", &service));
    eventually("the outage has outlasted the timeout", || {
        let requests = service.requests();
        requests.last().is_some_and(|last| last.at - requests[0].at > Duration::from_secs(3))
    });
    away.store(false, Ordering::SeqCst);
    assert_eq!(wait_at(&sink, "/out", 1), [json!({ "n": 0, "doubled": 0 })]);
    assert_eq!(node.counts("a", "in").received, 1);
}

#[test]
fn a_member_that_is_merely_slow_times_out() {
    let (slow, sink) = (Destination::answering(|_| Answer::ok().after(Duration::from_secs(300))), Destination::up());
    let mut node = Node::with_flow(&member("a", &slow));
    node.deploy("line", &sender("line", "target: workers, timeout: 100ms", &sink));
    node.post("/line", &numbered(0..1)).success();
    let letter = &node.wait_for_dead_letters("line", 1)[0];
    assert!(letter["attempts"] == 4 && letter["reason"].to_string().contains("timeout"), "{letter}");
    node.kill();
}

#[test]
fn a_service_call_goes_on_at_once_survives_a_crash_and_replies_later() {
    let (service, sink) = (Destination::up(), Destination::up());
    let replies = format!("\n  replies: {{ type: http-request, from: send.reply, url: '{}' }}", sink.url("/reply"));
    let mut node = Node::with_flow(&(sender("line", "target: workers, wait: false", &sink) + &replies));
    node.post("/line", &numbered(0..30)).success();
    assert_eq!(Value::from(wait_at(&sink, "/out", 30)), numbered(0..30));

    node.wait_for_counts("line", "in", |counts| counts.queued == 0);
    node.kill();
    node.restart();
    node.deploy("a", &member("a", &service));
    assert_eq!(sorted(&wait_at(&sink, "/reply", 30), "doubled"), Vec::from_iter((0..60).step_by(2)));
}

#[test]
fn a_call_that_reaches_no_reply_comes_back_as_it_was_and_the_target_can_differ_per_message() {
    let sink = Destination::up();
    let node = Node::with_flow(
        "id: a\nmodules:
  in: { type: cluster-in, group: 'line 4.*' }
  change: { type: map, from: in, set: { data.n: '0' } }",
    );
    node.deploy("line", &sender("line", "target: '{{ data.to }}'", &sink));
    node.post("/line", &json!([{ "to": "" }, { "to": "line 4.*", "n": 7 }])).success();
    assert_eq!(wait_at(&sink, "/out", 1), [json!({ "to": "line 4.*", "n": 7 })]);
    assert!(wait_at(&sink, "/failed", 1)[0]["reason"].to_string().contains("name of a group"));
}

#[test]
fn state_that_could_not_follow_the_work_is_refused() {
    let flow = "id: a\nmodules:
  in: { type: cluster-in, group: workers }
  once: { type: dedupe, from: in, key: data.n }";
    let refusal = Node::start().try_deploy("a", flow);
    assert!(refusal.status == 400 && refusal.text.contains("stays on this node"), "{}", refusal.text);
}

const TABLE: &str = "id: table\nmodules:
  puts: { type: http-in, path: /put, reply: true }
  gets: { type: http-in, path: /get, reply: true }
  deletes: { type: http-in, path: /delete, reply: true }
  put: { type: table, from: puts, operation: put, key: '{{ data.key }}', value: data.value }
  get: { type: table, from: gets, operation: get, key: '{{ data.key }}', target: data.value }
  delete: { type: table, from: deletes, operation: delete, key: '{{ data.key }}' }
  answer: { type: reply, from: [put, get, delete] }";

fn what_one_puts_the_other_gets(writer: &Node, reader: &Node) {
    let get = |key| reader.post("/get", &json!({ "key": key })).success()["value"].take();
    let rows = BTreeMap::from([("a.b é*", json!({ "z": 1, "a": [0.1] })), ("a", json!("text")), ("", json!(7))]);
    for (key, value) in &rows {
        writer.post("/put", &json!({ "key": key, "value": "replaced" })).success();
        writer.post("/put", &json!({ "key": key, "value": value })).success();
    }
    rows.iter().for_each(|(key, value)| assert_eq!(get(*key), *value));
    writer.post("/delete", &json!({ "key": "a" })).success();
    assert_eq!((get("a"), get("never")), (Value::Null, Value::Null));
}

#[test]
fn a_table_outlives_a_crash_of_its_only_node() {
    let mut node = Node::with_flow(TABLE);
    what_one_puts_the_other_gets(&node, &node);
    node.kill();
    node.restart();
    assert_eq!(node.post("/get", &json!({ "key": "" })).success()["value"], 7);
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn a_table_is_shared_between_nodes() {
    let nats = Nats::up(1);
    let nodes = ["a", "b"].map(|name| clustered(&nats, name));
    nodes.iter().for_each(|node| drop(node.deploy("table", TABLE)));
    what_one_puts_the_other_gets(&nodes[0], &nodes[1]);
}
