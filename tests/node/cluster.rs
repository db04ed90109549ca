//! Membership, flows for every node, and life without NATS.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::harness::{
    Destination, Mqtt3, Nats, Node, Running, Setup, Signal, eventually, eventually_eq, example, free_port, line,
    millrace, program, run, send,
};

fn member(name: &str, nats: &Nats) -> Setup {
    Node::setup().args(&["--name", name, "--cluster", &nats.url()])
}

fn ticker(name: &str) -> String {
    format!("id: shared\nname: {name}\nmodules:\n  tick: {{ type: timer, every: 1h, start: singleNode }}")
}

#[track_caller]
fn wait_for_standing(node: &Node, standing: &str) {
    eventually_eq("the node's standing", standing, || node.get("/api/node")["cluster"]["state"].take());
}

fn alive(node: &Node) -> Vec<Value> {
    let nodes = node.get("/api/cluster")["nodes"].as_array().unwrap().clone();
    nodes.into_iter().filter(|it| it["alive"] == true).map(|mut it| it["name"].take()).collect()
}

fn name_of_shared(node: &Node) -> Value {
    node.api("GET", "/api/flows/shared").json["name"].clone()
}

#[test]
fn a_lone_node_is_a_cluster_of_one_that_can_be_drained_and_writes_nothing_while_idle() {
    let settings = json!({ "name": "solo", "cluster": { "leaseTimeout": "1s", "tags": ["gpu"] } });
    let mut node = Node::setup().settings(settings).start();
    node.write("shared.yaml", ticker("one"));
    node.cli(&["deploy", "--cluster", "shared.yaml"]).success();
    let owns = |node: &Node| node.get("/api/cluster")["nodes"][0]["owns"].take();
    eventually_eq("what it owns", json!(["shared/singleNode"]), || owns(&node));
    let view = node.cli(&["cluster", "--json"]).json();
    assert_eq!([&view["state"], &view["status"], &view["nodes"][0]["tags"][0]], ["alone", "Ok", "gpu"]);

    let files = || {
        let entries = fs::read_dir(node.data()).unwrap().flatten().filter(|it| it.file_name() != "logs");
        let inner = |path: std::path::PathBuf| match fs::read_dir(&path) {
            Ok(inner) => inner.flatten().map(|it| it.path()).collect(),
            Err(_) => vec![path],
        };
        let files = entries.flat_map(|it| inner(it.path())).filter(|it| !it.to_string_lossy().contains("lock"));
        files.map(|path| fs::metadata(path).unwrap().modified().unwrap()).max().unwrap()
    };
    eventually("nothing has been written for two timeouts", || files().elapsed().is_ok_and(|it| it.as_secs() >= 2));

    assert_eq!(node.api("POST", "/api/cluster/nodes/nobody/drain").json["code"], "no-such-node");
    assert!(node.cli(&["cluster", "drain", "solo"]).success().contains("alive, drained"));
    node.restart();
    eventually_eq("the module's state", "standby", || node.module("shared", "tick")["state"].take());
    eventually("the node says why", || node.cli(&["status"]).success().contains("cluster resume solo"));
    node.cli(&["cluster", "resume", "solo"]).success();
    eventually_eq("what it owns", json!(["shared/singleNode"]), || owns(&node));
}

#[test]
fn without_nats_a_node_runs_its_local_flows_and_refuses_changes_to_the_cluster() {
    let (nats, destination) = (Nats::down(3), Destination::up());
    let node = member("a", &nats).flow(&line(&destination, "")).flow(&ticker("one")).start();
    send(&node, [1]);
    destination.expect_numbers([1]);
    wait_for_standing(&node, "unreachable");
    assert!(node.cli(&["status"]).success().contains("The cluster is unreachable"));
    let announced = || Mqtt3::subscriber(node.mqtt(), "$crosser/node/status").message().json();
    eventually_eq("the announced standing", "unreachable", || announced()["cluster"]["state"].take());
    assert_eq!(node.module("shared", "tick")["state"], "standby");
    let refused = node.api("DELETE", "/api/flows/shared?cluster=true");
    assert_eq!((refused.status, &refused.json["code"]), (503, &json!("cluster-unreachable")));
    assert_eq!(name_of_shared(&node), "one");
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn nodes_join_when_nats_comes_up_and_no_two_live_ones_share_a_name() {
    let mut nats = Nats::down(3);
    let (a, mut b) = (member("a", &nats).flow(&ticker("one")).start(), member("b", &nats).start());
    for _ in 0..2 {
        wait_for_standing(&a, "unreachable");
        eventually_eq("the module's state", "standby", || a.module("shared", "tick")["state"].take());
        nats.start_all();
        [&a, &b].into_iter().for_each(|node| wait_for_standing(node, "joined"));
        eventually_eq("the living", ["a", "b"], || alive(&a));
        eventually_eq("the module's state", "started", || a.module("shared", "tick")["state"].take());
        nats.kill_all();
    }
    nats.start_all();
    wait_for_standing(&b, "joined");

    let twin = member("b", &nats).start();
    wait_for_standing(&twin, "refused");
    assert_eq!(twin.get("/api/node")["status"], "Error");
    twin.wait_for_log("Another live node is named \"b\"");
    drop(twin);

    b.kill();
    b.restart();
    wait_for_standing(&b, "joined");
    b.stop();
    eventually_eq("the living", ["a"], || alive(&a));
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn a_flow_for_the_cluster_reaches_nodes_present_absent_and_future_and_so_does_its_delete() {
    let nats = Nats::up(3);
    let (a, mut b) = (member("a", &nats).start(), member("b", &nats).start());
    let deploy = |name| {
        wait_for_standing(&a, "joined");
        a.write("shared.yaml", ticker(name));
        a.cli(&["deploy", "--cluster", "shared.yaml"]).success();
    };
    deploy("one");
    eventually_eq("b's flow", "one", || name_of_shared(&b));
    b.stop();
    deploy("two");
    b.restart();
    let mut c = member("c", &nats).start();
    [&b, &c].into_iter().for_each(|node| eventually_eq("the flow", "two", || name_of_shared(node)));
    assert_eq!([&a, &b, &c].map(|node| node.flow("shared")["version"].take()), [2, 2, 1]);

    c.stop();
    b.cli(&["flows", "delete", "shared", "--cluster"]).success();
    c.restart();
    [&a, &b, &c].into_iter().for_each(|node| eventually("it is gone", || name_of_shared(node).is_null()));
}

#[test]
#[ignore = "needs nats-server and curl: run tests/run"]
fn the_example_cluster_answers_grades_and_polls_on_after_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let [nats, routes, http] = [(); 3].map(|()| [(); 3].map(|()| free_port().to_string()));
    let programs = [crate::harness::BINARY.as_str().into(), program("nats-server")];
    let path = programs.map(|it| it.parent().unwrap().display().to_string()).join(":") + ":/usr/bin:/bin";
    let mut script = Command::new(example("cluster/run"));
    script.current_dir(&folder).env_clear().env("PATH", path).env("HOME", folder.path());
    script.env("NATS_PORTS", nats.join(" ")).env("ROUTE_PORTS", routes.join(" ")).env("HTTP_PORTS", http.join(" "));
    let mut cluster = Running::start(&mut script);
    let post = |path: &str, body: &str| {
        let url = format!("127.0.0.1:{}/{path}", http[0]);
        let answer = run(Command::new(program("curl")).args(["--noproxy", "*", "-sf", "-m", "20", &url, "-d", body]));
        (answer.code == Some(0)).then_some(answer.stdout)
    };
    assert_eq!(eventually("a quote comes", || post("quotes", r#"{"parts": 3}"#)), r#"{"parts":3,"price":36}"#);
    post("readings", r#"{"temp_c": 95}"#).unwrap();
    eventually("the reading is graded", || cluster.output().contains("Graded 95 as hot"));

    let takeovers = || cluster.output().matches("Poll 1 of epoch").count();
    let poller = eventually("a node polls", || {
        let view = run(millrace(folder.path()).args(["cluster", "--json", "--data", "cluster-data/node-1"])).json();
        let owner = view["nodes"].as_array()?.iter().find(|node| node["owns"][0] == "poller/singleNode")?;
        owner["name"].as_str().filter(|_| takeovers() > 0).map(str::to_owned)
    });
    let (before, pid) = (takeovers(), fs::read_to_string(folder.path().join(format!("cluster-data/{poller}.pid"))));
    kill_process(Pid::from_raw(pid.unwrap().trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    eventually("another node polls", || takeovers() > before);
    cluster.signal(Signal::TERM);
    assert_eq!(cluster.finish().code, Some(0));
}

#[test]
fn a_member_does_not_start_alone_until_it_is_told_to() {
    let url = format!("nats://127.0.0.1:{}", free_port());
    let mut node = Node::setup().settings(json!({ "cluster": { "url": url } })).start();
    node.stop();
    assert!(node.same_setup().settings(json!({})).refused().contains("belongs to a cluster"));
    std::fs::remove_file(node.data().join("cluster-member")).unwrap();
    node.restart_with(|setup| setup.settings(json!({})));
    wait_for_standing(&node, "alone");
}
