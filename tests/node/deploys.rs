//! Versions, rollback, renames, and the refusal to orphan data.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

fn queued(count: u64) -> (Node, Destination) {
    let destination = Destination::down();
    let node = Node::start();
    node.deploy("line", &line(&destination, "retry: { delay: 20ms, maxDelay: 50ms }"));
    send(&node, 1..=count);
    node.wait_for_status("line", "out", "Warning");
    (node, destination)
}

#[test]
fn a_backlog_for_a_wrong_port_goes_to_the_right_one_once_that_is_deployed() {
    let (node, _wrong) = queued(500);
    let right = Destination::up();
    assert_eq!(node.deploy("line", &line(&right, ""))["version"], 2);
    right.expect_numbers(1..=500);
}

#[test]
fn a_deploy_does_not_hang_on_a_destination_that_never_answers() {
    let (silent, right) = (Destination::answering(|_| Answer::ok().after(Duration::from_secs(600))), Destination::up());
    let node = Node::with_flow(&line(&silent, "timeout: 10m, persistent: false"));
    thread::scope(|scope| {
        scope.spawn(|| send(&node, [1]));
        silent.wait_for(1);
        node.deploy("line", &line(&right, ""));
    });
    right.expect_numbers([1]);
}

#[test]
fn only_a_change_makes_a_version_and_a_rollback_is_one() {
    let (first, second, mut node) = (Destination::up(), Destination::up(), Node::start());
    let one = node.deploy("line", &line(&first, ""));
    let same = node.deploy("line", &format!("# a comment\n{}", line(&first, "").replace('\n', "\r\n")));
    assert_eq!((&same["version"], &same["flowId"]), (&json!(1), &one["flowId"]));
    assert_ne!(node.deploy("line", &line(&second, ""))["flowId"], one["flowId"]);

    node.restart();
    assert_eq!(node.api("POST", "/api/flows/line/rollback").success()["version"], 3);
    send(&node, [1]);
    first.expect_numbers([1]);
    assert_eq!(node.items("/api/flows/line/versions").len(), 3);
}

#[test]
fn an_invalid_deploy_leaves_the_old_version_running() {
    let destination = Destination::up();
    let node = Node::with_flow(&line(&destination, ""));
    assert_eq!(node.try_deploy("line", &line(&destination, "retyr: {}")).status, 400);
    assert_eq!(node.try_deploy("copy", &line(&destination, "").replace("id: line", "id: copy")).status, 409);
    send(&node, [1]);
    destination.expect_numbers([1]);
    assert_eq!(node.flow("line")["version"], 1);
}

#[test]
fn a_change_that_would_orphan_messages_is_refused_and_names_them() {
    let (node, destination) = queued(3);
    let without = line(&destination, "").replace("out:", "other:");
    for refusal in [node.try_deploy("line", &without), node.api("DELETE", "/api/flows/line")] {
        assert_eq!(refusal.status, 409);
        assert!(refusal.text.contains("out holds 3 queued messages"), "{}", refusal.text);
    }
    send(&node, [4]);

    node.try_deploy("line?discard=true", &without).success();
    node.deploy("line", &line(&destination, ""));
    assert_eq!(node.counts("line", "out").received, 0);
}

#[test]
fn dead_letters_are_not_orphaned_either() {
    let node = Node::with_flow(&line(
        &Destination::answering(|_| Answer::status(400)),
        "retry: { max: 0, whenUnreachable: count }",
    ));
    send(&node, [1]);
    node.wait_for_dead_letters("line", 1);
    assert!(node.api("DELETE", "/api/flows/line").text.contains("out holds 1 dead letter"));
    node.api("DELETE", "/api/flows/line?discard=true").success();
    assert_eq!(node.post("/in", &json!({})).status, 404);
}

#[test]
fn renamed_from_moves_the_data_and_a_rollback_moves_it_back() {
    let (mut node, destination) = queued(3);
    node.deploy("line", &line(&destination, "renamedFrom: out").replace("  out:", "  cloud:"));
    node.restart();
    assert_eq!(node.counts("line", "cloud").queued, 3);
    node.api("POST", "/api/flows/line/rollback").success();
    destination.come_up();
    destination.expect_numbers(1..=3);
}

#[test]
fn a_backlog_is_delivered_first_by_a_version_that_is_not_persistent() {
    let (node, destination) = queued(200);
    node.deploy("line", &line(&destination, "persistent: false, retry: { delay: 20ms, maxDelay: 50ms }"));
    Mqtt3::connect(node.mqtt(), "sensor").publish("in", r#"{"n": 201}"#, 0);
    destination.come_up();
    destination.expect_numbers(1..=201);
}

#[test]
fn redeploys_under_load_refuse_lose_and_repeat_nothing() {
    const MQTT_FROM: u64 = 1 << 32;
    let (destination, stop) = (Destination::up(), AtomicBool::new(false));
    let node = Node::with_flow(&line(&destination, ""));
    let until_stopped = |from: u64, send: &mut dyn FnMut(u64)| {
        (from..).take_while(|_| !stop.load(SeqCst)).inspect(|n| send(*n)).collect::<Vec<_>>()
    };
    let sent: HashSet<u64> = thread::scope(|scope| {
        let http = scope.spawn(|| until_stopped(0, &mut |n| send(&node, [n])));
        let mqtt = scope.spawn(|| {
            let mut client = Mqtt3::connect(node.mqtt(), "sensor");
            until_stopped(MQTT_FROM, &mut |n| client.publish("in", json!({ "n": n }).to_string(), 1))
        });
        for version in 2..12 {
            let before = destination.requests().len();
            destination.wait_for(before + 10);
            // The sources change their keys too.
            let (now, then) =
                (format!("s{version}"), if version == 2 { String::new() } else { format!("s{}", version - 1) });
            let mut flow = line(&destination, &format!("persistent: {}", version % 3 != 0));
            for source in ["web", "mqtt"] {
                flow = flow
                    .replace(&format!("  {source}: {{"), &format!("  {source}{now}: {{ renamedFrom: {source}{then},"));
            }
            let deployed = node.try_deploy("line", &flow.replace("[web, mqtt]", &format!("[web{now}, mqtt{now}]")));
            stop.store(deployed.status != 200, SeqCst);
            deployed.success();
        }
        stop.store(true, SeqCst);
        [http, mqtt].into_iter().flat_map(|sender| sender.join().unwrap()).collect()
    });
    eventually_eq("everything has arrived", sent.clone(), || destination.numbers().into_iter().collect::<HashSet<_>>());
    let (http, mqtt): (Vec<u64>, Vec<u64>) = destination.numbers().iter().partition(|n| **n < MQTT_FROM);
    assert!(http.is_sorted() && mqtt.is_sorted());
    assert_eq!(http.len() + mqtt.len(), sent.len());
}

#[test]
fn a_working_module_empties_its_queue_before_a_deploy_removes_it() {
    let destination = Destination::answering(|_| Answer::ok().after(Duration::from_millis(50)));
    let node = Node::with_flow(&line(&destination, ""));
    send(&node, 1..=5);
    node.deploy("line", "id: line\nmodules:\n  web: { type: http-in, path: /in }\n  show: { type: log, from: web }\n");
    assert_eq!(destination.numbers(), [1, 2, 3, 4, 5]);
}

#[test]
fn a_stop_is_remembered_and_a_stopped_flow_refuses_http_and_keeps_mqtt() {
    let destination = Destination::up();
    let mut node = Node::with_flow(&line(&destination, ""));
    node.api("POST", "/api/flows/line/stop").success();
    Mqtt3::connect(node.mqtt(), "sensor").publish("in", r#"{"n": 1}"#, 1);
    node.kill();
    node.restart_with(|setup| setup.flow_path("flow-1.yaml"));
    assert_eq!((&node.flow("line")["running"], node.post("/in", &json!({ "n": 0 })).status), (&json!(false), 503));
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");
    client.publish("in", r#"{"n": 2}"#, 1);
    assert!(node.api("DELETE", "/api/flows/line").text.contains("mqtt holds 2 queued messages"));

    node.api("POST", "/api/flows/line/start").success();
    client.publish("in", r#"{"n": 3}"#, 1);
    destination.expect_numbers(1..=3);
}

#[test]
fn watch_redeploys_a_changed_file_and_survives_a_broken_one() {
    let (first, second) = (Destination::up(), Destination::up());
    let node = Node::setup().file("flows/line.yaml", line(&first, "")).flow_path("flows").args(&["--watch"]).start();
    node.write("flows/line.yaml", line(&second, "retyr: {}"));
    node.wait_for_log("line.yaml:5:");
    send(&node, [1]);
    first.expect_numbers([1]);

    std::fs::rename(node.write("flows/.line.yaml.swp", line(&second, "")), node.folder().join("flows/line.yaml"))
        .unwrap();
    eventually_eq("the change is deployed", 2, || node.flow("line")["version"].clone());
    send(&node, [2]);
    second.expect_numbers([2]);
}

#[test]
fn a_bad_file_keeps_no_other_flow_from_starting_and_alone_it_is_an_error() {
    let bad = "id: bad\nmodules:\n  web: { type: htp-in }\n";
    assert!(Node::setup().flow(bad).refused().contains("flow-1.yaml:3:"));
    let node = Node::setup().flow(bad).flow(&line(&Destination::up(), "")).start();
    assert_eq!(node.flow("line")["running"], true);
    node.wait_for_log("flow-1.yaml:3:");
}

#[test]
fn a_source_that_is_replaced_under_load_is_promised_nothing_that_it_does_not_deliver() {
    let (destination, stop) = (Destination::up(), AtomicBool::new(false));
    let node = Node::with_flow(&line(&destination, ""));
    let sent = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut client = Mqtt3::connect(node.mqtt(), "sensor");
            let publish = |n: &u64| client.publish("in", json!({ "n": n }).to_string(), 1);
            (0..).take_while(|_| !stop.load(SeqCst)).inspect(publish).count()
        });
        for version in 0..8 {
            destination.wait_for(destination.requests().len() + 5);
            let flow = line(&destination, "")
                .replace("mqtt:", &format!("m{version}:"))
                .replace("mqtt]", &format!("m{version}]"));
            let status = node.try_deploy("line", &flow).status;
            // On a very slow machine the old source may not finish in time, which is a refusal and no loss.
            stop.store(![200, 409].contains(&status) || version == 7, SeqCst);
        }
        sender.join().unwrap()
    });
    assert!(node.flow("line")["version"].as_u64() > Some(4));
    destination.expect_numbers(0..sent as u64);
}

#[test]
fn a_redeploy_while_a_source_catches_up_lets_nothing_overtake_its_backlog() {
    let destination = Destination::up();
    let flow = line(&destination, "").replace("topic: in", "topic: in, delay: 5ms");
    let node = Node::with_flow(&flow);
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");
    node.api("POST", "/api/flows/line/stop").success();
    (1..=200).for_each(|n| client.publish("in", json!({ "n": n }).to_string(), 1));
    node.api("POST", "/api/flows/line/start").success();
    client.start_publish(Message::new("in", r#"{"n": 201}"#, 1)).unwrap();
    destination.wait_for(10);
    node.deploy("line", &line(&destination, ""));
    destination.expect_numbers(1..=201);
}

#[test]
fn a_fix_deployed_through_the_api_outlasts_a_restart_until_the_file_changes() {
    let (wrong, right) = (Destination::down(), Destination::up());
    let mut node = Node::with_flow(&line(&wrong, ""));
    node.deploy("line", &line(&right, ""));
    node.restart_with(|setup| setup.flow_path("flow-1.yaml"));
    send(&node, [1]);
    right.expect_numbers([1]);
    node.write("flow-1.yaml", line(&right, "name: Cloud"));
    node.restart_with(|setup| setup.flow_path("flow-1.yaml"));
    assert_eq!(node.flow("line")["version"], 3);
}
