//! Modules that cannot start, `haltOnError`, and starts and stops by hand. Crashing modules are
//! tested beside the runtime, since none of the real ones crashes.

use serde_json::json;

use crate::harness::*;

/// `out` cannot initialise until the file `key.txt` exists.
fn needing_a_key(destination: &Destination, settings: &str) -> String {
    line(destination, &format!("headers: {{ X-Key: '${{file:key.txt}}' }}, {settings}"))
}

#[test]
fn a_module_that_cannot_start_is_retried_while_the_rest_runs() {
    let destination = Destination::up();
    let node = Node::with_flow(&needing_a_key(&destination, ""));
    let flow = node.flow("line");
    assert_eq!((&flow["running"], &flow["status"]), (&json!(true), &json!("Error")));
    assert!(flow["reason"].as_str().unwrap().contains("key.txt"), "{flow}");
    send(&node, 1..=3);

    node.write("key.txt", "a-long-key");
    destination.expect_numbers(1..=3);
    assert_eq!(node.flow("line")["status"], "Ok");
}

#[test]
fn halt_on_error_on_the_flow_stops_it_until_an_operator_starts_it() {
    let destination = Destination::up();
    let mut node = Node::with_flow(&format!("haltOnError: true\n{}", needing_a_key(&destination, "")));
    node.write("key.txt", "a-long-key");
    for _ in 0..2 {
        let flow = node.flow("line");
        assert_eq!((&flow["state"], &flow["status"]), (&json!("stopped"), &json!("Error")));
        assert!(flow["reason"].as_str().unwrap().contains("key.txt"), "{flow}");
        assert_eq!(node.post("/in", &json!({ "n": 0 })).status, 503);
        node.restart();
    }
    assert_eq!(node.api("POST", "/api/flows/line/start").success()["status"], "Ok");
    send(&node, [1]);
    destination.expect_numbers([1]);
}

#[test]
fn halt_on_error_on_the_module_restarts_the_flow_while_arrivals_wait() {
    let destination = Destination::up();
    let node = Node::with_flow(&needing_a_key(&destination, "haltOnError: true"));
    std::thread::scope(|scope| {
        scope.spawn(|| send(&node, [1]));
        eventually("the flow has been restarted", || node.log().matches("Restarting after an error").count() >= 2);
        node.write("key.txt", "a-long-key");
    });
    destination.expect_numbers([1]);
}

#[test]
fn a_module_stopped_by_hand_queues_and_stays_stopped_across_restarts_and_versions() {
    let destination = Destination::up();
    let mut node = Node::with_flow(&line(&destination, ""));
    assert_eq!(node.api("POST", "/api/flows/line/modules/out/stop").success()["state"], "stopped");
    send(&node, 1..=3);
    node.restart();
    node.deploy("line", &line(&destination, "name: Cloud"));
    assert_eq!((&node.module("line", "out")["state"], node.counts("line", "out").queued), (&json!("stopped"), 3));
    node.api("POST", "/api/flows/line/modules/out/start").success();
    destination.expect_numbers(1..=3);
}

#[test]
fn a_source_stopped_by_hand_takes_nothing_new_and_loses_nothing() {
    let destination = Destination::up();
    let node = Node::with_flow(&line(&destination, ""));
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");
    node.api("POST", "/api/flows/line/modules/mqtt/stop").success();
    client.publish("in", r#"{"n": 2}"#, 1);
    send(&node, [1]);
    node.api("POST", "/api/flows/line/modules/web/stop").success();
    assert_eq!(node.post("/in", &json!({ "n": 0 })).status, 503);
    destination.expect_numbers([1]);

    node.api("POST", "/api/flows/line/modules/mqtt/start").success();
    client.publish("in", r#"{"n": 3}"#, 1);
    node.api("POST", "/api/flows/line/modules/web/start").success();
    send(&node, [4]);
    destination.expect_numbers(1..=4);
}
