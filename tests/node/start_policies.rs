//! Start policies: where modules are active, and how that moves when nodes fail.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{Destination, Nats, Node, Relay, Setup, Signal, eventually, eventually_eq, libfaketime};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// A timer and a call, both under `policy`. Each call's path is `/FLOW/NODE/EPOCH`.
fn poller(id: &str, policy: &str, node: &str, to: &Destination) -> String {
    let url = to.url(&format!("/{id}/{node}/{{{{ meta.?epoch.orValue(0) }}}}"));
    format!(
        "id: {id}
modules:
  gated: {{ type: timer, every: 100ms, {policy} }}
  call: {{ type: http-request, from: gated, url: '{url}', persistent: false, {policy} }}"
    )
}

/// As [`poller`], with a timer that runs everywhere.
fn filtered(node: &str, to: &Destination) -> String {
    let url = to.url(&format!("/filtered/{node}/{{{{ meta.epoch }}}}"));
    format!(
        "id: filtered
modules:
  tick: {{ type: timer, every: 100ms }}
  gated: {{ type: cluster-state-filter, from: tick, start: singleNode }}
  call: {{ type: http-request, from: gated, url: '{url}', persistent: false }}"
    )
}

/// The node and epoch of each of a flow's calls, in order of arrival.
fn calls(to: &Destination, flow: &str) -> Vec<(String, u64)> {
    let call = |path: &str| {
        let (node, epoch) = path.strip_prefix(&format!("/{flow}/"))?.split_once('/')?;
        Some((node.to_owned(), epoch.parse().unwrap()))
    };
    to.requests().iter().filter_map(|request| call(&request.path)).collect()
}

/// Waits for so many further calls from a node that `expected` accepts, and names that node.
#[track_caller]
fn caller(to: &Destination, flow: &str, count: usize, expected: impl Fn(&str) -> bool) -> String {
    let before = calls(to, flow).len();
    eventually(&format!("{flow} calls"), || {
        calls(to, flow).into_iter().skip(before).map(|(node, _)| node).filter(|node| expected(node)).nth(count - 1)
    })
}

/// An epoch is one node's, and no more than the call that was under way arrives after the next has begun.
#[track_caller]
fn assert_one_owner_at_a_time(history: &[(String, u64)]) {
    let (mut owners, mut late, mut highest) = (BTreeMap::new(), Vec::new(), 0);
    for (node, epoch) in history {
        assert_eq!(*owners.entry(epoch).or_insert(node), node, "epoch {epoch} has two owners");
        if *epoch < highest {
            assert!(!late.contains(epoch), "{node} went on calling in epoch {epoch}: {history:?}");
            late.push(*epoch);
        }
        highest = highest.max(*epoch);
    }
}

fn state(node: &Node, flow: &str) -> Value {
    node.module(flow, "gated")["state"].take()
}

fn active(nodes: &[Node], flow: &str) -> Vec<usize> {
    (0..nodes.len()).filter(|index| state(&nodes[*index], flow) == "started").collect()
}

fn member(name: &str, url: &str) -> Setup {
    let zones = json!([{ "name": "east", "members": ["a", "b"] }, { "name": "all", "members": NAMES, "quorum": 2 }]);
    let partitions = json!([{ "name": "p", "preferredNodes": ["a"] }]);
    let cluster = json!({ "url": url, "leaseTimeout": "6s", "zones": zones, "partitions": partitions });
    Node::setup().settings(json!({ "name": name, "cluster": cluster }))
}

#[track_caller]
fn joined(node: Node) -> Node {
    eventually_eq("the node's standing", "joined", || node.get("/api/cluster")["state"].take());
    node
}

#[test]
fn a_lone_node_runs_every_policy_that_includes_it() {
    let to = Destination::up();
    let mut node = Node::setup().settings(json!({ "cluster": { "partitions": [{ "name": "p" }] } })).start();
    for (id, policy, expected) in [
        ("single", "start: singleNode", "started"),
        ("pair", "start: { nodes: 2 }", "started"),
        ("here", "start: { zone: default }, stopOnQuorumLoss: true", "started"),
        ("there", "start: { zone: west }", "standby"),
        ("part", "start: { partitions: [p] }", "started"),
        ("manual", "start: manual, stopOnQuorumLoss: true", "stopped"),
    ] {
        node.deploy(id, &poller(id, policy, "a", &to));
        eventually_eq(id, expected, || state(&node, id));
    }
    node.deploy("filtered", &filtered("a", &to));
    node.deploy("unknown", &poller("unknown", "start: { partitions: [q] }", "a", &to));
    let unknown = node.wait_for_status("unknown", "gated", "Error");
    assert!(unknown["reason"].as_str().unwrap().contains("cluster.partitions"), "{unknown}");
    for flow in ["single", "pair", "here", "part", "filtered"] {
        caller(&to, flow, 1, |_| true);
    }
    assert_eq!(node.module("pair", "gated")["clusterAware"], true);
    let listing = node.cli(&["modules", "list", "there"]).success();
    assert!(listing.contains("standby") && listing.contains("zone: west"), "{listing}");

    for (action, expected) in [("stop", "stopped"), ("start", "started")] {
        node.api("POST", &format!("/api/flows/single/modules/gated/{action}")).success();
        eventually_eq("the state", expected, || state(&node, "single"));
    }
    node.kill();
    let (_, before) = calls(&to, "single").pop().unwrap();
    node.restart();
    eventually("the epoch has grown", || calls(&to, "single").pop().unwrap().1 > before);
    assert!(calls(&to, "there").is_empty() && calls(&to, "manual").is_empty());
}

#[test]
fn a_source_on_standby_refuses_requests_and_a_filter_on_standby_drops() {
    let node = Node::with_flow(
        "id: web
modules:
  gated: { type: http-in, path: /gated, start: { zone: west } }
  open: { type: http-in, path: /open }
  filter: { type: cluster-state-filter, from: open, start: { zone: west } }
  out: { type: log, from: [gated, filter] }",
    );
    assert_eq!([node.post("/gated", &json!(1)).status, node.post("/open", &json!(1)).status], [503, 200]);
    node.wait_for_counts("web", "filter", |counts| counts.completed == 1);
    assert_eq!(
        (node.counts("web", "out").received, node.module("web", "filter")["state"].take()),
        (0, json!("standby"))
    );
}

#[test]
fn a_gated_module_whose_queue_would_fill_on_standby_is_refused() {
    let node = Node::start();
    let deploy = |modules: &str| {
        node.try_deploy("f", &format!("id: f\nmodules:\n  in: {{ type: timer, every: 1h }}\n{modules}"))
    };
    let refused = deploy("  out: { type: log, from: in, start: singleNode }");
    assert!(refused.status == 400 && refused.text.contains("cluster-state-filter"), "{}", refused.text);
    let mixed = deploy(
        "  two: { type: timer, every: 1h, start: { nodes: 2 } }\n  out: { type: log, from: two, start: singleNode }",
    );
    assert!(mixed.text.contains("the same `start` as `two`"), "{}", mixed.text);
    let unnamed = deploy("  far: { type: mqtt-in, topic: a, broker: 'mqtt://127.0.0.1:1', start: singleNode }");
    assert!(unnamed.text.contains("set `clientId`"), "{}", unnamed.text);
    for policy in ["{ nodes: 0 }", "{ partitions: [] }", "{ nodes: 2, zone: east }", "{}", "single"] {
        assert_eq!(deploy(&format!("  more: {{ type: timer, every: 1h, start: {policy} }}")).status, 400, "{policy}");
    }
    deploy("  out: { type: log, from: in, start: singleNode, queue: { mode: DropOldest } }").success();
    deploy("  gate: { type: cluster-state-filter, from: in, start: singleNode }\n  out: { type: log, from: gate, start: singleNode }").success();
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn every_policy_moves_after_a_kill_or_a_stop_and_only_a_preferred_node_takes_work_back() {
    let (nats, to) = (Nats::up(3), Destination::up());
    let policies = [
        ("single", "start: singleNode"),
        ("pair", "start: { nodes: 2 }"),
        ("east", "start: { zone: east }"),
        ("part", "start: { partitions: [p] }"),
        ("manual", "start: manual"),
    ];
    let mut nodes = NAMES.map(|name| {
        let setup = member(name, &nats.url()).flow(&filtered(name, &to));
        joined(policies.iter().fold(setup, |setup, (id, policy)| setup.flow(&poller(id, policy, name, &to))).start())
    });
    for end in [Node::kill, Node::stop] {
        // Draining the others brings everything to `a`.
        for action in ["drain", "resume"] {
            NAMES[1..].iter().for_each(|name| drop(nodes[0].cli(&["cluster", action, name]).success()));
            for flow in ["single", "part", "filtered"] {
                eventually_eq(flow, [0], || active(&nodes, flow));
            }
            eventually_eq("east", if action == "drain" { vec![0] } else { vec![0, 1] }, || active(&nodes, "east"));
            eventually("a is one of the pair", || active(&nodes, "pair").contains(&0));
        }
        eventually_eq("the size of the pair", 2, || active(&nodes, "pair").len());

        end(&mut nodes[0]);
        for flow in ["single", "part", "filtered", "east"] {
            caller(&to, flow, 1, |node| node != "a");
            eventually_eq(flow, 1, || active(&nodes[1..], flow).len());
        }
        eventually_eq("the pair", [0, 1], || active(&nodes[1..], "pair"));

        nodes[0].restart();
        eventually_eq("the partition's owner", [0], || active(&nodes, "part"));
        eventually_eq("east", [0, 1], || active(&nodes, "east"));
        caller(&to, "part", 10, |node| node == "a");
        assert_eq!(["single", "pair", "filtered"].map(|flow| state(&nodes[0], flow)), ["standby"; 3]);
        assert_eq!(active(&nodes, "manual"), [0; 0]);
    }

    let owner = caller(&to, "single", 1, |_| true);
    nodes[NAMES.iter().position(|name| *name == owner).unwrap()].api("POST", "/api/flows/single/stop").success();
    caller(&to, "single", 1, |node| node != owner);
    ["single", "part"].iter().for_each(|flow| assert_one_owner_at_a_time(&calls(&to, flow)));
    assert!(calls(&to, "east").iter().all(|(node, _)| node != "c"));
}

#[test]
#[ignore = "needs nats-server and libfaketime: run tests/run"]
fn there_is_one_owner_under_a_skewed_clock_a_freeze_a_cut_link_and_a_lost_nats_leader() {
    let (mut nats, to) = (Nats::up(3), Destination::up());
    let links = NAMES.map(|_| [0, 1, 2].map(|server| Relay::to(nats.address(server))));
    let nodes = [0, 1, 2].map(|index| {
        let url = links[index].each_ref().map(|link| format!("nats://{}", link.address())).join(",");
        let mut setup = member(NAMES[index], &url).flow(&poller("single", "start: singleNode", NAMES[index], &to));
        if index == 2 {
            setup =
                setup.env("LD_PRELOAD", libfaketime()).env("FAKETIME", "+60").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        let node = joined(setup.start());
        caller(&to, "single", 1, |_| true);
        node
    });
    let index = |name: &str| NAMES.iter().position(|it| *it == name).unwrap();

    // These calls take longer than the lease's timeout.
    caller(&to, "single", 80, |_| true);
    assert!(calls(&to, "single").iter().all(|(node, _)| node != "c"));

    let frozen = caller(&to, "single", 1, |_| true);
    nodes[index(&frozen)].signal(Signal::STOP);
    caller(&to, "single", 3, |node| node != frozen);
    nodes[index(&frozen)].signal(Signal::CONT);
    eventually_eq("the thawed node's state", "standby", || state(&nodes[index(&frozen)], "single"));

    let cut_off = caller(&to, "single", 10, |_| true);
    links[index(&cut_off)].iter().for_each(Relay::stall);
    caller(&to, "single", 3, |node| node != cut_off);
    eventually_eq("its standing", "unreachable", || nodes[index(&cut_off)].get("/api/cluster")["state"].take());
    links[index(&cut_off)].iter().for_each(Relay::resume);
    let nodes = nodes.map(joined);

    nats.kill(nats.leader());
    nats.leader();
    caller(&to, "single", 80, |_| true);
    eventually_eq("the number of owners", 1, || active(&nodes, "single").len());
    assert_one_owner_at_a_time(&calls(&to, "single"));
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn a_module_stops_without_quorum_and_a_claim_leaves_a_node_where_its_flow_is_in_error() {
    let (nats, to) = (Nats::up(3), Destination::up());
    let careful = poller("careful", "stopOnQuorumLoss: true", "a", &to);
    let secret =
        "id: secret\nmodules:\n  gated: { type: http-in, path: /in, token: '${env:TOKEN}', start: singleNode }";
    let a = joined(member("a", &nats.url()).flow(&careful).flow(secret).start());
    a.wait_for_status("secret", "gated", "Error");
    assert_eq!((state(&a, "careful"), calls(&to, "careful").len()), (json!("standby"), 0));

    let mut b = member("b", &nats.url()).flow(secret).env("TOKEN", "only-b-has-it").start();
    caller(&to, "careful", 1, |_| true);
    eventually_eq("the sound node's state", "started", || state(&b, "secret"));

    b.kill();
    eventually_eq("the state", "standby", || state(&a, "careful"));
    eventually("the node says why", || a.cli(&["status"]).success().contains("lacks quorum"));
    b.restart();
    eventually_eq("the state", "started", || state(&a, "careful"));
    caller(&to, "careful", 3, |_| true);
}
